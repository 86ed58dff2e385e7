"""What kernels do to a stretch of a row of logits, many lanes at a time.

A stretch starts at a multiple of LANES, and stops at one or at the row's end. A logit to
compare with is one of the row's own, or -inf, so that the row's type holds it exactly.
"""

import functools
import math
from typing import Any, TypeAlias

from llvmlite import ir

from tokmill.base.array_types import U8
from tokmill.jit.emitting import WORD, call_llvm, emitted_by, packed, unpacked, variable
from tokmill.logits.lanes import (
    DOUBLE,
    LANES,
    SINGLE,
    Lanes,
    Running,
    StoredRow,
    each_vector,
    filled,
    for_its_storage,
)

Row: TypeAlias = tuple[U8, int]  # its bytes, and their storage

BLOCK = 1024  # logits; few enough to stay in the first cache, and to be summed as float32

_LOG2_E = math.log2(math.e)
_CACHE_LINE = 64
_PREFETCH_BYTES = 8192


@emitted_by(lambda c, b, row, index: for_its_storage(c, b, row, lambda stored: stored.one(index)))
def logit_at(row: Row, index: int) -> float:
    """One logit, exactly."""


def _bits(stored: StoredRow, builder: Any, index: Any, relation: str, logit: Any) -> Any:
    bits = builder.bitcast(stored.lanes(index).test(relation, logit), ir.IntType(LANES))
    return builder.zext(bits, WORD)


@emitted_by(lambda c, b, row, i, x: for_its_storage(c, b, row, lambda s: _bits(s, b, i, ">=", x)))
def lanes_at_least(row: Row, index: int, logit: float) -> int:
    """A mask with bit `i` set where `row[index + i] >= logit`. Past its end a row has -inf."""


def _emit_count(
    context: Any, builder: Any, row: Any, start: Any, stop: Any, logit: Any, *, relation: str
) -> Any:
    def count(stored: StoredRow) -> Any:
        total = variable(builder, WORD(0))
        with each_vector(builder, start, stop) as index:
            found = builder.ctpop(_bits(stored, builder, index, relation, logit))
            builder.store(builder.add(builder.load(total), found), total)
        return builder.load(total)

    return for_its_storage(context, builder, row, count)


@emitted_by(functools.partial(_emit_count, relation=">"))
def count_above(row: Row, start: int, stop: int, logit: float) -> int:
    """How many logits are higher."""


@emitted_by(functools.partial(_emit_count, relation=">="))
def count_at_least(row: Row, start: int, stop: int, logit: float) -> int:
    """How many logits are higher or equal. The stretch must hold whole vectors."""


def _emit_peak(context: Any, builder: Any, row: Any, start: Any, stop: Any) -> Any:
    def peak(stored: StoredRow) -> Any:
        highest = Running(filled(builder, stored.element, -math.inf))
        with each_vector(builder, start, stop) as index:
            highest.lanes = highest.lanes.at_least(stored.lanes(index))
        return highest.lanes.folded(Lanes.at_least)

    return for_its_storage(context, builder, row, peak)


@emitted_by(_emit_peak)
def peak_of(row: Row, start: int, stop: int) -> float:
    """The highest logit that is not NaN."""


def _emit_lowest(context: Any, builder: Any, row: Any, start: Any, stop: Any) -> Any:
    def lowest(stored: StoredRow) -> Any:
        negated = Running(filled(builder, stored.element, -math.inf))
        with each_vector(builder, start, stop) as index:
            lanes = stored.lanes(index) * -1.0
            finite = lanes.replaced(lanes.test("==", math.inf), -math.inf)
            negated.lanes = negated.lanes.at_least(finite)
        return builder.fneg(negated.lanes.folded(Lanes.at_least))

    return for_its_storage(context, builder, row, lowest)


@emitted_by(_emit_lowest)
def lowest_of(row: Row, start: int, stop: int) -> float:
    """The lowest logit that is neither masked nor NaN."""


def _prefetch_ahead(builder: Any, stored: StoredRow, index: Any) -> None:
    """Memory fetches the next blocks during this one's arithmetic. Any address is harmless."""
    read, second_cache, data = map(ir.IntType(32), (0, 2, 1))
    for line in range(0, LANES * stored.item_size, _CACHE_LINE):
        ahead = builder.gep(stored.address(index), [WORD(_PREFETCH_BYTES + line)])
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), ahead, read, second_cache, data)


def _emit_weights(
    context: Any, builder: Any, row: Any, start: Any, stop: Any, origin: Any, scale: Any
) -> Any:
    bits_per_logit = builder.fmul(scale, DOUBLE(_LOG2_E))

    def sums(stored: StoredRow) -> Any:
        mass, moment = (Running(filled(builder, SINGLE, 0.0)) for _ in range(2))
        with each_vector(builder, start, stop) as index:
            _prefetch_ahead(builder, stored, index)
            bits = ((stored.lanes(index) - origin) * bits_per_logit).to(SINGLE)
            bits = bits.at_least(-127.0)  # so that a masked token's moment is not 0 * inf
            weights = bits.exp2()
            mass.lanes += weights
            moment.lanes = weights.times_plus(bits, moment.lanes)
        in_nats = builder.fmul(moment.total(), DOUBLE(math.log(2)))
        return packed(builder, [mass.total(), in_nats])

    return for_its_storage(context, builder, row, sums)


@emitted_by(_emit_weights)
def weights_of(row: Row, start: int, stop: int, origin: float, scale: float) -> tuple[float, float]:
    """The sums of `exp(x)` and `x * exp(x)`, for `x = (logit - origin) * scale <= 0`. NaN stays."""


def _emit_divergence(
    context: Any, builder: Any, main: Any, other: Any, width: Any, scale: Any
) -> Any:
    bits_per_logit = builder.fmul(scale, DOUBLE(_LOG2_E))

    def log2_probabilities(softmax: Any, index: Any) -> Lanes:
        row, peak, log_mass = unpacked(builder, softmax)
        logits = for_its_storage(context, builder, row, lambda s: s.lanes(index).to(DOUBLE).value)
        shift = builder.fmul(log_mass, DOUBLE(-_LOG2_E))
        gaps: Lanes = Lanes(builder, logits) - peak
        return gaps.times_plus(bits_per_logit, shift)

    divergence, shared, whole = (Running(filled(builder, DOUBLE, 0.0)) for _ in range(3))
    with each_vector(builder, WORD(0), width) as index:
        log_p, log_q = log2_probabilities(main, index), log2_probabilities(other, index)
        p, q = log_p.exp2(), log_q.exp2()
        surprise = (p * (log_p - log_q)).replaced(p.test("==", 0.0), 0.0)
        # The terms q - p add up to nothing, and cancel the rounding of the two masses, which
        # would swamp the divergence of a model from a close copy.
        divergence.lanes += surprise.times_plus(math.log(2), q - p)
        shared.lanes += p.replaced(q.test("<", p), q)
        whole.lanes += p
    overlap = builder.fdiv(shared.total(), whole.total())
    return packed(builder, [divergence.total(), overlap])


@emitted_by(_emit_divergence)
def divergence_and_overlap(
    main: tuple[Row, float, float], other: tuple[Row, float, float], width: int, scale: float
) -> tuple[float, float]:
    """KL(p, q) and the sum of min(p, q), of two rows that come with their peak and log mass."""


def _emit_cut_divergence(
    context: Any, builder: Any, main: Any, other: Any, width: Any, cutoff: Any, floor: Any
) -> Any:
    """In float32, whose rounding is a hundredth of that of the logprobs that this is for."""

    def logprobs(shifted: Any, index: Any) -> Lanes:
        row, shift = unpacked(builder, shifted)
        added = for_its_storage(
            context, builder, row, lambda s: (s.lanes(index) + shift).to(SINGLE).value
        )
        return Lanes(builder, added)

    divergence, excess, hidden = (Running(filled(builder, SINGLE, 0.0)) for _ in range(3))
    with each_vector(builder, WORD(0), width) as index:
        log_p, log_q = logprobs(main, index), logprobs(other, index)
        is_cut = log_p.test("<=", cutoff)
        p, q = (log_p * _LOG2_E).exp2().replaced(is_cut, 0.0), (log_q * _LOG2_E).exp2()
        divergence.lanes += (p * (log_p - log_q)).replaced(is_cut, 0.0)
        excess.lanes += (p - q).at_least(0.0)
        hidden.lanes += p.replaced(log_q.test(">", floor), 0.0)
    return packed(builder, [one.total() for one in (divergence, excess, hidden)])


@emitted_by(_emit_cut_divergence)
def cut_divergence(
    main: tuple[Row, float], other: tuple[Row, float], width: int, cutoff: float, floor: float
) -> tuple[float, float, float]:
    """Over the tokens with log p above `cutoff`, the sums of p log(p / q), of what p exceeds q by,
    and of p where log q is at `floor`. A row comes with what turns its logits into logprobs."""
