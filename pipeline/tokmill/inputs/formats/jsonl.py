"""JSON Lines. Each line is checked alone, so a bad one costs only itself."""

import functools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.json import JsonCells
from tokmill.inputs.cutting.lines import line_blocks, refuse_other_than_utf8
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, Shard, Spans
from tokmill.inputs.open_file import OpenFile

SNIFFED_BYTES = 1 << 16

# A list, or an object that goes on past its first line with a key.
_DOCUMENT = re.compile(
    rb"[\s\xef\xbb\xbf]*+(?:\[\s*+[{\]]|[\[{][ \t\r]*+\n"
    rb'|\{[^\n]*[,\[{]\r?\n[ \t]*+(?:"|(?<=[ \t])\{))'
)


class JsonLines(Format):
    name = "jsonl"
    extensions: tuple[str, ...] = ("jsonl", "ndjson")
    is_primary = can_grow = True

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        check_head = functools.partial(_refuse_other_formats, opened.file)
        return line_blocks(opened, shard, objects, check_head=check_head, is_complete=_is_json)


def is_document(head: bytes) -> bool:
    return bool(_DOCUMENT.match(head[:SNIFFED_BYTES]))


def objects(spans: Spans, first_row: int, what: str = "the line") -> Batch:
    cells, faults = JsonCells.checked(spans.data, spans.starts, spans.ends)
    others = np.flatnonzero(cells.openers != ord("{")).tolist()
    faults = {index: f"{what} {faults.get(index, 'is not a JSON object')}" for index in others}
    return Batch(cells.without(others), first_row, spans.lines, faults)


def _is_json(line: bytes) -> bool:
    data = np.frombuffer(line, np.uint8)
    return not JsonCells.checked(data, np.array([0]), np.array([len(data)]))[1]


def _refuse_other_formats(file: InputFile, head: bytes) -> None:
    refuse_other_than_utf8(file, head)
    if is_document(head):
        raise DataError(
            f"{file.location}: is not JSON Lines but one JSON document. Read it with "
            "--input-format json."
        )
    if b"}\r{" in head[:SNIFFED_BYTES] and b"\n" not in head[:SNIFFED_BYTES]:
        raise DataError(
            f"{file.location}: is not JSON Lines: its lines end in CR alone. Save it with LF or "
            "CRLF."
        )
