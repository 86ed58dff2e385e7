"""These kernels find where a string, a number, a literal or some space ends."""

import numpy as np

from tokmill.inputs.json_bytes import BACKSLASH, QUOTE
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import (
    BLOCK_BYTES,
    bytes_between,
    bytes_equal,
    shift_down,
    text_block,
    text_word,
    trailing_zeros,
)
from tokmill.jit.kernel import inlined

_SPACE = ord(" ")
_WHITESPACE_BITS = sum(1 << byte for byte in b" \t\n\r")
_MINUS = ord("-")
_PLUS = ord("+")
_POINT = ord(".")
_ZERO = ord("0")
_NINE = ord("9")
_E = ord("e")
_N = ord("n")
_U = ord("u")

# Each literal is kept as the word that its bytes make, and its length.
_WORDS = tuple(
    (int.from_bytes(word, "little", signed=True), len(word))
    for word in (b"null", b"true", b"false", b"NaN", b"Infinity")
)
_INFINITY = _WORDS[-1][0]

# This gives what a byte stands for after a backslash, or 0 if that is no short escape.
ESCAPED = np.zeros(256, np.int64)
ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
# This gives a byte's value as a hexadecimal digit, or -1 if it is none.
_HEX = np.full(256, -1, np.int64)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inlined
def byte_at(text: Text, at: int, end: int) -> int:
    return text[at] if at < end else 0


@inlined
def after_space(text: Text, at: int, end: int) -> int:
    while at < end and text[at] <= _SPACE and (1 << text[at]) & _WHITESPACE_BITS:
        at += 1
    return at


@inlined
def code_unit(text: Text, at: int, end: int) -> int:
    """Return what the `\\uXXXX` at `at` stands for, or a negative number if there is none."""
    if at + 6 > end or text[at] != BACKSLASH or text[at + 1] != _U:
        return -1
    high = _HEX[text[at + 2]] << 12 | _HEX[text[at + 3]] << 8
    return int(high | _HEX[text[at + 4]] << 4 | _HEX[text[at + 5]])


@inlined
def after_string(text: Text, at: int, end: int) -> int:
    """Return where a string ends, or -1 if it is not valid. `at` is after its opening quote."""
    while at < end:
        block = text_block(text, at)
        quotes = bytes_equal(block, QUOTE)
        backslashes = bytes_equal(block, BACKSLASH)
        stops = quotes | backslashes | bytes_between(block, 0, 31)
        first = trailing_zeros(stops)
        if first == trailing_zeros(quotes) and first < BLOCK_BYTES:  # as for most strings
            return at + first + 1 if at + first < end else -1
        if not backslashes & (backslashes << 1):
            # Each backslash starts an escape, so the two commonest can be passed all at once.
            escapes = backslashes & shift_down(quotes | bytes_equal(block, _N), 1)
            stops &= ~(escapes | escapes << 1)
        step = BLOCK_BYTES
        while stops:
            place = at + trailing_zeros(stops)
            if byte_at(text, place, end) != BACKSLASH:
                return place + 1 if byte_at(text, place, end) == QUOTE else -1
            if ESCAPED[byte_at(text, place + 1, end)]:
                done = place + 2 - at
            elif code_unit(text, place, end) >= 0:
                done = place + 6 - at
            else:
                return -1
            step = max(step, done)
            stops = stops & (-1 << done) if done < BLOCK_BYTES else 0
        at += step
    return -1


@inlined
def after_digits(text: Text, at: int, end: int) -> int:
    """Return where the digits at `at` end, or -1 if there are none."""
    first = at
    while _ZERO <= byte_at(text, at, end) <= _NINE:
        at += 1
    return at if at > first else -1


@inlined
def after_number_or_word(text: Text, at: int, end: int) -> int:
    is_negative = byte_at(text, at, end) == _MINUS
    at += is_negative
    if byte_at(text, at, end) > _NINE:
        for word, size in _WORDS:
            is_match = (text_word(text, at) ^ word) << (64 - 8 * size) == 0
            if is_match and at + size <= end and (word == _INFINITY or not is_negative):
                return at + size
        return -1
    at = at + 1 if byte_at(text, at, end) == _ZERO else after_digits(text, at, end)
    if at >= 0 and byte_at(text, at, end) == _POINT:
        at = after_digits(text, at + 1, end)
    if at >= 0 and byte_at(text, at, end) | 32 == _E:
        sign = byte_at(text, at + 1, end)
        at = after_digits(text, at + 1 + (sign in (_PLUS, _MINUS)), end)
    return at
