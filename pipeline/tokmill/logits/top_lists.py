"""Rows that hold only their best tokens: telling them from a vocabulary, and what they bound.

The *tail* of such a row is the probability of all the tokens that it does not list.
"""

import math
from collections.abc import Iterable

import numpy as np

from tokmill.base.array_types import F64, I64
from tokmill.logits import kernels
from tokmill.logits.kernels import LogitRows, Scores

_ROUNDING = 0.02  # of the sum of probabilities whose logs were stored as bfloat16
_LEAST_TAIL = 1e-3
_LEAST_MASS = 0.05  # logits that are all negative, as GPT-2's are, add up to far less
_SORTED_BY_CHANCE = 8  # logits; a wider row is not
_LEAST_ODDS = math.log(700)  # against chance, for a verdict: as of one sorted row of five
_LOGGED_ROUNDING = 1e-5  # of a tail that is worked out from logged logprobs


def recognised(rows: LogitRows, scores: Scores, is_counted: np.ndarray) -> tuple[np.ndarray, bool]:
    """Which rows look like lists of the top K, and whether they all surely are.

    That takes logprobs that are sorted in every row, and fall short of 1 in some. `scores` are
    those at a temperature of 1.
    """
    is_falling = np.zeros(len(is_counted), np.uint8)
    kernels.find_falling(rows, is_falling)
    is_counted = is_counted & np.isin(scores.status, (kernels.SCORED, kernels.NO_SUCH_ID))
    is_sorted, mass = is_falling.view(bool), np.exp((scores.peak + scores.log_mass).clip(max=1))
    is_short = mass < 1 - np.where(is_sorted, _LEAST_TAIL, _ROUNDING)
    is_like = (is_short & (mass > _LEAST_MASS)) | (is_sorted & (rows.widths >= _SORTED_BY_CHANCE))
    is_sure = bool(
        (is_sorted & (mass < 1 + _ROUNDING))[is_counted].all()
        and is_short[is_counted].any()
        and sum(math.lgamma(width + 2) for width in rows.widths[is_counted]) > _LEAST_ODDS
    )
    return is_counted & (is_like | is_sure), is_sure


def entropy_bounds(
    known: F64, tail: F64, most: F64, unlisted: I64 | None
) -> tuple[F64, F64 | None]:
    """From the listed tokens' part of the entropy, where no other is more probable than `most`.

    The tail adds least when it lies on as few tokens as it can, and most when it is spread over
    all that are `unlisted`.
    """
    some = np.where(tail > 0, tail, 1)
    least = known - tail * np.log(np.minimum(some, most).clip(1e-300))
    if unlisted is None:
        return least, None
    return least, np.maximum(least, known - tail * np.log(some / unlisted.clip(1)))


def kl_at_least(pairs: Iterable[tuple[float, float]]) -> float:
    """From log p and log q of the tokens that both list. Merging all others into one token can
    only lower the KL. Each term has q - p added, which sums to 0 and keeps it from being negative.
    """
    total, p_tail, q_tail = 0.0, 1.0, 1.0
    for log_p, log_q in pairs:
        p, q = math.exp(log_p), math.exp(log_q)
        total, p_tail, q_tail = total + p * (log_p - log_q) + q - p, p_tail - p, q_tail - q
    # A tail is a difference of rounded numbers, so the two are given the benefit of that doubt.
    low, high = sorted((max(p_tail, 0), max(q_tail, 0)))
    if (low := low + _LOGGED_ROUNDING) < (high := high - _LOGGED_ROUNDING):
        p, q = (low, high) if p_tail < q_tail else (high, low)
        total += p * math.log(p / q) + q - p
    return max(total, 0.0)
