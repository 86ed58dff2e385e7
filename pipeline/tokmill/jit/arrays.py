"""A kernel can be given ints, floats, flat arrays, and bundles of ints and arrays.

Inside a kernel an array is a *span*: a pointer and a length. It differs from a Numba array in
three ways:
- It has no reference count, and its type is the same whether it is writable or not.
- It takes no negative indices. With bounds checks on, `a[-1]` is an error.
- Every integer is read as an int64, and cut to size when it is stored. So arithmetic never mixes
  integer types.
"""

import dataclasses
import functools
import typing
from collections.abc import Callable
from typing import Any, Self, TypeAlias, dataclass_transform

import numpy as np

from tokmill.base.array_types import F32, F64, I32, I64, U8, U16, U32

Text: TypeAlias = bytes | memoryview | U8

CACHE_LINE_BYTES = 64
WORDS_PER_FIELD = 2  # in a bundle's directory

# The dtype of the elements, for each annotation that stands for an array.
ELEMENT_DTYPES: dict[Any, str] = {
    U8: "uint8",
    U16: "uint16",
    U32: "uint32",
    I32: "int32",
    I64: "int64",
    F32: "float32",
    F64: "float64",
    Text: "uint8",
}

# This returns the annotation of each field of a bundle's class, by name and in order.
fields_of: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


@dataclass_transform(eq_default=False, frozen_default=True)
class Bundle:
    """A bundle is a frozen dataclass of arrays, ints and other bundles, which a kernel takes whole.

    The kernel receives one pointer, so a bundle of any size costs nothing to pass. It points to a
    *directory*, which has two 64-bit words for each field. The arrays' contents may change, but
    the fields never do.
    """

    def __init_subclass__(cls) -> None:
        # All bundles share the methods below. If `dataclass` generated those for each class, or a
        # docstring, every start would be slower.
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclasses.dataclass(init=False, repr=False, eq=False)(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        fields = fields_of(type(self))
        values = dict(zip(fields, args, strict=False), **kwargs)
        has_extra_or_repeated = len(values) < len(args) + len(kwargs)
        unknown_names = values.keys() - fields.keys()
        if has_extra_or_repeated or unknown_names:
            raise TypeError(f"{type(self).__name__} takes each of {', '.join(fields)} once")

        attributes = vars(self)  # written directly, since `__setattr__` refuses everything
        attributes.update(values)
        words: list[int] = []
        for name, annotation in fields.items():
            words += self._directory_words(name, annotation)
        directory = np.array(words, np.int64)
        attributes["_directory"] = directory  # keeps the memory at that address alive
        attributes[address_attribute(type(self))] = directory.ctypes.data

    def _directory_words(self, name: str, annotation: Any) -> tuple[int, int]:
        """Return an array's address and size, or else a bundle's address or an int, and 0."""
        value = getattr(self, name)
        if annotation in ELEMENT_DTYPES:
            dtype = ELEMENT_DTYPES[annotation]
            if value.dtype != dtype or not value.flags.c_contiguous:
                raise TypeError(f"{name} must be a contiguous array of {dtype}")
            return value.ctypes.data, value.size
        if isinstance(value, Bundle):
            return getattr(value, address_attribute(annotation)), 0
        return value, 0

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy has its arrays at other addresses, so it must build a new directory.
        return type(self), tuple(self.by_name().values())

    def by_name(self) -> dict[str, Any]:
        """Return the fields as a dict."""
        return {name: getattr(self, name) for name in fields_of(type(self))}

    @classmethod
    def taken_from(cls, by_name: dict[str, Any]) -> Self:
        """Build a bundle from a dict that has its fields, and remove them from the dict."""
        values = [by_name.pop(name) for name in fields_of(cls)]
        return cls(*values)


def address_attribute(bundle_class: type) -> str:
    """Return the name of the attribute that holds the address of a bundle's directory.

    It is named for the class, so that passing the wrong kind of bundle is an AttributeError.
    """
    return f"_address_of_{bundle_class.__name__}"


def line_aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Return zeros that start on a CPU cache line, where a 64-byte bucket is one memory access."""
    byte_count = size * np.dtype(dtype).itemsize
    unaligned = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = bytes_to_next_line(unaligned.ctypes.data)
    return unaligned[start : start + byte_count].view(dtype)


def bytes_to_next_line(offset: int) -> int:
    """Return how much must be added to `offset` to make it a multiple of a cache line."""
    return -offset % CACHE_LINE_BYTES
