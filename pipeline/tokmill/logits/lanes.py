"""These classes emit arithmetic on vectors of floats, as generic LLVM IR.

Their methods run while a kernel is compiled, and not when it runs: see `jit/emitting.py`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from tokmill.jit.emitting import HALF_WORD, call_llvm, pick_lanes, splat, variable

LANES = 32
SINGLE = ir.FloatType()
DOUBLE = ir.DoubleType()


class _FloatLayout(NamedTuple):
    bits: int
    mantissa_bits: int
    exponent_bias: int
    series_degree: int  # of the Taylor series that `exp2` uses for this precision


_SINGLE_LAYOUT = _FloatLayout(bits=32, mantissa_bits=23, exponent_bias=127, series_degree=6)
_DOUBLE_LAYOUT = _FloatLayout(bits=64, mantissa_bits=52, exponent_bias=1023, series_degree=10)
_UNDERFLOW_MARGIN = 10.0  # a power of two within this many of the lowest exponent counts as 0


class Lanes:
    """This wraps an IR vector, so that its operators emit instructions.

    The other operand may be Lanes too, or a Python float or an IR scalar for every lane.
    """

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder = builder
        self.value = value
        self.element = value.type.element

    def _operand(self, other: Any) -> Any:
        if isinstance(other, Lanes):
            return other.value
        if isinstance(other, float):
            return self.value.type(other)
        return splat(self.builder, _convert(self.builder, other, self.element), LANES)

    def __add__(self, other: Any) -> "Lanes":
        return Lanes(self.builder, self.builder.fadd(self.value, self._operand(other)))

    def __sub__(self, other: Any) -> "Lanes":
        return Lanes(self.builder, self.builder.fsub(self.value, self._operand(other)))

    def __mul__(self, other: Any) -> "Lanes":
        return Lanes(self.builder, self.builder.fmul(self.value, self._operand(other)))

    def times_plus(self, factor: Any, term: Any) -> "Lanes":
        """Return `self * factor + term`, as one instruction where the CPU has it."""
        name = f"llvm.fmuladd.v{LANES}{self.element.intrinsic_name}"
        operands = (self.value, self._operand(factor), self._operand(term))
        return Lanes(self.builder, call_llvm(self.builder, name, self.value.type, *operands))

    def compare(self, relation: str, other: Any) -> Any:
        """Return a bit for each lane: whether the relation holds. It never does with NaN."""
        return self.builder.fcmp_ordered(relation, self.value, self._operand(other))

    def replaced(self, where: Any, other: Any) -> "Lanes":
        """Return `other` in the lanes whose bit is set in `where`, and these lanes elsewhere."""
        return Lanes(self.builder, self.builder.select(where, self._operand(other), self.value))

    def at_least(self, other: Any) -> "Lanes":
        """Return the greater of each pair. A NaN here stays, and one in `other` is ignored."""
        return self.replaced(self.compare("<", other), other)

    def to(self, element: Any) -> "Lanes":
        """Convert the lanes to SINGLE or DOUBLE."""
        return Lanes(self.builder, _convert(self.builder, self.value, element))

    def first(self) -> Any:
        """Return the first lane, as a double."""
        lane = self.builder.extract_element(self.value, HALF_WORD(0))
        return _convert(self.builder, lane, DOUBLE)

    def folded(self, combine: Callable[["Lanes", "Lanes"], "Lanes"]) -> Any:
        """Combine all lanes into one double, half with half, and so always in the same order."""
        builder = self.builder
        rest = self
        count = self.value.type.count
        while count > 1:
            low_half = pick_lanes(builder, rest.value, rest.value, range(count // 2))
            high_half = pick_lanes(builder, rest.value, rest.value, range(count // 2, count))
            rest = combine(Lanes(builder, low_half), Lanes(builder, high_half))
            count //= 2
        return rest.first()

    def exp2(self) -> "Lanes":
        """Return `2 ** x`, for lanes that are at most about 0. What is near underflow becomes 0.

        It is `2 ** round(x)`, written straight into a float's exponent, times a Taylor series for
        the fraction. The relative error is under 3e-7 for floats and 1e-12 for doubles.
        """
        builder = self.builder
        layout = _SINGLE_LAYOUT if self.element == SINGLE else _DOUBLE_LAYOUT
        # Adding this rounds to an integer, and leaves that plus the bias in the lowest bits.
        rounder = 1.5 * 2**layout.mantissa_bits + layout.exponent_bias
        rounded = self + rounder
        fraction = self - (rounded - rounder)
        series = fraction._exp2_by_series(layout.series_degree)

        integers = ir.VectorType(ir.IntType(layout.bits), LANES)
        rounded_bits = builder.bitcast(rounded.value, integers)
        power_bits = builder.shl(rounded_bits, integers(layout.mantissa_bits))
        result: Lanes = series * Lanes(builder, builder.bitcast(power_bits, self.value.type))
        is_near_underflow = self.compare("<", _UNDERFLOW_MARGIN - layout.exponent_bias)
        return result.replaced(is_near_underflow, 0.0)

    def _exp2_by_series(self, degree: int) -> "Lanes":
        """Sum the Taylor series of `2 ** x` by Horner's rule."""
        coefficients = [math.log(2) ** n / math.factorial(n) for n in range(degree + 1)]
        series = filled(self.builder, self.element, coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            series = series.times_plus(self, coefficient)
        return series


class Accumulator:
    """An accumulator is a variable of Lanes, which a loop updates through `lanes`."""

    def __init__(self, builder: Any, element: Any, initial: float) -> None:
        self._builder = builder
        self._slot = variable(builder, filled(builder, element, initial).value)

    @property
    def lanes(self) -> Lanes:
        return Lanes(self._builder, self._builder.load(self._slot))

    @lanes.setter
    def lanes(self, lanes: Lanes) -> None:
        self._builder.store(lanes.value, self._slot)

    def total(self) -> Any:
        """Return the sum of the lanes, as a double."""
        return self.lanes.folded(Lanes.__add__)

    def highest(self) -> Any:
        """Return the highest of the lanes, as a double."""
        return self.lanes.folded(Lanes.at_least)


def filled(builder: Any, element: Any, value: float) -> Lanes:
    """Return Lanes of SINGLE or DOUBLE that all have this value."""
    return Lanes(builder, ir.VectorType(element, LANES)(value))


def _convert(builder: Any, value: Any, element: Any) -> Any:
    """Convert a float or a vector to SINGLE or DOUBLE. One that has that type is left as it is."""
    if isinstance(value.type, ir.VectorType):
        result_type = ir.VectorType(element, value.type.count)
    else:
        result_type = element
    if element == DOUBLE:
        return builder.fpext(value, result_type)
    return builder.fptrunc(value, result_type)
