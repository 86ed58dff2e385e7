"""This format reads CSV as spreadsheets save it.

A kernel finds where each record ends and how many cells it has. So Arrow can parse blocks side by
side, and a bad record costs only itself.
"""

import functools
import re
from collections.abc import Generator, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import U8
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells, TextCells
from tokmill.inputs.cells.base import Cells, Reject
from tokmill.inputs.cutting.csv_header import Header, find_header
from tokmill.inputs.cutting.csv_records import MISQUOTED, Records, find_records
from tokmill.inputs.cutting.records import RecordCutter
from tokmill.inputs.format import Block, Format, RowSpans, Shard
from tokmill.inputs.open_file import OpenFile

# The two groups are all of a match but the space. A quoted cell is matched whole, so that a
# separator inside it is passed over.
_START_OF_PADDED_CELL = (
    rb'(?:(%s) ?|(?<![^\r\n])(?="))'  # a separator and its space, or a line that starts in quotes
    rb'("(?:[^"]|"")*+")?'  # the cell, if it is quoted
)


class Csv(Format):
    name = "csv"
    extensions: tuple[str, ...] = ("csv",)
    can_grow = True
    separators = ",;\t|"  # the likeliest first

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        return _CsvCutter(opened, shard, columns, self.separators).blocks()


class _CsvCutter(RecordCutter):
    def __init__(
        self, opened: OpenFile, shard: Shard, wanted: Sequence[str], separators: str
    ) -> None:
        super().__init__(opened, shard)
        self._wanted = wanted
        self._separators = separators
        self._header: Header | None = None

    def cut(self, data: bytes, *, is_last: bool) -> Generator[Block, None, int]:
        at = 0
        if not self._header:
            file = self.opened.file
            self._header = find_header(file, data, self._separators, self._wanted, is_last)
            if not self._header:
                return 0
            at = self._header.rows_start
            self.line = self._header.rows_line

        header = self._header
        text = np.frombuffer(data, np.uint8)
        # This is set once all that is left of the file is a record that could still go on.
        is_at_end = False
        while at < len(data):
            records, after, self.line = find_records(
                text,
                at,
                self.line,
                header.separator,
                self.shard.batch_rows,
                is_last=is_at_end,
                is_padded=header.is_padded,
            )
            if is_at_end and self.shard.whole_lines and _is_half_written(data, records, header):
                self.opened.unread_bytes = len(data) - int(records.starts[0])
                return after
            if len(records.starts):
                yield self._block(text, records, header)
                self.row += len(records.starts)
            if after == at:
                if is_at_end or not is_last:
                    break
                is_at_end = True
            at = after
        return at

    def _block(self, text: U8, records: Records, header: Header) -> Block:
        decode = functools.partial(_batch, text, records, header, self._wanted, self.row)
        spans = RowSpans(text, records.starts, records.ends, records.lines)
        return Block(len(records.starts), self.opened.progress(), decode, spans)


def _is_half_written(data: bytes, last: Records, header: Header) -> bool:
    """Say whether a log's last record is still being written.

    One that has all its cells counts as whole, and is counted again if the file then grows.
    """
    if not len(last.starts):
        return False
    width = last.widths[0]
    if width == MISQUOTED:
        return True
    return width < len(header.names) and not data.endswith((b"\n", b"\r"))


def _batch(
    text: U8, records: Records, header: Header, wanted: Sequence[str], first_row: int
) -> Batch:
    is_good = records.widths == len(header.names)
    faults = {
        index: _fault(int(records.widths[index]), len(header.names))
        for index in np.flatnonzero(~is_good).tolist()
    }
    # If no wanted column is here, the first is read, so that the file does not seem empty.
    indices = header.indices_of(wanted) or [0]
    cells = _columns(text, records, is_good, header, indices)
    rows = pa.StructArray.from_arrays(cells, [header.names[index] for index in indices])
    return Batch(_CsvRows(rows), first_row, records.lines, faults)


def _fault(width: int, expected: int) -> str:
    if width == MISQUOTED:
        return 'a quote is never closed, or text follows it. Inside a quoted cell, write " as ""'
    return f"the row has {width:,} cells, and the header has {expected:,}"


def _columns(
    text: U8, records: Records, is_good: np.ndarray, header: Header, indices: list[int]
) -> list[pa.Array]:
    """Return the columns at these indices, with nulls in the records that are not good."""
    if not is_good.any():
        return [pa.nulls(len(is_good), pa.large_string()) for _ in indices]
    after_line_ends = np.minimum(records.ends[is_good] + 1, len(text))
    good_records = columns.gathered_text(text, records.starts[is_good], after_line_ends)
    parsed = _parsed(good_records, header, indices)
    if is_good.all():
        return parsed
    index_among_good = columns.to_arrow(np.cumsum(is_good) - 1, is_good)
    return [column.take(index_among_good) for column in parsed]


def _parsed(records: pa.Array, header: Header, indices: list[int]) -> list[pa.Array]:
    """Let Arrow split good records into cells, which all stay text."""
    from pyarrow import csv

    data, offsets = columns.text_rows(records)
    size = int(offsets[-1])
    data = data[:size]
    if header.is_padded:
        start_of_cell = _START_OF_PADDED_CELL % re.escape(bytes([header.separator]))
        data = re.sub(start_of_cell, rb"\1\2", bytes(data))
    names = [str(index) for index in range(len(header.names))]  # the header's own may repeat
    table = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=size + 1),
        csv.ParseOptions(delimiter=chr(header.separator), newlines_in_values=True),
        csv.ConvertOptions(
            include_columns=[names[index] for index in indices],
            column_types=dict.fromkeys(names, pa.large_string()),
            check_utf8=False,  # that is checked later, where it rejects only the row at fault
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.combine_chunks() for column in table.columns]


class _CsvRows(ArrowCells):
    """These rows match a column's name in any letter case, since people type headers."""

    def reach(self, name: str, reject: Reject) -> Cells | None:
        names = self.names()
        if name in names:
            return self._column_at(names.index(name))
        wanted = name.casefold()
        folded_names = [header_name.casefold() for header_name in names]
        if wanted in folded_names:
            return self._column_at(folded_names.index(wanted))
        for index, folded in enumerate(folded_names):
            if wanted.startswith(f"{folded}."):  # the rest reaches into JSON in the cells
                rest = name[len(names[index]) + 1 :]
                return self._column_at(index).reach(rest, reject)
        return None

    def _column_at(self, index: int) -> TextCells:
        return TextCells(self.array.field(index), self.array.type.field(index).name)
