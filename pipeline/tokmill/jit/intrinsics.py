"""Bit and SIMD operations for kernels, as generic LLVM IR: no CPU is named, and every CPU gets
its own best instructions. Integers are int64 taken as 64 bits; memory is little-endian.
"""

import typing
from collections.abc import Callable
from typing import Any, NewType, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model

from tokmill.jit.arrays import U32, WORD, Text, element_pointer, numba_type
from tokmill.jit.numba_private import AbstractTemplate, infer_global

BLOCK_BYTES = 64
LANES = 16
WORD_LANES = 8

Block = NewType("Block", bytes)  # BLOCK_BYTES bytes in vector registers
Declaration = TypeVar("Declaration", bound=Callable[..., Any])

_BYTE, _HALF_WORD, _FALSE = ir.IntType(8), ir.IntType(32), ir.IntType(1)(0)
_BLOCK, _LANES = ir.VectorType(_BYTE, BLOCK_BYTES), ir.VectorType(_HALF_WORD, LANES)


class _BlockType(types.Type):  # type: ignore[misc]
    pass


@register_model(_BlockType)
class _BlockModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, block: _BlockType) -> None:
        super().__init__(manager, block, _BLOCK)


def emitted_by(emit: Callable[..., Any]) -> Callable[[Declaration], Declaration]:
    """Give a declaration its code: `emit(context, builder, *arguments)` returns the result's IR.

    Arguments are converted to the declared types, but for those declared `Any`.
    """

    def declare(declaration: Declaration) -> Declaration:
        def declared(hint: Any, given: Any = None) -> Any:
            if hint is Block:
                return _BlockType("Block")
            return given if hint is Any else numba_type(hint)

        class Signature(AbstractTemplate):  # type: ignore[misc]
            key = declaration

            def generic(self, args: Any, _: Any) -> Any:
                *hints, result = typing.get_type_hints(declaration).values()
                return declared(result)(*map(declared, hints, args))

        infer_global(declaration, types.Function(Signature))

        @lower_builtin(declaration, types.VarArg(types.Any))
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            result = emit(context, builder, *args)
            return context.get_dummy_value() if signature.return_type is types.none else result

        vars(declaration)["made_of"] = emit, declaration.__annotations__, emitted_by, _BlockModel
        return declaration

    return declare


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def splat(builder: Any, value: Any, lanes: int) -> Any:
    vector = ir.VectorType(value.type, lanes)
    first = builder.insert_element(vector(ir.Undefined), value, _HALF_WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_HALF_WORD, lanes)(None))


def wide_pointer(context: Any, builder: Any, array: Any, index: Any, wide: Any) -> Any:
    """A pointer to one value of type `wide` that starts at `array[index]`."""
    count = context.get_abi_sizeof(wide) // context.get_abi_sizeof(array.type.elements[0].pointee)
    return builder.bitcast(
        element_pointer(context, builder, array, index, count), wide.as_pointer()
    )


def load_padded(context: Any, builder: Any, text: Any, index: Any, wide: Any) -> Any:
    """Load from `text[index:]`, with zeros for what lies past its end, which is never touched."""
    source = element_pointer(context, builder, text, index, 0)
    size = builder.extract_value(text, 1)
    is_short = builder.icmp_signed(
        ">", index, builder.sub(size, WORD(context.get_abi_sizeof(wide)))
    )
    with builder.if_else(is_short, likely=False) as (near_the_end, inside):
        with near_the_end:
            with builder.goto_entry_block():
                padded = builder.alloca(wide)
            builder.store(wide(None), padded)
            target = builder.bitcast(padded, source.type)
            cgutils.raw_memcpy(builder, target, source, builder.sub(size, index), 1)
            short_value, short_block = builder.load(padded), builder.block
        with inside:
            pointer = wide_pointer(context, builder, text, index, wide)
            full_value, full_block = builder.load(pointer, align=1), builder.block
    value = builder.phi(wide)
    value.add_incoming(short_value, short_block)
    value.add_incoming(full_value, full_block)
    return value


@emitted_by(lambda c, b, bits: b.cttz(bits, _FALSE))
def trailing_zeros(bits: int) -> int:
    """The position of the lowest set bit; 64 if there is none."""


@emitted_by(lambda c, b, bits: b.sub(WORD(63), b.ctlz(bits, _FALSE)))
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
    return cgutils.pack_array(builder, [builder.trunc(half, WORD) for half in halves])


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
    low, high = (splat(builder, builder.trunc(end, _BYTE), BLOCK_BYTES) for end in (low, high))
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
    return builder.zext(call_llvm(builder, name, _HALF_WORD, numbered), WORD)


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
    low, width = (splat(builder, builder.trunc(one, _HALF_WORD), LANES) for one in (low, width))
    inside = builder.icmp_unsigned("<", builder.sub(builder.load(pointer, align=1), low), width)
    return builder.zext(builder.bitcast(inside, ir.IntType(LANES)), WORD)


@emitted_by(_emit_lanes_within)
def lanes_within(values: U32, index: int, low: int, width: int) -> int:
    """A mask with bit `i < LANES` set where `low <= values[index + i] < low + width`."""


def _emit_copy(context: Any, builder: Any, source: Any, target: Any) -> None:
    count = builder.extract_value(source, 1)
    pointers = (element_pointer(context, builder, a, WORD(0), count) for a in (target, source))
    item_size = context.get_abi_sizeof(source.type.elements[0].pointee)
    cgutils.raw_memmove(builder, *pointers, count, item_size)


@emitted_by(_emit_copy)
def copy(source: Any, target: Any) -> None:
    """`target[: len(source)] = source`, for arrays of one type."""


def _emit_prefetch(context: Any, builder: Any, array: Any, index: Any) -> Any:
    pointer = builder.bitcast(element_pointer(context, builder, array, index), cgutils.voidptr_t)
    read, keep_close, data = _HALF_WORD(0), _HALF_WORD(3), _HALF_WORD(1)
    return call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep_close, data)


@emitted_by(_emit_prefetch)
def prefetch(array: Any, index: int) -> None:
    """Start bringing `array[index]` into the CPU's cache."""
