"""From sums over requests to the figures that people choose a setting by."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tokmill.base.array_types import I64
from tokmill.serving.replay import METRICS

_UPPER_QUANTILE = 0.975


def terms(counts: I64) -> dict[str, np.ndarray]:
    """What each request adds to the sums that `figures` takes. `counts` is by metric."""
    tokens, steps = counts[:2].astype(np.float64)  # squares could overflow an integer's sum
    return dict(zip(METRICS, counts, strict=True)) | {
        "replies": tokens > 0,
        "tokens_squared": tokens * tokens,
        "tokens_by_steps": tokens * steps,
        "steps_squared": steps * steps,
    }


def figures(sums: Mapping[str, Any], lengths: Mapping[int, int], time: float) -> dict[str, Any]:
    """`lengths` counts the drafts by accepted length, and `time` is in plain steps. A rate of
    nothing is None."""
    tokens, steps, drafts, drafted, accepted = (sums[metric] for metric in METRICS)
    histogram = [lengths.get(length, 0) for length in range(max(lengths, default=-1) + 1)]
    with_more = (drafts - np.cumsum(histogram[:-1])).tolist()
    return {metric: sums[metric] for metric in METRICS} | {
        "tokens_per_step": _ratio(tokens, steps),
        "tokens_per_step_interval": _interval(sums),
        "estimated_speedup": _ratio(tokens, time),
        "break_even_verify_cost": _ratio(tokens - steps, drafted),
        "draft_share": _ratio(drafts, steps),
        "wasted": drafted - accepted,
        "accepted_lengths": histogram,
        # These three are vLLM's, and leave out the steps with no draft.
        "acceptance_rate": _ratio(accepted, drafted),
        "mean_acceptance_length": _ratio(drafts + accepted, drafts),
        "acceptance_by_position": [count / drafts for count in with_more],
    }


def _ratio(above: float, below: float) -> float | None:
    return above / below if below else None


def _interval(sums: Mapping[str, Any]) -> list[float] | None:
    """95% for tokens per step, as a ratio of two means over requests, by the delta method."""
    if (replies := sums["replies"]) < 2:
        return None
    ratio = sums["tokens"] / sums["steps"]
    residuals = (
        sums["tokens_squared"]
        - 2 * ratio * sums["tokens_by_steps"]
        + ratio**2 * sums["steps_squared"]
    )
    error = math.sqrt(max(0, residuals) * replies / (replies - 1)) / sums["steps"]
    margin = student_quantile(replies - 1) * error
    return [max(1.0, ratio - margin), ratio + margin]


def is_within_noise(differences: Sequence[float]) -> bool | None:
    """Whether paired differences could have the mean 0, at 95%. None if there are too few."""
    if len(differences) < 2:
        return None
    error = statistics.stdev(differences) / math.sqrt(len(differences))
    return abs(statistics.fmean(differences)) <= student_quantile(len(differences) - 1) * error


def student_quantile(degrees: int) -> float:
    """Of Student's t, for a 95% interval: exact for one degree, then Fisher's series to 1%."""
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
