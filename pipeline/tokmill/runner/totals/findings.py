"""This module holds one group's figure against one budget."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tokmill.runner.metrics import Metrics
from tokmill.runner.option_values import Budget
from tokmill.runner.totals.budgets import OUTDATED, gauges_of
from tokmill.runner.totals.summary import CheckedBudget, Overrun

Key = dict[str, Any]  # a group's value in each column that its budgets apply by
Sums = Mapping[str, Any]


@dataclass(slots=True)
class Finding:
    """A finding says how a group stands against a budget, whatever earlier runs have reported."""

    budget: Budget
    key: Key
    value: Any  # None if there is none, as for a mean of no rows
    unknown: dict[str, int]  # the rows that are missing from the value, by the total that has them
    may_lack: Any = 0  # so much more may belong to the value
    counted_rows: int = 0
    is_held_to_limit: bool = True  # If not, only its unknown rows can fail it.
    is_undated: bool = False  # It is of the rows that are in none of the budget's periods.

    @classmethod
    def of(cls, budget: Budget, key: Key, sums: Sums, metrics: Metrics) -> "Finding":
        name = budget.name
        mean = metrics.means.get(name)
        lacking = metrics.may_lack.get(name)
        uncounted_rows = sum(sums.get(kind, 0) for kind in ("null_rows", "duplicate_rows"))
        return cls(
            budget,
            key,
            value=mean.of(sums) if mean else sums[name],
            unknown={kind: sums[kind] for kind in unknown_kinds(name, metrics) if sums.get(kind)},
            may_lack=sums.get(lacking, 0) if lacking else 0,
            counted_rows=sums.get("rows", 0) - uncounted_rows,
        )

    @property
    def breaks_limit(self) -> bool:
        """NaN is not within a budget, nor is a mean of nothing."""
        if not self.is_held_to_limit:
            return False
        if self.value is None or math.isnan(self.value):
            return True
        is_broken_by = self.budget.is_broken_by
        return is_broken_by(self.value) or is_broken_by(self.value + self.may_lack)

    @property
    def is_kept(self) -> bool:
        return not (self.unknown or self.breaks_limit)

    def overrun(self, metrics: Metrics) -> Overrun:
        budget = self.budget
        overrun = Overrun(
            metric=budget.name,
            limit=budget.limit,
            value=trimmed(self.value),
            unknown_rows=sum(self.unknown.values()),
            key=self.key,
        )
        if metrics.means and budget.name not in gauges_of(metrics):
            overrun.kind = "mean" if budget.name in metrics.means else "sum"
        if budget.is_least:
            overrun.is_least = True
        if self.may_lack and self.breaks_limit and not budget.is_broken_by(self.value):
            overrun.may_reach = trimmed(Decimal(str(self.value + self.may_lack)))
        return overrun

    def checked(self, *, has_failed: bool) -> CheckedBudget:
        name, limit, is_least = self.budget
        return CheckedBudget(name, limit, is_least, self.key, trimmed(self.value), has_failed)


def unknown_kinds(name: str, metrics: Metrics) -> tuple[str, ...]:
    """Return the totals that count the rows which are missing from this figure."""
    return (OUTDATED + name, *metrics.unknown_if(name))


def trimmed(value: Any) -> Any:
    """Drop the zeros that end the fraction of a Decimal. Return any other value as it is."""
    if not isinstance(value, Decimal):
        return value
    digits = f"{value:f}"
    return Decimal(digits.rstrip("0")) if "." in digits else value
