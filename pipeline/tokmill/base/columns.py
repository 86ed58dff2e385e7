"""This module converts between Arrow arrays and the flat arrays that kernels take.

It makes no Python object for a row. `pa.array(ndarray)` and `Array.to_numpy()` are avoided: they
import pandas where it is installed, which takes longer than a small job.
"""

import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import I64, U8
from tokmill.base.arrow_stream import ArrowStream
from tokmill.base.errors import some_of

Column: TypeAlias = ArrowStream | Iterable[Any]  # all that `as_arrow` takes

_TEXT_WITH_INT32_OFFSETS = (pa.string(), pa.binary())
_TEXT_WITH_OFFSETS = (*_TEXT_WITH_INT32_OFFSETS, pa.large_string(), pa.large_binary())
_ANY_TEXT = (*_TEXT_WITH_OFFSETS, pa.string_view(), pa.binary_view(), pa.null())
_MAX_INT32_OFFSET = 2**31 - 1


class TextRows(NamedTuple):
    """Row `r` is `text[offsets[r] : offsets[r + 1]]`. The offsets rise and lie within the text."""

    text: bytes | U8
    offsets: I64

    @classmethod
    def joining(cls, rows: list[bytes]) -> "TextRows":
        """Join these rows into one text."""
        offsets = itertools.accumulate(map(len, rows), initial=0)
        return cls(b"".join(rows), np.fromiter(offsets, np.int64, len(rows) + 1))

    def rows(self) -> Iterator[bytes]:
        for start, end in itertools.pairwise(self.offsets.tolist()):
            yield bytes(self.text[start:end])

    def in_slices(self, size: int) -> Iterator["TextRows"]:
        """Yield runs of whole rows, of about `size` bytes each. They share this text."""
        for start, stop in slice_bounds(self.offsets, size):
            yield TextRows(self.text, self.offsets[start : stop + 1])


def slice_bounds(offsets: I64, size: int) -> Iterator[tuple[int, int]]:
    """Cut rows into runs that span about `size` each, and give each run's start and stop row."""
    row_count = len(offsets) - 1
    if row_count > 0 and offsets[-1] - offsets[0] <= size:
        return iter([(0, row_count)])
    ideal_cuts = np.arange(offsets[0] + size, offsets[-1], size)
    cut_rows = np.searchsorted(offsets, ideal_cuts).tolist()
    return itertools.pairwise(sorted({0, *cut_rows, row_count}))


def running_totals(counts: np.ndarray) -> I64:
    """Return 0, then the sum after each count. These are the offsets of rows with these sizes."""
    totals = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=totals[1:])
    return totals


# From other libraries to Arrow


def as_arrow(column: Column) -> pa.Array | pa.ChunkedArray:
    """Convert a caller's column, with no copy if its library keeps it in Arrow's layout.

    Outside Arrow, NaN is a missing value, as in pandas. A table must have just one column.
    """
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    column = _unwrap_hugging_face(column)
    if hasattr(column, "__arrow_c_stream__"):
        array = _only_column(pa.chunked_array(column))
    elif isinstance(column, np.ndarray):
        array = _from_numpy(column)
    elif isinstance(column, str | bytes | Mapping | Set):
        raise TypeError(f"expected a column of rows, such as a list, not {type(column).__name__}")
    else:
        array = pa.array(column, from_pandas=True)

    if array.null_count == len(array):
        # With no value to go by, libraries call a column one of floats or of integers.
        return pa.nulls(len(array))
    return array


def _unwrap_hugging_face(column: Any) -> Any:
    """Return a Hugging Face dataset, or a column of one, as an Arrow table in the dataset's order.

    Anything else is returned as it is.
    """
    datasets = sys.modules.get("datasets")
    if datasets is None:
        return column
    dataset = getattr(column, "source", column)
    if not isinstance(dataset, datasets.Dataset):
        return column
    if dataset.format["type"] == "custom":
        return column  # it has a transform, which gives its rows only one by one
    names = dataset.column_names if dataset is column else [column.column_name]
    return dataset.select_columns(names).with_format("arrow")[:]


def _only_column(array: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the column of a table, which Arrow's stream interface gives as an array of structs."""
    if not pa.types.is_struct(array.type):
        return array
    if array.type.num_fields != 1:
        names = some_of(array.type.names)
        raise TypeError(f"expected one column, not a table with the columns {names}. Select one.")
    return array.flatten()[0]


def _from_numpy(array: np.ndarray) -> pa.Array:
    is_integer_matrix = array.ndim == 2 and array.dtype.kind in "iu"
    if not is_integer_matrix:
        # Given the array itself, Arrow would cut NumPy's strings at their first NUL.
        return pa.array(array.tolist(), from_pandas=True)
    row_count, width = array.shape
    offsets = np.arange(row_count + 1) * width
    is_present = ~np.ma.getmaskarray(array).ravel()
    in_native_byte_order = array.ravel().astype(array.dtype.newbyteorder("="), copy=False)
    return to_arrow_lists(offsets, to_arrow(in_native_byte_order, is_present))


# From Arrow to flat arrays


def chunks_of(column: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


def is_text(data_type: pa.DataType) -> bool:
    """Tell whether a type holds strings or bytes, in any layout. A column of only nulls does."""
    if pa.types.is_dictionary(data_type):
        return is_text(data_type.value_type)
    return data_type in _ANY_TEXT


def plain_text(array: pa.Array) -> pa.Array:
    """Return the same text in a layout that has one buffer of bytes, and offsets into it."""
    if not is_text(array.type):
        raise TypeError(f"expected an array of strings or bytes, not of {array.type}")
    if pa.types.is_dictionary(array.type):
        return array.dictionary.cast(pa.large_binary()).take(array.indices)
    if array.type in _TEXT_WITH_OFFSETS:
        return array
    return array.cast(pa.large_binary())


def text_rows(array: pa.Array) -> TextRows:
    """Return the rows of a `plain_text` array. A null row is empty."""
    if len(array) == 0:
        return TextRows(b"", np.zeros(1, np.int64))
    _, offset_buffer, text_buffer = array.buffers()
    text = text_buffer or b""
    offset_dtype = np.int32 if array.type in _TEXT_WITH_INT32_OFFSETS else np.int64
    # If the array is a slice of another, its buffers start `array.offset` rows before it.
    all_offsets = np.frombuffer(offset_buffer, offset_dtype, array.offset + len(array) + 1)
    offsets = all_offsets[array.offset :].astype(np.int64)
    sizes = offsets[1:] - offsets[:-1]
    if offsets[0] < 0 or sizes.min() < 0 or offsets[-1] > len(text):
        raise ValueError("the array is corrupt: its offsets do not lie in order within its data")
    if array.null_count and sizes[~present(array)].any():
        # Arrow lets a null row cover stale bytes. A copy leaves them out.
        every_row = to_arrow(np.arange(len(array)))
        return text_rows(array.take(every_row))
    return TextRows(np.frombuffer(text, np.uint8), offsets)


def rows_not_utf8(array: pa.Array, first: int = 0) -> Iterator[int]:
    """Yield the indices of the rows of text that are not valid UTF-8, counting from `first`.

    Arrow only tells whether a whole array is valid, so the rows are found by halving.
    """
    array = plain_text(array)
    if _is_valid_utf8(array):
        return
    if len(array) == 1:
        yield first
        return
    half = len(array) // 2
    yield from rows_not_utf8(array[:half], first)
    yield from rows_not_utf8(array[half:], first + half)


def _is_valid_utf8(array: pa.Array) -> bool:
    string_type = pa.string() if array.type in _TEXT_WITH_INT32_OFFSETS else pa.large_string()
    try:
        array.view(string_type).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def present(array: pa.Array) -> np.ndarray:
    """Return, for each row, whether it has a value and not null."""
    if array.null_count == 0:
        return np.ones(len(array), bool)
    if pa.types.is_null(array.type):
        return np.zeros(len(array), bool)
    validity_buffer = array.buffers()[0]
    return _unpack_bits(validity_buffer, array)


def to_numpy(array: pa.Array) -> np.ndarray:
    """Return the values of an array of numbers or booleans. Those of null rows are arbitrary."""
    data_type = array.type
    value_buffer = array.buffers()[1] or b""
    if pa.types.is_boolean(data_type):
        return _unpack_bits(value_buffer, array)
    all_values = np.frombuffer(value_buffer, _numpy_dtype(data_type), array.offset + len(array))
    return all_values[array.offset :]


def with_zeros(array: pa.Array) -> np.ndarray:
    """Return a column of numbers, truth values or times, with 0 for null."""
    values = to_numpy(array)
    return np.where(present(array), values, 0) if array.null_count else values


@functools.cache
def _numpy_dtype(data_type: pa.DataType) -> np.dtype[Any]:
    if pa.types.is_floating(data_type):
        letter = "f"
    elif pa.types.is_unsigned_integer(data_type):
        letter = "u"
    else:
        letter = "i"
    return np.dtype(f"{letter}{data_type.byte_width}")


def _unpack_bits(buffer: pa.Buffer, array: pa.Array) -> np.ndarray:
    """Return a bool for each row of `array`, from one of its buffers that has a bit for each."""
    bytes_before, bits_before = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8)[bytes_before:]
    bits = np.unpackbits(packed, count=bits_before + len(array), bitorder="little")
    return bits[bits_before:].view(bool)


# From flat arrays to Arrow. Wherever `is_present` is given and false, the row is null.


def to_arrow(values: np.ndarray, is_present: np.ndarray | None = None) -> pa.Array:
    """Return numbers or booleans as an Arrow array. Contiguous numbers are not copied."""
    if values.dtype == bool:
        value_buffer = _pack_bits(values)
    else:
        value_buffer = pa.py_buffer(np.ascontiguousarray(values))
    data_type = pa.from_numpy_dtype(values.dtype)
    buffers = [_validity_buffer(is_present), value_buffer]
    return pa.Array.from_buffers(data_type, len(values), buffers)


def to_arrow_strings(values: list[str]) -> pa.Array:
    joined = "".join(values)
    if joined.isascii():  # so each character is a byte, and all can be encoded at once
        text: bytes | U8 = joined.encode()
        offsets = running_totals(np.fromiter(map(len, values), np.int64, len(values)))
    else:
        text, offsets = TextRows.joining([value.encode() for value in values])
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def to_arrow_coded(codes: np.ndarray, texts: list[str]) -> pa.Array:
    """Return the texts at these indices as a column with a dictionary, which copies none."""
    indices = to_arrow(codes.astype(np.int32))
    return pa.DictionaryArray.from_arrays(indices, to_arrow_strings(texts), safe=False)


def repeated(text: str, rows: int) -> pa.Array:
    """Return an array that has this text in every row."""
    scalar = to_arrow_strings([text])[0]
    return pa.repeat(scalar, rows)


def to_arrow_text(text: np.ndarray, offsets: I64, is_present: np.ndarray | None = None) -> pa.Array:
    """Return the rows that these offsets mark in `text`, as strings that share its memory."""
    row_count = max(0, len(offsets) - 1)
    buffers = [_validity_buffer(is_present), pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_string(), row_count, buffers)


def gathered_text(data: np.ndarray, starts: I64, ends: I64) -> pa.Array:
    """Copy each `data[starts[i] : ends[i]]` to a row. The spans must rise, and not overlap."""
    # With starts and ends alternating as offsets, even rows are the spans, and odd ones the gaps.
    offsets = np.stack([starts, ends], axis=1).ravel()
    even_rows = 2 * np.arange(len(starts))
    return to_arrow_text(data, offsets).take(to_arrow(even_rows))


def null_unless(array: pa.Array, is_kept: np.ndarray) -> pa.Array:
    """Return the array with null in each row that is not kept."""
    if is_kept.all():
        return array
    is_fixed_width = pa.types.is_primitive(array.type) or pa.types.is_decimal(array.type)
    if is_fixed_width and array.type != pa.null() and not array.offset:  # Its values can stay.
        buffers = [_validity_buffer(is_kept & present(array)), array.buffers()[1]]
        return pa.Array.from_buffers(array.type, len(array), buffers)
    return array.take(to_arrow(np.arange(len(array)), is_kept))


def to_arrow_lists(
    offsets: I64, values: pa.Array, is_present: np.ndarray | None = None
) -> pa.Array:
    """Return a list array, or a large one if there are more values than that can hold."""
    if len(values) > _MAX_INT32_OFFSET:
        data_type = pa.large_list(values.type)
        offset_buffer = pa.py_buffer(offsets.astype(np.int64))
    else:
        data_type = pa.list_(values.type)
        offset_buffer = pa.py_buffer(offsets.astype(np.int32))
    buffers = [_validity_buffer(is_present), offset_buffer]
    return pa.Array.from_buffers(data_type, len(offsets) - 1, buffers, children=[values])


def _validity_buffer(is_present: np.ndarray | None) -> pa.Buffer | None:
    if is_present is None or is_present.all():
        return None
    return _pack_bits(is_present)


def _pack_bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
