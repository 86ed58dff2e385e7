"""Declaring operations that have LLVM IR in place of a body, and what that IR is written with.

Nothing here imports Numba, which a run with stored code never needs.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar, cast

from llvmlite import ir

Declaration = TypeVar("Declaration", bound=Callable[..., Any])

BYTE = ir.IntType(8)
HALF_WORD = ir.IntType(32)
WORD = ir.IntType(64)
ADDRESS = BYTE.as_pointer()
FALSE = ir.IntType(1)(0)


class Operation:
    """A function for kernels alone. Its arguments take the declared types, but for `Any`."""

    def __init__(self, declaration: Callable[..., Any], emit: Callable[..., Any]) -> None:
        self.declaration = declaration
        self.emit = emit
        self.made_of = emit, declaration.__annotations__


class Vector:
    """Base of the values that kernels hold in vector registers."""

    held_as: ClassVar[Any]


def emitted_by(emit: Callable[..., Any]) -> Callable[[Declaration], Declaration]:
    """Give a declaration its code: `emit(context, builder, *arguments)` returns the result's IR."""

    def declare(declaration: Declaration) -> Declaration:
        return cast(Declaration, Operation(declaration, emit))

    return declare


def element_pointer(context: Any, builder: Any, span: Any, index: Any, count: Any = 1) -> Any:
    """The address of `count` elements from `index` on, checked when bounds checks are on."""
    if context.enable_boundscheck:
        size = builder.extract_value(span, 1)
        count = WORD(count) if isinstance(count, int) else count
        outside = builder.or_(
            builder.icmp_unsigned(">", index, size),
            builder.icmp_unsigned(">", count, builder.sub(size, index)),
        )
        with builder.if_then(outside, likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.gep(builder.extract_value(span, 0), [index])


def wide_pointer(context: Any, builder: Any, array: Any, index: Any, wide: Any) -> Any:
    """A pointer to one value of type `wide` that starts at `array[index]`."""
    count = context.get_abi_sizeof(wide) // context.get_abi_sizeof(array.type.elements[0].pointee)
    first = element_pointer(context, builder, array, index, count)
    return builder.bitcast(first, wide.as_pointer())


def load_padded(context: Any, builder: Any, text: Any, index: Any, wide: Any) -> Any:
    """Load from `text[index:]`, with zeros for what lies past its end, which is never touched."""
    source = element_pointer(context, builder, text, index, 0)
    size = builder.extract_value(text, 1)
    last_whole = builder.sub(size, WORD(context.get_abi_sizeof(wide)))
    is_short = builder.icmp_signed(">", index, last_whole)
    with builder.if_else(is_short, likely=False) as (near_the_end, inside):
        with near_the_end:
            padded = variable(builder, wide(None))
            copy_bytes(builder, "memcpy", padded, source, builder.sub(size, index))
            short_value = builder.load(padded)
            short_block = builder.block
        with inside:
            full_value = builder.load(wide_pointer(context, builder, text, index, wide), align=1)
            full_block = builder.block
    value = builder.phi(wide)
    value.add_incoming(short_value, short_block)
    value.add_incoming(full_value, full_block)
    return value


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    """Call one of LLVM's intrinsics, or any other function that has that name."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, args)


def copy_bytes(builder: Any, how: str, target: Any, source: Any, size: Any) -> None:
    """`how` is `memcpy`, or `memmove` where the two may overlap."""
    function = builder.module.declare_intrinsic(f"llvm.{how}", [ADDRESS, ADDRESS, WORD])
    addresses = [builder.bitcast(pointer, ADDRESS) for pointer in (target, source)]
    builder.call(function, [*addresses, size, FALSE])


def splat(builder: Any, value: Any, lanes: int) -> Any:
    vector = ir.VectorType(value.type, lanes)
    first = builder.insert_element(vector(ir.Undefined), value, HALF_WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(HALF_WORD, lanes)(None))


def variable(builder: Any, value: Any) -> Any:
    """A place on the stack, set to `value`. LLVM keeps it in a register if it can."""
    with builder.goto_entry_block():
        place = builder.alloca(value.type)
    builder.store(value, place)
    return place


def packed(builder: Any, members: Sequence[Any]) -> Any:
    """A tuple of values of one type."""
    result = ir.ArrayType(members[0].type, len(members))(ir.Undefined)
    for index, member in enumerate(members):
        result = builder.insert_value(result, member, index)
    return result


def unpacked(builder: Any, members: Any) -> list[Any]:
    return [builder.extract_value(members, index) for index in range(len(members.type.elements))]


@contextlib.contextmanager
def each_index(builder: Any, start: Any, stop: Any, step: int) -> Iterator[Any]:
    """What is emitted inside is the body of `for index in range(start, stop, step)`."""
    counter = variable(builder, start)
    test, body, done = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    index = builder.load(counter)
    builder.cbranch(builder.icmp_signed("<", index, stop), body, done)
    builder.position_at_end(body)
    yield index
    builder.store(builder.add(index, WORD(step)), counter)
    builder.branch(test)
    builder.position_at_end(done)
