"""These decorators make a function a kernel, which is compiled to machine code.

A kernel has the one signature that its annotations give. It runs without the GIL and cannot
allocate: it fills arrays that its caller owns.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

from tokmill.jit import machine_code
from tokmill.jit.keys import key_of

Params = ParamSpec("Params")
Result = TypeVar("Result")


class Kernel(Generic[Params, Result]):
    """A kernel is a compiled function that other kernels can call."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[Params, Result], *, is_inlined: bool = False) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function: Any = function
        self.is_inlined = is_inlined
        self._key: str | None = None

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        raise TypeError(
            f"only other kernels can call {self.__name__}. To call it from Python, declare it "
            "with @entry_point."
        )

    def __reduce__(self) -> str:
        # It is pickled by name, as a plain function is.
        return self.__qualname__

    @property
    def key_parts(self) -> tuple[object, ...]:
        """Return what `keys.key_of` hashes in place of this object."""
        return self.function, self.function.__annotations__, self.is_inlined

    def key(self) -> str:
        """Return a hash of all that the kernel's machine code is made from."""
        if self._key is None:
            self._key = key_of(self)
        return self._key


AnyKernel: TypeAlias = Kernel[..., Any]


class EntryPoint(Kernel[Params, Result]):
    """An entry point is a kernel that Python can call too.

    Its code is loaded, or else compiled, on first use.
    """

    _native: Callable[..., Any] | None = None

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Result:
        return self.native()(*args, **kwargs)

    def native(self) -> Callable[Params, Result]:
        """Return the machine code itself, which is quicker to call, but takes no keywords."""
        if self._native is None:
            self._native = machine_code.functions_for([self])[0]
        return self._native


def load_together(entry_points: Iterable[EntryPoint[..., Any]]) -> None:
    """Load entry points ahead of use, so that those which need compiling can share the cores."""
    distinct = list(dict.fromkeys(entry_points))
    machine_code.functions_for(distinct)


def kernel(function: Callable[Params, Result]) -> Kernel[Params, Result]:
    """Make a kernel that only other kernels can call."""
    return Kernel(function)


def inlined(function: Callable[Params, Result]) -> Kernel[Params, Result]:
    """Make a kernel that is copied into the kernels that call it."""
    return Kernel(function, is_inlined=True)


def entry_point(function: Callable[Params, Result]) -> EntryPoint[Params, Result]:
    """Make a kernel that Python can call too."""
    return EntryPoint(function)
