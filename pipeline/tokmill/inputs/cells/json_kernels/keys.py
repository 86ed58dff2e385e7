"""These kernels list the keys of objects, and find the values of one key."""

from tokmill.base.array_types import I64, U8
from tokmill.inputs.cells.json_kernels.members import (
    KEY_END,
    KEY_START,
    MEMBER_WORDS,
    VALUE_END,
    VALUE_START,
)
from tokmill.inputs.cells.json_kernels.strings import put_unescaped
from tokmill.inputs.json_bytes import BACKSLASH
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import text_word
from tokmill.jit.kernel import entry_point, inlined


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
            start = members[slot + KEY_START]
            end = members[slot + KEY_END]
            if not (start and len(key) <= end - start <= 6 * len(key)):  # 0 is a list's item
                continue
            if len(key) and text[start] != key[0] and text[start] != BACKSLASH:
                continue
            if _is_same(scratch[: put_unescaped(text, start, end, scratch, 0)], key):
                starts[value] = members[slot + VALUE_START]
                ends[value] = members[slot + VALUE_END]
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
