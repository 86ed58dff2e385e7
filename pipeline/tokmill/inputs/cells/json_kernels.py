"""These kernels find values in JSON text without building them.

A value is a span of the text. The grammar is that of Python's `json`, which also takes NaN,
Infinity and half a surrogate pair. Bytes over 127 pass: the caller checks UTF-8.
"""

import numpy as np

from tokmill.base.array_types import I64, U8
from tokmill.inputs.json_bytes import BACKSLASH, COLON, COMMA, LIST_START, OBJECT_START, QUOTE
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import (
    BLOCK_BYTES,
    bytes_between,
    bytes_equal,
    shift_down,
    store_block,
    text_block,
    text_word,
    trailing_zeros,
)
from tokmill.jit.kernel import entry_point, inlined

# A *member* is an entry of an object or an item of a list, and is recorded as these four words.
# The span of a key is without its quotes. An item has no key, so its KEY_START is 0.
KEY_START = 0
KEY_END = 1
VALUE_START = 2
VALUE_END = 3
MEMBER_WORDS = 4

# A value's *validity* is one of these.
VALID = 0
EXTREME = 1  # it is valid, but so deep or with so long a number that Python may refuse to build it
INVALID = 2

MAX_DEPTH = 1 << 14  # a value that is nested this deeply is INVALID
_PLAIN_DEPTH = 200  # past either of these, a value is EXTREME
_PLAIN_DIGITS = 1000
_COUNT_DIGITS = 18  # so many fit in 64 bits

_SPACE = ord(" ")
_TO_CLOSER = ord("}") - ord("{")  # "]" lies just as far after "["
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
_BOM = int.from_bytes(b"\xef\xbb\xbf", "little")

# This gives what a byte stands for after a backslash, or 0 if that is no short escape.
_ESCAPED = np.zeros(256, np.int64)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
# This gives a byte's value as a hexadecimal digit, or -1 if it is none.
_HEX = np.full(256, -1, np.int64)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


@inlined
def _byte(text: Text, at: int, end: int) -> int:
    return text[at] if at < end else 0


@inlined
def _after_space(text: Text, at: int, end: int) -> int:
    while at < end and text[at] <= 32 and (1 << text[at]) & 0x1_0000_2600:  # space, \t, \n, \r
        at += 1
    return at


@inlined
def _code_unit(text: Text, at: int, end: int) -> int:
    """Return what the `\\uXXXX` at `at` stands for, or a negative number if there is none."""
    if at + 6 > end or text[at] != BACKSLASH or text[at + 1] != _U:
        return -1
    high = _HEX[text[at + 2]] << 12 | _HEX[text[at + 3]] << 8
    return int(high | _HEX[text[at + 4]] << 4 | _HEX[text[at + 5]])


@inlined
def _after_string(text: Text, at: int, end: int) -> int:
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
            if _byte(text, place, end) != BACKSLASH:
                return place + 1 if _byte(text, place, end) == QUOTE else -1
            if _ESCAPED[_byte(text, place + 1, end)]:
                done = place + 2 - at
            elif _code_unit(text, place, end) >= 0:
                done = place + 6 - at
            else:
                return -1
            step = max(step, done)
            stops = stops & (-1 << done) if done < BLOCK_BYTES else 0
        at += step
    return -1


@inlined
def _after_digits(text: Text, at: int, end: int) -> int:
    """Return where the digits at `at` end, or -1 if there are none."""
    first = at
    while _ZERO <= _byte(text, at, end) <= _NINE:
        at += 1
    return at if at > first else -1


@inlined
def _after_number_or_word(text: Text, at: int, end: int) -> int:
    is_negative = _byte(text, at, end) == _MINUS
    at += is_negative
    if _byte(text, at, end) > _NINE:
        for word, size in _WORDS:
            is_match = (text_word(text, at) ^ word) << (64 - 8 * size) == 0
            if is_match and at + size <= end and (word == _INFINITY or not is_negative):
                return at + size
        return -1
    at = at + 1 if _byte(text, at, end) == _ZERO else _after_digits(text, at, end)
    if at >= 0 and _byte(text, at, end) == _POINT:
        at = _after_digits(text, at + 1, end)
    if at >= 0 and _byte(text, at, end) | 32 == _E:
        sign = _byte(text, at + 1, end)
        at = _after_digits(text, at + 1 + (sign in (_PLUS, _MINUS)), end)
    return at


@inlined
def _scan(text: Text, at: int, end: int, openers: U8, members: I64, count: int) -> tuple[int, int]:
    """Check one value, and record its members after the first `count`, if there is room.

    Return its validity and the new count. `openers` is the stack of the open brackets.
    """
    depth, validity, key_start, key_end, value_start = 0, VALID, 0, 0, 0
    while True:
        if depth and openers[depth] == OBJECT_START:
            after = _after_string(text, at + 1, end) if _byte(text, at, end) == QUOTE else -1
            colon = _after_space(text, after, end) if after >= 0 else end
            if _byte(text, colon, end) != COLON:
                return INVALID, count
            if depth == 1:
                key_start, key_end = at + 1, after - 1
            at = _after_space(text, colon + 1, end)
        if depth == 1:
            value_start = at

        first = _byte(text, at, end)
        if first == QUOTE:
            after = _after_string(text, at + 1, end)
        elif first in (OBJECT_START, LIST_START):
            at = _after_space(text, at + 1, end)
            after = at + 1
            if _byte(text, at, end) != first + _TO_CLOSER:
                depth += 1
                if depth == MAX_DEPTH:
                    return INVALID, count
                openers[depth] = first
                validity = EXTREME if depth > _PLAIN_DEPTH else validity
                continue
        else:
            after = _after_number_or_word(text, at, end)
            validity = EXTREME if after - at > _PLAIN_DIGITS else validity
        if after < 0:
            return INVALID, count

        while True:  # a value has ended, and so may those that hold it
            if depth == 1:
                slot = count * MEMBER_WORDS
                if slot < len(members):
                    members[slot + KEY_START], members[slot + KEY_END] = key_start, key_end
                    members[slot + VALUE_START], members[slot + VALUE_END] = value_start, after
                count += 1
            at = _after_space(text, after, end)
            if depth == 0:
                return (validity if at == end else INVALID), count
            if _byte(text, at, end) == COMMA:
                break
            if _byte(text, at, end) != openers[depth] + _TO_CLOSER:
                return INVALID, count
            depth, after = depth - 1, at + 1
        at = _after_space(text, at + 1, end)


@entry_point
def index_members(
    text: Text, starts: I64, ends: I64, openers: U8, validities: U8, firsts: I64, members: I64
) -> None:
    """Check each value, record its members, and move its start past any BOM and space.

    Value `v` gets the members from `firsts[v]` to `firsts[v + 1]`. If `members` is too short for
    `firsts[-1]` of them, the caller tries again.
    """
    firsts[0] = 0
    for value in range(len(starts)):
        at, end = starts[value], ends[value]
        if at + 3 <= end and text_word(text, at) & 0xFFFFFF == _BOM:
            at += 3
        starts[value] = at = _after_space(text, at, end)
        validity, count = _scan(text, at, end, openers, members, firsts[value])
        validities[value] = validity
        firsts[value + 1] = firsts[value] if validity == INVALID else count


@inlined
def _put_character(code: int, out: U8, size: int) -> int:
    if code < 0x80:
        out[size] = code
        return size + 1
    more = 1 + (code >= 0x800) + (code >= 0x10000)
    out[size] = 0xFF80 >> more | code >> 6 * more
    for place in range(1, more + 1):
        out[size + place] = 0x80 | code >> 6 * (more - place) & 0x3F
    return size + more + 1


@inlined
def _unescape(text: Text, at: int, end: int, out: U8, size: int) -> int:
    """Put the inside of a valid string at `out[size:]`, which has BLOCK_BYTES to spare."""
    while at < end:
        if text[at] != BACKSLASH:
            plain = min(trailing_zeros(bytes_equal(text_block(text, at), BACKSLASH)), end - at)
            store_block(out, size, text_block(text, at))
            at, size = at + plain, size + plain
        elif text[at + 1] != _U:
            out[size] = _ESCAPED[text[at + 1]]
            at, size = at + 2, size + 1
        else:
            code, at = _code_unit(text, at, end), at + 6
            if 0xD800 <= code < 0xE000:
                low = _code_unit(text, at, end)
                if code < 0xDC00 <= low < 0xE000:
                    code, at = 0x10000 + (code - 0xD800 << 10) + low - 0xDC00, at + 6
                else:
                    code = 0xFFFD
            size = _put_character(code, out, size)
    return size


@entry_point
def unescape(text: Text, starts: I64, ends: I64, out: U8, offsets: I64) -> None:
    """Decode the insides of valid strings into `out` and `offsets`, as Arrow holds text."""
    offsets[0] = 0
    for value in range(len(starts)):
        offsets[value + 1] = _unescape(text, starts[value], ends[value], out, offsets[value])


@inlined
def _is_same(left: Text, right: Text) -> bool:
    size = 0
    while size < len(left) == len(right) and left[size] == right[size]:
        size += 1
    return size == len(left) == len(right)


@inlined
def _is_same_span(text: Text, start: int, end: int, other_start: int, other_end: int) -> bool:
    size = end - start
    if size != other_end - other_start:
        return False
    for at in range(0, size, 8):
        difference = text_word(text, start + at) ^ text_word(text, other_start + at)
        if difference << 8 * max(0, at + 8 - size):  # This drops the bytes after the end.
            return False
    return True


@entry_point
def new_keys(text: Text, members: I64, recent: I64, starts: I64, ends: I64, numbers: I64) -> int:
    """List the spans of the members' keys, leaving out most repeats, and return their count.

    `numbers` gets the number of each member's key in that list, or -1 for the item of a list.

    `recent` is a hash table that starts as zeros. A key's length, first byte and last byte choose
    its slot, which holds the number, from 1, of the last key that was listed there.
    """
    found = 0
    for member in range(len(numbers)):
        start = members[member * MEMBER_WORDS + KEY_START]
        end = members[member * MEMBER_WORDS + KEY_END]
        number = -1
        if start:
            place = ((end - start) * 1031 + text[start] * 37 + text[end - 1]) & (len(recent) - 1)
            number = recent[place] - 1
            if number < 0 or not _is_same_span(text, starts[number], ends[number], start, end):
                number = found
                starts[number] = start
                ends[number] = end
                found += 1
                recent[place] = found
        numbers[member] = number
    return found


@entry_point
def find_key(
    text: Text, firsts: I64, members: I64, key: Text, scratch: U8, starts: I64, ends: I64
) -> None:
    """Set the span of each object's value for `key`. If it has none, its span is left alone.

    Where a key is repeated the last one wins, as in Python. `scratch` has room for six bytes for
    each byte of `key`, which is the longest escape, and BLOCK_BYTES more.
    """
    for value in range(len(starts)):
        for member in range(firsts[value + 1] - 1, firsts[value] - 1, -1):
            slot = member * MEMBER_WORDS
            start, end = members[slot + KEY_START], members[slot + KEY_END]
            if not (start and len(key) <= end - start <= 6 * len(key)):  # 0 is a list's item
                continue
            if len(key) and text[start] != key[0] and text[start] != BACKSLASH:
                continue
            if _is_same(scratch[: _unescape(text, start, end, scratch, 0)], key):
                starts[value], ends[value] = members[slot + VALUE_START], members[slot + VALUE_END]
                break


@entry_point
def place_values(firsts: I64, members: I64, found: I64, starts: I64, ends: I64) -> None:
    """Do as `find_key` does, given the rising numbers of the members that have the key."""
    value = 0
    for number in range(len(found)):
        member = found[number]
        while firsts[value + 1] <= member:
            value += 1
        starts[value] = members[member * MEMBER_WORDS + VALUE_START]
        ends[value] = members[member * MEMBER_WORDS + VALUE_END]


@inlined
def _copy(text: Text, start: int, end: int, out: U8, size: int) -> int:
    """Put a span at `out[size:]`, which has BLOCK_BYTES to spare, and return the new size."""
    for offset in range(0, end - start, BLOCK_BYTES):
        store_block(out, size + offset, text_block(text, start + offset))
    return size + end - start


@entry_point
def write_objects(text: Text, starts: I64, ends: I64, keys: Text, key_offsets: I64, out: U8) -> int:
    """Write objects, with a comma after each, and return their size.

    Each object has a span in turn for each of the keys, which come with their quotes and colon.
    A key whose span is empty is left out. `out` has BLOCK_BYTES to spare.
    """
    key_count = len(key_offsets) - 1
    size = 0
    for first in range(0, len(starts), key_count):
        out[size] = OBJECT_START
        size += 1
        for key in range(key_count):
            if starts[first + key] < ends[first + key]:
                size = _copy(keys, key_offsets[key], key_offsets[key + 1], out, size)
                size = _copy(text, starts[first + key], ends[first + key], out, size)
                out[size] = COMMA
                size += 1
        if out[size - 1] == COMMA:
            size -= 1
        out[size] = OBJECT_START + _TO_CLOSER
        out[size + 1] = COMMA
        size += 2
    return size


@entry_point
def read_count_lists(text: Text, starts: I64, ends: I64, counts: I64, offsets: I64) -> bool:
    """Read spans that are each empty or a valid JSON list, and say whether all items are counts.

    If they are, span `s` has the counts from `offsets[s]` to `offsets[s + 1]`.
    """
    size = 0
    for value in range(len(starts)):
        count = digits = 0
        for at in range(starts[value] + 1, ends[value]):
            byte = _byte(text, at, ends[value])
            if _ZERO <= byte <= _ZERO + 9 and digits < _COUNT_DIGITS:
                count, digits = 10 * count + (byte - _ZERO), digits + 1
            elif byte > _SPACE and byte != COMMA and byte != LIST_START + _TO_CLOSER:
                return False
            elif digits:
                counts[size], size, count, digits = count, size + 1, 0, 0
        offsets[value + 1] = size
    return True


@entry_point
def read_counts(text: Text, starts: I64, ends: I64, counts: I64) -> None:
    """Set the count of each span that is digits, with or without ".0". Others are left alone."""
    for value in range(len(starts)):
        start, end = starts[value], ends[value]
        if end - start > 2 and text[end - 2] == _POINT and text[end - 1] == _ZERO:
            end -= 2
        if end - start <= _COUNT_DIGITS and _after_digits(text, start, end) == end:
            count = 0
            for at in range(start, end):
                count = 10 * count + (_byte(text, at, end) - _ZERO)
            counts[value] = count
