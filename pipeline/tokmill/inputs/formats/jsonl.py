"""JSON Lines. Each line is checked alone, so a bad one costs only itself."""

import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.json import JsonCells
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, Shard
from tokmill.inputs.lines import Spans, line_blocks
from tokmill.inputs.open_file import OpenFile

_HEAD_BYTES = 1 << 16


class JsonLines(Format):
    name = "jsonl"
    extensions = ("jsonl", "ndjson")
    can_grow = True

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        check_head = functools.partial(_refuse_other_formats, opened.file)
        return line_blocks(opened, shard, objects, check_head=check_head, is_complete=_is_json)


def objects(spans: Spans, first_row: int, what: str = "the line") -> Batch:
    cells, faults = JsonCells.checked(spans.data, spans.starts, spans.ends)
    others = np.flatnonzero(cells.openers != ord("{")).tolist()
    faults = {index: f"{what} {faults.get(index, 'is not a JSON object')}" for index in others}
    return Batch(cells.without(others), first_row, spans.lines, faults)


def _is_json(line: bytes) -> bool:
    data = np.frombuffer(line, np.uint8)
    return not JsonCells.checked(data, np.array([0]), np.array([len(data)]))[1]


def _refuse_other_formats(file: InputFile, head: bytes) -> None:
    """Each of these would make every line a bad row, and with `skip` a count of zero."""
    head = head[:_HEAD_BYTES]
    if b"\0" in head[:4] or head[:2] == b"\x1f\x8b":
        cause = (
            "UTF-8 text. If it is UTF-16, save it as UTF-8; if it is compressed, add .gz or .zst"
        )
    elif re.match(rb"[\s\xef\xbb\xbf]*(\[\s*\{|\{\s*\n)", head):
        cause = "JSON Lines but one JSON document. Write each object on a line of its own"
    elif b"}\r{" in head and b"\n" not in head:
        cause = "JSON Lines: its lines end in CR alone. Save it with LF or CRLF"
    else:
        return
    raise DataError(f"{file.location}: is not {cause}.")
