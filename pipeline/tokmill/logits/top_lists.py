"""A *top list* is a row that holds only its best tokens, and not the whole vocabulary.

This module tells the two apart, and finds the bounds that a top list sets on the entropy and the
KL divergence. The *tail* of a top list is the probability of all the tokens that it leaves out.
"""

import math
from collections.abc import Iterable

import numpy as np

from tokmill.base.array_types import F64, I64
from tokmill.logits import kernels
from tokmill.logits.kernels import LogitRows, Scores

_MASS_ROUNDING = 0.02  # of a sum of probabilities whose logs were stored as bfloat16
_LEAST_TAIL = 1e-3  # that marks a sorted row as falling short of 1
_LEAST_MASS = 0.05  # logits that are all negative, as GPT-2's are, add up to far less
_TOO_WIDE_FOR_CHANCE = 8  # a row of this many logits is not sorted by chance
_LEAST_LOG_ODDS = math.log(700)  # against chance, to be sure. One sorted row of five suffices.
_LOGGED_TAIL_ROUNDING = 1e-5  # of a tail that is worked out from logged logprobs
_TINY = 1e-300  # stands for a probability of 0, so that its log is finite


def find_top_lists(
    rows: LogitRows, scores: Scores, is_counted: np.ndarray
) -> tuple[np.ndarray, bool]:
    """Return which of the counted rows look like top lists, and whether they all surely are.

    To be sure, the logprobs must be sorted in every row, and fall short of 1 in some. `scores`
    must be those at a temperature of 1.
    """
    is_falling = np.zeros(len(is_counted), np.uint8)
    kernels.find_falling(rows, is_falling)
    is_sorted = is_falling.view(bool)
    has_sound_logits = np.isin(scores.status, (kernels.SCORED, kernels.NO_SUCH_ID))
    is_counted = is_counted & has_sound_logits

    # This is the sum of a row's probabilities, if its values are logprobs.
    mass = np.exp((scores.peak + scores.log_mass).clip(max=1))
    is_short_of_1 = mass < 1 - np.where(is_sorted, _LEAST_TAIL, _MASS_ROUNDING)
    could_be_top_list = is_sorted & (mass < 1 + _MASS_ROUNDING)
    is_sure = bool(
        could_be_top_list[is_counted].all()
        and is_short_of_1[is_counted].any()
        and _log_odds_against_chance(rows.widths[is_counted]) > _LEAST_LOG_ODDS
    )
    if is_sure:
        return is_counted, True

    has_a_tail = is_short_of_1 & (mass > _LEAST_MASS)
    is_sorted_on_purpose = is_sorted & (rows.widths >= _TOO_WIDE_FOR_CHANCE)
    return is_counted & (has_a_tail | is_sorted_on_purpose), False


def _log_odds_against_chance(widths: I64) -> float:
    """Sum the log of `(width + 1)!`, which is taken as the odds against one sorted row."""
    return sum(math.lgamma(width + 2) for width in widths)


def entropy_bounds(
    known: F64, tail: F64, most: F64, unlisted: I64 | None
) -> tuple[F64, F64 | None]:
    """Return the least and the greatest entropy that each row can have.

    `known` is the listed tokens' part of the entropy, and no other token is more probable than
    `most`. The tail adds least when it lies on as few tokens as it can. It adds most when it is
    spread over all `unlisted` tokens, so there is no upper bound if their number is not known.
    """
    nonzero_tail = np.where(tail > 0, tail, 1)  # a tail of 0 adds nothing, whatever its log is
    largest_share = np.minimum(nonzero_tail, most).clip(min=_TINY)
    at_least = known - tail * np.log(largest_share)
    if unlisted is None:
        return at_least, None
    even_share = nonzero_tail / unlisted.clip(min=1)
    at_most = known - tail * np.log(even_share)
    return at_least, np.maximum(at_least, at_most)


def kl_at_least(pairs: Iterable[tuple[float, float]]) -> float:
    """Return a lower bound on KL(p, q), from log p and log q of the tokens that both list.

    All other tokens are merged into one, which can only lower the KL. Each term has q - p added.
    Those sum to 0, and keep every term from being negative.
    """
    total = 0.0
    p_tail = 1.0
    q_tail = 1.0
    for log_p, log_q in pairs:
        p = math.exp(log_p)
        q = math.exp(log_q)
        total = total + p * (log_p - log_q) + q - p
        p_tail -= p
        q_tail -= q

    # A tail is a difference of rounded numbers, so the two are moved as close together as that
    # rounding allows.
    smaller_tail = max(min(p_tail, q_tail), 0) + _LOGGED_TAIL_ROUNDING
    larger_tail = max(p_tail, q_tail, 0) - _LOGGED_TAIL_ROUNDING
    if smaller_tail < larger_tail:
        if p_tail < q_tail:
            total += _kl_term(p=smaller_tail, q=larger_tail)
        else:
            total += _kl_term(p=larger_tail, q=smaller_tail)
    return max(total, 0.0)


def _kl_term(p: float, q: float) -> float:
    return p * math.log(p / q) + q - p
