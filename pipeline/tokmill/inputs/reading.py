"""From a shard of any format to its blocks."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base.errors import DataError
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.files import InputFile, partitions_of, place_columns
from tokmill.inputs.format import Block, Position, Shard
from tokmill.inputs.open_file import Hashing, open_file

_NOTHING = Block(0, 0, lambda: Batch(ArrowCells(pa.nulls(0))))


class Reading:
    """Gives at least one block, and no more rows than the shard has.

    By the end, `hasher` has seen the whole file, or all that was read of one that can grow.
    A stream can be read once, after any number of readings that are a peek.
    """

    def __init__(
        self,
        file: InputFile,
        shard: Shard,
        columns: Sequence[str],
        hasher: Hashing | None = None,
        *,
        is_peek: bool = False,
    ) -> None:
        self._file, self._shard, self._columns = file, shard, columns
        self._hasher, self._is_peek = hasher, is_peek
        self._constants = partitions_of(file.location) | place_columns(file.name)
        self.stopped: Position | None = None
        self.unread_bytes = 0

    def __iter__(self) -> Iterator[Block]:
        file, left, is_empty = self._file, self._shard.rows, True
        with open_file(file, self._hasher, is_peek=self._is_peek) as opened:
            for block in file.format.blocks(opened, self._shard, self._columns):
                rows, is_empty = block.rows if left is None else min(block.rows, left), False
                yield self._first_rows(block, rows)
                if left is not None and not (left := left - rows):
                    break
            if is_empty:
                yield self._first_rows(_NOTHING, 0)
            if not file.is_stream:
                opened.finish()
            self.stopped, self.unread_bytes = opened.stopped, opened.unread_bytes

    def _first_rows(self, block: Block, rows: int) -> Block:
        return block._replace(rows=rows, decode=functools.partial(self._decode, block, rows))

    def _decode(self, block: Block, rows: int) -> Batch:
        with self._file.reading():
            batch = block.decode()
        batch.constants, batch.whole_file = self._constants, self._whole_file
        return batch if rows == len(batch) else batch.where(np.arange(len(batch)) < rows)

    def _whole_file(self, columns: Sequence[str]) -> Iterator[Batch]:
        if (file := self._file).is_stream:
            raise DataError(f"{file.location}: these rows must be read twice. Save them to a file.")
        for shard in file.format.layout(file, one_shard=True).shards:
            yield from (block.decode() for block in Reading(file, shard, columns))
