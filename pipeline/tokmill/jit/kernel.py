"""The decorator that makes a function a kernel, and the storing of its machine code.

Numba's own disk cache goes stale when a callee in another file changes, ignores bounds checks,
and can mix up signatures when processes race. Here a kernel has the one signature that its
annotations give, and its file is named by all that decides its code.
"""

import functools
import inspect
import logging
import pickle
import sys
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

import llvmlite
import numba
from numba.core import compiler, compiler_lock, registry, serialize
from numba.extending import typeof_impl

from tokmill.jit import disk_cache
from tokmill.jit.arrays import numba_type

Params = ParamSpec("Params")
Result = TypeVar("Result")

_log = logging.getLogger(__name__)


@functools.cache
def _announce_compiling(folder: Path) -> None:
    _log.info(
        "Compiling kernels for this CPU, which takes a few seconds. They are kept in %s", folder
    )


class Kernel(Generic[Params, Result]):
    """A function that Python and other kernels can call. It is compiled on first use.

    It runs without the GIL and cannot allocate: it fills arrays that its caller owns.
    """

    def __init__(self, function: Callable[Params, Result], *, inline: bool = False) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._inline = inline
        self._for_python: Any = None
        self._for_kernels: Any = None

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        return self.native()(*args, **kwargs)

    def native(self) -> Callable[Params, Result]:
        """The machine code's entry point, for callers that count nanoseconds. No keywords."""
        if self._for_python is None:
            with compiler_lock.global_compiler_lock:
                self._for_python = self._for_python or self._load_or_compile()
        return self._for_python.entry_point  # type: ignore[no-any-return]

    def callee_type(self) -> Any:
        if self._for_kernels is None:
            self._for_kernels = self._compile(no_cpython_wrapper=True, forceinline=self._inline)
        return numba.types.Dispatcher(self._for_kernels)

    def _compile(self, **options: bool) -> Any:
        hints = {name: numba_type(h) for name, h in typing.get_type_hints(self._function).items()}
        signature = hints.pop("return")(*hints.values())
        return numba.njit(
            signature, nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False, **options
        )(self._function)

    def _load_or_compile(self) -> Any:
        context = registry.cpu_target.target_context
        path = disk_cache.entry(
            self._function.__name__,
            self._function.__module__,
            disk_cache.source_hash(Path(inspect.getfile(self._function)).parent),
            context.codegen().magic_tuple(),  # the CPU and its features
            (sys.version, numba.__version__, llvmlite.__version__),
            (bool(numba.config.BOUNDSCHECK), int(numba.config.OPT)),
        )
        if stored := disk_cache.read(path):
            # Numba's typing registries are left unloaded: stored code has no use for them.
            return compiler.CompileResult._rebuild(context, *pickle.loads(stored))
        _announce_compiling(path.parent)
        (compiled,) = self._compile().overloads.values()
        disk_cache.write(path, serialize.dumps(compiled._reduce()))
        return compiled


def kernel(function: Callable[Params, Result]) -> Kernel[Params, Result]:
    return Kernel(function)


def inlined(function: Callable[Params, Result]) -> Kernel[Params, Result]:
    """A kernel that is copied into the kernels that call it."""
    return Kernel(function, inline=True)


@typeof_impl.register(Kernel)
def _type_of_kernel(value: Kernel[..., Any], _: Any) -> Any:
    return value.callee_type()
