"""Kernels call these operations on a stretch of a row of logits, many lanes at a time.

A stretch starts at a multiple of LANES, and stops at another multiple or at the row's end. A logit
to compare with must be taken from the row, or be -inf, so that the row's type holds it exactly.
"""

import functools
import math
from typing import Any, TypeAlias

from llvmlite import ir

from tokmill.base.array_types import U8
from tokmill.jit.arrays import CACHE_LINE_BYTES
from tokmill.jit.emitting import (
    TO_SECOND_CACHE,
    WORD,
    each_index,
    emitted_by,
    packed,
    prefetch_address,
    unpacked,
    variable,
)
from tokmill.logits.lanes import DOUBLE, LANES, SINGLE, Accumulator, Lanes
from tokmill.logits.stored_rows import StoredRow, for_its_storage

Row: TypeAlias = tuple[U8, int]  # its bytes, and their storage

# The logits in a block are few enough to stay in the CPU's first cache, and to sum as float32.
BLOCK = 1024

_BITS_PER_NAT = math.log2(math.e)
_NATS_PER_BIT = math.log(2)
_LOWEST_EXPONENT = -127.0  # 2 to this power is 0 in `exp2`
_PREFETCH_DISTANCE_BYTES = 8192


def _emit_logit_at(context: Any, builder: Any, row: Any, index: Any) -> Any:
    return for_its_storage(context, builder, row, lambda stored: stored.logit(index))


@emitted_by(_emit_logit_at)
def logit_at(row: Row, index: int) -> float:
    """Return one logit, exactly."""


def _mask_where(builder: Any, lanes: Lanes, relation: str, logit: Any) -> Any:
    """Return a word with a bit for each lane: whether it stands in that relation to `logit`."""
    bits = builder.bitcast(lanes.compare(relation, logit), ir.IntType(LANES))
    return builder.zext(bits, WORD)


def _emit_lanes_at_least(context: Any, builder: Any, row: Any, index: Any, logit: Any) -> Any:
    def mask(stored: StoredRow) -> Any:
        return _mask_where(builder, stored.lanes(index), ">=", logit)

    return for_its_storage(context, builder, row, mask)


@emitted_by(_emit_lanes_at_least)
def lanes_at_least(row: Row, index: int, logit: float) -> int:
    """Return a mask with bit `i` set where `row[index + i] >= logit`.

    Past its end, a row counts as -inf.
    """


def _emit_count(
    context: Any, builder: Any, row: Any, start: Any, stop: Any, logit: Any, *, relation: str
) -> Any:
    def count(stored: StoredRow) -> Any:
        total = variable(builder, WORD(0))
        with each_index(builder, start, stop, LANES) as index:
            found = builder.ctpop(_mask_where(builder, stored.lanes(index), relation, logit))
            builder.store(builder.add(builder.load(total), found), total)
        return builder.load(total)

    return for_its_storage(context, builder, row, count)


@emitted_by(functools.partial(_emit_count, relation=">"))
def count_above(row: Row, start: int, stop: int, logit: float) -> int:
    """Count the logits that are higher than this one."""


@emitted_by(functools.partial(_emit_count, relation=">="))
def count_at_least(row: Row, start: int, stop: int, logit: float) -> int:
    """Count the logits that are higher or equal. The stretch must hold whole vectors."""


def _emit_peak(context: Any, builder: Any, row: Any, start: Any, stop: Any) -> Any:
    def peak(stored: StoredRow) -> Any:
        peaks = Accumulator(builder, stored.element, -math.inf)
        with each_index(builder, start, stop, LANES) as index:
            peaks.lanes = peaks.lanes.at_least(stored.lanes(index))
        return peaks.highest()

    return for_its_storage(context, builder, row, peak)


@emitted_by(_emit_peak)
def peak_of(row: Row, start: int, stop: int) -> float:
    """Return the highest logit that is not NaN."""


def _emit_lowest(context: Any, builder: Any, row: Any, start: Any, stop: Any) -> Any:
    def lowest(stored: StoredRow) -> Any:
        # The lowest logit is the highest once all are negated.
        negated_peaks = Accumulator(builder, stored.element, -math.inf)
        with each_index(builder, start, stop, LANES) as index:
            negated = stored.lanes(index) * -1.0
            is_masked = negated.compare("==", math.inf)
            candidates = negated.replaced(is_masked, -math.inf)
            negated_peaks.lanes = negated_peaks.lanes.at_least(candidates)
        return builder.fneg(negated_peaks.highest())

    return for_its_storage(context, builder, row, lowest)


@emitted_by(_emit_lowest)
def lowest_of(row: Row, start: int, stop: int) -> float:
    """Return the lowest logit that is neither masked nor NaN."""


def _prefetch_ahead(builder: Any, stored: StoredRow, index: Any) -> None:
    """Let memory fetch the next blocks during this one's arithmetic."""
    for offset in range(0, LANES * stored.item_size, CACHE_LINE_BYTES):
        ahead = builder.gep(stored.address(index), [WORD(_PREFETCH_DISTANCE_BYTES + offset)])
        prefetch_address(builder, ahead, TO_SECOND_CACHE)


def _emit_weights(
    context: Any, builder: Any, row: Any, start: Any, stop: Any, origin: Any, scale: Any
) -> Any:
    bits_per_logit = builder.fmul(scale, DOUBLE(_BITS_PER_NAT))

    def sums(stored: StoredRow) -> Any:
        mass = Accumulator(builder, SINGLE, 0.0)
        moment = Accumulator(builder, SINGLE, 0.0)
        with each_index(builder, start, stop, LANES) as index:
            _prefetch_ahead(builder, stored, index)
            gaps = stored.lanes(index) - origin
            exponents = (gaps * bits_per_logit).to(SINGLE)
            # Without this, a masked token's moment would be 0 * inf.
            exponents = exponents.at_least(_LOWEST_EXPONENT)
            weights = exponents.exp2()
            mass.lanes += weights
            moment.lanes = weights.times_plus(exponents, moment.lanes)
        moment_in_nats = builder.fmul(moment.total(), DOUBLE(_NATS_PER_BIT))
        return packed(builder, [mass.total(), moment_in_nats])

    return for_its_storage(context, builder, row, sums)


@emitted_by(_emit_weights)
def weights_of(row: Row, start: int, stop: int, origin: float, scale: float) -> tuple[float, float]:
    """Return the sums of `exp(x)` and of `x * exp(x)`, which are the *mass* and the *moment*.

    Here `x = (logit - origin) * scale`, which must be at most 0. A NaN makes both sums NaN.
    """


def _emit_divergence(
    context: Any, builder: Any, main: Any, other: Any, width: Any, scale: Any
) -> Any:
    bits_per_logit = builder.fmul(scale, DOUBLE(_BITS_PER_NAT))

    def log2_probabilities(scored_row: Any, index: Any) -> Lanes:
        row, peak, log_mass = unpacked(builder, scored_row)

        def load(stored: StoredRow) -> Any:
            return stored.lanes(index).to(DOUBLE).value

        logits = Lanes(builder, for_its_storage(context, builder, row, load))
        minus_log2_mass = builder.fmul(log_mass, DOUBLE(-_BITS_PER_NAT))
        gaps: Lanes = logits - peak
        return gaps.times_plus(bits_per_logit, minus_log2_mass)

    divergence = Accumulator(builder, DOUBLE, 0.0)
    sum_of_minima = Accumulator(builder, DOUBLE, 0.0)
    sum_of_p = Accumulator(builder, DOUBLE, 0.0)
    with each_index(builder, WORD(0), width, LANES) as index:
        log2_p = log2_probabilities(main, index)
        log2_q = log2_probabilities(other, index)
        p = log2_p.exp2()
        q = log2_q.exp2()
        terms_in_bits = p * (log2_p - log2_q)
        terms_in_bits = terms_in_bits.replaced(p.compare("==", 0.0), 0.0)
        # The terms q - p add up to nothing. But they cancel the rounding of the two masses, which
        # would swamp the divergence of a model from a close copy.
        divergence.lanes += terms_in_bits.times_plus(_NATS_PER_BIT, q - p)
        sum_of_minima.lanes += p.replaced(q.compare("<", p), q)
        sum_of_p.lanes += p
    overlap = builder.fdiv(sum_of_minima.total(), sum_of_p.total())
    return packed(builder, [divergence.total(), overlap])


@emitted_by(_emit_divergence)
def divergence_and_overlap(
    main: tuple[Row, float, float], other: tuple[Row, float, float], width: int, scale: float
) -> tuple[float, float]:
    """Return KL(p, q) and the sum of min(p, q). Each row comes with its peak and its log mass."""


def _emit_cut_divergence(
    context: Any, builder: Any, main: Any, other: Any, width: Any, cutoff: Any, floor: Any
) -> Any:
    """Work in float32, which rounds a hundredth as much as llama.cpp's stored logprobs do."""

    def logprobs(row_and_shift: Any, index: Any) -> Lanes:
        row, shift = unpacked(builder, row_and_shift)

        def load(stored: StoredRow) -> Any:
            return (stored.lanes(index) + shift).to(SINGLE).value

        return Lanes(builder, for_its_storage(context, builder, row, load))

    divergence = Accumulator(builder, SINGLE, 0.0)
    excess = Accumulator(builder, SINGLE, 0.0)
    floored_mass = Accumulator(builder, SINGLE, 0.0)
    with each_index(builder, WORD(0), width, LANES) as index:
        log_p = logprobs(main, index)
        log_q = logprobs(other, index)
        is_cut = log_p.compare("<=", cutoff)
        p = (log_p * _BITS_PER_NAT).exp2().replaced(is_cut, 0.0)
        q = (log_q * _BITS_PER_NAT).exp2()
        divergence.lanes += (p * (log_p - log_q)).replaced(is_cut, 0.0)
        excess.lanes += (p - q).at_least(0.0)
        floored_mass.lanes += p.replaced(log_q.compare(">", floor), 0.0)
    return packed(builder, [divergence.total(), excess.total(), floored_mass.total()])


@emitted_by(_emit_cut_divergence)
def cut_divergence(
    main: tuple[Row, float], other: tuple[Row, float], width: int, cutoff: float, floor: float
) -> tuple[float, float, float]:
    """Return three sums over the tokens whose log p is above `cutoff`.

    They are the sums of `p * log(p / q)`, of `max(p - q, 0)`, and of `p` where log q is at `floor`.
    Each row comes with the shift that turns its logits into logprobs.
    """
