"""This kernel lists the positions of a mask's set bits, with few unpredictable branches."""

from tokmill.base.array_types import I64
from tokmill.jit.intrinsics import WORD_LANES, count_bits, trailing_zeros, without_lowest_bit
from tokmill.jit.kernel import inlined
from tokmill.jit.words import packs_bits, set_bits, store_words

SPARE_VALUES = 3 * WORD_LANES


@inlined
def list_bits(bits: int, start: int, out: I64, size: int) -> int:
    """Add `start + i` for each set bit `i` to the `size` values of `out`. Returns its new size.

    Writes up to SPARE_VALUES values more, which is cheaper than stopping at the last.
    """
    grown = size + count_bits(bits)
    if packs_bits():
        while True:
            first, second, third = set_bits(bits)
            store_words(out, size, first + start)
            store_words(out, size + WORD_LANES, second + start)
            store_words(out, size + 2 * WORD_LANES, third + start)
            if (size := size + SPARE_VALUES) >= grown:
                return grown
            bits &= -2 << out[size - 1] - start
    while bits:
        for lane in range(WORD_LANES):
            out[size + lane] = start + trailing_zeros(bits)
            bits = without_lowest_bit(bits)
        size += WORD_LANES
    return grown
