"""In this format, each line of text that is not blank is a row, in the column `text`."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.cutting.lines import line_blocks, refuse_other_than_utf8
from tokmill.inputs.format import Block, Format, RowSpans, Shard
from tokmill.inputs.open_file import OpenFile


class Lines(Format):
    name = "lines"
    can_grow = True

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        check_head = functools.partial(refuse_other_than_utf8, opened.file)
        # Only its line end can show that a line of plain text is complete.
        return line_blocks(
            opened, shard, _batch, check_head=check_head, is_complete=lambda _: False
        )


def _batch(spans: RowSpans, first_row: int) -> Batch:
    ends_in_cr = spans.data[spans.ends - 1] == ord("\r")
    ends = np.where(ends_in_cr, spans.ends - 1, spans.ends)
    text = columns.gathered_text(spans.data, spans.starts, ends)
    return Batch(ArrowCells(pa.RecordBatch.from_arrays([text], ["text"])), first_row, spans.lines)
