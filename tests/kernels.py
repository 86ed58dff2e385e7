"""Tests call kernels that are not entry points through this module."""

import functools

from tokmill.jit.kernel import entry_point


@functools.cache
def from_python(kernel):
    """Return an entry point with the code of a kernel that only other kernels can call."""
    return entry_point(kernel.function)
