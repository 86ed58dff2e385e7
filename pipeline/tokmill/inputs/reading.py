"""This module reads a shard of any format as blocks."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base.errors import DataError
from tokmill.inputs.batch import Batch, Origin
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.files import InputFile, path_columns
from tokmill.inputs.format import Block, LinePosition, Shard
from tokmill.inputs.open_file import Hashing, open_file

_EMPTY_BLOCK = Block(0, 0, lambda: Batch(ArrowCells(pa.nulls(0))), size=0)


class Reading:
    """A reading yields at least one block, and no more rows than the shard has.

    By the end, `hasher` has seen the whole file, or all that was read of one that can grow.
    A stream can be read only once, though any number of peeks may come first.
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
        self._file = file
        self._shard = shard
        self._columns = columns
        self._hasher = hasher
        self._is_peek = is_peek
        whole_file = functools.partial(_whole_file, file)
        self.origin = Origin(path_columns(file), whole_file, file.is_stream, file.neighbour)
        # These two are known once the last block is out. `OpenFile` says what they mean.
        self.stopped: LinePosition | None = None
        self.unread_bytes = 0

    def __iter__(self) -> Iterator[Block]:
        file = self._file
        rows_left = self._shard.rows
        is_empty = True
        row_count = 0
        with open_file(file, self._hasher, is_peek=self._is_peek) as opened:
            for block in file.format.blocks(opened, self._shard, self._columns):
                is_empty = False
                rows = block.rows if rows_left is None else min(block.rows, rows_left)
                yield self._finished_block(block, rows)
                row_count += rows
                if rows_left is not None:
                    rows_left -= rows
                    if rows_left == 0:
                        break
            if is_empty:
                yield self._finished_block(_EMPTY_BLOCK, 0)
            if not file.is_stream:
                opened.finish()
            self.stopped = opened.stopped
            self.unread_bytes = opened.unread_bytes
        if self._shard.is_whole_file:
            self.origin.row_count = row_count

    def _finished_block(self, block: Block, rows: int) -> Block:
        """Cut a format's block to its first `rows`, and make its batch know which file it is of."""
        return block._replace(rows=rows, decode=functools.partial(self._decode, block, rows))

    def _decode(self, block: Block, rows: int) -> Batch:
        with self._file.reading():
            batch = block.decode()
        batch.origins = [self.origin]
        if rows == len(batch):
            return batch
        return batch.where(np.arange(len(batch)) < rows)


def _whole_file(file: InputFile, columns: Sequence[str]) -> Iterator[Batch]:
    if file.is_stream:
        raise DataError(
            f"{file.location}: its rows depend on earlier ones, so they must be read twice, "
            "and a pipe or a table in memory is read only once. Save them to a file."
        )
    for shard in file.format.layout(file, one_shard=True).shards:
        for block in Reading(file, shard, columns):
            yield block.decode()
