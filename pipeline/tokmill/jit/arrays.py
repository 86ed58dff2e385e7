"""What a kernel can be given: ints, floats, flat arrays, and bundles of those.

Inside a kernel an array is a *span*, a pointer and a length. Next to a Numba array it has
- no reference count, and one type whether it is writable or not;
- no negative indices: with bounds checks on, `a[-1]` is an error;
- no mixed arithmetic: every integer is read as an int64, and cut to size when it is stored.
"""

import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import Any, Self, TypeAlias, dataclass_transform

import numpy as np

from tokmill.base.array_types import F32, F64, I32, I64, U8, U16, U32

Text: TypeAlias = bytes | memoryview | U8

ELEMENTS: dict[Any, str] = {
    U8: "uint8",
    U16: "uint16",
    U32: "uint32",
    I32: "int32",
    I64: "int64",
    F32: "float32",
    F64: "float64",
    Text: "uint8",
}


@dataclass_transform(eq_default=False, frozen_default=True)
class Bundle:
    """Base of frozen dataclasses of arrays, ints and other bundles that kernels take whole.

    A kernel receives one pointer, to a directory with two words for each field, so a bundle of
    any size costs nothing to pass. The arrays' contents may change; the fields never do.
    """

    def __init_subclass__(cls) -> None:
        # All bundles share the methods below. Generating those, or a docstring, for each
        # class would delay every start.
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclasses.dataclass(init=False, repr=False, eq=False)(cls)

    def __init__(self, *in_order: Any, **named: Any) -> None:
        fields = fields_of(type(self))
        given = dict(zip(fields, in_order, strict=False), **named)
        if len(given) < len(in_order) + len(named) or given.keys() - fields.keys():
            raise TypeError(f"{type(self).__name__} takes each of {', '.join(fields)} once")
        vars(self).update(given)
        words = [word for name, hint in fields.items() for word in self._words_of(name, hint)]
        directory = np.array(words, np.int64)
        vars(self)["_directory"] = directory
        vars(self)[address_name(type(self))] = directory.ctypes.data

    def _words_of(self, name: str, hint: Any) -> tuple[int, int]:
        value = getattr(self, name)
        if hint in ELEMENTS:
            if value.dtype != ELEMENTS[hint] or not value.flags.c_contiguous:
                raise TypeError(f"{name} must be a contiguous array of {ELEMENTS[hint]}")
            return value.ctypes.data, value.size
        if isinstance(value, Bundle):
            return getattr(value, address_name(hint)), 0
        return value, 0

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy needs its own directory.
        return type(self), tuple(self.by_name().values())

    def by_name(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in fields_of(type(self))}

    @classmethod
    def taken_from(cls, by_name: dict[str, Any]) -> Self:
        """Its fields are removed from the dict."""
        return cls(*map(by_name.pop, fields_of(cls)))


def line_aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Zeros that start on a CPU cache line, so that a bucket of 64 bytes is one memory access."""
    raw = np.zeros(size * np.dtype(dtype).itemsize + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][: len(raw) - 64].view(dtype)


fields_of: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def address_name(bundle: type) -> str:
    """The attribute is named for the class, so that the wrong kind of bundle is an error."""
    return f"_address_of_{bundle.__name__}"
