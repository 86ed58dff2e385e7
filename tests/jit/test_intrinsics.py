import pickle
import random

import numpy as np
import pytest

from tokmill.base.array_types import I64, U32
from tokmill.jit import intrinsics as ops
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.kernel import entry_point, kernel


class Sample(Bundle):
    words: I64
    halves: U32
    key: int


@entry_point
def operations(sample: Sample, text: Text, at: int, out: I64) -> None:
    bits = sample.key
    out[0], out[1], out[2] = ops.trailing_zeros(bits), ops.highest_bit(bits), ops.count_bits(bits)
    out[3], out[4] = ops.reverse_bits(bits), ops.without_lowest_bit(bits)
    out[5], out[6] = ops.shift_down(bits, 3), ops.wrapping_add(bits, bits)
    out[7], out[8] = ops.wrapping_multiply(bits, bits), ops.text_word(text, at)
    out[9] = ops.text_words(text, at)[1]
    out[10] = ops.bytes_between(ops.text_block(text, at), 0x41, 0xC0)
    out[11], out[12] = (
        ops.lowest_lane(sample.halves, 1),
        ops.lanes_within(sample.halves, 1, 1 << 30, 1 << 31),
    )


def test_intrinsics_agree_with_python():
    rng, numbers, out = random.Random(1), np.random.default_rng(1), np.zeros(13, np.int64)
    for bits in (0, 1, 1 << 63, (1 << 64) - 1, *(rng.getrandbits(64) for _ in range(200))):
        signed, text = bits - (bits >> 63 << 64), rng.randbytes(rng.randint(0, 90))
        words, halves = numbers.integers(0, 2**62, 9), numbers.integers(0, 2**32, 17, np.uint32)
        at, digits = rng.randint(0, len(text)), f"{bits:064b}"
        operations(pickle.loads(pickle.dumps(Sample(words, halves, signed))), text, at, out)
        expected = [
            *(64 - len(digits.rstrip("0")), bits.bit_length() - 1, bits.bit_count()),
            *(int(digits[::-1], 2), bits & bits - 1, bits >> 3, bits + bits, bits * bits),
            *(int.from_bytes(text[start : start + 8], "little") for start in (at, at + 8)),
            sum((0x41 <= byte <= 0xC0) << place for place, byte in enumerate(text[at : at + 64])),
            min(half | lane for lane, half in enumerate(halves[1:].tolist())),
            sum(
                (1 << 30 <= half < 3 << 30) << lane for lane, half in enumerate(halves[1:].tolist())
            ),
        ]
        assert out.view(np.uint64).tolist() == [value % 2**64 for value in expected]


def test_arguments_of_the_wrong_kind_are_errors():
    sample, out = Sample(np.zeros(9, np.int64), np.zeros(17, np.uint32), 0), np.zeros(26, np.int64)
    for arguments in ((sample, "str", 0, out), (sample, b"", 0, out.view(np.int32))):
        with pytest.raises(TypeError):
            operations(*arguments)
    with pytest.raises(ValueError, match="contiguous"):
        operations(sample, b"", 0, out[::2])
    with pytest.raises(AttributeError):
        operations(object(), b"", 0, out)
    with pytest.raises(TypeError, match="halves"):
        Sample(out, out, 0)
    with pytest.raises(TypeError, match="takes 4 arguments"):
        operations(sample, b"", 0)
    with pytest.raises(TypeError, match="each of words, halves, key once"):
        Sample(out, words=out)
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


def test_results_and_errors_come_back_and_every_buffer_is_let_go():
    text = bytearray([7])
    assert checked_first(text, 7) == (7, True, 3.5)
    with pytest.raises(OverflowError, match="too high"):
        checked_first(text, 6)
    with pytest.raises(TypeError):
        checked_first(text, None)
    text.append(0)  # which is a BufferError while the memory is borrowed
