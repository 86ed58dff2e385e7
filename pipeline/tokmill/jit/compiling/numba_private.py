"""This module has all that tokmill takes from Numba beyond its documented interface.

The typing templates are how Numba declares its own types. The rest serves to get a function's IR
without compiling it further. It is imported only when used, and with another version of Numba any
of it may raise any error.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global

from tokmill.jit.emitting import declared_function

__all__ = ["AbstractTemplate", "AttributeTemplate", "infer_global"]


def lean_options() -> dict[str, bool]:
    """Return the options that leave out reference counts and unused wrappers, if Numba has them."""
    with contextlib.suppress(ImportError, AttributeError):
        from numba.core.cpu import CPUTargetOptions

        wanted = {"_nrt": False, "no_cfunc_wrapper": True}
        return {name: value for name, value in wanted.items() if hasattr(CPUTargetOptions, name)}
    return {}


def compiler_lock() -> contextlib.AbstractContextManager[Any]:
    """Return Numba's lock. It serves one thread at a time, the user's own functions included."""
    from numba.core.compiler_lock import global_compiler_lock

    return global_compiler_lock  # type: ignore[no-any-return]


def target_context() -> Any:
    """Return the context in which Numba emits IR for the CPU, without reference counts."""
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()
    return cpu_target.target_context.subtarget(enable_nrt=False)


def lower(
    function: Callable[..., Any], signature: Any, symbol: str, options: dict[str, Any]
) -> Any:
    """Return an LLVM module that defines `symbol`, and any functions of Numba's that it calls."""
    from numba.core import compiler
    from numba.core.registry import cpu_target

    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, options | lean_options())
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    result = compiler.compile_extra(
        cpu_target.typing_context,
        cpu_target.target_context,
        function,
        signature.args,
        signature.return_type,
        flags,
        locals={},
    )
    module = result.library._final_module
    for library in dict.fromkeys(result.library._linking_libraries):
        module.link_in(library._get_module_for_linking(), preserve=True)
    for variable in module.global_variables:
        if variable.name.startswith("numba.dynamic.globals"):
            raise ValueError(f"{function.__name__} holds an address of this process")
    module.get_function(result.fndesc.llvm_func_name).name = symbol
    return module


def call(
    context: Any, builder: Any, symbol: str, signature: Any, args: Sequence[Any]
) -> tuple[Any, Any]:
    """Emit a call to a symbol that `lower` defines, and return the call's status and result."""
    convention = context.call_conv
    function_type = convention.get_function_type(signature.return_type, signature.args)
    callee = declared_function(builder, symbol, function_type)
    status, result = convention.call_function(
        builder, callee, signature.return_type, signature.args, args
    )
    return status, result


def pass_error_on(context: Any, builder: Any, status: Any) -> None:
    """If the callee raised an error, return from the caller with the same error."""
    with builder.if_then(status.is_error, likely=False):
        context.call_conv.return_status_propagate(builder, status)


def pickled_error(builder: Any, status: Any) -> tuple[Any, Any]:
    """Return the address and the size of a pickle of what the callee raised."""
    from numba.core.callconv import PICKLE_BUF_IDX, PICKLE_BUFSZ_IDX

    error = builder.load(status.excinfoptr)
    address = builder.extract_value(error, PICKLE_BUF_IDX)
    size = builder.extract_value(error, PICKLE_BUFSZ_IDX)
    return address, size
