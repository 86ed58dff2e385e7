"""Kernels use these hashes for their tables. The high bits are the well-mixed ones.

A hash only says where to look. Every table compares whole keys, so a collision costs time and
never changes a result.
"""

from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import highest_bit, shift_down, text_word, wrapping_multiply
from tokmill.jit.kernel import inlined

MIXER = 0x5851F42D4C957F2D


@inlined
def mix(word: int) -> int:
    return wrapping_multiply(word, MIXER)


@inlined
def slot_of(hashed: int, slots: int) -> int:
    """`slots` is a power of two, 2 or more."""
    return shift_down(hashed, 64 - highest_bit(slots))


@inlined
def word_until(text: Text, at: int, end: int) -> int:
    """Up to eight bytes of `text[at:end]`, which is not empty."""
    return text_word(text, at) & shift_down(-1, 8 * max(0, at + 8 - end))


@inlined
def hash_text(text: Text, start: int, end: int) -> int:
    hashed = end - start
    for at in range(start, end, 8):
        hashed = mix(hashed ^ shift_down(hashed, 29) ^ word_until(text, at, end))
    return hashed
