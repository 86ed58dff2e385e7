"""llama.cpp stores rows of logprobs with a *floor*, and this module scores and compares those.

Every token more than 16 nats below the best was raised to that level. So the row adds up to more
than 1, by as much as 3% in a large vocabulary, and a softmax would shift every logprob. The
logprobs are therefore taken as they stand, and one at the floor is only an upper bound.
"""

import math
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import F64, I64
from tokmill.jit.kernel import entry_point
from tokmill.logits import kernels, scoring
from tokmill.logits.blocks import count_above, cut_divergence, lowest_of
from tokmill.logits.kernels import LogitRows, Scores, can_compare, row_of
from tokmill.logits.scoring import ModelComparison

_FLOOR_DEPTH = 16 - 1e-3  # below the best token, less what float32 may lose in rounding
_CUTOFF = -16.0  # llama.cpp's KL leaves out the tokens whose base logprob is no higher
_LEVEL_TOLERANCE = 1e-6  # a logprob this close to the floor lies at it
_HIGHEST_LOG = 99  # the values of a damaged row are cut to this, so that `exp` stays finite


class Floors(NamedTuple):
    """Each array has a value for each row."""

    levels: F64  # the logprob of the floor, or -inf for a row that reaches none
    is_token_floored: np.ndarray  # whether the row's selected token lies at the floor
    least_mass: F64  # the probability of the tokens above the floor: at most 1 in a sound row
    most_mass: F64  # the probability of all tokens: at least 1 in a sound row


@entry_point
def find_lowest(rows: LogitRows, lowest: F64, counts: I64) -> None:
    """Each row's lowest finite logit, and how many are no higher."""
    for number in range(len(lowest)):
        row, width = row_of(rows, number), rows.widths[number]
        lowest[number] = lowest_of(row, 0, width)
        counts[number] = width - count_above(row, 0, width, lowest[number])


def take_as_stored(rows: LogitRows, scores: Scores) -> Floors:
    """Undo the softmax in `scores`, so that they hold the stored logprobs, and find the floors.

    For the entropy, the tokens at the floor share evenly what the others leave of 1.
    """
    lowest = np.zeros(len(rows.widths))
    count_at_lowest = np.zeros(len(rows.widths), np.int64)
    find_lowest(rows, lowest, count_at_lowest)
    is_scored = scores.status == kernels.SCORED
    peak = np.where(is_scored, scores.peak, 0)
    lowest = np.where(is_scored, lowest, 0)
    floored_count = np.where(peak - lowest >= _FLOOR_DEPTH, count_at_lowest, 0)

    log_total_mass = peak + scores.log_mass  # the softmax took this from every logprob
    total_mass = np.exp(log_total_mass.clip(max=_HIGHEST_LOG))
    floored_mass = floored_count * np.exp(lowest.clip(max=_HIGHEST_LOG))
    mass_above_floor = total_mass - floored_mass

    # Take the floored tokens' terms out of the entropy, and put them back with their even shares.
    stored_entropy = total_mass * (scores.entropy - log_total_mass)
    entropy_above_floor = stored_entropy + floored_mass * lowest
    left_over = (1 - mass_above_floor).clip(0, floored_mass)
    even_share = np.where(left_over > 0, left_over / np.maximum(floored_count, 1), 1)
    entropy = entropy_above_floor - left_over * np.log(even_share)

    scores.entropy[:] = entropy.clip(min=0)
    scores.logprob[:] += log_total_mass
    scores.top_logprobs[:] += np.repeat(log_total_mass, np.diff(scores.top_offsets))
    scores.log_mass[:] = -peak
    levels = np.where(floored_count > 0, lowest, -math.inf)
    return Floors(
        levels=levels,
        is_token_floored=scores.logprob < levels + _LEVEL_TOLERANCE,
        least_mass=mass_above_floor,
        most_mass=total_mass,
    )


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
    main: LogitRows,
    main_scores: Scores,
    other: LogitRows,
    other_scores: Scores,
    other_floors: Floors | None,
) -> tuple[ModelComparison, F64]:
    """Compare two models as `llama-perplexity` does, whose KL can be just below 0.

    Also return the probability that the main model puts on the tokens at the other's floor. Their
    terms of the KL are too low.
    """
    row_count = len(main_scores.status)
    levels = np.full(row_count, -math.inf) if other_floors is None else other_floors.levels
    sums = np.zeros((row_count, 3))
    compare_rows(main, main_scores, other, other_scores, levels, sums)
    kl, excess, floored_mass = sums.T.copy()
    top1_agree = scoring.best_ids(main_scores) == scoring.best_ids(other_scores)
    accept_prob = (1 - excess).clip(min=0)
    return ModelComparison(kl, top1_agree, accept_prob), floored_mass
