"""Bit and SIMD operations for kernels, as generic LLVM IR: no CPU is named, and every CPU gets
its own best instructions. Integers are int64 taken as 64 bits; memory is little-endian.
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
    WORD,
    Vector,
    call_llvm,
    copy_bytes,
    element_pointer,
    emitted_by,
    load_padded,
    packed,
    splat,
    wide_pointer,
)

BLOCK_BYTES = 64
LANES = 16
WORD_LANES = 8

_BLOCK = ir.VectorType(BYTE, BLOCK_BYTES)
_LANES = ir.VectorType(HALF_WORD, LANES)


class Block(Vector):
    """BLOCK_BYTES bytes."""

    held_as = _BLOCK


@emitted_by(lambda c, b, bits: b.cttz(bits, FALSE))
def trailing_zeros(bits: int) -> int:
    """The position of the lowest set bit; 64 if there is none."""


@emitted_by(lambda c, b, bits: b.sub(WORD(63), b.ctlz(bits, FALSE)))
def highest_bit(bits: int) -> int:
    """The position of the highest set bit; -1 if there is none."""


@emitted_by(lambda c, b, bits: b.ctpop(bits))
def count_bits(bits: int) -> int:
    """The number of set bits."""


@emitted_by(lambda c, b, bits: b.bitreverse(bits))
def reverse_bits(bits: int) -> int:
    """Bit 0 becomes bit 63, and so on."""


@emitted_by(lambda c, b, bits: b.and_(bits, b.sub(bits, WORD(1))))
def without_lowest_bit(bits: int) -> int:
    """`bits & (bits - 1)`, which in a kernel is undefined for bit 63 alone."""


@emitted_by(lambda c, b, bits, count: b.lshr(bits, count))
def shift_down(bits: int, count: int) -> int:
    """`bits >> count`, filling with zeros."""


@emitted_by(lambda c, b, left, right: b.add(left, right))
def wrapping_add(left: int, right: int) -> int:
    """The sum modulo 2**64. A kernel's `+` assumes that there is no overflow."""


@emitted_by(lambda c, b, left, right: b.mul(left, right))
def wrapping_multiply(left: int, right: int) -> int:
    """The product modulo 2**64."""


@emitted_by(lambda c, b, text, index: load_padded(c, b, text, index, WORD))
def text_word(text: Text, index: int) -> int:
    """Eight bytes from `index <= len(text)` on, padded with zeros."""


def _emit_text_words(context: Any, builder: Any, text: Any, index: Any) -> Any:
    both = load_padded(context, builder, text, index, ir.IntType(128))
    halves = both, builder.lshr(both, both.type(64))
    return packed(builder, [builder.trunc(half, WORD) for half in halves])


@emitted_by(_emit_text_words)
def text_words(text: Text, index: int) -> tuple[int, int]:
    """Sixteen bytes from `index <= len(text)` on, padded with zeros."""


@emitted_by(lambda c, b, text, index: load_padded(c, b, text, index, _BLOCK))
def text_block(text: Text, index: int) -> Block:
    """A block from `index <= len(text)` on, padded with zeros."""


def _emit_store_block(context: Any, builder: Any, array: Any, index: Any, block: Any) -> None:
    builder.store(block, wide_pointer(context, builder, array, index, _BLOCK), align=1)


@emitted_by(_emit_store_block)
def store_block(array: Text, index: int, block: Block) -> None:
    """Set the BLOCK_BYTES bytes that start at `array[index]`."""


def _emit_bytes_between(context: Any, builder: Any, block: Any, low: Any, high: Any) -> Any:
    low, high = (splat(builder, builder.trunc(end, BYTE), BLOCK_BYTES) for end in (low, high))
    inside = builder.icmp_unsigned("<=", builder.sub(block, low), builder.sub(high, low))
    return builder.bitcast(inside, WORD)


@emitted_by(_emit_bytes_between)
def bytes_between(block: Block, low: int, high: int) -> int:
    """A mask with bit `i` set where `low <= block[i] <= high`."""


@emitted_by(lambda c, b, block, byte: _emit_bytes_between(c, b, block, byte, byte))
def bytes_equal(block: Block, byte: int) -> int:
    """A mask with bit `i` set where `block[i] == byte`."""


@emitted_by(lambda c, b, array, index: b.load(wide_pointer(c, b, array, index, WORD), align=1))
def load_word(array: Any, index: int) -> int:
    """The 64 bits that start at `array[index]`."""


@emitted_by(lambda c, b, array, i, word: b.store(word, wide_pointer(c, b, array, i, WORD), align=1))
def store_word(array: Any, index: int, word: int) -> None:
    """Set the 64 bits that start at `array[index]`."""


def _lanes_at(context: Any, builder: Any, values: Any, index: Any) -> Any:
    return wide_pointer(context, builder, values, index, _LANES)


def _emit_lowest_lane(context: Any, builder: Any, values: Any, index: Any) -> Any:
    loaded = builder.load(_lanes_at(context, builder, values, index), align=1)
    numbered = builder.or_(loaded, _LANES(list(range(LANES))))
    name = f"llvm.vector.reduce.umin.v{LANES}i32"
    return builder.zext(call_llvm(builder, name, HALF_WORD, numbered), WORD)


@emitted_by(_emit_lowest_lane)
def lowest_lane(values: U32, index: int) -> int:
    """The least of `values[index + i] | i`, for `i < LANES`."""


def _emit_pull_lanes(context: Any, builder: Any, values: Any, index: Any) -> None:
    later = builder.load(_lanes_at(context, builder, values, builder.add(index, WORD(1))), align=1)
    builder.store(later, _lanes_at(context, builder, values, index), align=1)


@emitted_by(_emit_pull_lanes)
def pull_lanes(values: U32, index: int) -> None:
    """Set each of `values[index : index + LANES]` to the value after it."""


def _emit_lanes_within(
    context: Any, builder: Any, values: Any, index: Any, low: Any, width: Any
) -> Any:
    pointer = _lanes_at(context, builder, values, index)
    low, width = (splat(builder, builder.trunc(one, HALF_WORD), LANES) for one in (low, width))
    inside = builder.icmp_unsigned("<", builder.sub(builder.load(pointer, align=1), low), width)
    return builder.zext(builder.bitcast(inside, ir.IntType(LANES)), WORD)


@emitted_by(_emit_lanes_within)
def lanes_within(values: U32, index: int, low: int, width: int) -> int:
    """A mask with bit `i < LANES` set where `low <= values[index + i] < low + width`."""


def _emit_copy(context: Any, builder: Any, source: Any, target: Any) -> None:
    count = builder.extract_value(source, 1)
    to, start = (element_pointer(context, builder, a, WORD(0), count) for a in (target, source))
    item_size = context.get_abi_sizeof(source.type.elements[0].pointee)
    copy_bytes(builder, "memmove", to, start, builder.mul(count, WORD(item_size)))


@emitted_by(_emit_copy)
def copy(source: Any, target: Any) -> None:
    """`target[: len(source)] = source`, for arrays of one type."""


def _emit_prefetch(context: Any, builder: Any, array: Any, index: Any) -> Any:
    pointer = builder.bitcast(element_pointer(context, builder, array, index), ADDRESS)
    read, keep_close, data = HALF_WORD(0), HALF_WORD(3), HALF_WORD(1)
    return call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep_close, data)


@emitted_by(_emit_prefetch)
def prefetch(array: Any, index: int) -> None:
    """Start bringing `array[index]` into the CPU's cache."""
