"""JSON: a list of objects, or objects one after another. Many such files are JSON Lines."""

import functools
from collections.abc import Generator, Iterator, Sequence

import numpy as np

from tokmill.base.array_types import I64
from tokmill.inputs.cutting.records import RecordCutter
from tokmill.inputs.format import Block, Shard, Spans
from tokmill.inputs.formats import jsonl
from tokmill.inputs.open_file import OpenFile, open_file
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import BLOCK_BYTES, bytes_equal, text_block, trailing_zeros
from tokmill.jit.kernel import entry_point, inlined

_OUTSIDE, _BEFORE_ITEM, _AFTER_ITEM, _LOST = range(4)  # where the scan is, as to the list
_QUOTE, _BACKSLASH, _COMMA, _NEWLINE, _LIST, _LIST_END, _OBJECT, _OBJECT_END = b'"\\,\n[]{}'


class Json(jsonl.JsonLines):
    name = "json"
    extensions = ("json",)
    is_primary = False  # a folder's .json files mostly describe its data

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        with open_file(opened.file, is_peek=True) as peeked:
            is_document = jsonl.is_document(peeked.unpacked().read(jsonl.SNIFFED_BYTES))
        if is_document:
            return _Document(opened, shard).blocks()
        return super().blocks(opened, shard, columns)


class _Document(RecordCutter):
    _state = _OUTSIDE

    def cut(self, data: bytes, *, is_last: bool) -> Generator[Block, None, int]:
        text, at, count = np.frombuffer(data, np.uint8), 0, self.shard.batch_rows
        while count == self.shard.batch_rows:
            starts, ends, lines = np.empty((3, self.shard.batch_rows), np.int64)
            found = find_items(text, at, self._state, self.line, starts, ends, lines)
            count, at, self._state, self.line = found
            if count:
                spans = Spans(text, starts[:count], ends[:count], lines[:count])
                decode = functools.partial(jsonl.objects, spans, self.row, "the item")
                yield Block(count, self.opened.progress(), decode)
                self.row += count
        if self._state == _LOST:
            raise self.refusal("is not valid JSON: a quote, a comma or a bracket is out of place")
        if is_last and (at < len(data) or self._state != _OUTSIDE):
            raise self.refusal("is not valid JSON: the file is cut short, or lacks a bracket")
        return at


@inlined
def _string_end(text: Text, at: int) -> int:
    """From just inside it: the place of its closing quote or of a newline, else `len(text)`."""
    while at < len(text):
        block = text_block(text, at)
        stops = bytes_equal(block, _QUOTE) | bytes_equal(block, _BACKSLASH)
        step = trailing_zeros(stops | bytes_equal(block, _NEWLINE))
        at += step
        if step < BLOCK_BYTES:
            if text[at] != _BACKSLASH:
                return at
            at += 2
    return len(text)


@inlined
def _item_end(text: Text, at: int) -> tuple[int, int]:
    """Where the value ends, and its newlines. -1 if it goes on; -2 if a string is not closed."""
    depth = newlines = 0
    while at < len(text):
        byte = text[at]
        if byte == _QUOTE:
            at = _string_end(text, at + 1)
            if at < len(text) and text[at] == _NEWLINE:
                return -2, newlines
        elif byte in (_LIST, _OBJECT):
            depth += 1
        elif depth == 0 and byte in (_COMMA, _LIST_END):
            return at, newlines
        elif byte in (_LIST_END, _OBJECT_END):
            depth -= 1
            if depth <= 0:
                return at + 1, newlines
        newlines += byte == _NEWLINE
        at += 1
    return -1, newlines


@entry_point
def find_items(
    text: Text, at: int, state: int, line: int, starts: I64, ends: I64, lines: I64
) -> tuple[int, int, int, int]:
    """As many whole items as there is room for. Gives their count, and `at`, `state` and `line`."""
    count = 0
    while at < len(text) and count < len(starts):
        byte = text[at]
        if byte <= 32:
            line += byte == _NEWLINE
        elif (state == _OUTSIDE and byte == _LIST) or (state == _AFTER_ITEM and byte == _COMMA):
            state = _BEFORE_ITEM
        elif state != _OUTSIDE and byte == _LIST_END:
            state = _OUTSIDE
        elif byte == _COMMA or state == _AFTER_ITEM or (state == _OUTSIDE and byte != _OBJECT):
            return count, at, _LOST, line
        else:
            end, newlines = _item_end(text, at)
            if end < 0:
                return (
                    (count, at, state, line) if end == -1 else (count, at, _LOST, line + newlines)
                )
            starts[count], ends[count], lines[count] = at, end, line
            count, line, at = count + 1, line + newlines, end - 1
            state = _OUTSIDE if state == _OUTSIDE else _AFTER_ITEM
        at += 1
    return count, at, state, line
