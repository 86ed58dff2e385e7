"""Finding an entry point's machine code, and making a Python function of it.

The code is an object file that needs only Python and the C library. So a run that finds it in the
disk cache never imports Numba. Numba's own cache is not used: it goes stale when a callee in
another file changes, ignores bounds checks, and can mix up signatures when processes race.
"""

import contextlib
import ctypes
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import llvmlite
import msgspec
from llvmlite import binding

from tokmill.jit import cpus, disk_cache

if TYPE_CHECKING:
    from tokmill.jit.kernel import Kernel

ENTRY_SYMBOL = "entry"
CHECKS_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")

_METH_FASTCALL = 0x80
_SETTINGS = sys.version, llvmlite.__version__, binding.get_process_triple(), CHECKS_BOUNDS

_lock = threading.RLock()  # so that two threads never compile the same kernel
_functions: dict[str, Callable[..., Any]] = {}  # by key
_owners: list[object] = []  # of the functions' memory, which is never given back


class MachineCode(msgspec.Struct):
    object_file: bytes
    imports: list[str]  # the names of the functions and variables that it uses


class _MethodDefinition(ctypes.Structure):
    """Python's PyMethodDef."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def cache_entry(kernel: "Kernel[..., Any]", made_for: object) -> Path:
    return disk_cache.entry(kernel.__name__, kernel.key(), made_for, _SETTINGS)


def stored(entry_point: "Kernel[..., Any]", cpu: cpus.Cpu) -> MachineCode | None:
    content = disk_cache.read(cache_entry(entry_point, cpu))
    return msgspec.msgpack.decode(content, type=MachineCode) if content else None


def functions_for(entry_points: Sequence["Kernel[..., Any]"]) -> list[Callable[..., Any]]:
    """Those that have no stored code are compiled together, which keeps all cores busy."""
    with _lock:
        for kernel in entry_points:
            if kernel.key() not in _functions:
                _load_if_stored(kernel)
        missing = [kernel for kernel in entry_points if kernel.key() not in _functions]
        if missing:
            from tokmill.jit.compiling.compiler import compiled_functions

            for kernel, function in zip(missing, compiled_functions(missing), strict=True):
                _functions[kernel.key()] = function
        return [_functions[kernel.key()] for kernel in entry_points]


def loaded(name: str, code: MachineCode) -> Callable[..., Any]:
    # Each has an engine of its own, so their symbols cannot clash.
    engine = binding.create_mcjit_compiler(
        binding.parse_assembly(""), cpus.target_machine(cpus.own())
    )
    for symbol in code.imports:
        # LLVM would end the process at a symbol that it cannot find. This raises in its place.
        if not binding.address_of_symbol(symbol):
            address = ctypes.cast(ctypes.pythonapi[symbol], ctypes.c_void_p)
            binding.add_symbol(symbol, address.value)
    engine.add_object_file(binding.ObjectFileRef.from_data(code.object_file))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY_SYMBOL)
    definition = _MethodDefinition(name.encode(), address, _METH_FASTCALL, None)
    _owners.append((engine, definition))
    signature = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
    )
    new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., Any] = new_function(definition, _raise_pickled, None)
    return function


def _load_if_stored(kernel: "Kernel[..., Any]") -> None:
    for cpu in cpus.runnable():
        if code := stored(kernel, cpu):
            with contextlib.suppress(AttributeError):  # this platform hides a symbol that it uses
                _functions[kernel.key()] = loaded(kernel.__name__, code)
            return


def _raise_pickled(pickled: bytes) -> NoReturn:
    """The machine code calls this with what a kernel raised, as Numba spells it."""
    kind, arguments, _ = pickle.loads(pickled)
    raise kind(*arguments or ())


def _renew_lock() -> None:
    """A fork may copy the lock while another thread holds it."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
