"""The operations on eight words at a time, against Python's on one."""

import operator
import random

import numpy as np

from tokmill.base.array_types import I64
from tokmill.jit import words as ops
from tokmill.jit.arrays import Text
from tokmill.jit.kernel import entry_point


@entry_point
def operations(values: I64, places: I64, text: Text, bits: int, out: I64) -> int:
    left, right = ops.load_words(values, 0), ops.load_words(values, 8)
    low, high = ops.text_pairs(text, places, 0)
    first, second = ops.load_pairs(values, places, 0)
    counts = ops.load_words(places, 0) - 3
    one, two, three = ops.set_bits(bits)
    results = (
        (left + right, left - right, left * right, left & right, left | right, left ^ right),
        (left << 5, left >> 5, low, high, first, second),
        (ops.first_bytes(left, counts), one, two, three, left, left),
    )
    for row in range(18):
        ops.store_words(out, 8 * row, results[row // 6][row % 6])
    return ops.lanes_below(counts, 6)


def test_words_agree_with_python():
    rng, out = random.Random(1), np.zeros(18 * 8, np.int64)
    binary = operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor
    for _ in range(100):
        values, text = [rng.getrandbits(64) for _ in range(16)], rng.randbytes(rng.randint(14, 32))
        places, bits = rng.choices(range(15), k=8), rng.sample(range(63), rng.randint(0, 40))
        left, right, mask = values[:8], values[8:], sum(1 << bit for bit in bits)
        array = np.array(values, np.uint64).view(np.int64)
        below = operations(array, np.array(places), text, mask, out)
        expected = [
            *(result for function in binary for result in map(function, left, right)),
            *(value << 5 for value in left),
            *(value >> 5 for value in left),
            *(int.from_bytes(text[p + at :][:8], "little") for at in (0, 8) for p in places),
            *(values[place + at] for at in (0, 1) for place in places),
            *(value % 256 ** max(0, p - 3) for value, p in zip(left, places, strict=True)),
            *sorted(bits)[:24],
        ]
        assert out.view(np.uint64).tolist()[: len(expected)] == [v % 2**64 for v in expected]
        assert below == sum((3 <= place < 9) << lane for lane, place in enumerate(places))
