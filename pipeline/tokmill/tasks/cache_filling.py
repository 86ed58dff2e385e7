"""`tokmill compile` makes all that a run would otherwise make on first use."""

import importlib
import pkgutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tokmill
from tokmill.base.errors import DataError, UsageError, quoted
from tokmill.bpe.registry import get_encoding, list_encoding_names
from tokmill.jit import cpus, disk_cache, machine_code
from tokmill.jit.compiling import compiler
from tokmill.jit.kernel import EntryPoint
from tokmill.prices.published import published_prices
from tokmill.serving import search

NATIVE = "native"

# These define no kernel, and import what an extra installs or what only compiling needs.
_NOT_SEARCHED = ("tokmill.bpe.open_models.", "tokmill.jit.compiling.")


class FilledCache(NamedTuple):
    """This says where the cache is, and what it now holds."""

    folder: Path
    entry_points: int  # for each CPU
    cpus: list[str]


def fill_cache(cpu_names: Sequence[str] = ()) -> FilledCache:
    """Store every kernel for these CPUs, and the built-in tables.

    With no names, the CPUs are this one and the level that nearly every other supports.
    """
    if cpu_names:
        chosen_cpus = list(dict.fromkeys(map(_cpu_named, cpu_names)))
    else:
        chosen_cpus = [cpus.own(), cpus.usual_level()]
    if fault := disk_cache.why_unwritable():
        raise DataError(
            f"cannot write to {disk_cache.folder()}: {fault}. Set TOKMILL_CACHE_DIR to a folder "
            "that you can write to."
        )
    kernels = entry_points()
    with disk_cache.failing_loudly():
        _compile_missing(kernels, chosen_cpus)
        # Each of these stores its tables when it is first loaded.
        for name in list_encoding_names():
            get_encoding(name)
        published_prices()
    return FilledCache(disk_cache.folder(), len(kernels), [cpu.name for cpu in chosen_cpus])


def _compile_missing(
    kernels: Sequence[EntryPoint[..., Any]], chosen_cpus: Sequence[cpus.Cpu]
) -> None:
    wanted = [(kernel, cpu) for cpu in chosen_cpus for kernel in kernels]
    missing = [(kernel, cpu) for kernel, cpu in wanted if not machine_code.stored(kernel, cpu)]
    if not missing:
        return
    try:
        compiler.compile_and_store(missing)
    except DataError:
        raise
    except Exception as error:
        raise DataError(compiler.why_nothing_is_stored(error)) from error


def entry_points() -> list[EntryPoint[..., Any]]:
    """Return each kernel that Python can call, once."""
    kernels: list[EntryPoint[..., Any]] = []
    for found in pkgutil.walk_packages(tokmill.__path__, "tokmill."):
        if not found.name.startswith(_NOT_SEARCHED):
            values = vars(importlib.import_module(found.name)).values()
            kernels += [value for value in values if isinstance(value, EntryPoint)]
    # A drafter's loop is made by a function, so no module has a name for it.
    kernels += [setting.loop for setting in search.one_of_each_kind()]
    return list({kernel.key(): kernel for kernel in kernels}.values())


def _cpu_named(name: str) -> cpus.Cpu:
    known = {NATIVE: cpus.own(), cpus.own().name: cpus.own()}
    known |= {level.name: level for level in cpus.levels()}
    try:
        return known[name.strip().lower().replace("_", "-")]
    except KeyError:
        raise UsageError(
            f"--cpu {quoted(name)} is not this CPU or a level of its architecture, so no run "
            f"would use that code. Choose from {', '.join(known)}."
        ) from None
