"""These kernels find where the records of CSV text end. They take quotes as Arrow does."""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64, U8
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import BLOCK_BYTES, bytes_equal, text_block, trailing_zeros
from tokmill.jit.kernel import entry_point, inlined

# A record has this width if a quote in it is never closed, or if text follows the closing one.
MISQUOTED = -1

_QUOTE = ord('"')
_LF = ord("\n")
_CR = ord("\r")
_SPACE = ord(" ")
_TAB = ord("\t")


class Records(NamedTuple):
    """Record `r` is `text[starts[r] : ends[r]]`, which leaves out its line end."""

    starts: I64
    ends: I64
    lines: I64  # the line that it begins on
    widths: I64  # the number of its cells, or MISQUOTED


def find_records(
    text: U8, at: int, line: int, separator: int, most: int, is_last: bool, is_padded: bool = False
) -> tuple[Records, int, int]:
    """Find up to `most` whole records from the offset `at`, which is on `line`.

    Return them, and the offset and the line to go on from. Blank records are left out. `is_last`
    says that no text follows, so that a record is whole without a line end. With `is_padded`, a
    space may stand between a separator and an opening quote.
    """
    room = min(most, len(text) - at)
    starts, ends, lines, widths = np.empty((4, room), np.int64)
    count, at, line = scan_records(
        text, at, line, separator, is_last, is_padded, starts, ends, lines, widths
    )
    return Records(starts[:count], ends[:count], lines[:count], widths[:count]), at, line


@inlined
def _next_of(text: Text, at: int, one: int, other: int) -> int:
    """Return the offset of the next line end or either of these bytes, or else `len(text)`."""
    while at < len(text):
        block = text_block(text, at)
        stops = bytes_equal(block, one) | bytes_equal(block, other)
        step = trailing_zeros(stops | bytes_equal(block, _LF) | bytes_equal(block, _CR))
        if step < BLOCK_BYTES:
            return min(at + step, len(text))
        at += BLOCK_BYTES
    return len(text)


@inlined
def _after_quotes(text: Text, at: int) -> tuple[int, int]:
    """Return the offset after the quoted cell at `at`, and the number of line ends inside it.

    If the cell is never closed, that offset lies past the end of the text.
    """
    lines = 0
    while True:
        at = _next_of(text, at + 1, _QUOTE, _QUOTE)
        if at == len(text):
            return at + 1, lines
        if text[at] != _QUOTE:
            lines += text[at] == _LF
        elif at + 1 < len(text) and text[at + 1] == _QUOTE:
            at += 1
        else:
            return at + 1, lines


@inlined
def _record(
    text: Text, at: int, separator: int, is_last: bool, is_padded: bool
) -> tuple[int, int, int]:
    """Return the end of the record at `at`, its width, and the number of line ends inside it.

    A misquoted record ends with its line, so that a stray quote does not swallow the rows after it.
    """
    width, lines = 1, 0
    while True:
        if at < len(text) and text[at] == _QUOTE:
            after, inside = _after_quotes(text, at)
            if after >= len(text) and not is_last:
                return len(text), width, lines
            follower = text[after] if after < len(text) else _LF
            if after > len(text) or follower not in (separator, _LF, _CR):
                return _next_of(text, at, _LF, _LF), MISQUOTED, lines
            at, lines = after, lines + inside
        else:
            at = _next_of(text, at, separator, separator)
        if at == len(text) or text[at] != separator:
            return at, width, lines
        at, width = at + 1, width + 1
        at += is_padded and at < len(text) and text[at] == _SPACE


@inlined
def _is_blank(text: Text, at: int, end: int, separator: int) -> bool:
    """Say whether no cell has anything in it. A lone `""` is an empty text, and is not blank."""
    is_lone = end - at == 2 and text[at] == _QUOTE
    while at < end:
        if text[at] == _QUOTE and at + 1 < end and text[at + 1] == _QUOTE:
            if at + 2 < end and text[at + 2] != separator:
                return False
            at += 1
        elif text[at] not in (separator, _SPACE, _TAB):
            return False
        at += 1
    return not is_lone


@entry_point
def scan_records(
    text: Text,
    at: int,
    line: int,
    separator: int,
    is_last: bool,
    is_padded: bool,
    starts: I64,
    ends: I64,
    lines: I64,
    widths: I64,
) -> tuple[int, int, int]:
    """Fill the arrays as `find_records` says. Return the count, and the new `at` and `line`."""
    count = 0
    while at < len(text) and count < len(starts):
        end, width, inside = _record(text, at, separator, is_last, is_padded)
        is_cr = end < len(text) and text[end] == _CR
        if end + is_cr >= len(text) and not is_last:  # it may go on, if only with the LF of a CRLF
            break
        if not _is_blank(text, at, end, separator):
            starts[count], ends[count], lines[count], widths[count] = at, end, line, width
            count += 1
        at = end + 1 + (is_cr and end + 1 < len(text) and text[end + 1] == _LF)
        line += inside + 1
    return count, min(at, len(text)), line
