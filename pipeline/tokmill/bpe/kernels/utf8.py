"""Reading and checking UTF-8."""

from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import text_word
from tokmill.jit.kernel import inlined, kernel

_HIGH_BITS = int.from_bytes(b"\x80" * 8, signed=True)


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
        first = text[at]
        if first < 0x80:
            at += 1 if text_word(text, at) & _HIGH_BITS else 8
            continue
        size = 2 + (first >= 0xE0) + (first >= 0xF0)
        if not 0xC2 <= first <= 0xF4 or at + size > end:
            return False
        # The second byte's range rules out overlong forms, surrogates and U+110000 upwards.
        low = 0xA0 if first == 0xE0 else 0x90 if first == 0xF0 else 0x80
        high = 0x9F if first == 0xED else 0x8F if first == 0xF4 else 0xBF
        if not low <= text[at + 1] <= high:
            return False
        if text[at + min(2, size - 1)] & 0xC0 != 0x80 or text[at + size - 1] & 0xC0 != 0x80:
            return False
        at += size
    return True
