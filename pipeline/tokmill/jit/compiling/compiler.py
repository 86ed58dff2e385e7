"""This module compiles entry points: it finds the work, puts it in order, and tells the user."""

import functools
import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tokmill.base import progress
from tokmill.jit import cpus, disk_cache, machine_code
from tokmill.jit.compiling import helper_processes, linking
from tokmill.jit.compiling.helper_processes import CompilerTask
from tokmill.jit.kernel_class import AnyKernel, Kernel
from tokmill.jit.keys import functions_reached
from tokmill.jit.machine_code import MachineCode, cache_entry

_BITCODE_TARGET = "LLVM IR"  # stands for the CPU in the name of a cache entry that suits any

_log = logging.getLogger(__name__)
_bitcode_by_key: dict[str, bytes] = {}  # kept here too, since the disk cache may not be writable


def compile_functions(entry_points: Sequence[AnyKernel]) -> list[Callable[..., Any]]:
    """Compile entry points for this CPU, and return their Python functions.

    If Numba's private calls fail, its public ones do the work, more slowly.
    """
    _announce_once(disk_cache.folder())
    try:
        codes = compile_and_store([(kernel, cpus.own()) for kernel in entry_points])
        return [
            machine_code.load(kernel.__name__, code)
            for kernel, code in zip(entry_points, codes, strict=True)
        ]
    except Exception as error:
        from tokmill.jit.compiling import numba_public

        # If the kernel itself is at fault, this raises before Numba is blamed.
        functions = [numba_public.compile_function(kernel) for kernel in entry_points]
        _warn_once(why_nothing_is_stored(error))
        return functions


def compile_and_store(builds: Sequence[tuple[AnyKernel, cpus.Cpu]]) -> list[MachineCode]:
    """Compile each entry point for its CPU, which need not be this one, and cache the code."""
    kernels_of = {entry_point: _kernels_reached(entry_point) for entry_point, _ in builds}
    all_kernels: list[AnyKernel] = []
    for kernels in kernels_of.values():
        all_kernels += kernels
    untranslated = [kernel for kernel in _distinct(all_kernels) if not _find_bitcode(kernel)]

    def kernel_count(build: tuple[AnyKernel, cpus.Cpu]) -> int:
        entry_point, _ = build
        return len(kernels_of[entry_point])

    # The longest tasks go first, so that all cores finish together.
    untranslated.sort(key=_bytecode_size, reverse=True)
    largest_first = sorted(builds, key=kernel_count, reverse=True)

    steps = len(untranslated) + len(builds)
    helper_processes.start_for(steps)  # now, so that they import Numba while this process does
    with progress.shown("Compiling kernels", steps, "steps") as advance:
        _translate_and_store(untranslated, advance)
        tasks = [
            _linking_task(entry_point, kernels_of[entry_point], cpu)
            for entry_point, cpu in largest_first
        ]
        codes = helper_processes.run_all(tasks, advance)

    code_of = dict(zip(largest_first, codes, strict=True))
    for (entry_point, cpu), code in code_of.items():
        disk_cache.write(cache_entry(entry_point, cpu), msgspec.msgpack.encode(code))
    return [code_of[build] for build in builds]


def why_nothing_is_stored(error: Exception) -> str:
    """Return the message for a Numba whose private calls failed with this error."""
    import numba

    return (
        f"tokmill cannot store the code of Numba {numba.__version__} ({type(error).__name__}), so "
        "kernels are compiled again in every run. Upgrade tokmill, or install an earlier Numba."
    )


def _kernels_reached(entry_point: AnyKernel) -> list[AnyKernel]:
    """Return an entry point, and every kernel that it calls at any depth."""
    functions = functions_reached(entry_point)
    return _distinct(function for function in functions if isinstance(function, Kernel))


def _distinct(kernels: Iterable[AnyKernel]) -> list[AnyKernel]:
    by_key = {kernel.key(): kernel for kernel in kernels}
    return list(by_key.values())


def _bytecode_size(kernel: AnyKernel) -> int:
    return len(kernel.function.__code__.co_code)


def _find_bitcode(kernel: AnyKernel) -> bool:
    """Bring a kernel's bitcode into memory if the disk cache has it. Tell whether it is there."""
    if kernel.key() in _bitcode_by_key:
        return True
    stored = disk_cache.read(cache_entry(kernel, _BITCODE_TARGET))
    if stored is None:
        return False
    _bitcode_by_key[kernel.key()] = bytes(stored)
    return True


def _translate_and_store(kernels: Sequence[AnyKernel], advance: progress.Advance) -> None:
    from tokmill.jit.compiling import translating

    tasks = [
        CompilerTask(translating.translate, (kernel, kernel.key()), _helper_can_import(kernel))
        for kernel in kernels
    ]
    for kernel, bitcode in zip(kernels, helper_processes.run_all(tasks, advance), strict=True):
        _bitcode_by_key[kernel.key()] = bitcode
        disk_cache.write(cache_entry(kernel, _BITCODE_TARGET), bitcode)


def _helper_can_import(kernel: AnyKernel) -> bool:
    """A closure has no name to be found by, and a helper must run none of the user's code."""
    is_closure = "<locals>" in kernel.__qualname__
    return kernel.__module__.startswith("tokmill.") and not is_closure


def _linking_task(entry_point: AnyKernel, kernels: list[AnyKernel], cpu: cpus.Cpu) -> CompilerTask:
    from tokmill.jit.compiling.wrapping import wrapper_of

    bitcodes = [_bitcode_by_key[kernel.key()] for kernel in kernels]
    return CompilerTask(linking.link, (wrapper_of(entry_point), bitcodes, cpu))


@functools.cache
def _announce_once(folder: Path) -> None:
    if reason := disk_cache.why_unwritable():
        _log.warning(
            "Compiling kernels, which takes some seconds. They cannot be kept in %s (%s), so every "
            "run will. Set TOKMILL_CACHE_DIR to a folder that can be written, or to one that "
            "`tokmill compile` has filled.",
            folder,
            reason,
        )
    else:
        _log.info("Compiling kernels, which takes some seconds. They are kept in %s", folder)


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
