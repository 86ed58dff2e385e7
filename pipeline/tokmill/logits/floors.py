"""Rows of logprobs that were stored with a floor, as llama.cpp stores them.

Every token more than 16 nats below the best was raised to that level. So the row adds up to more
than 1, by as much as 3% in a large vocabulary, and a softmax would shift every logprob. They are
taken as they stand, and one at the floor is only an upper bound.
"""

import math
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import F64, I64
from tokmill.jit.kernel import entry_point
from tokmill.logits import kernels, scoring
from tokmill.logits.blocks import count_above, cut_divergence, lowest_of
from tokmill.logits.kernels import LogitRows, Scores, can_compare, row_of
from tokmill.logits.scoring import Comparison

_DEPTH = 16 - 1e-3  # less the rounding of float32
_CUTOFF = -16.0  # llama.cpp's KL leaves out the tokens whose base logprob is no higher


class Floors(NamedTuple):
    levels: F64  # -inf for a row that reaches no floor
    has_token: np.ndarray  # whether the row's own token lies at it
    least_mass: F64  # of the tokens above it, which is at most 1 in a sound row
    most_mass: F64  # of all, which is at least 1


@entry_point
def find_lowest(rows: LogitRows, lowest: F64, counts: I64) -> None:
    """Each row's lowest finite logit, and how many are no higher."""
    for number in range(len(lowest)):
        row, width = row_of(rows, number), rows.widths[number]
        lowest[number] = lowest_of(row, 0, width)
        counts[number] = width - count_above(row, 0, width, lowest[number])


def take_as_stored(rows: LogitRows, scores: Scores) -> Floors:
    """Undo the softmax in `scores`. For the entropy, the tokens at the floor share evenly what
    the others leave of 1."""
    lowest, counts = np.zeros(len(rows.widths)), np.zeros(len(rows.widths), np.int64)
    find_lowest(rows, lowest, counts)
    is_scored = scores.status == kernels.SCORED
    peak, lowest = np.where(is_scored, scores.peak, 0), np.where(is_scored, lowest, 0)
    log_sum, counts = peak + scores.log_mass, counts * (peak - lowest >= _DEPTH)
    whole, at_floor = np.exp(log_sum.clip(max=99)), counts * np.exp(lowest.clip(max=99))
    rest = (1 - (whole - at_floor)).clip(0, at_floor)
    each = np.where(rest > 0, rest / np.maximum(counts, 1), 1)
    entropy = whole * (scores.entropy - log_sum) + at_floor * lowest - rest * np.log(each)

    scores.entropy[:] = entropy.clip(0)
    scores.logprob[:] += log_sum
    scores.top_logprobs[:] += np.repeat(log_sum, np.diff(scores.top_offsets))
    scores.log_mass[:] = -peak
    levels = np.where(counts > 0, lowest, -math.inf)
    return Floors(levels, scores.logprob < levels + 1e-6, whole - at_floor, whole)


@entry_point
def compare_rows(
    main: LogitRows, p: Scores, other: LogitRows, q: Scores, floors: F64, sums: F64
) -> None:
    """The three sums of `cut_divergence` for each row."""
    for n in range(len(floors)):
        if can_compare(main, p, other, q, n):
            sums[3 * n], sums[3 * n + 1], sums[3 * n + 2] = cut_divergence(
                (row_of(main, n), -p.peak[n] - p.log_mass[n]),
                (row_of(other, n), -q.peak[n] - q.log_mass[n]),
                main.widths[n],
                _CUTOFF,
                floors[n],
            )


def compare(
    main: LogitRows, p: Scores, other: LogitRows, q: Scores, floors: Floors | None
) -> tuple[Comparison, F64]:
    """As `llama-perplexity` does, whose KL can be just below 0. Also gives the probability that
    `p` puts on the tokens at the other's `floors`, whose terms of the KL are too low."""
    sums = np.zeros((len(p.status), 3))
    levels = floors.levels if floors else np.full(len(sums), -math.inf)
    compare_rows(main, p, other, q, levels, sums)
    kl, excess, hidden = sums.T.copy()
    agree = scoring.best_ids(p) == scoring.best_ids(q)
    return Comparison(kl, agree, (1 - excess).clip(0)), hidden
