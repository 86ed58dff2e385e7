"""The decorator that makes a function a kernel, and the storing of its machine code.

Numba's own disk cache goes stale when a callee in another file changes, ignores bounds checks,
and can mix up signatures when processes race. Here a kernel has the one signature that its
annotations give, and its file is named by all that decides its code.
"""

import contextlib
import functools
import logging
import sys
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar

import llvmlite
import numba
import numpy as np
from numba.extending import typeof_impl

from tokmill.jit import arrays, disk_cache
from tokmill.jit.keys import key_of
from tokmill.jit.numba_private import CodeStore, lean_options

Params = ParamSpec("Params")
Result = TypeVar("Result")

_VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
_log = logging.getLogger(__name__)


class Kernel(Generic[Params, Result]):
    """A function that Python and other kernels can call. It is compiled on first use.

    It runs without the GIL and cannot allocate: it fills arrays that its caller owns.
    """

    def __init__(self, function: Callable[Params, Result], *, inline: bool = False) -> None:
        functools.update_wrapper(self, function)
        self._function: Any = function
        self._inline = inline
        self._for_python: tuple[Callable[Params, Result], object] | None = None
        self._for_kernels: Any = None

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        return self.native()(*args, **kwargs)

    @property
    def made_of(self) -> tuple[object, ...]:
        return self._function, self._function.__annotations__, self._inline

    def key(self) -> str:
        return key_of(self, _COMPILER_KEY)

    def native(self) -> Callable[Params, Result]:
        """The machine code's entry point, for callers that count nanoseconds. No keywords."""
        if self._for_python is None:
            store = _code_store()
            with store.lock if store else contextlib.nullcontext():
                self._for_python = self._for_python or self._load_or_compile(store)
        return self._for_python[0]

    def callee_type(self) -> Any:
        if self._for_kernels is None:
            self._for_kernels = self._compile(no_cpython_wrapper=True, forceinline=self._inline)
        return numba.typeof(self._for_kernels)

    def _compile(self, **options: bool) -> Any:
        source = self._function
        hints = {name: arrays.numba_type(h) for name, h in typing.get_type_hints(source).items()}
        signature = hints.pop("return")(*hints.values())
        # Stored code is linked by name, and two closures of one function would share theirs.
        named = FunctionType(
            source.__code__, source.__globals__, None, source.__defaults__, source.__closure__
        )
        named.__qualname__ = f"{source.__name__}_{self.key()[:16]}"
        options |= lean_options()
        return numba.njit(signature, nogil=True, error_model="numpy", **options)(named)

    def _load_or_compile(self, store: CodeStore | None) -> tuple[Callable[..., Any], object]:
        if store:
            path = disk_cache.entry(self._function.__name__, self.key(), store.target, _VERSIONS)
            with _doing_without_the_cache():
                if stored := disk_cache.read(path):
                    return store.loaded(stored)
            _announce_compiling(path.parent)
        compiled = self._compile()
        if store:
            with _doing_without_the_cache():
                disk_cache.write(path, store.dumped(compiled))
        return compiled.get_overload(*compiled.signatures), compiled


_COMPILER_KEY = key_of(arrays.IMPORTED_CODE, Kernel._compile.__code__, lean_options, CodeStore)


@functools.cache
def _code_store() -> CodeStore | None:
    with _doing_without_the_cache():
        return CodeStore()
    return None


@contextlib.contextmanager
def _doing_without_the_cache() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _warn_of_no_cache(repr(error))


@functools.cache
def _warn_of_no_cache(cause: str) -> None:
    _log.warning(
        "Kernels are compiled again in every run, which takes some seconds: tokmill cannot store "
        "the code of Numba %s (%s). Upgrade tokmill, or install an earlier Numba.",
        numba.__version__,
        cause,
    )


@functools.cache
def _announce_compiling(folder: Path) -> None:
    _log.info(
        "Compiling kernels for this CPU, which takes a few seconds. They are kept in %s", folder
    )


def kernel(function: Callable[Params, Result]) -> Kernel[Params, Result]:
    return Kernel(function)


def inlined(function: Callable[Params, Result]) -> Kernel[Params, Result]:
    """A kernel that is copied into the kernels that call it."""
    return Kernel(function, inline=True)


@typeof_impl.register(Kernel)
def _type_of_kernel(value: Kernel[..., Any], _: Any) -> Any:
    return value.callee_type()
