"""This module says what a step costs, by the number of tokens in it.

A step verifies its draft and one token more, so a *plain* step, with no draft, has the size 1.
`--help` imports this module, so it imports nothing heavy.
"""

import bisect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

ASSUMED_VERIFY_COST = 0.05

_LARGEST_SIZE = 10**6
_LEAST_TIME = 1e-12
_MOST_TIME = 1e12
_EXAMPLE = "as in 1=26,2=54,9=169"


class StepCost(NamedTuple):
    """The time of a step is read off straight lines between these points."""

    sizes: tuple[int, ...]  # rising from 1
    times: tuple[float, ...]  # in any unit

    @classmethod
    def linear(cls, verify_cost: float) -> "StepCost":
        """Return the line on which each drafted token adds this share of a plain step."""
        return cls(sizes=(1, 2), times=(1.0, 1.0 + verify_cost))

    @property
    def points(self) -> dict[str, float]:
        """These are the times by size, in the form that JSON stores."""
        return {str(size): time for size, time in zip(self.sizes, self.times, strict=True)}

    def of(self, size: int) -> float:
        """Return the time of a step of that size, in plain steps.

        Past the last point the last line goes on. If that line falls, the slope of the whole curve
        is used instead, and never less than 0.
        """
        sizes, times = self
        right = min(bisect.bisect_right(sizes, size), len(sizes) - 1)
        left = right - 1
        slope = (times[right] - times[left]) / (sizes[right] - sizes[left])
        if size > sizes[-1] and slope < 0:
            slope = max(0.0, (times[-1] - times[0]) / (sizes[-1] - sizes[0]))
        time = times[right] + slope * (size - sizes[right])
        return time / times[0]

    def total(self, steps_by_size: Mapping[int, int]) -> float:
        return math.fsum(steps * self.of(size) for size, steps in steps_by_size.items())


class ReplayCosts(NamedTuple):
    """These costs turn the steps of a replay into a time, and so into a speed-up."""

    step: StepCost
    is_curve: bool  # whether `step` was measured; if not, it is a straight line with no end
    draft_model: float  # the time of a draft model's step, in plain steps of the main model

    @property
    def longest_known_draft(self) -> float:
        """The cost of any longer draft than this is extrapolated."""
        if self.is_curve:
            return self.step.sizes[-1] - 1
        return math.inf

    def time(self, steps_by_size: Mapping[int, int], *, has_draft_model: bool) -> float:
        """Return the time of these steps, in plain steps."""
        time = self.step.total(steps_by_size)
        if has_draft_model:
            drafted = sum((size - 1) * steps for size, steps in steps_by_size.items())
            time += self.draft_model * drafted
        return time


def parse_step_cost(given: Any) -> StepCost:
    """Read points from text or a mapping. A ValueError's message goes after "--step-cost"."""
    if isinstance(given, Mapping):
        given = ",".join(f"{size}={time}" for size, time in given.items())
    times_by_size: dict[int, float] = {}
    for point in str(given).split(","):
        if not point.strip():
            continue
        size, time = _parse_point(point.strip())
        if size in times_by_size and times_by_size[size] != time:
            raise ValueError(
                f"gives two different times for the step size {size}: "
                f"{times_by_size[size]:g} and {time:g}"
            )
        times_by_size[size] = time
    if 1 not in times_by_size or len(times_by_size) < 2:
        raise ValueError(f"needs the time of a step of 1 token and of a larger one, {_EXAMPLE}")
    sizes = tuple(sorted(times_by_size))
    return StepCost(sizes, tuple(times_by_size[size] for size in sizes))


def _parse_point(point: str) -> tuple[int, float]:
    size_text, _, time_text = point.partition("=")
    try:
        size = int(size_text)
        time = float(time_text)
    except ValueError:
        raise ValueError(
            f"takes TOKENS=TIME for each size of step, {_EXAMPLE}, not {point!r}"
        ) from None
    if not (1 <= size <= _LARGEST_SIZE and _LEAST_TIME <= time <= _MOST_TIME):
        raise ValueError(
            f"takes steps of 1 to {_LARGEST_SIZE:,} tokens, and times from {_LEAST_TIME:g} to "
            f"{_MOST_TIME:g}, not {point!r}"
        )
    return size, time
