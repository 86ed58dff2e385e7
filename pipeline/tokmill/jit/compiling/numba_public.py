"""This module compiles with Numba's public calls only, for a Numba whose private ones changed.

That takes three times as long, and stores nothing.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
from numba.extending import typeof_impl

from tokmill.jit.compiling.numba_private import lean_options
from tokmill.jit.compiling.signatures import signature_of
from tokmill.jit.compiling.translating import options_for, symbol_of
from tokmill.jit.kernel_class import AnyKernel, Kernel


def compile_function(entry_point: AnyKernel) -> Callable[..., Any]:
    """Compile an entry point and its callees with `njit`, and return its Python function."""
    typeof_impl.register(Kernel, _type_of_callee)
    dispatcher = _dispatcher(entry_point, is_callee=False)
    (signature,) = dispatcher.signatures
    function: Callable[..., Any] = dispatcher.get_overload(signature)
    return function


def _type_of_callee(callee: AnyKernel, _context: Any) -> Any:
    return numba.typeof(_dispatcher(callee, is_callee=True))


@functools.cache
def _dispatcher(kernel: AnyKernel, *, is_callee: bool) -> Any:
    # Numba names the code after its function, so it is given a copy with a unique name.
    original = kernel.function
    renamed = FunctionType(original.__code__, original.__globals__, closure=original.__closure__)
    renamed.__qualname__ = symbol_of(kernel)
    options = options_for(kernel) | lean_options()
    decorate = numba.njit(
        signature_of(original), nogil=True, no_cpython_wrapper=is_callee, **options
    )
    return decorate(renamed)
