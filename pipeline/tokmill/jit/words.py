"""WORD_LANES int64 values at a time, as generic LLVM IR.

Nothing here is a gather instruction, which some CPUs run many times as slowly as plain loads.
"""

import functools
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from tokmill.base.array_types import I64, U32
from tokmill.jit.arrays import Text
from tokmill.jit.emitting import (
    BYTE,
    FALSE,
    HALF_WORD,
    WORD,
    Vector,
    call_llvm,
    element_pointer,
    emitted_by,
    load_padded,
    packed,
    splat,
    wide_pointer,
)
from tokmill.jit.intrinsics import WORD_LANES

PACKS_BITS_SYMBOL = "packs_bits"

_VECTOR = ir.VectorType(WORD, WORD_LANES)
_PAIR = ir.VectorType(WORD, 2)


class Words(Vector):
    """`+ - * & | ^ << >>` work lane by lane, with other words or an int on the right.

    They wrap around, and `>>` fills with zeros.
    """

    held_as = _VECTOR

    if TYPE_CHECKING:

        def __add__(self, other: "Words | int") -> "Words": ...

        __sub__ = __mul__ = __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__


def spread(builder: Any, value: Any) -> Any:
    return value if value.type == _VECTOR else splat(builder, value, WORD_LANES)


def _pick(builder: Any, left: Any, right: Any, lanes: range) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(HALF_WORD, len(lanes))(list(lanes)))


@emitted_by(lambda c, b, array, index: b.load(wide_pointer(c, b, array, index, _VECTOR), align=1))
def load_words(array: I64, index: int) -> Words:
    """`array[index : index + WORD_LANES]`."""


@emitted_by(lambda c, b, array, i, w: b.store(w, wide_pointer(c, b, array, i, _VECTOR), align=1))
def store_words(array: I64, index: int, words: Words) -> None:
    """Set `array[index : index + WORD_LANES]`."""


def _emit_lanes_below(context: Any, builder: Any, words: Any, limit: Any) -> Any:
    is_below = builder.icmp_unsigned("<", words, spread(builder, limit))
    return builder.zext(builder.bitcast(is_below, BYTE), WORD)


@emitted_by(_emit_lanes_below)
def lanes_below(words: Words, limit: int) -> int:
    """A mask with bit `i` set where `0 <= words[i] < limit`."""


def _emit_first_bytes(context: Any, builder: Any, words: Any, counts: Any) -> Any:
    zero, ones = _VECTOR(None), _VECTOR([-1] * WORD_LANES)
    counts = builder.select(builder.icmp_signed("<", counts, zero), zero, counts)
    bits = builder.shl(counts, _VECTOR([3] * WORD_LANES))
    is_partial = builder.icmp_unsigned("<", bits, _VECTOR([64] * WORD_LANES))
    dropped = builder.select(is_partial, builder.shl(ones, bits), zero)
    return builder.and_(words, builder.xor(dropped, ones))


@emitted_by(_emit_first_bytes)
def first_bytes(words: Words, counts: Words) -> Words:
    """So many bytes of each word, and zeros for the rest. A count may be below 0, or above 8."""


def _emit_pairs(context: Any, builder: Any, array: Any, places: Any, index: Any, load: Any) -> Any:
    each = (builder.add(index, WORD(lane)) for lane in range(WORD_LANES))
    parts = [load(builder.load(element_pointer(context, builder, places, at))) for at in each]
    while len(parts) > 2:
        both = range(2 * parts[0].type.count)
        parts = [_pick(builder, parts[at], parts[at + 1], both) for at in range(0, len(parts), 2)]
    halves = [
        _pick(builder, parts[0], parts[1], range(first, 2 * WORD_LANES, 2)) for first in (0, 1)
    ]
    return packed(builder, halves)


def _emit_load_pairs(context: Any, builder: Any, array: Any, places: Any, index: Any) -> Any:
    def load(place: Any) -> Any:
        return builder.load(wide_pointer(context, builder, array, place, _PAIR), align=1)

    return _emit_pairs(context, builder, array, places, index, load)


@emitted_by(_emit_load_pairs)
def load_pairs(array: Any, places: I64, index: int) -> tuple[Words, Words]:
    """The first and the second word that start at each of `array[places[index + i]]`."""


def _emit_text_pairs(context: Any, builder: Any, text: Any, places: Any, index: Any) -> Any:
    load = functools.partial(load_padded, context, builder, text, wide=_PAIR)
    return _emit_pairs(context, builder, text, places, index, load)


@emitted_by(_emit_text_pairs)
def text_pairs(text: Text, places: I64, index: int) -> tuple[Words, Words]:
    """As `load_pairs`, for places up to `len(text)`, padded with zeros."""


def _emit_copy_four(context: Any, builder: Any, source: Any, at: Any, target: Any, to: Any) -> None:
    four = builder.load(wide_pointer(context, builder, source, at, _PAIR), align=1)
    builder.store(four, wide_pointer(context, builder, target, to, _PAIR), align=1)


@emitted_by(_emit_copy_four)
def copy_four(source: U32, at: int, target: U32, to: int) -> None:
    """`target[to : to + 4] = source[at : at + 4]`."""


def _emit_packs_bits(context: Any, builder: Any) -> Any:
    """A constant that is false, unless it is linked with another of its name."""
    constant = builder.module.globals.get(PACKS_BITS_SYMBOL)
    if constant is None:
        constant = ir.GlobalVariable(builder.module, FALSE.type, PACKS_BITS_SYMBOL)
        constant.global_constant = True
        constant.initializer = FALSE
        constant.linkage = "weak"
    return builder.load(constant)


@emitted_by(_emit_packs_bits)
def packs_bits() -> bool:
    """Whether `set_bits` is one instruction. It is exact on any CPU, but slow on the others."""


def _emit_set_bits(context: Any, builder: Any, bits: Any) -> Any:
    block, mask = ir.VectorType(BYTE, 64), builder.bitcast(bits, ir.VectorType(ir.IntType(1), 64))
    every, name = block(list(range(64))), "llvm.experimental.vector.compress.v64i8"
    kept = call_llvm(builder, name, block, every, mask, every)
    thirds = (range(first, first + WORD_LANES) for first in range(0, 3 * WORD_LANES, WORD_LANES))
    places = [builder.zext(_pick(builder, kept, kept, lanes), _VECTOR) for lanes in thirds]
    return packed(builder, places)


@emitted_by(_emit_set_bits)
def set_bits(bits: int) -> tuple[Words, Words, Words]:
    """The positions of the lowest 24 set bits. Where there are fewer, the rest is arbitrary."""
