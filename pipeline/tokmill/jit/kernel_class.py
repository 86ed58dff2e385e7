"""This is what the compiler knows of a kernel. `kernel.py` has the decorators that make one."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeAlias, TypeVar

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
