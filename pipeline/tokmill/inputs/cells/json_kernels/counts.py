"""These kernels read counts, which are whole numbers from zero up."""

from tokmill.base.array_types import I64
from tokmill.inputs.cells.json_kernels.grammar import after_digits, byte_at
from tokmill.inputs.json_bytes import COMMA, LIST_END
from tokmill.jit.arrays import Text
from tokmill.jit.kernel import entry_point

_COUNT_DIGITS = 18  # so many fit in 64 bits
_SPACE = ord(" ")
_POINT = ord(".")
_ZERO = ord("0")
_NINE = ord("9")


@entry_point
def read_count_lists(text: Text, starts: I64, ends: I64, counts: I64, offsets: I64) -> bool:
    """Read spans that are each empty or a valid JSON list, and say whether all items are counts.

    If they are, span `s` has the counts from `offsets[s]` to `offsets[s + 1]`.
    """
    size = 0
    for value in range(len(starts)):
        count = 0
        digits = 0
        for at in range(starts[value] + 1, ends[value]):
            byte = byte_at(text, at, ends[value])
            if _ZERO <= byte <= _NINE and digits < _COUNT_DIGITS:
                count = 10 * count + (byte - _ZERO)
                digits += 1
            elif byte > _SPACE and byte != COMMA and byte != LIST_END:
                return False
            elif digits:
                counts[size] = count
                size += 1
                count = 0
                digits = 0
        offsets[value + 1] = size
    return True


@entry_point
def read_counts(text: Text, starts: I64, ends: I64, counts: I64) -> None:
    """Set the count of each span that is digits, with or without ".0". Others are left alone."""
    for value in range(len(starts)):
        start = starts[value]
        end = ends[value]
        if end - start > 2 and text[end - 2] == _POINT and text[end - 1] == _ZERO:
            end -= 2
        if end - start <= _COUNT_DIGITS and after_digits(text, start, end) == end:
            count = 0
            for at in range(start, end):
                count = 10 * count + (byte_at(text, at, end) - _ZERO)
            counts[value] = count
