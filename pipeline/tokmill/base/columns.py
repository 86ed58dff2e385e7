"""Between Arrow arrays and the flat arrays of kernels, with no Python object for a row.

`pa.array(ndarray)` and `to_numpy()` are avoided: they import pandas where it is installed, which
takes longer than a small job.
"""

import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokmill.base.array_types import I64
from tokmill.base.arrow_stream import ArrowStream
from tokmill.base.errors import some_of

Column: TypeAlias = ArrowStream | Iterable[Any]  # all that `as_arrow` takes

_NARROW_TEXT = (pa.string(), pa.binary())
_WIDE_TEXT = (pa.large_string(), pa.large_binary())
_VIEW_TEXT = (pa.string_view(), pa.binary_view())


class TextRows(NamedTuple):
    """Row `r` is `text[offsets[r] : offsets[r + 1]]`. The offsets rise and lie within the text."""

    text: bytes | NDArray[np.uint8]
    offsets: I64

    @classmethod
    def joining(cls, rows: list[bytes]) -> "TextRows":
        sizes = itertools.accumulate(map(len, rows), initial=0)
        return cls(b"".join(rows), np.fromiter(sizes, np.int64, len(rows) + 1))

    def rows(self) -> Iterator[bytes]:
        for start, end in itertools.pairwise(self.offsets.tolist()):
            yield bytes(self.text[start:end])

    def in_slices(self, size: int) -> Iterator["TextRows"]:
        """Runs of whole rows, of about `size` bytes each."""
        for first, last in slice_bounds(self.offsets, size):
            yield TextRows(self.text, self.offsets[first : last + 1])


def slice_bounds(offsets: I64, size: int) -> Iterator[tuple[int, int]]:
    if offsets[-1] - offsets[0] <= size and len(offsets) > 1:
        return iter([(0, len(offsets) - 1)])
    marks = np.searchsorted(offsets, np.arange(offsets[0] + size, offsets[-1], size))
    return itertools.pairwise(sorted({0, *marks.tolist(), len(offsets) - 1}))


def is_text(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_text(kind.value_type)
    return kind in (*_NARROW_TEXT, *_WIDE_TEXT, *_VIEW_TEXT, pa.null())


def chunks_of(column: pa.Array | pa.ChunkedArray) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


def as_arrow(column: Column) -> pa.Array | pa.ChunkedArray:
    """A caller's column, with no copy if its library keeps it in Arrow's layout.

    Outside Arrow, NaN is a missing value, as in pandas. A table must have just one column.
    """
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    column = _without_datasets(column)
    if hasattr(column, "__arrow_c_stream__"):
        array = _only_column(pa.chunked_array(column))
    elif isinstance(column, np.ndarray) and column.ndim == 2 and column.dtype.kind in "iu":
        offsets = np.arange(len(column) + 1) * column.shape[1]
        is_present = ~np.ma.getmaskarray(column).ravel()
        values = column.ravel().astype(column.dtype.newbyteorder("="), copy=False)
        array = to_arrow_lists(offsets, to_arrow(values, is_present))
    elif isinstance(column, str | bytes | Mapping | Set):
        raise TypeError(f"expected a column of rows, such as a list, not {type(column).__name__}")
    else:  # Arrow would cut NumPy's own strings at their first NUL
        rows = column.tolist() if isinstance(column, np.ndarray) else column
        array = pa.array(rows, from_pandas=True)
    # With no value to go by, libraries call a column one of floats or of integers.
    return pa.nulls(len(array)) if array.null_count == len(array) else array


def _without_datasets(column: Any) -> Any:
    """The Arrow table of a Hugging Face dataset or of its column, in the dataset's own order."""
    if not (datasets := sys.modules.get("datasets")):
        return column
    dataset = getattr(column, "source", column)
    if not isinstance(dataset, datasets.Dataset) or dataset.format["type"] == "custom":
        return column  # a transform gives its rows only one by one
    names = dataset.column_names if dataset is column else [column.column_name]
    return dataset.select_columns(names).with_format("arrow")[:]


def _only_column(array: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_struct(array.type):
        return array
    if array.type.num_fields != 1:
        raise TypeError(f"expected one column, not a table of {some_of(array.type.names)}")
    return array.flatten()[0]


def plain_text(array: pa.Array) -> pa.Array:
    """The same rows as offsets into one buffer."""
    if not is_text(array.type):
        raise TypeError(f"expected an array of strings or bytes, not of {array.type}")
    if pa.types.is_dictionary(array.type):
        return array.dictionary.cast(pa.large_binary()).take(array.indices)
    return array if array.type in _NARROW_TEXT + _WIDE_TEXT else array.cast(pa.large_binary())


def text_rows(array: pa.Array) -> TextRows:
    """The rows of a `plain_text` array. A null row is empty."""
    if not len(array):
        return TextRows(b"", np.zeros(1, np.int64))
    _, offset_buffer, text = array.buffers()
    width = np.int32 if array.type in _NARROW_TEXT else np.int64
    offsets = np.frombuffer(offset_buffer, width, array.offset + len(array) + 1)[array.offset :]
    offsets = offsets.astype(np.int64)
    sizes = offsets[1:] - offsets[:-1]
    if offsets[0] < 0 or sizes.min() < 0 or offsets[-1] > len(text or b""):
        raise ValueError("the array is corrupt: its offsets do not lie in order within its data")
    if array.null_count and sizes[~present(array)].any():  # Arrow lets a null cover stale bytes
        return text_rows(array.take(to_arrow(np.arange(len(array)))))
    return TextRows(np.frombuffer(text or b"", np.uint8), offsets)


def rows_not_utf8(array: pa.Array, first: int = 0) -> Iterator[int]:
    """The indices of the rows of a text array that are not valid UTF-8, found by halving."""
    array = plain_text(array)
    try:
        array.view(pa.string() if array.type in _NARROW_TEXT else pa.large_string()).validate(
            full=True
        )
    except pa.ArrowInvalid:
        if len(array) == 1:
            yield first
            return
        half = len(array) // 2
        yield from rows_not_utf8(array[:half], first)
        yield from rows_not_utf8(array[half:], first + half)


def present(array: pa.Array) -> np.ndarray:
    """For each row, whether it is not null."""
    if not array.null_count:
        return np.ones(len(array), bool)
    if pa.types.is_null(array.type):
        return np.zeros(len(array), bool)
    return _unpack_bits(array.buffers()[0], array)


def to_numpy(array: pa.Array) -> np.ndarray:
    """The values of an array of numbers or booleans. Those of null rows are arbitrary."""
    values = array.buffers()[1] or b""
    if pa.types.is_boolean(kind := array.type):
        return _unpack_bits(values, array)
    return np.frombuffer(values, _dtype(kind), array.offset + len(array))[array.offset :]


@functools.cache
def _dtype(kind: pa.DataType) -> np.dtype[Any]:
    letter = "f" if pa.types.is_floating(kind) else "i"
    return np.dtype(f"{'u' if pa.types.is_unsigned_integer(kind) else letter}{kind.byte_width}")


def to_arrow(values: np.ndarray, is_present: np.ndarray | None = None) -> pa.Array:
    data = (
        _pack_bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    )
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [_validity(is_present), data])


def to_arrow_strings(values: list[str]) -> pa.Array:
    text, offsets = TextRows.joining([value.encode() for value in values])
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def repeated(text: str, rows: int) -> pa.Array:
    return pa.repeat(to_arrow_strings([text])[0], rows)


def to_arrow_text(text: np.ndarray, offsets: I64, is_present: np.ndarray | None = None) -> pa.Array:
    buffers = [_validity(is_present), pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_string(), max(0, len(offsets) - 1), buffers)


def gathered_text(data: np.ndarray, starts: I64, ends: I64) -> pa.Array:
    """A copy of these spans, which rise and do not overlap."""
    with_gaps = to_arrow_text(data, np.stack([starts, ends], axis=1).ravel())
    return with_gaps.take(to_arrow(2 * np.arange(len(starts))))


def null_unless(array: pa.Array, is_kept: np.ndarray) -> pa.Array:
    return array if is_kept.all() else array.take(to_arrow(np.arange(len(array)), is_kept))


def to_arrow_lists(
    offsets: I64, values: pa.Array, is_present: np.ndarray | None = None
) -> pa.Array:
    """A list array, or a large one if there are more values than that can hold."""
    is_large = len(values) >= 2**31
    kind = (pa.large_list if is_large else pa.list_)(values.type)
    buffers = [_validity(is_present), pa.py_buffer(offsets.astype("i8" if is_large else "i4"))]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[values])


def running_totals(counts: np.ndarray) -> I64:
    """0, then the sum after each count: the offsets of rows with these sizes."""
    totals = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=totals[1:])
    return totals


def _validity(is_present: np.ndarray | None) -> pa.Buffer | None:
    return None if is_present is None or is_present.all() else _pack_bits(is_present)


def _pack_bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _unpack_bits(buffer: pa.Buffer, array: pa.Array) -> np.ndarray:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8)[first:]
    return np.unpackbits(packed, count=skipped + len(array), bitorder="little")[skipped:].view(bool)
