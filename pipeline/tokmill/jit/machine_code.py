"""This module reads an entry point's stored machine code, and makes a Python function of it.

The code is an object file that needs only Python and the C library. So a run that finds it in the
disk cache never imports Numba. Numba's own cache is not used: it goes stale when a callee in
another file changes, ignores bounds checks, and can mix up signatures when processes race.
"""

import builtins
import ctypes
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import llvmlite
import msgspec
from llvmlite import binding

from tokmill.jit import cpus, disk_cache
from tokmill.jit.kernel_class import AnyKernel

ENTRY_SYMBOL = "entry"  # the function of an object file that Python calls
CHECKS_BOUNDS = os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")

_EXCEPTION_PREFIX = "PyExc_"
_METH_FASTCALL = 0x80  # Python's flag for a C function that takes an array of arguments
# Stored code depends on these, besides its kernel and its CPU.
_BUILD_SETTINGS = (sys.version, llvmlite.__version__, binding.get_process_triple(), CHECKS_BOUNDS)


class MachineCode(msgspec.Struct):
    object_file: bytes
    imports: list[str]  # the names of the outside functions and variables that it uses


class _MethodDefinition(ctypes.Structure):
    """This is Python's PyMethodDef, which describes a C function."""

    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def cache_entry(kernel: AnyKernel, target: cpus.Cpu | str) -> Path:
    """Return the path of a kernel's code for a CPU, or in a form that the string names."""
    return disk_cache.entry(kernel.__name__, kernel.key(), target, _BUILD_SETTINGS)


def stored(entry_point: AnyKernel, cpu: cpus.Cpu) -> MachineCode | None:
    """Return the code that the disk cache has for exactly this CPU, if it has any."""
    content = disk_cache.read(cache_entry(entry_point, cpu))
    if content is None:
        return None
    return msgspec.msgpack.decode(content, type=MachineCode)


def load(name: str, code: MachineCode) -> Callable[..., Any]:
    """Load an object file into this process, and return it as a Python function of that name."""
    # Each object file has its own engine, so their symbols cannot clash.
    empty_module = binding.parse_assembly("")
    engine = binding.create_mcjit_compiler(empty_module, cpus.target_machine(cpus.own()))
    _resolve_symbols(code.imports)
    engine.add_object_file(binding.ObjectFileRef.from_data(code.object_file))
    engine.finalize_object()
    _never_free(engine)
    return _python_function(name, engine.get_function_address(ENTRY_SYMBOL))


def _resolve_symbols(symbols: list[str]) -> None:
    """Tell LLVM where each symbol is. Raise AttributeError for one that this process lacks.

    LLVM itself would end the process at a symbol that it cannot find.
    """
    for symbol in symbols:
        if symbol.startswith(_EXCEPTION_PREFIX):
            # In C this names a pointer to the class, but Numba's code takes it for the class.
            binding.add_symbol(
                symbol, id(getattr(builtins, symbol.removeprefix(_EXCEPTION_PREFIX)))
            )
        elif not binding.address_of_symbol(symbol):
            address = ctypes.cast(ctypes.pythonapi[symbol], ctypes.c_void_p)
            binding.add_symbol(symbol, address.value)


def _python_function(name: str, address: int) -> Callable[..., Any]:
    """Wrap the C function at `address`. It will be given `_raise_pickled` as its `self`."""
    definition = _MethodDefinition(name.encode(), address, _METH_FASTCALL, None)
    _never_free(definition)
    prototype = ctypes.PYFUNCTYPE(
        ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
    )
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., Any] = new_function(definition, _raise_pickled, None)
    return function


def _never_free(owner: object) -> None:
    """Keep what owns a function's memory until the process ends.

    A list in this module would not do. At exit Python may clear it before it frees the functions,
    and freeing one reads its definition.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))


def _raise_pickled(pickled: bytes) -> NoReturn:
    """Raise what a kernel raised. The machine code calls this with Numba's pickle of the error."""
    error_class, arguments, _location = pickle.loads(pickled)
    raise error_class(*(arguments or ()))
