"""Vectors of floats in generic LLVM IR: their arithmetic, and loading them from stored logits."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from tokmill.jit.emitting import (
    WORD,
    call_llvm,
    copy_bytes,
    each_index,
    element_pointer,
    splat,
    unpacked,
    variable,
)

LANES = 32
FLOAT32, FLOAT16, BFLOAT16, FLOAT64 = range(4)  # the ways in which logits are stored
SINGLE, DOUBLE = ir.FloatType(), ir.DoubleType()

_INT16, _INT32 = ir.IntType(16), ir.IntType(32)
_MINUS_INFINITY = {  # as each of them spells it
    FLOAT32: SINGLE(-math.inf),
    FLOAT16: _INT16(0xFC00),
    BFLOAT16: _INT16(0xFF80),
    FLOAT64: DOUBLE(-math.inf),
}


class Lanes:
    """A vector whose operators emit IR. The other operand is a vector, a float or an IR scalar."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value, self.element = builder, value, value.type.element

    def _operand(self, other: Any) -> Any:
        if isinstance(other, Lanes):
            return other.value
        if isinstance(other, float):
            return self.value.type(other)
        return splat(self.builder, _converted(self.builder, other, self.element), LANES)

    def __add__(self, other: Any) -> "Lanes":
        return Lanes(self.builder, self.builder.fadd(self.value, self._operand(other)))

    def __sub__(self, other: Any) -> "Lanes":
        return Lanes(self.builder, self.builder.fsub(self.value, self._operand(other)))

    def __mul__(self, other: Any) -> "Lanes":
        return Lanes(self.builder, self.builder.fmul(self.value, self._operand(other)))

    def times_plus(self, factor: Any, term: Any) -> "Lanes":
        name = f"llvm.fmuladd.v{LANES}{self.element.intrinsic_name}"
        operands = self.value, self._operand(factor), self._operand(term)
        return Lanes(self.builder, call_llvm(self.builder, name, self.value.type, *operands))

    def test(self, relation: str, other: Any) -> Any:
        """A bit for each lane, which is 0 where either side is NaN."""
        return self.builder.fcmp_ordered(relation, self.value, self._operand(other))

    def replaced(self, where: Any, other: Any) -> "Lanes":
        return Lanes(self.builder, self.builder.select(where, self._operand(other), self.value))

    def at_least(self, other: Any) -> "Lanes":
        """A NaN here stays, and one in `other` is passed over."""
        return self.replaced(self.test("<", other), other)

    def to(self, element: Any) -> "Lanes":
        return Lanes(self.builder, _converted(self.builder, self.value, element))

    def folded(self, combine: Callable[["Lanes", "Lanes"], "Lanes"]) -> Any:
        """All lanes combined into one double, always in the same order."""
        builder, rest = self.builder, self
        while half := rest.value.type.count // 2:
            picks = (ir.VectorType(_INT32, half)([*range(n, n + half)]) for n in (0, half))
            halves = (builder.shuffle_vector(rest.value, rest.value, pick) for pick in picks)
            rest = combine(*(Lanes(builder, one) for one in halves))
        return _converted(builder, builder.extract_element(rest.value, _INT32(0)), DOUBLE)

    def exp2(self) -> "Lanes":
        """2 ** lanes, for lanes that are at most about 0. What is near underflow becomes 0.

        2 ** x is 2 ** round(x), written straight into a float's exponent, times a Taylor series
        for the rest. The relative error is under 3e-7 for floats and 1e-12 for doubles.
        """
        builder = self.builder
        bits, mantissa_bits, bias, degree = (
            (32, 23, 127, 6) if self.element == SINGLE else (64, 52, 1023, 10)
        )
        # Adding this rounds to an integer, and leaves its biased value in the lowest bits.
        rounder = 1.5 * 2**mantissa_bits + bias
        rounded = self + rounder
        rest = self - (rounded - rounder)
        *terms, highest = (math.log(2) ** n / math.factorial(n) for n in range(degree + 1))
        series = filled(builder, self.element, highest)
        for term in reversed(terms):
            series = series.times_plus(rest, term)
        integers = ir.VectorType(ir.IntType(bits), LANES)
        power = builder.shl(builder.bitcast(rounded.value, integers), integers(mantissa_bits))
        result = series * Lanes(builder, builder.bitcast(power, self.value.type))
        return result.replaced(self.test("<", 10.0 - bias), 0.0)


class Running:
    """Lanes that a loop updates."""

    def __init__(self, start: Lanes) -> None:
        self._builder = start.builder
        self._slot = variable(start.builder, start.value)

    @property
    def lanes(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._slot))

    @lanes.setter
    def lanes(self, lanes: Lanes) -> None:
        self._builder.store(lanes.value, self._slot)

    def total(self) -> Any:
        return self.lanes.folded(Lanes.__add__)


def filled(builder: Any, element: Any, value: float) -> Lanes:
    return Lanes(builder, ir.VectorType(element, LANES)(value))


def _converted(builder: Any, value: Any, element: Any) -> Any:
    """To the other size of float. The builder leaves a value of the right type as it is."""
    is_vector = isinstance(value.type, ir.VectorType)
    kind = ir.VectorType(element, value.type.count) if is_vector else element
    return builder.fpext(value, kind) if element == DOUBLE else builder.fptrunc(value, kind)


class StoredRow:
    """The bytes of a row of logits, in a storage that is known while code is emitted."""

    def __init__(self, context: Any, builder: Any, data: Any, storage: int) -> None:
        self._context, self._builder, self._data, self._storage = context, builder, data, storage
        self._masked = _MINUS_INFINITY[storage]
        self.item_size = context.get_abi_sizeof(self._masked.type)
        self.element = DOUBLE if storage == FLOAT64 else SINGLE  # holds its values exactly

    def address(self, index: Any, count: int = 0) -> Any:
        offset = self._builder.mul(index, WORD(self.item_size))
        size = count * self.item_size
        return element_pointer(self._context, self._builder, self._data, offset, size)

    def one(self, index: Any) -> Any:
        builder = self._builder
        pointer = builder.bitcast(self.address(index, 1), self._masked.type.as_pointer())
        lanes = self._widened(splat(builder, builder.load(pointer, align=1), LANES))
        return _converted(builder, builder.extract_element(lanes.value, _INT32(0)), DOUBLE)

    def lanes(self, index: Any) -> Lanes:
        """From `index` on, with -inf for what lies past the row's end, which is never touched."""
        builder, stored = self._builder, ir.VectorType(self._masked.type, LANES)
        offset = builder.mul(index, WORD(self.item_size))
        left = builder.sub(builder.extract_value(self._data, 1), offset)
        address = self.address(index)
        source = variable(builder, builder.bitcast(address, stored.as_pointer()))
        is_short = builder.icmp_signed("<", left, WORD(LANES * self.item_size))
        with builder.if_then(is_short, likely=False):
            padded = variable(builder, stored([self._masked] * LANES))
            copy_bytes(builder, "memcpy", padded, address, left)
            builder.store(padded, source)
        return self._widened(builder.load(builder.load(source), align=1))

    def _widened(self, stored: Any) -> Lanes:
        builder = self._builder
        words, floats = ir.VectorType(_INT32, LANES), ir.VectorType(SINGLE, LANES)
        if self._storage == BFLOAT16:
            high_halves = builder.shl(builder.zext(stored, words), words(16))
            return Lanes(builder, builder.bitcast(high_halves, floats))
        if self._storage == FLOAT16:
            return _from_float16(builder, stored)
        return Lanes(builder, stored)


def _from_float16(builder: Any, stored: Any) -> Lanes:
    """LLVM's own conversion calls a function that the C library lacks, on CPUs without F16C."""
    words, floats = ir.VectorType(_INT32, LANES), ir.VectorType(SINGLE, LANES)
    moved = builder.shl(builder.sext(stored, words), words(13))
    finite = Lanes(builder, builder.bitcast(builder.and_(moved, words(0x8FFFE000)), floats))
    not_finite = Lanes(builder, builder.bitcast(builder.or_(moved, words(0x7F800000)), floats))
    exponent = words(0x0F800000)
    is_highest = builder.icmp_unsigned("==", builder.and_(moved, exponent), exponent)
    return (finite * 2.0 ** (127 - 15)).replaced(is_highest, not_finite)


def for_its_storage(context: Any, builder: Any, row: Any, emit: Callable[[StoredRow], Any]) -> Any:
    """Emit code for each storage, and choose when it runs: so one kernel serves them all."""
    data, storage = unpacked(builder, row)
    done, results = builder.append_basic_block(), []
    cases = {one: builder.append_basic_block() for one in _MINUS_INFINITY}
    switch = builder.switch(storage, cases[FLOAT32])
    for one, block in cases.items():
        switch.add_case(WORD(one), block)
        builder.position_at_end(block)
        results.append((emit(StoredRow(context, builder, data, one)), builder.block))
        builder.branch(done)
    builder.position_at_end(done)
    chosen = builder.phi(results[0][0].type)
    for result in results:
        chosen.add_incoming(*result)
    return chosen


def each_vector(builder: Any, start: Any, stop: Any) -> contextlib.AbstractContextManager[Any]:
    return each_index(builder, start, stop, LANES)
