"""A kernel as LLVM IR, in which each callee is only declared."""

import functools
from typing import Any

from numba.extending import typeof_impl

from tokmill.jit.compiling import numba_private
from tokmill.jit.compiling.signatures import function_type, signature_of
from tokmill.jit.kernel import Kernel
from tokmill.jit.machine_code import CHECKS_BOUNDS

OPTIONS = {"error_model": "numpy", "boundscheck": CHECKS_BOUNDS}


def symbol_of(kernel: Kernel[..., Any]) -> str:
    """Code is linked by name, and two closures of one function would share theirs."""
    return f"{kernel.__name__}_{kernel.key()[:16]}"


def warm_up() -> None:
    """Load Numba's registries, which its first function would else wait for."""
    numba_private.target_context()


def translate(kernel: Kernel[..., Any], expected_key: str) -> bytes:
    """As bitcode. A helper may have imported another version of the kernel than its parent did."""
    if kernel.key() != expected_key:
        raise ValueError(f"{kernel.__name__} has changed")
    options = OPTIONS | {"forceinline": kernel.is_inlined}
    signature = signature_of(kernel.function)
    with numba_private.compiler_lock():
        typeof_impl.register(Kernel, lambda callee, _: _declared(callee))
        module = numba_private.lowered(kernel.function, signature, symbol_of(kernel), options)
        return bytes(module.as_bitcode())


@functools.cache
def _declared(callee: Kernel[..., Any]) -> Any:
    signature = signature_of(callee.function)

    def emit_call(context: Any, builder: Any, *args: Any) -> Any:
        status, result = numba_private.call(context, builder, symbol_of(callee), signature, args)
        numba_private.pass_error_on(context, builder, status)
        return result

    return function_type(callee.function, emit_call)
