"""This module turns sums over requests into the figures that people choose a setting by."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tokmill.base.array_types import I64
from tokmill.serving.figures import SettingFigures
from tokmill.serving.replay import METRICS

_UPPER_QUANTILE = 0.975  # of a two-sided interval of 95%


def terms(counts: I64) -> dict[str, np.ndarray]:
    """Return what each request adds to the sums that `figures` takes.

    `counts` has a row for each of METRICS.
    """
    by_metric = dict(zip(METRICS, counts, strict=True))
    # As integers, the sums of squares could overflow.
    tokens = by_metric["tokens"].astype(np.float64)
    steps = by_metric["steps"].astype(np.float64)
    return by_metric | {
        "replies": tokens > 0,
        "tokens_squared": tokens * tokens,
        "tokens_by_steps": tokens * steps,
        "steps_squared": steps * steps,
    }


def figures(
    spec: str,
    sums: Mapping[str, Any],
    *,
    drafts_by_length: Mapping[int, int],
    steps_by_size: Mapping[int, int],
    time: float,
    extrapolated: bool,
) -> SettingFigures:
    """Return the figures of one setting, as yet without a rank.

    `drafts_by_length` goes by accepted length, and `time` is in plain steps.
    """
    tokens = sums["tokens"]
    steps = sums["steps"]
    drafts = sums["drafts"]
    drafted = sums["drafted"]
    accepted = sums["accepted"]
    longest = max(drafts_by_length, default=-1)
    histogram = [drafts_by_length.get(length, 0) for length in range(longest + 1)]
    # For each length but the longest, so many drafts had more tokens accepted.
    drafts_beyond = (drafts - np.cumsum(histogram[:-1])).tolist()
    return SettingFigures(
        drafter=spec,
        tokens=tokens,
        steps=steps,
        drafts=drafts,
        drafted=drafted,
        accepted=accepted,
        tokens_per_step=_ratio(tokens, steps),
        tokens_per_step_interval=_tokens_per_step_interval(sums),
        estimated_speedup=_ratio(tokens, time),
        break_even_verify_cost=_ratio(tokens - steps, drafted),
        draft_share=_ratio(drafts, steps),
        wasted=drafted - accepted,
        accepted_lengths=histogram,
        acceptance_rate=_ratio(accepted, drafted),
        mean_acceptance_length=_ratio(drafts + accepted, drafts),
        acceptance_by_position=[count / drafts for count in drafts_beyond],
        steps_by_size={str(size): steps_by_size[size] for size in sorted(steps_by_size)},
        extrapolated=extrapolated,
    )


def _ratio(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator else None


def _tokens_per_step_interval(sums: Mapping[str, Any]) -> list[float] | None:
    """Return the 95% interval of a ratio of two means over replies, by the delta method."""
    replies = sums["replies"]
    if replies < 2:
        return None
    ratio = sums["tokens"] / sums["steps"]
    # This is the sum of `(tokens - ratio * steps) ** 2`. Rounding can take it below 0.
    squared_residuals = (
        sums["tokens_squared"]
        - 2 * ratio * sums["tokens_by_steps"]
        + ratio**2 * sums["steps_squared"]
    )
    standard_error = math.sqrt(max(0, squared_residuals) * replies / (replies - 1)) / sums["steps"]
    margin = student_quantile(replies - 1) * standard_error
    return [max(1.0, ratio - margin), ratio + margin]  # Every step gives at least one token.


def is_within_noise(differences: Sequence[float]) -> bool | None:
    """Say whether paired differences could have a mean of 0, at 95%. One is too few to say."""
    if len(differences) < 2:
        return None
    standard_error = statistics.stdev(differences) / math.sqrt(len(differences))
    margin = student_quantile(len(differences) - 1) * standard_error
    return abs(statistics.fmean(differences)) <= margin


def student_quantile(degrees: int) -> float:
    """Return the quantile of Student's t that a 95% interval needs.

    It is exact for one degree of freedom. For more it is Fisher's series, which is within 1%.
    """
    if degrees == 1:
        return math.tan(math.pi * (_UPPER_QUANTILE - 0.5))
    z = statistics.NormalDist().inv_cdf(_UPPER_QUANTILE)
    series = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return float(sum(term / degrees**power for power, term in enumerate(series)))
