"""These kernels read and check UTF-8."""

from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import (
    BLOCK_BYTES,
    bytes_between,
    bytes_equal,
    highest_bit,
    text_block,
    text_word,
)
from tokmill.jit.kernel import inlined, kernel

_STEP = BLOCK_BYTES - 4  # so that what a character needs after its first byte is in the mask


@inlined
def code_point(text: Text, at: int, end: int) -> tuple[int, int]:
    """The character at `at < end`, and where the next starts.

    Invalid UTF-8 is refused elsewhere. Here it gives some code point, and stays before `end`.
    """
    first = int(text[at])
    if first < 0x80:
        return first, at + 1
    word = text_word(text, at)
    code = (first & 0x1F) << 6 | word >> 8 & 0x3F
    if first < 0xE0:
        return code, min(at + 2, end)
    code = code << 6 | word >> 16 & 0x3F
    if first < 0xF0:
        return code, min(at + 3, end)
    return min((code & 0x7FFF) << 6 | word >> 24 & 0x3F, 0x10FFFF), min(at + 4, end)


@kernel
def is_utf8(text: Text, at: int, end: int) -> bool:
    """Whether `text[at:end]` is well formed, as table 3-7 of the Unicode Standard defines it."""
    while at < end:
        block, size = text_block(text, at), min(end - at, _STEP)
        later = bytes_between(block, 0x80, 0xBF)
        if at + size < end:  # stop before a character
            size = max(1, highest_bit(~later & ~(-2 << size)))
        inside = ~(-1 << size)
        two_or_more = bytes_between(block, 0xC0, 0xFF) & inside
        three_or_more = bytes_between(block, 0xE0, 0xFF) & inside
        four = bytes_between(block, 0xF0, 0xFF) & inside
        wrong = (two_or_more << 1 | three_or_more << 2 | four << 3) ^ later & inside
        wrong |= two_or_more & ~bytes_between(block, 0xC2, 0xF4)
        # The second byte's range rules out overlong forms, surrogates and U+110000 upwards.
        below_a0, below_90 = bytes_between(block, 0x80, 0x9F), bytes_between(block, 0x80, 0x8F)
        second = (
            bytes_equal(block, 0xE0) << 1 & below_a0 | bytes_equal(block, 0xED) << 1 & ~below_a0
        )
        second |= (
            bytes_equal(block, 0xF0) << 1 & below_90 | bytes_equal(block, 0xF4) << 1 & ~below_90
        )
        if wrong | second & inside:
            return False
        at += size
    return True
