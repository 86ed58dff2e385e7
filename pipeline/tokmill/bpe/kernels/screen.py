"""Finding the rows that need work before they are split: few do, and the rest skip Python."""

from dataclasses import dataclass

from tokmill.bpe.kernels.split import code_point
from tokmill.jit.arrays import I64, U8, Bundle, Text
from tokmill.jit.hashing import mix, slot_of
from tokmill.jit.intrinsics import (
    BLOCK_BYTES,
    bytes_between,
    bytes_equal,
    shift_down,
    text_block,
    text_word,
    trailing_zeros,
    without_lowest_bit,
)
from tokmill.jit.kernel import inlined, kernel

MAY_CHANGE = 255  # in place of a combining class: NFC may replace or absorb this character
_FIRST_NFC_LEAD = 0xCC  # NFC leaves all below U+0300 alone


@dataclass(frozen=True, eq=False)
class Screen(Bundle):
    first_bytes: U8  # of the added tokens
    prefix_size: int  # at most 8, and no longer than any of them
    prefixes: U8  # by `prefix_slot`: whether one may start so
    dropped_bytes: U8
    combining_classes: U8  # by code point; empty if there is no NFC


@inlined
def prefix_slot(screen: Screen, text: Text, at: int) -> int:
    prefix = text_word(text, at) & shift_down(-1, 64 - 8 * screen.prefix_size)
    return slot_of(mix(prefix), len(screen.prefixes))


@inlined
def _may_change(screen: Screen, text: Text, at: int, end: int) -> bool:
    """Unicode's quick check for NFC, of one character and its order with the next."""
    code, after = code_point(text, at, end)
    own = screen.combining_classes[code]
    if own == 0 or own == MAY_CHANGE or after == end:
        return bool(own == MAY_CHANGE)
    return bool(0 < screen.combining_classes[code_point(text, after, end)[0]] < own)


@inlined
def _needs_work(screen: Screen, text: Text, start: int, end: int) -> bool:
    for at in range(start, end, BLOCK_BYTES):
        block, in_row = text_block(text, at), shift_down(-1, max(0, at + BLOCK_BYTES - end))
        starts = dropped = 0
        for index in range(len(screen.dropped_bytes)):
            dropped |= bytes_equal(block, screen.dropped_bytes[index])
        if dropped & in_row:
            return True
        for index in range(len(screen.first_bytes)):
            starts |= bytes_equal(block, screen.first_bytes[index]) & in_row
        while starts:
            if screen.prefixes[prefix_slot(screen, text, at + trailing_zeros(starts))]:
                return True
            starts = without_lowest_bit(starts)
        if len(screen.combining_classes):
            starts = bytes_between(block, _FIRST_NFC_LEAD, 0xFF) & in_row
        while starts:
            if _may_change(screen, text, at + trailing_zeros(starts), end):
                return True
            starts = without_lowest_bit(starts)
    return False


@kernel
def screen_rows(screen: Screen, text: Text, offsets: I64, needs_work: U8) -> None:
    """Mark each row that may hold an added token or a dropped byte, or may not be in NFC."""
    for row in range(len(needs_work)):
        needs_work[row] = _needs_work(screen, text, offsets[row], offsets[row + 1])
