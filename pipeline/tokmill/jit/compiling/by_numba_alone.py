"""Compiling with Numba's public calls only. It takes three times as long, and stores nothing."""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
from numba.extending import typeof_impl

from tokmill.jit.compiling.numba_private import lean_options
from tokmill.jit.compiling.signatures import signature_of
from tokmill.jit.compiling.translating import OPTIONS, symbol_of
from tokmill.jit.kernel import Kernel


def compiled(entry_point: Kernel[..., Any]) -> Callable[..., Any]:
    typeof_impl.register(Kernel, lambda callee, _: numba.typeof(_dispatcher(callee, True)))
    dispatcher = _dispatcher(entry_point, False)
    function: Callable[..., Any] = dispatcher.get_overload(*dispatcher.signatures)
    return function


@functools.cache
def _dispatcher(kernel: Kernel[..., Any], is_callee: bool) -> Any:
    source = kernel.function
    named = FunctionType(source.__code__, source.__globals__, closure=source.__closure__)
    named.__qualname__ = symbol_of(kernel)
    options = OPTIONS | lean_options()
    options |= {"nogil": True, "no_cpython_wrapper": is_callee, "forceinline": kernel.is_inlined}
    return numba.njit(signature_of(source), **options)(named)
