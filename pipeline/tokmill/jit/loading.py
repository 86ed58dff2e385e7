"""This module gives an entry point its Python function: from stored code, or else by compiling."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tokmill.jit import cpus, machine_code
from tokmill.jit.kernel_class import AnyKernel

_lock = threading.RLock()  # so that two threads never compile the same kernel
_functions_by_key: dict[str, Callable[..., Any]] = {}


def functions_for(entry_points: Sequence[AnyKernel]) -> list[Callable[..., Any]]:
    """Return the Python function of each entry point.

    Those that have no stored code are compiled together, which keeps all cores busy.
    """
    with _lock:
        for kernel in entry_points:
            if kernel.key() not in _functions_by_key:
                _load_if_stored(kernel)
        missing = [kernel for kernel in entry_points if kernel.key() not in _functions_by_key]
        if missing:
            from tokmill.jit.compiling.compiler import compile_functions

            for kernel, function in zip(missing, compile_functions(missing), strict=True):
                _functions_by_key[kernel.key()] = function
        return [_functions_by_key[kernel.key()] for kernel in entry_points]


def _load_if_stored(kernel: AnyKernel) -> None:
    for cpu in cpus.runnable():
        code = machine_code.stored(kernel, cpu)
        if code is not None:
            # If this platform hides a symbol that the code uses, the kernel stays missing.
            with contextlib.suppress(AttributeError):
                _functions_by_key[kernel.key()] = machine_code.load(kernel.__name__, code)
            return


def _renew_lock() -> None:
    """Replace the lock, which a fork may have copied while another thread held it."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
