"""This module translates one kernel to LLVM IR, in which each callee is only declared."""

import functools
from typing import Any

from numba.extending import typeof_impl

from tokmill.jit.compiling import numba_private
from tokmill.jit.compiling.signatures import function_type, signature_of
from tokmill.jit.kernel_class import AnyKernel, Kernel
from tokmill.jit.machine_code import CHECKS_BOUNDS


def options_for(kernel: AnyKernel) -> dict[str, Any]:
    """Return the options of Numba's that a kernel is compiled with."""
    return {
        "error_model": "numpy",  # so that a division is not checked for a divisor of zero
        "boundscheck": CHECKS_BOUNDS,
        "forceinline": kernel.is_inlined,
    }


def symbol_of(kernel: AnyKernel) -> str:
    """Return the name under which a kernel is linked.

    Part of the key is in it, since two closures of one function have the same name.
    """
    return f"{kernel.__name__}_{kernel.key()[:16]}"


def warm_up() -> None:
    """Load Numba's registries now, so that the first kernel need not wait for them."""
    numba_private.target_context()


def translate(kernel: AnyKernel, expected_key: str) -> bytes:
    """Return a kernel's IR, as bitcode.

    The key is checked, since a helper process may have imported another version of the kernel
    than its parent did.
    """
    if kernel.key() != expected_key:
        raise ValueError(f"{kernel.__name__} has changed")
    signature = signature_of(kernel.function)
    with numba_private.compiler_lock():
        typeof_impl.register(Kernel, lambda callee, _context: _type_of_callee(callee))
        module = numba_private.lower(
            kernel.function, signature, symbol_of(kernel), options_for(kernel)
        )
        return bytes(module.as_bitcode())


@functools.cache
def _type_of_callee(callee: AnyKernel) -> Any:
    """Return a Numba type that is called through the kernel's symbol, and never compiles it."""
    signature = signature_of(callee.function)

    def emit_call(context: Any, builder: Any, *args: Any) -> Any:
        status, result = numba_private.call(context, builder, symbol_of(callee), signature, args)
        numba_private.pass_error_on(context, builder, status)
        return result

    return function_type(callee.function, emit_call)
