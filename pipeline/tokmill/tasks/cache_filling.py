"""`tokmill compile`: making all that a run would otherwise make on first use."""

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


class Filled(NamedTuple):
    folder: Path
    entry_points: int
    cpus: list[str]


def fill_cache(cpu_names: Sequence[str] = ()) -> Filled:
    """With no names, for this CPU and for the level that nearly every other supports."""
    chosen = list(dict.fromkeys(map(_cpu_named, cpu_names))) or [cpus.own(), cpus.usual_level()]
    if fault := disk_cache.why_unwritable():
        raise DataError(f"cannot write to {disk_cache.folder()}: {fault}. Set TOKMILL_CACHE_DIR.")
    kernels = entry_points()
    wanted = [(kernel, cpu) for cpu in chosen for kernel in kernels]
    with disk_cache.failing_loudly():
        if missing := [pair for pair in wanted if not machine_code.stored(*pair)]:
            try:
                compiler.compile_and_store(missing)
            except DataError:
                raise
            except Exception as error:
                raise DataError(compiler.why_nothing_is_stored(error)) from error
        for name in list_encoding_names():
            get_encoding(name)
        published_prices()
    return Filled(disk_cache.folder(), len(kernels), [cpu.name for cpu in chosen])


def entry_points() -> list[EntryPoint[..., Any]]:
    names = (found.name for found in pkgutil.walk_packages(tokmill.__path__, "tokmill."))
    modules = [importlib.import_module(one) for one in names if not one.startswith(_NOT_SEARCHED)]
    values = [value for module in modules for value in vars(module).values()]
    named = [value for value in values if isinstance(value, EntryPoint)]
    loops = [setting.loop for setting in search.one_of_each_kind()]
    return list({kernel.key(): kernel for kernel in [*named, *loops]}.values())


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
