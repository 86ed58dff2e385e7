"""This format reads JSON Lines. Each line is checked alone, so a bad one costs only itself."""

import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.json import JsonCells
from tokmill.inputs.cutting.lines import line_blocks, refuse_other_than_utf8
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, RowSpans, Shard
from tokmill.inputs.open_file import OpenFile

SNIFFED_BYTES = 1 << 16

_START_OF_DOCUMENT = re.compile(
    rb"[\s\xef\xbb\xbf]*+"  # any space or BOM, and then one of these:
    rb"(?:\[\s*+[{\]]"  # a list of objects, or an empty list
    rb"|[\[{][ \t\r]*+\n"  # a bracket on a line of its own
    # an object that goes on past its first line, with a key or with an indented object
    rb'|\{[^\n]*[,\[{]\r?\n[ \t]*+(?:"|(?<=[ \t])\{))'
)
# A log that has lost its head can start like a list. But no list has two objects without a comma.
_TORN_FIRST_LINE = re.compile(rb"[^\n]*\][^\n\]]*\}\r?\n\{")


class JsonLines(Format):
    name = "jsonl"
    extensions: tuple[str, ...] = ("jsonl", "ndjson")
    is_primary = True
    can_grow = True
    can_hold_nuls = False

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        check_head = functools.partial(_refuse_other_formats, opened.file)
        return line_blocks(
            opened, shard, batch_of_objects, check_head=check_head, is_complete=_is_json
        )


def is_document(head: bytes) -> bool:
    """Say whether a file that starts so is a JSON document, and not JSON Lines."""
    sniffed = head[:SNIFFED_BYTES]
    return bool(_START_OF_DOCUMENT.match(sniffed)) and not _TORN_FIRST_LINE.match(sniffed)


def batch_of_objects(spans: RowSpans, first_row: int, what: str = "the line") -> Batch:
    """Make a row of each span. One that is no JSON object is rejected, and called `what`."""
    cells, json_faults = JsonCells.checked(spans.data, spans.starts, spans.ends)
    faults = {}
    for index in np.flatnonzero(~cells.is_object()).tolist():
        fault = json_faults.get(index, "is not a JSON object")
        faults[index] = f"{what} {fault}"
    return Batch(cells.without(list(faults)), first_row, spans.lines, faults)


def _is_json(line: bytes) -> bool:
    data = np.frombuffer(line, np.uint8)
    _, faults = JsonCells.checked(data, np.array([0]), np.array([len(data)]))
    return not faults


def _refuse_other_formats(file: InputFile, head: bytes) -> None:
    refuse_other_than_utf8(file, head)
    if is_document(head):
        raise DataError(
            f"{file.location}: is not JSON Lines but one JSON document. Read it with "
            "--input-format json."
        )
    sniffed = head[:SNIFFED_BYTES]
    if b"}\r{" in sniffed and b"\n" not in sniffed:
        raise DataError(
            f"{file.location}: is not JSON Lines: its lines end in CR alone. Save it with LF or "
            "CRLF."
        )
