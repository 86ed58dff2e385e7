"""These decorators make a function a kernel, which is compiled to machine code.

A kernel has the one signature that its annotations give. It runs without the GIL and cannot
allocate: it fills arrays that its caller owns.
"""

from collections.abc import Callable, Iterable
from typing import Any

from tokmill.jit.kernel_class import Kernel, Params, Result
from tokmill.jit.loading import functions_for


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
            self._native = functions_for([self])[0]
        return self._native


def load_together(entry_points: Iterable[EntryPoint[..., Any]]) -> None:
    """Load entry points ahead of use, so that those which need compiling can share the cores."""
    distinct = list(dict.fromkeys(entry_points))
    functions_for(distinct)


def kernel(function: Callable[Params, Result]) -> Kernel[Params, Result]:
    """Make a kernel that only other kernels can call."""
    return Kernel(function)


def inlined(function: Callable[Params, Result]) -> Kernel[Params, Result]:
    """Make a kernel that is copied into the kernels that call it."""
    return Kernel(function, is_inlined=True)


def entry_point(function: Callable[Params, Result]) -> EntryPoint[Params, Result]:
    """Make a kernel that Python can call too."""
    return EntryPoint(function)
