"""An *operation* is a function for kernels that has LLVM IR in place of a body.

This module declares operations, and has the pieces that their IR is written with. Throughout,
`context` is Numba's target context, and `builder` is llvmlite's IRBuilder. A function that takes
a builder runs while a kernel is compiled: it emits instructions, and its arguments and results
are IR values.

Nothing here imports Numba, which a run with stored code never needs.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal, TypeVar, cast

from llvmlite import ir

Declaration = TypeVar("Declaration", bound=Callable[..., Any])

BIT = ir.IntType(1)
BYTE = ir.IntType(8)
HALF_WORD = ir.IntType(32)
WORD = ir.IntType(64)
ADDRESS = BYTE.as_pointer()
FALSE = BIT(0)

# LLVM's "locality" says how close to the core a prefetch brings its data.
TO_FIRST_CACHE = 3
TO_SECOND_CACHE = 2


class Operation:
    """Only kernels can call an operation.

    Its arguments are converted to the declared types, except for those that are declared `Any`.
    """

    def __init__(self, declaration: Callable[..., Any], emit: Callable[..., Any]) -> None:
        self.declaration = declaration
        self.emit = emit
        self.key_parts = (emit, declaration.__annotations__)  # see `keys.key_of`


class Vector:
    """A subclass of this is a type of value that kernels keep in vector registers."""

    llvm_type: ClassVar[Any]


def emitted_by(emit: Callable[..., Any]) -> Callable[[Declaration], Declaration]:
    """Give a declaration its code: `emit(context, builder, *arguments)` returns the result's IR."""

    def declare(declaration: Declaration) -> Declaration:
        return cast(Declaration, Operation(declaration, emit))

    return declare


def span_length(builder: Any, span: Any) -> Any:
    """Return the number of elements of a span, which is a struct of a pointer and that number."""
    return builder.extract_value(span, 1)


def element_bytes(context: Any, span: Any) -> int:
    """Return the size of one element of a span, which is known while code is emitted."""
    pointer_type = span.type.elements[0]
    return int(context.get_abi_sizeof(pointer_type.pointee))


def element_pointer(context: Any, builder: Any, span: Any, index: Any, count: Any = 1) -> Any:
    """Return the address of `span[index]`. A bounds check covers `count` elements from there."""
    if context.enable_boundscheck:
        _check_bounds(context, builder, span, index, count)
    first_element = builder.extract_value(span, 0)
    return builder.gep(first_element, [index])


def _check_bounds(context: Any, builder: Any, span: Any, index: Any, count: Any) -> None:
    if isinstance(count, int):
        count = WORD(count)
    length = span_length(builder, span)
    # The comparisons are unsigned, so a negative index counts as a very large one.
    starts_outside = builder.icmp_unsigned(">", index, length)
    ends_outside = builder.icmp_unsigned(">", count, builder.sub(length, index))
    with builder.if_then(builder.or_(starts_outside, ends_outside), likely=False):
        context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))


def wide_pointer(context: Any, builder: Any, span: Any, index: Any, wide_type: Any) -> Any:
    """Return a pointer to one value of `wide_type` that starts at `span[index]`."""
    count = context.get_abi_sizeof(wide_type) // element_bytes(context, span)
    first = element_pointer(context, builder, span, index, count)
    return builder.bitcast(first, wide_type.as_pointer())


def load_wide(context: Any, builder: Any, span: Any, index: Any, wide_type: Any) -> Any:
    """Load one value of `wide_type` that starts at `span[index]`, at any alignment."""
    return builder.load(wide_pointer(context, builder, span, index, wide_type), align=1)


def store_wide(context: Any, builder: Any, span: Any, index: Any, value: Any) -> None:
    """Store `value` over as many elements as it covers from `span[index]` on, at any alignment."""
    builder.store(value, wide_pointer(context, builder, span, index, value.type), align=1)


def load_padded(context: Any, builder: Any, text: Any, index: Any, wide_type: Any) -> Any:
    """Load from `text[index:]`, with zeros for what lies past its end, which is never touched."""
    source = element_pointer(context, builder, text, index, count=0)
    length = span_length(builder, text)
    last_whole_index = builder.sub(length, WORD(context.get_abi_sizeof(wide_type)))
    is_short = builder.icmp_signed(">", index, last_whole_index)
    with builder.if_else(is_short, likely=False) as (near_the_end, inside):
        with near_the_end:
            zeros = wide_type(None)
            padded = variable(builder, zeros)
            copy_bytes(builder, "memcpy", padded, source, builder.sub(length, index))
            short_value = builder.load(padded)
            short_block = builder.block
        with inside:
            full_value = load_wide(context, builder, text, index, wide_type)
            full_block = builder.block
    value = builder.phi(wide_type)
    value.add_incoming(short_value, short_block)
    value.add_incoming(full_value, full_block)
    return value


def declared_function(builder: Any, name: str, function_type: Any) -> Any:
    """Return the function of that name in the builder's module, declaring it on first use."""
    function = builder.module.globals.get(name)
    if function is None:
        function = ir.Function(builder.module, function_type, name)
    return function


def call_llvm(builder: Any, name: str, result_type: Any, *args: Any) -> Any:
    """Call one of LLVM's intrinsics, or any other function that has that name."""
    function_type = ir.FunctionType(result_type, [arg.type for arg in args])
    return builder.call(declared_function(builder, name, function_type), args)


def prefetch_address(builder: Any, address: Any, locality: int) -> None:
    """Start bringing data into the CPU's cache, to be read. Any address is harmless."""
    for_reading = HALF_WORD(0)
    is_data = HALF_WORD(1)  # and not instructions
    arguments = (address, for_reading, HALF_WORD(locality), is_data)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), *arguments)


def copy_bytes(
    builder: Any, how: Literal["memcpy", "memmove"], target: Any, source: Any, size: Any
) -> None:
    """Copy `size` bytes. Use `memmove` where the target and the source may overlap."""
    function = builder.module.declare_intrinsic(f"llvm.{how}", [ADDRESS, ADDRESS, WORD])
    target_address = builder.bitcast(target, ADDRESS)
    source_address = builder.bitcast(source, ADDRESS)
    is_volatile = FALSE
    builder.call(function, [target_address, source_address, size, is_volatile])


def splat(builder: Any, value: Any, lanes: int) -> Any:
    """Return a vector that has `value` in every lane."""
    undefined = ir.VectorType(value.type, lanes)(ir.Undefined)
    in_first_lane = builder.insert_element(undefined, value, HALF_WORD(0))
    all_from_first_lane = ir.VectorType(HALF_WORD, lanes)(None)
    return builder.shuffle_vector(in_first_lane, in_first_lane, all_from_first_lane)


def pick_lanes(builder: Any, left: Any, right: Any, lanes: range) -> Any:
    """Return a vector of these lanes, where those of `right` are numbered after those of `left`."""
    indices = ir.VectorType(HALF_WORD, len(lanes))(list(lanes))
    return builder.shuffle_vector(left, right, indices)


def variable(builder: Any, value: Any) -> Any:
    """Return a pointer to a stack slot that is set to `value`. LLVM may make it a register."""
    with builder.goto_entry_block():
        slot = builder.alloca(value.type)
    builder.store(value, slot)
    return slot


def packed(builder: Any, members: Sequence[Any]) -> Any:
    """Return what a kernel sees as a tuple of these values, which must have one type."""
    result = ir.ArrayType(members[0].type, len(members))(ir.Undefined)
    for index, member in enumerate(members):
        result = builder.insert_value(result, member, index)
    return result


def unpacked(builder: Any, tuple_value: Any) -> list[Any]:
    """Return the members of what a kernel passed as a tuple."""
    count = len(tuple_value.type.elements)
    return [builder.extract_value(tuple_value, index) for index in range(count)]


@contextlib.contextmanager
def each_index(builder: Any, start: Any, stop: Any, step: int) -> Iterator[Any]:
    """Emit `for index in range(start, stop, step)` around what the `with` block emits."""
    counter = variable(builder, start)
    test = builder.append_basic_block()
    body = builder.append_basic_block()
    done = builder.append_basic_block()
    builder.branch(test)

    builder.position_at_end(test)
    index = builder.load(counter)
    builder.cbranch(builder.icmp_signed("<", index, stop), body, done)

    builder.position_at_end(body)
    yield index
    builder.store(builder.add(index, WORD(step)), counter)
    builder.branch(test)

    builder.position_at_end(done)
