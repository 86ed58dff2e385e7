"""All that tokmill takes from Numba beyond its documented interface for extensions.

The typing templates are how Numba declares its own types. The rest serves to get a function's IR
alone, and is looked up only when used: another Numba may make any of it raise anything.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global

__all__ = ["AbstractTemplate", "AttributeTemplate", "infer_global"]


def lean_options() -> dict[str, bool]:
    """The options that leave out reference counts and unused wrappers, of those that exist."""
    with contextlib.suppress(ImportError, AttributeError):
        from numba.core.cpu import CPUTargetOptions

        wanted = {"_nrt": False, "no_cfunc_wrapper": True}
        return {name: value for name, value in wanted.items() if hasattr(CPUTargetOptions, name)}
    return {}


def compiler_lock() -> contextlib.AbstractContextManager[Any]:
    """Numba serves one thread at a time, and the user's own functions take this lock too."""
    from numba.core.compiler_lock import global_compiler_lock

    return global_compiler_lock  # type: ignore[no-any-return]


def target_context() -> Any:
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()
    return cpu_target.target_context.subtarget(enable_nrt=False)


def lowered(
    function: Callable[..., Any], signature: Any, symbol: str, options: dict[str, Any]
) -> Any:
    """An LLVM module that defines `symbol`, with the functions of Numba's own that it calls."""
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
    if any(one.name.startswith("numba.dynamic.globals") for one in module.global_variables):
        raise ValueError(f"{function.__name__} holds an address of this process")
    module.get_function(result.fndesc.llvm_func_name).name = symbol
    return module


def call(
    context: Any, builder: Any, symbol: str, signature: Any, args: Sequence[Any]
) -> tuple[Any, Any]:
    """The status and the result of a call to what `lowered` defined."""
    convention = context.call_conv
    kind = convention.get_function_type(signature.return_type, signature.args)
    callee = builder.module.globals.get(symbol) or ir.Function(builder.module, kind, symbol)
    return convention.call_function(builder, callee, signature.return_type, signature.args, args)  # type: ignore[no-any-return]


def pass_error_on(context: Any, builder: Any, status: Any) -> None:
    with builder.if_then(status.is_error, likely=False):
        context.call_conv.return_status_propagate(builder, status)


def pickled_error(builder: Any, status: Any) -> tuple[Any, Any]:
    """The address and the size of a pickle of what the callee raised."""
    from numba.core.callconv import PICKLE_BUF_IDX, PICKLE_BUFSZ_IDX

    error = builder.load(status.excinfoptr)
    address = builder.extract_value(error, PICKLE_BUF_IDX)
    return address, builder.extract_value(error, PICKLE_BUFSZ_IDX)
