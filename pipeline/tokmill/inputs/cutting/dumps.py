"""A *dump* is a file of arrays, such as .npy or .safetensors. This is what those formats share.

One *main* tensor decides the rows: all its axes but the last, in order. It is a column of lists,
as is any tensor with an axis beyond the rows. Arrow has no bfloat16, so that is read as uint16.
"""

import contextlib
import functools
import math
import mmap
import tokenize
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import DataError, UsageError, first_line
from tokmill.inputs.batch import BATCH_BYTES, MAX_ROW_BYTES, TOO_LARGE, Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, Layout, Shard
from tokmill.inputs.formats.parquet import SHARD_ROWS
from tokmill.inputs.open_file import OpenFile, open_file

SHARD_BYTES = 512 << 20
_MAPPED_BYTES = 2 * BATCH_BYTES  # about the most that one block maps
# NumPy's header is a Python literal, and damage to it can raise any of these.
_BAD_HEADER = ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError

Shape = tuple[int, ...]
# A cut decodes some rows of a tensor. Any thread can call it, even once the file is closed.
Cut = Callable[[], pa.Array]


@dataclass(frozen=True)
class Tensor:
    """A tensor is an array that lies in a file, in C order. A subclass may store it otherwise.

    In these methods, `rows` is the shape of the rows: that of the main tensor, less its last axis.
    """

    file: InputFile
    name: str
    dtype: np.dtype
    shape: Shape
    offset: int

    def field(self, rows: Shape) -> pa.Field:
        """Return the field that it has as a column, whether or not it fits the rows."""
        kind = pa.from_numpy_dtype(self._native_dtype)
        return pa.field(self.name, pa.list_(kind) if self._has_lists(rows) else kind)

    def check_fits(self, rows: Shape, main: InputFile) -> None:
        """Refuse it unless it has a number or a list for each row of the file `main`."""
        if not (self._has_lists(rows) or _line_up(self.shape, rows)):
            raise DataError(
                f"{self.file.location}: {self.name} has shape {self.shape}, which does not line "
                f"up with the rows of {main.location}: their shape is {rows}."
            )
        if self.row_bytes(rows) > MAX_ROW_BYTES:
            raise DataError(f"{self.file.location}: each row of {self.name} {TOO_LARGE}.")

    def row_bytes(self, rows: Shape) -> int:
        width = self.shape[-1] if self._has_lists(rows) else 1
        return width * self.dtype.itemsize

    def cut(self, opened: OpenFile, rows: Shape, first: int, count: int) -> Cut:
        """Take `count` rows from row `first` on, to be decoded later."""
        if not self._has_lists(rows):
            return functools.partial(columns.to_arrow, self.numbers(opened, first, count))
        width = self.shape[-1]
        values = self._flat(opened, first * width, count * width)
        return functools.partial(as_lists, values.reshape(count, width))

    def numbers(self, opened: OpenFile, first: int, count: int) -> np.ndarray:
        """Return rows of a tensor that has one number for each.

        They are a copy, since a kept column would otherwise hold its pages in memory.
        """
        return self._flat(opened, first, count).copy()

    @property
    def _native_dtype(self) -> np.dtype:
        return self.dtype.newbyteorder("=")

    def _flat(self, opened: OpenFile, first: int, count: int) -> np.ndarray:
        """Return `count` numbers from number `first` on, as if the tensor had one axis."""
        size = self.dtype.itemsize
        stored = mapped(opened, self.offset + first * size, count * size)
        return np.frombuffer(stored, self.dtype).astype(self._native_dtype, copy=False)

    def _has_lists(self, rows: Shape) -> bool:
        if not self.shape:
            return False
        is_float = self.dtype.kind == "f"
        if self.shape[-1] == 1 and not is_float:
            return False  # ids that `gather` took have a last axis of 1, and are not lists even so
        is_empty_logits = is_float and 0 in self.shape and 0 in rows
        return is_empty_logits or _line_up(self.shape[:-1], rows)


def as_lists(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int64) * matrix.shape[1]
    return columns.to_arrow_lists(offsets, columns.to_arrow(matrix.ravel()))


def _line_up(left: Shape, right: Shape) -> bool:
    """Say whether two shapes have the same rows in the same order.

    Axes of size 1 do not count, and a flat run of rows matches any shape of its size. But
    (batch, time) is not (time, batch).
    """
    left = tuple(size for size in left if size != 1)
    right = tuple(size for size in right if size != 1)
    if len(left) <= 1 or len(right) <= 1:
        return math.prod(left) == math.prod(right)
    return left == right


def mapped(opened: OpenFile, offset: int, size: int) -> Any:
    """Return some bytes of a file, mapped if it is local and otherwise read.

    Mapped pages count as memory in use, so each batch has a map of its own, which goes with it.
    """
    if not size:
        return b""
    with _reading(opened.file):
        if not opened.file.is_local:
            return read_exactly(opened.handle, offset, size)
        skipped = offset % mmap.ALLOCATIONGRANULARITY  # a map must start at a multiple of that
        pages = mmap.mmap(
            opened.descriptor, skipped + size, access=mmap.ACCESS_READ, offset=offset - skipped
        )
        return memoryview(pages)[skipped:]


def read_exactly(stream: Any, offset: int, size: int) -> bytes:
    data: bytes = stream.read_at(size, offset)
    if len(data) < size:
        raise ValueError("it is cut short")
    return data


@contextlib.contextmanager
def _reading(file: InputFile) -> Iterator[None]:
    """Do as `file.reading` does, and report a damaged header as a corrupt file too."""
    with file.reading():
        try:
            yield
        except _BAD_HEADER as error:
            raise OSError(first_line(error)) from None


class Dump(Format):
    """A format of dumps need only read its header."""

    holds_arrays = True
    is_primary = True
    must_seek = True

    @abstractmethod
    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        """Return the tensors and the size that the file should have, or raise a ValueError."""

    def tensors(self, opened: OpenFile) -> dict[str, Tensor]:
        file = opened.file
        if file.compression:
            raise UsageError(
                f"{file.location}: a .{self.extensions[0]} file cannot be read while it is "
                "compressed. Decompress it first."
            )
        with _reading(file):
            tensors, size = self._header(file, opened.handle)
            if size != file.size:
                raise ValueError(f"it has {file.size:,} bytes, and its header describes {size:,}")
        return {tensor.name: tensor for tensor in tensors}

    def row_shape(self, tensors: dict[str, Tensor]) -> Shape:
        """Return the main tensor's shape without its last axis, or (0,) if there are no rows."""
        main = tensors.get(self.main_column or "")
        if main is None or not main.shape or 0 in main.shape:
            return (0,)
        return main.shape[:-1]

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        with open_file(file, is_peek=True) as opened:
            tensors = self.tensors(opened)
        rows = self.row_shape(tensors)
        schema = pa.schema([tensor.field(rows) for tensor in tensors.values()])
        return Layout(schema, _shards(file, math.prod(rows), one_shard))

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        assert shard.rows is not None
        tensors = self.tensors(opened)
        rows = self.row_shape(tensors)
        wanted = [tensors[name] for name in columns if name in tensors]
        for tensor in wanted:
            tensor.check_fits(rows, opened.file)
        row_bytes = sum(tensor.row_bytes(rows) for tensor in wanted)
        block_rows = max(1, min(shard.batch_rows, _MAPPED_BYTES // max(1, row_bytes)))
        # An empty shard gives a block too, which has the types of the columns.
        for done in range(0, max(1, shard.rows), block_rows):
            first = shard.first_row + done
            count = min(block_rows, shard.rows - done)
            cuts = {tensor.name: tensor.cut(opened, rows, first, count) for tensor in wanted}
            share = shard.stored_bytes * count // max(1, shard.rows)
            yield Block(count, share, functools.partial(_batch, cuts, first))


def _shards(file: InputFile, all_rows: int, one_shard: bool) -> list[Shard]:
    if one_shard or not all_rows:
        return [Shard(0, file.size, rows=all_rows)]
    shard_rows = max(1, min(SHARD_ROWS, SHARD_BYTES * all_rows // file.size))
    shards = []
    for number, first_row in enumerate(range(0, all_rows, shard_rows)):
        rows = min(shard_rows, all_rows - first_row)
        shards.append(Shard(number, file.size * rows // all_rows, first_row, rows))
    return shards


def _batch(cuts: Mapping[str, Cut], first_row: int) -> Batch:
    rows = pa.RecordBatch.from_arrays([cut() for cut in cuts.values()], list(cuts))
    return Batch(ArrowCells(rows), first_row)
