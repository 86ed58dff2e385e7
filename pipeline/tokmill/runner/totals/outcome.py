"""This module gathers what a run's checks of its budgets find, for the summary."""

import heapq
import math
from collections.abc import Iterable

from msgspec import UNSET

from tokmill.runner.metrics import Metrics
from tokmill.runner.option_values import Budget
from tokmill.runner.totals.findings import Finding
from tokmill.runner.totals.summary import (
    CheckedBudget,
    CheckedPeriods,
    EarlierOverruns,
    Overrun,
    Summary,
)

_LISTED_EARLIER_OVERRUNS = 10


class Outcome:
    """An outcome has the budgets that fail this run, and the faults that do not."""

    def __init__(self, metrics: Metrics, *, lists_kept: bool) -> None:
        self.checked: list[CheckedBudget] = []  # only if it `lists_kept`, since they can be many
        self.overruns: list[Overrun] = []
        self.periods: list[CheckedPeriods] = []
        self._metrics = metrics
        self._lists_kept = lists_kept
        self._earlier_count = 0
        self._furthest_earlier: list[tuple[float, int, Finding]] = []  # a heap

    def add(self, finding: Finding, *, has_failed: bool) -> None:
        if has_failed:
            self.overruns.append(finding.overrun(self._metrics))
        if self._lists_kept:
            self.checked.append(finding.checked(has_failed=has_failed))

    def add_periods(self, periods: CheckedPeriods) -> None:
        if periods not in self.periods:
            self.periods.append(periods)

    def add_earlier(self, finding: Finding) -> None:
        """Note a fault that does not fail this run."""
        self._earlier_count += 1
        heapq.heappush(self._furthest_earlier, (_excess(finding), self._earlier_count, finding))
        if len(self._furthest_earlier) > _LISTED_EARLIER_OVERRUNS:
            heapq.heappop(self._furthest_earlier)

    def fail_for_lost_inputs(self, all_budgets: Iterable[Budget]) -> None:
        """Fail every budget, since nothing shows what has been logged since the last run."""
        for budget in all_budgets:
            overrun = Finding(budget, {}, None, {}).overrun(self._metrics)
            overrun.is_input_gone = True
            self.overruns.append(overrun)
        self.checked = [checked._replace(has_failed=True) for checked in self.checked]

    def write_into(self, summary: Summary, *, were_reported: bool) -> None:
        summary.over_budget = self.overruns
        summary.checked_periods = self.periods or UNSET
        if self._earlier_count:
            furthest = [finding for *_, finding in sorted(self._furthest_earlier, reverse=True)]
            summary.earlier_overruns = EarlierOverruns(
                count=self._earlier_count,
                were_reported=were_reported,
                furthest=[finding.overrun(self._metrics) for finding in furthest],
            )


def _excess(finding: Finding) -> float:
    """Say how far a finding is beyond its limit, as a share of that."""
    if not finding.breaks_limit or finding.value is None or math.isnan(finding.value):
        return 0
    limit = float(finding.budget.limit)
    return abs(float(finding.value) - limit) / (limit or 1)
