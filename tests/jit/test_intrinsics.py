"""Each bit operation agrees with Python, and an entry point checks what it is called with."""

import pickle
import random

import numpy as np
import pytest

from tokmill.base.array_types import I64, U32
from tokmill.jit import intrinsics as ops
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.kernel import entry_point, kernel

RESULT_COUNT = 13


class Sample(Bundle):
    words: I64
    halves: U32
    key: int


@entry_point
def operations(sample: Sample, text: Text, at: int, out: I64) -> None:
    bits = sample.key
    out[0] = ops.trailing_zeros(bits)
    out[1] = ops.highest_bit(bits)
    out[2] = ops.count_bits(bits)
    out[3] = ops.reverse_bits(bits)
    out[4] = ops.without_lowest_bit(bits)
    out[5] = ops.shift_down(bits, 3)
    out[6] = ops.wrapping_add(bits, bits)
    out[7] = ops.wrapping_multiply(bits, bits)
    out[8] = ops.text_word(text, at)
    out[9] = ops.text_words(text, at)[1]
    out[10] = ops.bytes_between(ops.text_block(text, at), 0x41, 0xC0)
    out[11] = ops.lowest_lane(sample.halves, 1)
    out[12] = ops.lanes_within(sample.halves, 1, 1 << 30, 1 << 31)


def operations_in_python(bits, halves, text, at):
    """Return what `operations` should, in the same order, as unsigned 64-bit values."""
    digits = f"{bits:064b}"
    block = text[at : at + 64]
    lanes = halves[1:].tolist()
    results = [
        64 - len(digits.rstrip("0")),
        bits.bit_length() - 1,
        bits.bit_count(),
        int(digits[::-1], 2),
        bits & (bits - 1),
        bits >> 3,
        bits + bits,
        bits * bits,
        int.from_bytes(block[:8], "little"),
        int.from_bytes(block[8:16], "little"),
        sum(1 << index for index, byte in enumerate(block) if 0x41 <= byte <= 0xC0),
        min(value | lane for lane, value in enumerate(lanes)),
        sum(1 << lane for lane, value in enumerate(lanes) if 1 << 30 <= value < 3 << 30),
    ]
    return [result % 2**64 for result in results]


def test_intrinsics_agree_with_python():
    rng = random.Random(1)
    numpy_rng = np.random.default_rng(1)
    out = np.zeros(RESULT_COUNT, np.int64)
    edge_cases = [0, 1, 1 << 63, (1 << 64) - 1]
    for bits in edge_cases + [rng.getrandbits(64) for _ in range(200)]:
        signed_bits = bits - 2**64 if bits >= 2**63 else bits
        text = rng.randbytes(rng.randint(0, 90))
        at = rng.randint(0, len(text))
        words = numpy_rng.integers(0, 2**62, 9)
        halves = numpy_rng.integers(0, 2**32, 17, np.uint32)
        # A copy of a bundle must point to its own arrays.
        sample = pickle.loads(pickle.dumps(Sample(words, halves, signed_bits)))

        operations(sample, text, at, out)
        assert out.view(np.uint64).tolist() == operations_in_python(bits, halves, text, at)


@pytest.fixture
def sample():
    return Sample(np.zeros(9, np.int64), np.zeros(17, np.uint32), 0)


def test_arguments_of_the_wrong_kind_are_errors(sample):
    out = np.zeros(2 * RESULT_COUNT, np.int64)
    with pytest.raises(TypeError):
        operations(sample, "str", 0, out)
    with pytest.raises(TypeError):
        operations(sample, b"", 0, out.view(np.int32))
    with pytest.raises(ValueError, match="contiguous"):
        operations(sample, b"", 0, out[::2])
    with pytest.raises(AttributeError):
        operations(object(), b"", 0, out)
    with pytest.raises(TypeError, match="takes 4 arguments"):
        operations(sample, b"", 0)


def test_a_bundle_checks_its_fields_and_is_frozen(sample):
    words = sample.words
    with pytest.raises(TypeError, match="halves"):
        Sample(words, words, 0)
    with pytest.raises(TypeError, match="each of words, halves, key once"):
        Sample(words, words=words)
    with pytest.raises(AttributeError, match="key"):
        sample.key = 1


def test_python_calls_only_entry_points():
    """`tokmill compile` stores no other kernel's code."""
    with pytest.raises(TypeError, match="only other kernels can call operations"):
        kernel(operations.function)(None, b"", 0, None)


@entry_point
def checked_first(text: Text, limit: int) -> tuple[int, bool, float]:
    if text[0] > limit:
        raise OverflowError("too high")
    return text[0], text[0] == limit, text[0] / 2


def test_results_and_errors_come_back_and_every_buffer_is_released():
    text = bytearray([7])
    assert checked_first(text, 7) == (7, True, 3.5)
    with pytest.raises(OverflowError, match="too high"):
        checked_first(text, 6)
    with pytest.raises(TypeError):
        checked_first(text, None)
    text.append(0)  # This would raise BufferError if the memory were still borrowed.
