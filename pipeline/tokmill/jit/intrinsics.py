"""Kernels call these bit and SIMD operations.

They are generic LLVM IR: no CPU is named, and every CPU gets its own best instructions. An integer
is an int64 that is taken as 64 bits, and memory is little-endian.
"""

from typing import Any

from llvmlite import ir

from tokmill.base.array_types import U32
from tokmill.jit.arrays import Text
from tokmill.jit.emitting import (
    ADDRESS,
    BYTE,
    FALSE,
    HALF_WORD,
    TO_FIRST_CACHE,
    WORD,
    Vector,
    call_llvm,
    copy_bytes,
    element_bytes,
    element_pointer,
    emitted_by,
    load_padded,
    load_wide,
    packed,
    prefetch_address,
    span_length,
    splat,
    store_wide,
    wide_pointer,
)

BLOCK_BYTES = 64
LANES = 16  # the 32-bit values in a vector
WORD_LANES = 8  # the 64-bit values in a vector

_BLOCK = ir.VectorType(BYTE, BLOCK_BYTES)
_HALF_WORDS = ir.VectorType(HALF_WORD, LANES)
_TWO_WORDS = ir.IntType(128)
_ZERO_IS_UNDEFINED = FALSE  # an argument of LLVM's counts of leading and trailing zeros


class ByteBlock(Vector):
    """A block holds BLOCK_BYTES bytes."""

    llvm_type = _BLOCK


# Bits of one word


@emitted_by(lambda _, builder, bits: builder.cttz(bits, _ZERO_IS_UNDEFINED))
def trailing_zeros(bits: int) -> int:
    """Return the position of the lowest set bit, or 64 if there is none."""


@emitted_by(lambda _, builder, bits: builder.sub(WORD(63), builder.ctlz(bits, _ZERO_IS_UNDEFINED)))
def highest_bit(bits: int) -> int:
    """Return the position of the highest set bit, or -1 if there is none."""


@emitted_by(lambda _, builder, bits: builder.ctpop(bits))
def count_bits(bits: int) -> int:
    """Return the number of set bits."""


@emitted_by(lambda _, builder, bits: builder.bitreverse(bits))
def reverse_bits(bits: int) -> int:
    """Return the word with bit 0 as bit 63, bit 1 as bit 62, and so on."""


@emitted_by(lambda _, builder, bits: builder.and_(bits, builder.sub(bits, WORD(1))))
def without_lowest_bit(bits: int) -> int:
    """Return `bits & (bits - 1)`. Written out in a kernel, that overflows if only bit 63 is set."""


@emitted_by(lambda _, builder, bits, count: builder.lshr(bits, count))
def shift_down(bits: int, count: int) -> int:
    """Return `bits >> count`, with zeros shifted in."""


@emitted_by(lambda _, builder, left, right: builder.add(left, right))
def wrapping_add(left: int, right: int) -> int:
    """Return the sum modulo 2**64. A kernel's `+` assumes that there is no overflow."""


@emitted_by(lambda _, builder, left, right: builder.mul(left, right))
def wrapping_multiply(left: int, right: int) -> int:
    """Return the product modulo 2**64."""


# Text, many bytes at a time


@emitted_by(lambda context, builder, text, index: load_padded(context, builder, text, index, WORD))
def text_word(text: Text, index: int) -> int:
    """Return the eight bytes from `index <= len(text)` on, padded with zeros."""


def _emit_text_words(context: Any, builder: Any, text: Any, index: Any) -> Any:
    both = load_padded(context, builder, text, index, _TWO_WORDS)
    shifted = builder.lshr(both, _TWO_WORDS(64))
    first = builder.trunc(both, WORD)
    second = builder.trunc(shifted, WORD)
    return packed(builder, [first, second])


@emitted_by(_emit_text_words)
def text_words(text: Text, index: int) -> tuple[int, int]:
    """Return the sixteen bytes from `index <= len(text)` on, padded with zeros."""


def _emit_text_block(context: Any, builder: Any, text: Any, index: Any) -> Any:
    return load_padded(context, builder, text, index, _BLOCK)


@emitted_by(_emit_text_block)
def text_block(text: Text, index: int) -> ByteBlock:
    """Return the block from `index <= len(text)` on, padded with zeros."""


@emitted_by(store_wide)
def store_block(array: Text, index: int, block: ByteBlock) -> None:
    """Set the BLOCK_BYTES bytes that start at `array[index]`."""


def _emit_bytes_between(context: Any, builder: Any, block: Any, low: Any, high: Any) -> Any:
    lows = splat(builder, builder.trunc(low, BYTE), BLOCK_BYTES)
    highs = splat(builder, builder.trunc(high, BYTE), BLOCK_BYTES)
    # A byte below `low` wraps around to a large one, so one unsigned comparison tests both ends.
    is_inside = builder.icmp_unsigned("<=", builder.sub(block, lows), builder.sub(highs, lows))
    return builder.bitcast(is_inside, WORD)


@emitted_by(_emit_bytes_between)
def bytes_between(block: ByteBlock, low: int, high: int) -> int:
    """Return a mask with bit `i` set where `low <= block[i] <= high`."""


def _emit_bytes_equal(context: Any, builder: Any, block: Any, byte: Any) -> Any:
    return _emit_bytes_between(context, builder, block, low=byte, high=byte)


@emitted_by(_emit_bytes_equal)
def bytes_equal(block: ByteBlock, byte: int) -> int:
    """Return a mask with bit `i` set where `block[i] == byte`."""


# 32-bit values, LANES at a time


def _emit_lowest_lane(context: Any, builder: Any, values: Any, index: Any) -> Any:
    loaded = load_wide(context, builder, values, index, _HALF_WORDS)
    numbered = builder.or_(loaded, _HALF_WORDS(list(range(LANES))))
    lowest = call_llvm(builder, f"llvm.vector.reduce.umin.v{LANES}i32", HALF_WORD, numbered)
    return builder.zext(lowest, WORD)


@emitted_by(_emit_lowest_lane)
def lowest_lane(values: U32, index: int) -> int:
    """Return the least of `values[index + i] | i`, for `i < LANES`."""


def _emit_pull_lanes(context: Any, builder: Any, values: Any, index: Any) -> None:
    next_values = load_wide(context, builder, values, builder.add(index, WORD(1)), _HALF_WORDS)
    store_wide(context, builder, values, index, next_values)


@emitted_by(_emit_pull_lanes)
def pull_lanes(values: U32, index: int) -> None:
    """Set each of `values[index : index + LANES]` to the value after it."""


def _emit_lanes_within(
    context: Any, builder: Any, values: Any, index: Any, low: Any, width: Any
) -> Any:
    pointer = wide_pointer(context, builder, values, index, _HALF_WORDS)
    lows = splat(builder, builder.trunc(low, HALF_WORD), LANES)
    widths = splat(builder, builder.trunc(width, HALF_WORD), LANES)
    above_low = builder.sub(builder.load(pointer, align=1), lows)
    is_inside = builder.icmp_unsigned("<", above_low, widths)
    return builder.zext(builder.bitcast(is_inside, ir.IntType(LANES)), WORD)


@emitted_by(_emit_lanes_within)
def lanes_within(values: U32, index: int, low: int, width: int) -> int:
    """Return a mask with bit `i < LANES` set where `low <= values[index + i] < low + width`."""


# Arrays of any type


@emitted_by(lambda context, builder, array, index: load_wide(context, builder, array, index, WORD))
def load_word(array: Any, index: int) -> int:
    """Return the 64 bits that start at `array[index]`."""


@emitted_by(store_wide)
def store_word(array: Any, index: int, word: int) -> None:
    """Set the 64 bits that start at `array[index]`."""


def _emit_copy(context: Any, builder: Any, source: Any, target: Any) -> None:
    count = span_length(builder, source)
    target_address = element_pointer(context, builder, target, WORD(0), count)
    source_address = element_pointer(context, builder, source, WORD(0), count)
    byte_count = builder.mul(count, WORD(element_bytes(context, source)))
    copy_bytes(builder, "memmove", target_address, source_address, byte_count)


@emitted_by(_emit_copy)
def copy(source: Any, target: Any) -> None:
    """Set `target[: len(source)] = source`, for arrays of one type."""


def _emit_prefetch(context: Any, builder: Any, array: Any, index: Any) -> None:
    address = builder.bitcast(element_pointer(context, builder, array, index), ADDRESS)
    prefetch_address(builder, address, TO_FIRST_CACHE)


@emitted_by(_emit_prefetch)
def prefetch(array: Any, index: int) -> None:
    """Start bringing `array[index]` into the CPU's cache."""
