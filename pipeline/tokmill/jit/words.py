"""These operations work on WORD_LANES int64 values at a time, as generic LLVM IR.

None of them is a gather instruction, which some CPUs run many times as slowly as plain loads.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from llvmlite import ir

from tokmill.base.array_types import I64, U32
from tokmill.jit.arrays import Text
from tokmill.jit.emitting import (
    BIT,
    BYTE,
    FALSE,
    WORD,
    Vector,
    call_llvm,
    element_pointer,
    emitted_by,
    load_padded,
    load_wide,
    packed,
    pick_lanes,
    splat,
    store_wide,
)
from tokmill.jit.intrinsics import WORD_LANES

PACKS_BITS_SYMBOL = "packs_bits"

_WORDS = ir.VectorType(WORD, WORD_LANES)
_PAIR = ir.VectorType(WORD, 2)


class Words(Vector):
    """The operators `+ - * & | ^ << >>` work lane by lane, with Words or an int on the right.

    They wrap around, and `>>` shifts zeros in. `compiling/signatures.py` defines them.
    """

    llvm_type = _WORDS

    if TYPE_CHECKING:

        def __add__(self, other: "Words | int") -> "Words": ...
        def __sub__(self, other: "Words | int") -> "Words": ...
        def __mul__(self, other: "Words | int") -> "Words": ...
        def __and__(self, other: "Words | int") -> "Words": ...
        def __or__(self, other: "Words | int") -> "Words": ...
        def __xor__(self, other: "Words | int") -> "Words": ...
        def __lshift__(self, other: "Words | int") -> "Words": ...
        def __rshift__(self, other: "Words | int") -> "Words": ...


def as_words(builder: Any, value: Any) -> Any:
    """Return the IR of Words as it is, and that of an int as Words with it in every lane."""
    if value.type == _WORDS:
        return value
    return splat(builder, value, WORD_LANES)


def _in_every_lane(constant: int) -> Any:
    return _WORDS([constant] * WORD_LANES)


def _emit_load_words(context: Any, builder: Any, array: Any, index: Any) -> Any:
    return load_wide(context, builder, array, index, _WORDS)


@emitted_by(_emit_load_words)
def load_words(array: I64, index: int) -> Words:
    """Return `array[index : index + WORD_LANES]`."""


@emitted_by(store_wide)
def store_words(array: I64, index: int, words: Words) -> None:
    """Set `array[index : index + WORD_LANES]`."""


def _emit_lanes_below(context: Any, builder: Any, words: Any, limit: Any) -> Any:
    is_below = builder.icmp_unsigned("<", words, as_words(builder, limit))
    return builder.zext(builder.bitcast(is_below, BYTE), WORD)


@emitted_by(_emit_lanes_below)
def lanes_below(words: Words, limit: int) -> int:
    """Return a mask with bit `i` set where `0 <= words[i] < limit`."""


def _emit_first_bytes(context: Any, builder: Any, words: Any, counts: Any) -> Any:
    no_bits = _WORDS(None)
    all_bits = _in_every_lane(-1)
    is_negative = builder.icmp_signed("<", counts, no_bits)
    bytes_kept = builder.select(is_negative, no_bits, counts)
    bits_kept = builder.shl(bytes_kept, _in_every_lane(3))
    # A shift by 64 or more is undefined, so a word that is kept whole is a case apart.
    is_partial = builder.icmp_unsigned("<", bits_kept, _in_every_lane(64))
    dropped_mask = builder.select(is_partial, builder.shl(all_bits, bits_kept), no_bits)
    return builder.and_(words, builder.xor(dropped_mask, all_bits))


@emitted_by(_emit_first_bytes)
def first_bytes(words: Words, counts: Words) -> Words:
    """Keep the first `counts[i]` bytes of each word, and zero the rest. A count may be any int."""


def _gather_pairs(
    context: Any, builder: Any, offsets: Any, index: Any, load_pair: Callable[[Any], Any]
) -> Any:
    """Load two words at each of WORD_LANES offsets. Return the first words and the second words."""
    vectors = []
    for lane in range(WORD_LANES):
        offset_pointer = element_pointer(context, builder, offsets, builder.add(index, WORD(lane)))
        vectors.append(load_pair(builder.load(offset_pointer)))

    # Join neighbours until two vectors are left, in which first and second words alternate.
    while len(vectors) > 2:
        lanes_of_both = range(2 * vectors[0].type.count)
        neighbours = zip(vectors[0::2], vectors[1::2], strict=True)
        vectors = [pick_lanes(builder, left, right, lanes_of_both) for left, right in neighbours]

    left, right = vectors
    first_words = pick_lanes(builder, left, right, range(0, 2 * WORD_LANES, 2))
    second_words = pick_lanes(builder, left, right, range(1, 2 * WORD_LANES, 2))
    return packed(builder, [first_words, second_words])


def _emit_load_pairs(context: Any, builder: Any, array: Any, offsets: Any, index: Any) -> Any:
    def load_pair(offset: Any) -> Any:
        return load_wide(context, builder, array, offset, _PAIR)

    return _gather_pairs(context, builder, offsets, index, load_pair)


@emitted_by(_emit_load_pairs)
def load_pairs(array: Any, offsets: I64, index: int) -> tuple[Words, Words]:
    """Return the first and the second word that start at each `array[offsets[index + i]]`."""


def _emit_text_pairs(context: Any, builder: Any, text: Any, offsets: Any, index: Any) -> Any:
    def load_pair(offset: Any) -> Any:
        return load_padded(context, builder, text, offset, _PAIR)

    return _gather_pairs(context, builder, offsets, index, load_pair)


@emitted_by(_emit_text_pairs)
def text_pairs(text: Text, offsets: I64, index: int) -> tuple[Words, Words]:
    """Do as `load_pairs` does, for offsets up to `len(text)`, and pad with zeros."""


def _emit_copy_four(
    context: Any, builder: Any, source: Any, source_index: Any, target: Any, target_index: Any
) -> None:
    four_values = load_wide(context, builder, source, source_index, _PAIR)
    store_wide(context, builder, target, target_index, four_values)


@emitted_by(_emit_copy_four)
def copy_four(source: U32, source_index: int, target: U32, target_index: int) -> None:
    """Copy the four values from `source[source_index]` on to `target[target_index]` and on."""


def _emit_packs_bits(context: Any, builder: Any) -> Any:
    """Load a weak constant that is false. `compiling/linking.py` overrides it for each CPU."""
    constant = builder.module.globals.get(PACKS_BITS_SYMBOL)
    if constant is None:
        constant = ir.GlobalVariable(builder.module, BIT, PACKS_BITS_SYMBOL)
        constant.global_constant = True
        constant.initializer = FALSE
        constant.linkage = "weak"
    return builder.load(constant)


@emitted_by(_emit_packs_bits)
def packs_bits() -> bool:
    """Tell whether `set_bits` is one instruction on this CPU. On others it is exact, but slow."""


def _emit_set_bits(context: Any, builder: Any, bits: Any) -> Any:
    byte_for_each_bit = ir.VectorType(BYTE, 64)
    all_positions = byte_for_each_bit(list(range(64)))
    is_set = builder.bitcast(bits, ir.VectorType(BIT, 64))
    # This moves the chosen lanes to the front. Its last argument fills the others.
    compress = "llvm.experimental.vector.compress.v64i8"
    positions = call_llvm(
        builder, compress, byte_for_each_bit, all_positions, is_set, all_positions
    )
    results = []
    for first in (0, WORD_LANES, 2 * WORD_LANES):
        as_bytes = pick_lanes(builder, positions, positions, range(first, first + WORD_LANES))
        results.append(builder.zext(as_bytes, _WORDS))
    return packed(builder, results)


@emitted_by(_emit_set_bits)
def set_bits(bits: int) -> tuple[Words, Words, Words]:
    """Return the positions of the lowest 24 set bits. If there are fewer, the rest is arbitrary."""
