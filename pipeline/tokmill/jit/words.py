"""WORD_LANES int64 values at a time, as generic LLVM IR.

Nothing here is a gather instruction, which some CPUs run many times as slowly as plain loads.
"""

import functools
import operator
import sys
from typing import TYPE_CHECKING, Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from tokmill.jit.arrays import I64, U32, WORD, Text, declare_value, element_pointer
from tokmill.jit.intrinsics import (
    WORD_LANES,
    call_llvm,
    emitted_by,
    load_padded,
    splat,
    wide_pointer,
)
from tokmill.jit.numba_private import AbstractTemplate, infer_global

_VECTOR, _PAIR = ir.VectorType(WORD, WORD_LANES), ir.VectorType(WORD, 2)
_BYTE, _INDEX = ir.IntType(8), ir.IntType(32)
_INSTRUCTIONS = {
    operator.add: "add",
    operator.sub: "sub",
    operator.mul: "mul",
    operator.and_: "and_",
    operator.or_: "or_",
    operator.xor: "xor",
    operator.lshift: "shl",
    operator.rshift: "lshr",
}


class Words:
    """`+ - * & | ^ << >>` work lane by lane, with other words or an int on the right.

    They wrap around, and `>>` fills with zeros.
    """

    made_of = sys._getframe(1).f_code  # Numba calls the operators' code with no kernel naming it

    if TYPE_CHECKING:

        def __add__(self, other: "Words | int") -> "Words": ...

        __sub__ = __mul__ = __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__


class _WordsType(types.Type):  # type: ignore[misc]
    pass


@register_model(_WordsType)
class _WordsModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, words: _WordsType) -> None:
        super().__init__(manager, words, _VECTOR)


def _define_operator(function: Any, instruction: str) -> None:
    @infer_global(function)
    class Signature(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, _: Any) -> Any:
            if args[0] != _WORDS:
                return None
            return _WORDS(_WORDS, _WORDS if args[1] == _WORDS else types.int64)

    @lower_builtin(function, _WordsType, _WordsType)
    @lower_builtin(function, _WordsType, types.Integer)
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(args[0], _spread(builder, args[1]))


_WORDS = _WordsType("Words")
declare_value(Words, _WORDS)
for _operator in _INSTRUCTIONS.items():
    _define_operator(*_operator)


def _spread(builder: Any, value: Any) -> Any:
    return value if value.type == _VECTOR else splat(builder, value, WORD_LANES)


def _pick(builder: Any, left: Any, right: Any, lanes: range) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


@emitted_by(lambda c, b, array, index: b.load(wide_pointer(c, b, array, index, _VECTOR), align=1))
def load_words(array: I64, index: int) -> Words:
    """`array[index : index + WORD_LANES]`."""


@emitted_by(lambda c, b, array, i, w: b.store(w, wide_pointer(c, b, array, i, _VECTOR), align=1))
def store_words(array: I64, index: int, words: Words) -> None:
    """Set `array[index : index + WORD_LANES]`."""


def _emit_lanes_below(context: Any, builder: Any, words: Any, limit: Any) -> Any:
    is_below = builder.icmp_unsigned("<", words, _spread(builder, limit))
    return builder.zext(builder.bitcast(is_below, _BYTE), WORD)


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
    return cgutils.pack_array(builder, halves)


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


# Whether `set_bits` is one instruction. It is exact on any CPU, but slow on the others.
PACKS_BITS = bool(
    numba.config.CPU_NAME is None
    and numba.config.CPU_FEATURES is None
    and binding.get_process_triple().startswith("x86_64")
    and binding.get_host_cpu_features().get("avx512vbmi2")
)


def _emit_set_bits(context: Any, builder: Any, bits: Any) -> Any:
    block, mask = ir.VectorType(_BYTE, 64), builder.bitcast(bits, ir.VectorType(ir.IntType(1), 64))
    every, name = block(list(range(64))), "llvm.experimental.vector.compress.v64i8"
    packed = call_llvm(builder, name, block, every, mask, every)
    thirds = (range(first, first + WORD_LANES) for first in range(0, 3 * WORD_LANES, WORD_LANES))
    places = [builder.zext(_pick(builder, packed, packed, lanes), _VECTOR) for lanes in thirds]
    return cgutils.pack_array(builder, places)


@emitted_by(_emit_set_bits)
def set_bits(bits: int) -> tuple[Words, Words, Words]:
    """The positions of the lowest 24 set bits. Where there are fewer, the rest is arbitrary."""
