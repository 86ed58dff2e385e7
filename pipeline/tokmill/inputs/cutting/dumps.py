"""What the formats that hold arrays share.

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
_MAPPED_BYTES = 2 * BATCH_BYTES
# NumPy's header is a Python literal, and damage to it can raise any of these.
_BAD_HEADER = ValueError, TypeError, SyntaxError, RecursionError, tokenize.TokenError

Shape = tuple[int, ...]
Cut = Callable[
    [], pa.Array
]  # rows of a tensor, which any thread can decode once its file is closed


@dataclass(frozen=True)
class Tensor:
    """An array that lies in a file, in C order. A subclass may store it in another way."""

    file: InputFile
    name: str
    dtype: np.dtype
    shape: Shape
    offset: int

    def field(self, rows: Shape) -> pa.Field:
        """As a column of rows with that shape, which it may not fit."""
        kind = pa.from_numpy_dtype(self.dtype.newbyteorder("="))
        return pa.field(self.name, pa.list_(kind) if self._has_lists(rows) else kind)

    def check_fits(self, rows: Shape, main: InputFile) -> None:
        if not (self._has_lists(rows) or _line_up(self.shape, rows)):
            raise DataError(
                f"{self.file.location}: {self.name} has shape {self.shape}, which does not line "
                f"up with the rows of {main.location}: their shape is {rows}."
            )
        if self.row_bytes(rows) > MAX_ROW_BYTES:
            raise DataError(f"{self.file.location}: each row of {self.name} {TOO_LARGE}.")

    def row_bytes(self, rows: Shape) -> int:
        return self.dtype.itemsize * (self.shape[-1] if self._has_lists(rows) else 1)

    def cut(self, opened: OpenFile, rows: Shape, first: int, count: int) -> Cut:
        if not self._has_lists(rows):
            return functools.partial(columns.to_arrow, self.numbers(opened, first, count))
        width = self.shape[-1]
        values = self._flat(opened, first * width, count * width)
        return functools.partial(as_lists, values.reshape(count, width))

    def numbers(self, opened: OpenFile, first: int, count: int) -> np.ndarray:
        """Of a tensor with one to a row. They are a copy, since a kept column outlives its map."""
        return self._flat(opened, first, count).copy()

    def _flat(self, opened: OpenFile, first: int, count: int) -> np.ndarray:
        size = self.dtype.itemsize
        stored = mapped(opened, self.offset + first * size, count * size)
        return np.frombuffer(stored, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)

    def _has_lists(self, rows: Shape) -> bool:
        """Ids that `gather` took have a last axis of 1, and are one number to a row even so."""
        is_float = self.dtype.kind == "f"
        if not self.shape or (self.shape[-1] == 1 and not is_float):
            return False
        return _line_up(self.shape[:-1], rows) or (is_float and 0 in self.shape and 0 in rows)


def as_lists(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int64) * matrix.shape[1]
    return columns.to_arrow_lists(offsets, columns.to_arrow(matrix.ravel()))


def _line_up(left: Shape, right: Shape) -> bool:
    """A flat run of rows matches any shape of its size. (batch, time) is not (time, batch)."""
    left, right = (tuple(size for size in shape if size != 1) for shape in (left, right))
    is_flat = min(len(left), len(right)) <= 1
    return left == right or (is_flat and math.prod(left) == math.prod(right))


def mapped(opened: OpenFile, offset: int, size: int) -> Any:
    """Mapped pages count as memory in use, so each batch has a map of its own that goes with it."""
    if not size:
        return b""
    with _reading(opened.file):
        if not opened.file.is_local:
            return read_exactly(opened.handle, offset, size)
        skipped = offset % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(
            opened.descriptor, skipped + size, access=mmap.ACCESS_READ, offset=offset - skipped
        )
        return memoryview(pages)[skipped:]


def read_exactly(stream: Any, offset: int, size: int) -> bytes:
    if len(data := stream.read_at(size, offset)) < size:
        raise ValueError("it is cut short")
    return data  # type: ignore[no-any-return]


@contextlib.contextmanager
def _reading(file: InputFile) -> Iterator[None]:
    with file.reading():
        try:
            yield
        except _BAD_HEADER as error:
            raise OSError(first_line(error)) from None


class Dump(Format):
    holds_arrays = is_primary = must_seek = True

    @abstractmethod
    def _header(self, file: InputFile, stream: Any) -> tuple[list[Tensor], int]:
        """The tensors, and where the file should end. ValueError if it is corrupt."""

    def tensors(self, opened: OpenFile) -> dict[str, Tensor]:
        if (file := opened.file).compression:
            raise UsageError(f"{file.location}: a compressed dump cannot be mapped. Unpack it.")
        with _reading(file):
            tensors, end = self._header(file, opened.handle)
            if end != file.size:
                raise ValueError(f"it has {file.size:,} bytes, and its header describes {end:,}")
        return {tensor.name: tensor for tensor in tensors}

    def row_shape(self, tensors: dict[str, Tensor]) -> Shape:
        shape = tensors[self.main_column].shape if self.main_column in tensors else ()
        return shape[:-1] if math.prod(shape) and shape else (0,)

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        with open_file(file, is_peek=True) as opened:
            tensors = self.tensors(opened)
        rows = self.row_shape(tensors)
        count = math.prod(rows)
        step = count if one_shard else min(SHARD_ROWS, SHARD_BYTES * count // file.size)
        firsts = range(0, count, max(1, step))
        sizes = (min(firsts.step, count - first) for first in firsts)
        shards = [
            Shard(number, file.size * size // count, firsts[number], size)
            for number, size in enumerate(sizes)
        ]
        schema = pa.schema([tensor.field(rows) for tensor in tensors.values()])
        return Layout(schema, shards or [Shard(0, file.size, rows=0)])

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        assert shard.rows is not None
        tensors = self.tensors(opened)
        rows = self.row_shape(tensors)
        wanted = [tensors[name] for name in columns if name in tensors]
        for tensor in wanted:
            tensor.check_fits(rows, opened.file)
        row_bytes = sum(tensor.row_bytes(rows) for tensor in wanted)
        step = max(1, min(shard.batch_rows, _MAPPED_BYTES // max(1, row_bytes)))
        for done in range(0, max(1, shard.rows), step):
            first, count = shard.first_row + done, min(step, shard.rows - done)
            cuts = {tensor.name: tensor.cut(opened, rows, first, count) for tensor in wanted}
            share = shard.stored_bytes * count // max(1, shard.rows)
            yield Block(count, share, functools.partial(_decoded, cuts, first))


def _decoded(cuts: Mapping[str, Cut], first: int) -> Batch:
    rows = pa.RecordBatch.from_arrays([cut() for cut in cuts.values()], list(cuts))
    return Batch(ArrowCells(rows), first)
