"""CSV as spreadsheets save it.

A kernel finds where each record ends and how many cells it has, so that Arrow can parse blocks
side by side, and a bad record costs only itself.
"""

import functools
import re
from collections.abc import Generator, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells, TextCells
from tokmill.inputs.cells.base import Cells, Reject
from tokmill.inputs.cutting.csv_header import Header, find_header
from tokmill.inputs.cutting.csv_records import MISQUOTED, Records, find_records
from tokmill.inputs.cutting.records import RecordCutter
from tokmill.inputs.format import Block, Format, Shard, Spans, with_matches
from tokmill.inputs.open_file import OpenFile

_PADDED_CELL = rb'(?:(%s) ?|(?<![^\r\n])(?="))("(?:[^"]|"")*+")?'


class Csv(Format):
    name = "csv"
    extensions: tuple[str, ...] = ("csv",)
    can_grow = True
    separators = ",;\t|"  # the likeliest first

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        return _Cutter(opened, shard, columns, self.separators).blocks()


class _Cutter(RecordCutter):
    def __init__(
        self, opened: OpenFile, shard: Shard, wanted: Sequence[str], separators: str
    ) -> None:
        super().__init__(opened, shard)
        self._wanted, self._separators = wanted, separators
        self._header: Header | None = None

    def cut(self, data: bytes, *, is_last: bool) -> Generator[Block, None, int]:
        at = 0
        if not self._header:
            found = find_header(self.opened.file, data, self._separators, self._wanted, is_last)
            if not found:
                return 0
            self._header, at, self.line = found
        header, text = self._header, np.frombuffer(data, np.uint8)
        is_at_end = False  # once only a record with no line end is left
        while at < len(data):
            size, before = self.shard.batch_rows, at
            records, at, self.line = find_records(
                text, at, self.line, header.separator, size, is_at_end, header.is_padded
            )
            if is_at_end and self.shard.whole_lines and _is_half_written(data, records, header):
                self.opened.unread_bytes = len(data) - int(records.starts[0])
                break
            if count := len(records.starts):
                spans = Spans(text, records.starts, records.ends, records.lines)
                decode = functools.partial(_batch, text, records, header, self._wanted, self.row)
                yield Block(count, self.opened.progress(), decode, spans)
                self.row += count
            if at == before:
                if is_at_end or not is_last:
                    break
                is_at_end = True
        return at


def _is_half_written(data: bytes, last: Records, header: Header) -> bool:
    """If it has all its cells it is counted, and counted again if the file then grows."""
    is_short = len(last.starts) and last.widths[0] < len(header.names)
    return bool(is_short) and (last.widths[0] == MISQUOTED or not data.endswith((b"\n", b"\r")))


def _batch(
    text: np.ndarray, records: Records, header: Header, wanted: Sequence[str], first_row: int
) -> Batch:
    is_good = records.widths == len(header.names)
    faults = {
        index: _fault(int(records.widths[index]), len(header.names))
        for index in np.flatnonzero(~is_good).tolist()
    }
    places = header.places_of(with_matches(wanted, header.names))
    parsed = [pa.nulls(0, pa.large_string())] * len(places)
    if places and is_good.any():
        ends = np.minimum(records.ends[is_good] + 1, len(text))
        parsed = _parsed(columns.gathered_text(text, records.starts[is_good], ends), header, places)
    if faults:
        spread = columns.to_arrow(np.cumsum(is_good) - 1, is_good)
        parsed = [column.take(spread) for column in parsed]
    rows = pa.nulls(len(is_good), pa.struct([]))
    if places:
        rows = pa.StructArray.from_arrays(parsed, [header.names[place] for place in places])
    return Batch(_Row(rows), first_row, records.lines, faults)


def _fault(width: int, expected: int) -> str:
    if width == MISQUOTED:
        return 'a quote is never closed, or text follows it. Inside a quoted cell, write " as ""'
    return f"the row has {width:,} cells, and the header has {expected:,}"


def _parsed(records: pa.Array, header: Header, places: list[int]) -> list[pa.Array]:
    from pyarrow import csv

    data, offsets = columns.text_rows(records)
    data = data[: offsets[-1]]
    if header.is_padded:  # a quoted cell is passed over whole
        cell_start = _PADDED_CELL % re.escape(bytes([header.separator]))
        data = re.sub(cell_start, rb"\1\2", bytes(data))
    names = [str(place) for place in range(len(header.names))]
    table = csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=int(offsets[-1]) + 1),
        csv.ParseOptions(delimiter=chr(header.separator), newlines_in_values=True),
        csv.ConvertOptions(
            include_columns=[names[place] for place in places],
            column_types=dict.fromkeys(names, pa.large_string()),
            check_utf8=False,  # that is for the row which is at fault
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.combine_chunks() for column in table.columns]


class _Row(ArrowCells):
    """People type headers, so a name may have any letter case."""

    def reach(self, name: str, reject: Reject) -> Cells | None:
        names = self.names()
        for fold in (str, str.casefold):
            for place, own in enumerate(names):
                if fold(own) == fold(name):
                    return TextCells(self.array.field(place), own)
        for place, own in enumerate(names):
            if name.casefold().startswith(f"{own.casefold()}."):
                return TextCells(self.array.field(place), own).reach(name[len(own) + 1 :], reject)
        return None
