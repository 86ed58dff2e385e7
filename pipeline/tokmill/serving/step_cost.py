"""What a step costs, by the number of tokens in it. `--help` imports this, so it is light."""

import bisect
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

ASSUMED_VERIFY_COST = 0.05
_EXAMPLE = "such as 1=26,2=54,9=169 (tokens in a step = its time)"


class StepCost(NamedTuple):
    """A line through some points. A step verifies its draft and one token more."""

    sizes: tuple[int, ...]  # rising from 1
    times: tuple[float, ...]  # in any unit

    @classmethod
    def linear(cls, verify_cost: float) -> "StepCost":
        return cls((1, 2), (1.0, 1.0 + verify_cost))

    @property
    def points(self) -> dict[str, float]:
        """As JSON has them."""
        return dict(zip(map(str, self.sizes), self.times, strict=True))

    def of(self, size: int) -> float:
        """In plain steps. Past the last point the line goes on, but never downhill."""
        sizes, times = self
        after = min(bisect.bisect_right(sizes, size), len(sizes) - 1)
        slope = (times[after] - times[after - 1]) / (sizes[after] - sizes[after - 1])
        if size > sizes[-1] and slope < 0:
            slope = max(0.0, (times[-1] - times[0]) / (sizes[-1] - 1))
        return (times[after] + slope * (size - sizes[after])) / times[0]

    def total(self, steps_by_size: Mapping[int, int]) -> float:
        return math.fsum(steps * self.of(size) for size, steps in steps_by_size.items())


class Costs(NamedTuple):
    """All that turns a replay into a speed-up."""

    step: StepCost
    is_curve: bool  # measured at each of its points; else a straight line, which has no end
    draft_model: float  # one of its steps, in plain steps of the main model

    @property
    def longest_known_draft(self) -> float:
        return self.step.sizes[-1] - 1 if self.is_curve else math.inf

    def time(self, steps_by_size: Mapping[int, int], *, has_draft_model: bool) -> float:
        drafted = sum((size - 1) * steps for size, steps in steps_by_size.items())
        return self.step.total(steps_by_size) + self.draft_model * drafted * has_draft_model


def parse_step_cost(given: Any) -> StepCost:
    """From text, or from a mapping. The ValueError completes "--step-cost ..."."""
    if isinstance(given, Mapping):
        given = ",".join(f"{size}={time}" for size, time in given.items())
    points: dict[int, float] = {}
    for point in filter(str.strip, str(given).split(",")):
        spelt_size, _, spelt_time = point.partition("=")
        try:
            size, time = int(spelt_size), float(spelt_time)
        except ValueError:
            raise ValueError(f"takes points {_EXAMPLE}, not {point.strip()!r}") from None
        if not (1 <= size <= 10**6 and 1e-12 <= time <= 1e12):
            raise ValueError(f"needs a size of 1 or more and a time above 0, not {point.strip()!r}")
        if points.setdefault(size, time) != time:
            raise ValueError(f"has two times for a step of {size} tokens")
    if 1 not in points or len(points) < 2:
        raise ValueError(f"needs the time of a step of 1 token and of a larger one, {_EXAMPLE}")
    return StepCost(*zip(*sorted(points.items()), strict=True))
