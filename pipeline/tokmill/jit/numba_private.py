"""All that tokmill takes from Numba beyond its documented interface for extensions.

The typing templates are how Numba declares its own types. The rest serves to store compiled code,
and is looked up only when used: a Numba that lacks it still compiles and runs every kernel.
"""

import contextlib
import pickle
from collections.abc import Callable
from typing import Any

import numba
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global

__all__ = ["AbstractTemplate", "AttributeTemplate", "CodeStore", "infer_global", "lean_options"]


def lean_options() -> dict[str, bool]:
    """The options that leave out reference counts and unused wrappers, of those that exist."""
    with contextlib.suppress(ImportError, AttributeError):
        from numba.core.cpu import CPUTargetOptions

        wanted = {"_nrt": False, "no_cfunc_wrapper": True}
        return {name: value for name, value in wanted.items() if hasattr(CPUTargetOptions, name)}
    return {}


class CodeStore:
    """Turns compiled code into bytes and back. Another Numba may make any of it raise anything."""

    def __init__(self) -> None:
        from numba.core import compiler, compiler_lock, registry, serialize

        self._context = registry.cpu_target.target_context
        self._rebuild = compiler.CompileResult._rebuild
        self._reduce = compiler.CompileResult._reduce
        self._dumps: Callable[[Any], bytes] = serialize.dumps
        self.lock = compiler_lock.global_compiler_lock  # LLVM serves one thread at a time
        cpu_and_features = self._context.codegen().magic_tuple()
        self.target = cpu_and_features, bool(numba.config.BOUNDSCHECK), int(numba.config.OPT)

    def dumped(self, dispatcher: Any) -> bytes:
        (compiled,) = dispatcher.overloads.values()
        return self._dumps(self._reduce(compiled))

    def loaded(self, stored: memoryview) -> tuple[Callable[..., Any], object]:
        """The entry point, and what owns its memory."""
        # Numba's typing registries are left unloaded: stored code has no use for them.
        compiled = self._rebuild(self._context, *pickle.loads(stored))
        return compiled.entry_point, compiled
