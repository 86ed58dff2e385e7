"""These kernels cut text for a vocabulary that has no split pattern, such as SentencePiece's.

Two characters are *joined* if some token has them side by side. No merge crosses between two that
are not, so each side encodes alone as it does in context.
"""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.bpe.kernels.utf8 import code_point
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.hashing import mix, slot_of
from tokmill.jit.intrinsics import BLOCK_BYTES, bytes_between, bytes_equal, text_block
from tokmill.jit.kernel import entry_point, inlined

# The kinds of byte that SIMD rules tell apart. ODD_SYMBOL is the one symbol that would spoil most
# cuts for the others: in Gemma 3, `>` is the only symbol that joins a blank.
LETTER, DIGIT, SYMBOL, ODD_SYMBOL, BLANK, LINE_FEED, CONTROL, WIDE = range(8)
KINDS = 8
CODE_BITS = 21


class Joins(Bundle):
    pairs: I64  # a bit set by `_pair_bit`. A collision only makes a piece longer
    kinds: I64  # at `KINDS * left + right`: all ones if any two such bytes are joined, else 0
    odd_symbol: int


NO_JOINS = Joins(pairs=np.zeros(0, np.int64), kinds=np.zeros(0, np.int64), odd_symbol=0)


@inlined
def _pair_bit(pairs: I64, pair: int) -> int:
    return slot_of(mix(pair), 64 * len(pairs))


@entry_point
def add_joined(pairs: I64, joined: I64) -> None:
    """Each of `joined` is `left << CODE_BITS | right`."""
    for index in range(len(joined)):
        bit = _pair_bit(pairs, joined[index])
        pairs[bit >> 6] |= 1 << (bit & 63)


@inlined
def joined_end(joins: Joins, text: Text, start: int, end: int) -> int:
    """The first place after `start` that is between two characters which are not joined."""
    left, at = code_point(text, start, end)
    while at < end:
        right, after = code_point(text, at, end)
        bit = _pair_bit(joins.pairs, left << CODE_BITS | right)
        if not joins.pairs[bit >> 6] >> (bit & 63) & 1:
            break
        left, at = right, after
    return at


@inlined
def find_unjoined(joins: Joins, text: Text, at: int, end: int) -> int:
    """As `cuts.find_cuts`: the places between two bytes whose kinds are never joined."""
    block = text_block(text, at)
    letter = bytes_between(block, 0x41, 0x5A) | bytes_between(block, 0x61, 0x7A)
    digit, odd = bytes_between(block, 0x30, 0x39), bytes_equal(block, joins.odd_symbol)
    blank, line_feed = bytes_equal(block, 0x20), bytes_equal(block, 0x0A)
    visible, wide = bytes_between(block, 0x21, 0x7E), bytes_between(block, 0x80, 0xFF)
    symbol, control = visible & ~(letter | digit | odd), ~(visible | blank | line_feed | wide)
    masks = letter, digit, symbol, odd, blank, line_feed, control, wide
    joined = 1
    for left in range(KINDS):
        followers = 0
        for right in range(KINDS):
            followers |= masks[right] & joins.kinds[KINDS * left + right]
        joined |= masks[left] << 1 & followers
    return ~joined & (~(-1 << (end - at)) if end - at < BLOCK_BYTES else -1)
