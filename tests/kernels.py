import functools

from tokmill.jit.kernel import entry_point


@functools.cache
def from_python(kernel):
    """An entry point with the code of a kernel that only other kernels call."""
    return entry_point(kernel.function)
