"""These kernels check JSON values, and record where the members of each one are."""

from tokmill.base.array_types import I64, U8
from tokmill.inputs.cells.json_kernels.grammar import (
    after_number_or_word,
    after_space,
    after_string,
    byte_at,
)
from tokmill.inputs.json_bytes import COLON, COMMA, LIST_START, OBJECT_START, QUOTE
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import text_word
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

_TO_CLOSER = ord("}") - ord("{")  # "]" lies just as far after "["
_BOM = int.from_bytes(b"\xef\xbb\xbf", "little")


@inlined
def _scan(text: Text, at: int, end: int, openers: U8, members: I64, count: int) -> tuple[int, int]:
    """Check one value, and record its members after the first `count`, if there is room.

    Return its validity and the new count. `openers` is the stack of the open brackets.
    """
    validity = VALID
    depth = 0
    key_start = 0
    key_end = 0
    value_start = 0
    while True:
        if depth and openers[depth] == OBJECT_START:
            after = after_string(text, at + 1, end) if byte_at(text, at, end) == QUOTE else -1
            colon = after_space(text, after, end) if after >= 0 else end
            if byte_at(text, colon, end) != COLON:
                return INVALID, count
            if depth == 1:
                key_start = at + 1
                key_end = after - 1
            at = after_space(text, colon + 1, end)
        if depth == 1:
            value_start = at

        first = byte_at(text, at, end)
        if first == QUOTE:
            after = after_string(text, at + 1, end)
        elif first in (OBJECT_START, LIST_START):
            at = after_space(text, at + 1, end)
            after = at + 1
            if byte_at(text, at, end) != first + _TO_CLOSER:
                depth += 1
                if depth == MAX_DEPTH:
                    return INVALID, count
                openers[depth] = first
                validity = EXTREME if depth > _PLAIN_DEPTH else validity
                continue
        else:
            after = after_number_or_word(text, at, end)
            validity = EXTREME if after - at > _PLAIN_DIGITS else validity
        if after < 0:
            return INVALID, count

        while True:  # a value has ended, and so may those that hold it
            if depth == 1:
                slot = count * MEMBER_WORDS
                if slot < len(members):
                    members[slot + KEY_START] = key_start
                    members[slot + KEY_END] = key_end
                    members[slot + VALUE_START] = value_start
                    members[slot + VALUE_END] = after
                count += 1
            at = after_space(text, after, end)
            if depth == 0:
                return (validity if at == end else INVALID), count
            if byte_at(text, at, end) == COMMA:
                break
            if byte_at(text, at, end) != openers[depth] + _TO_CLOSER:
                return INVALID, count
            depth -= 1
            after = at + 1
        at = after_space(text, at + 1, end)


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
        at = starts[value]
        end = ends[value]
        if at + 3 <= end and text_word(text, at) & 0xFFFFFF == _BOM:
            at += 3
        at = after_space(text, at, end)
        starts[value] = at
        validity, count = _scan(text, at, end, openers, members, firsts[value])
        validities[value] = validity
        firsts[value + 1] = firsts[value] if validity == INVALID else count
