"""The operations on eight words at a time agree with Python's on one."""

import operator
import random

import numpy as np

from tokmill.base.array_types import I64
from tokmill.jit import words as ops
from tokmill.jit.arrays import Text
from tokmill.jit.kernel import entry_point

LANES = 8
RESULT_ROWS = 16
OPERATORS = [operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor]


@entry_point
def operations(values: I64, offsets: I64, text: Text, bits: int, out: I64) -> int:
    left = ops.load_words(values, 0)
    right = ops.load_words(values, LANES)
    counts = ops.load_words(offsets, 0) - 3  # so that some are negative
    first_of_text, second_of_text = ops.text_pairs(text, offsets, 0)
    first_of_values, second_of_values = ops.load_pairs(values, offsets, 0)
    low_positions, middle_positions, high_positions = ops.set_bits(bits)
    results = (
        left + right,
        left - right,
        left * right,
        left & right,
        left | right,
        left ^ right,
        left << 5,
        left >> 5,
        first_of_text,
        second_of_text,
        first_of_values,
        second_of_values,
        ops.first_bytes(left, counts),
        low_positions,
        middle_positions,
        high_positions,
    )
    for row in range(RESULT_ROWS):
        ops.store_words(out, LANES * row, results[row])
    return ops.lanes_below(counts, 6)


def operations_in_python(values, offsets, text, bit_positions):
    """Return what `operations` should store. It is shorter if fewer than 24 bits are set."""
    left = values[:LANES]
    right = values[LANES:]
    results = []
    for function in OPERATORS:
        results += map(function, left, right)
    results += [value << 5 for value in left]
    results += [value >> 5 for value in left]
    results += [int.from_bytes(text[offset : offset + 8], "little") for offset in offsets]
    results += [int.from_bytes(text[offset + 8 : offset + 16], "little") for offset in offsets]
    results += [values[offset] for offset in offsets]
    results += [values[offset + 1] for offset in offsets]
    for value, offset in zip(left, offsets, strict=True):
        bytes_kept = max(0, offset - 3)
        results.append(value % 256**bytes_kept)
    results += sorted(bit_positions)[:24]
    return [result % 2**64 for result in results]


def test_words_agree_with_python():
    rng = random.Random(1)
    out = np.zeros(RESULT_ROWS * LANES, np.int64)
    for _ in range(100):
        values = [rng.getrandbits(64) for _ in range(2 * LANES)]
        text = rng.randbytes(rng.randint(14, 32))
        offsets = rng.choices(range(15), k=LANES)
        bit_positions = rng.sample(range(63), rng.randint(0, 40))
        bits = sum(1 << position for position in bit_positions)
        signed_values = np.array(values, np.uint64).view(np.int64)

        lanes_below = operations(signed_values, np.array(offsets), text, bits, out)
        expected = operations_in_python(values, offsets, text, bit_positions)
        assert out.view(np.uint64).tolist()[: len(expected)] == expected
        assert lanes_below == sum(1 << lane for lane in range(LANES) if 3 <= offsets[lane] < 9)
