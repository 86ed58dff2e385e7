"""The decorators that make a function a kernel.

A kernel has the one signature that its annotations give. It runs without the GIL and cannot
allocate: it fills arrays that its caller owns.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar

from tokmill.jit import machine_code
from tokmill.jit.keys import key_of

Params = ParamSpec("Params")
Result = TypeVar("Result")


class Kernel(Generic[Params, Result]):
    """A function that other kernels can call."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[Params, Result], *, is_inlined: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function: Any = function
        self.is_inlined = is_inlined
        self._key = ""

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        raise TypeError(f"Python cannot call {self.__name__}, which is no entry point")

    def __reduce__(self) -> str:
        return self.__qualname__

    @property
    def made_of(self) -> tuple[object, ...]:
        return self.function, self.function.__annotations__, self.is_inlined

    def key(self) -> str:
        """A hash of all that its code is made from."""
        self._key = self._key or key_of(self)
        return self._key


class EntryPoint(Kernel[Params, Result]):
    """A kernel that Python can call too. Its code is loaded, or else compiled, on first use."""

    _native: Callable[..., Any] | None = None

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        return self.native()(*args, **kwargs)

    def native(self) -> Callable[Params, Result]:
        """The machine code itself, for callers that count nanoseconds. It takes no keywords."""
        if self._native is None:
            (self._native,) = machine_code.functions_for([self])
        return self._native


def load_together(entry_points: Iterable[EntryPoint[..., Any]]) -> None:
    """Ahead of their first use, so that those which need compiling can share the cores."""
    machine_code.functions_for(list(dict.fromkeys(entry_points)))


def kernel(function: Callable[Params, Result]) -> Kernel[Params, Result]:
    return Kernel(function)


def inlined(function: Callable[Params, Result]) -> Kernel[Params, Result]:
    """A kernel that is copied into the kernels that call it."""
    return Kernel(function, is_inlined=True)


def entry_point(function: Callable[Params, Result]) -> EntryPoint[Params, Result]:
    return EntryPoint(function)
