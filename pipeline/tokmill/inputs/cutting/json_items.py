"""These kernels find the items of a JSON document's list, or the objects that follow each other.

They only match brackets and quotes. Each item is checked later, so a bad one costs only itself.
"""

from tokmill.base.array_types import I64
from tokmill.inputs.json_bytes import (
    BACKSLASH,
    COMMA,
    LIST_END,
    LIST_START,
    OBJECT_END,
    OBJECT_START,
    QUOTE,
)
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import BLOCK_BYTES, bytes_equal, text_block, trailing_zeros
from tokmill.jit.kernel import entry_point, inlined

# The scan is in one of these states, which carries over from one chunk to the next.
OUTSIDE = 0  # it is in no list
_BEFORE_ITEM = 1  # it is after the list's opening bracket, or after a comma
_AFTER_ITEM = 2
LOST = 3  # something is out of place, so the next item cannot be found

_NEWLINE = ord("\n")


@inlined
def _string_end(text: Text, at: int) -> tuple[int, int]:
    """Return the offset of a string's closing quote or of a newline in it, or else `len(text)`.

    A newline after a backslash is only a bad escape, and does not end the string. Also return the
    number of those.
    """
    newlines = 0
    while at < len(text):
        block = text_block(text, at)
        stops = bytes_equal(block, QUOTE) | bytes_equal(block, BACKSLASH)
        step = trailing_zeros(stops | bytes_equal(block, _NEWLINE))
        at += step
        if step < BLOCK_BYTES:
            if text[at] != BACKSLASH:
                return at, newlines
            at += 2
            if at <= len(text) and text[at - 1] == _NEWLINE:
                newlines += 1
    return len(text), newlines


@inlined
def _item_end(text: Text, at: int) -> tuple[int, int]:
    """Return where the value at `at` ends, and the number of newlines in it.

    The end is -1 if the value goes on past the text, and -2 if a line ends inside a string.
    """
    depth = newlines = 0
    while at < len(text):
        byte = text[at]
        if byte == QUOTE:
            at, escaped_newlines = _string_end(text, at + 1)
            newlines += escaped_newlines
            if at < len(text) and text[at] == _NEWLINE:
                return -2, newlines
        elif byte in (LIST_START, OBJECT_START):
            depth += 1
        elif depth == 0 and byte in (COMMA, LIST_END):
            return at, newlines
        elif byte in (LIST_END, OBJECT_END):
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
    """Find as many whole items as there is room for, from the offset `at`, which is on `line`.

    Return their count, and the `at`, `state` and `line` to go on from.
    """
    count = 0
    while at < len(text) and count < len(starts):
        byte = text[at]
        if byte <= 32:
            line += byte == _NEWLINE
        elif (state == OUTSIDE and byte == LIST_START) or (state == _AFTER_ITEM and byte == COMMA):
            state = _BEFORE_ITEM
        elif state != OUTSIDE and byte == LIST_END:
            state = OUTSIDE
        elif byte == COMMA or state == _AFTER_ITEM or (state == OUTSIDE and byte != OBJECT_START):
            return count, at, LOST, line
        else:
            end, newlines = _item_end(text, at)
            if end < 0:
                return (count, at, state, line) if end == -1 else (count, at, LOST, line + newlines)
            starts[count], ends[count], lines[count] = at, end, line
            count, line, at = count + 1, line + newlines, end - 1
            state = OUTSIDE if state == OUTSIDE else _AFTER_ITEM
        at += 1
    return count, at, state, line
