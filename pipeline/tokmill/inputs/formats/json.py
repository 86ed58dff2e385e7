"""This format reads a JSON list of objects, or objects one after another.

Many files that are named `.json` hold JSON Lines, so it reads those too.
"""

import functools
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from tokmill.inputs.cutting.json_items import LOST, OUTSIDE, find_items
from tokmill.inputs.cutting.records import RecordCutter
from tokmill.inputs.format import Block, RowSpans, Shard
from tokmill.inputs.formats import jsonl
from tokmill.inputs.open_file import OpenFile, open_file


class Json(jsonl.JsonLines):
    name = "json"
    extensions = ("json",)
    is_primary = False  # a folder's .json files mostly describe its data

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        if jsonl.is_document(_head_of(opened)):
            return _DocumentCutter(opened, shard).blocks()
        return super().blocks(opened, shard, columns)


def _head_of(opened: OpenFile) -> bytes:
    """A stored file can be read from its start again, but a stream must be peeked at."""
    if not opened.file.is_stream:
        return next(opened.chunks(jsonl.SNIFFED_BYTES, hashed=False), b"")
    with open_file(opened.file, is_peek=True) as peeked:
        return next(peeked.chunks(jsonl.SNIFFED_BYTES, hashed=False), b"")


class _DocumentCutter(RecordCutter):
    def __init__(self, opened: OpenFile, shard: Shard) -> None:
        super().__init__(opened, shard)
        self._state = OUTSIDE

    def cut(self, data: bytes, *, is_last: bool) -> Generator[Block, None, int]:
        text = np.frombuffer(data, np.uint8)
        at = 0
        room = min(self.shard.batch_rows, len(data) + 1)
        while True:
            starts, ends, lines = np.empty((3, room), np.int64)
            count, at, self._state, self.line = find_items(
                text, at, self._state, self.line, starts, ends, lines
            )
            if count:
                spans = RowSpans(text, starts[:count], ends[:count], lines[:count])
                decode = functools.partial(jsonl.batch_of_objects, spans, self.row, "the item")
                size = int(ends[count - 1] - starts[0])
                yield Block(count, self.opened.progress(), decode, size=size)
                self.row += count
            if count < room:
                break
        if self._state == LOST:
            raise self.refusal("is not valid JSON: a quote, a comma or a bracket is out of place")
        if is_last and (at < len(data) or self._state != OUTSIDE):
            raise self.refusal("is not valid JSON: the file is cut short, or lacks a bracket")
        return at
