"""Compiling entry points: what there is to do, in which order, and what the user is told."""

import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tokmill.base import progress
from tokmill.jit import cpus, disk_cache, machine_code
from tokmill.jit.compiling import helpers, linking
from tokmill.jit.kernel import Kernel
from tokmill.jit.keys import functions_reached
from tokmill.jit.machine_code import MachineCode, cache_entry

AnyKernel = Kernel[..., Any]

_ANY_CPU = "LLVM IR"
_log = logging.getLogger(__name__)
_bitcode: dict[str, bytes] = {}  # by key, since the disk cache may not be writable


def compiled_functions(entry_points: Sequence[AnyKernel]) -> list[Callable[..., Any]]:
    """For this CPU. If Numba's private calls fail, its public ones do the work, more slowly."""
    _announce(disk_cache.folder())
    try:
        codes = compile_and_store([(kernel, cpus.own()) for kernel in entry_points])
        pairs = zip(entry_points, codes, strict=True)
        return [machine_code.loaded(kernel.__name__, code) for kernel, code in pairs]
    except Exception as error:
        from tokmill.jit.compiling import by_numba_alone

        # If the kernel itself is at fault, this raises before Numba is blamed.
        functions = list(map(by_numba_alone.compiled, entry_points))
        _warn_once(why_nothing_is_stored(error))
        return functions


def compile_and_store(wanted: Sequence[tuple[AnyKernel, cpus.Cpu]]) -> list[MachineCode]:
    """The code of each entry point for its CPU, which need not be this one."""
    reached = {kernel: _kernels_reached(kernel) for kernel, _ in wanted}
    by_key = {kernel.key(): kernel for kernels in reached.values() for kernel in kernels}
    untranslated = [kernel for kernel in by_key.values() if not _has_bitcode(kernel)]
    # The longest tasks go first, so that all cores finish together.
    untranslated.sort(key=lambda kernel: -len(kernel.function.__code__.co_code))
    order = sorted(wanted, key=lambda pair: -len(reached[pair[0]]))

    steps = len(untranslated) + len(wanted)
    helpers.start_for(steps)  # now, so that they import Numba while this process does
    with progress.shown("Compiling kernels", steps, "steps") as advance:
        _translate(untranslated, advance)
        tasks = [_linking_task(kernel, reached[kernel], cpu) for kernel, cpu in order]
        codes = dict(zip(order, helpers.run_all(tasks, advance), strict=True))
    for (kernel, cpu), code in codes.items():
        disk_cache.write(cache_entry(kernel, cpu), msgspec.msgpack.encode(code))
    return [codes[pair] for pair in wanted]


def why_nothing_is_stored(error: Exception) -> str:
    import numba

    return (
        f"tokmill cannot store the code of Numba {numba.__version__} ({type(error).__name__}), so "
        "kernels are compiled again in every run. Upgrade tokmill, or install an earlier Numba."
    )


def _kernels_reached(entry_point: AnyKernel) -> list[AnyKernel]:
    kernels = (one for one in functions_reached(entry_point) if isinstance(one, Kernel))
    return list({kernel.key(): kernel for kernel in kernels}.values())


def _has_bitcode(kernel: AnyKernel) -> bool:
    if kernel.key() not in _bitcode and (stored := disk_cache.read(cache_entry(kernel, _ANY_CPU))):
        _bitcode[kernel.key()] = bytes(stored)
    return kernel.key() in _bitcode


def _translate(kernels: Sequence[AnyKernel], advance: progress.Advance) -> None:
    from tokmill.jit.compiling import translating

    tasks = [
        helpers.Task(translating.translate, (kernel, kernel.key()), _is_importable(kernel))
        for kernel in kernels
    ]
    for kernel, bitcode in zip(kernels, helpers.run_all(tasks, advance), strict=True):
        _bitcode[kernel.key()] = bitcode
        disk_cache.write(cache_entry(kernel, _ANY_CPU), bitcode)


def _is_importable(kernel: AnyKernel) -> bool:
    """A closure has no name to be found by, and a helper must run none of the user's code."""
    return kernel.__module__.startswith("tokmill.") and "<locals>" not in kernel.__qualname__


def _linking_task(entry_point: AnyKernel, reached: list[AnyKernel], cpu: cpus.Cpu) -> helpers.Task:
    from tokmill.jit.compiling.wrapping import wrapper_of

    bitcode = [_bitcode[kernel.key()] for kernel in reached]
    return helpers.Task(linking.link, (wrapper_of(entry_point), bitcode, cpu))


@functools.cache
def _announce(folder: Path) -> None:
    if fault := disk_cache.why_unwritable():
        _log.warning(
            "Compiling kernels, which takes some seconds. They cannot be kept in %s (%s), so every "
            "run will. Set TOKMILL_CACHE_DIR to a folder that can be written, or to one that "
            "`tokmill compile` has filled.",
            folder,
            fault,
        )
    else:
        _log.info("Compiling kernels, which takes some seconds. They are kept in %s", folder)


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
