"""The values of `--group-by`, `--budget` and `--budget-for`, and how they are spelt."""

import contextlib
import decimal
from typing import NamedTuple

from tokmill.base.errors import quoted

PERIODS = ("hour", "day", "week", "month")

_MOST_DIGITS = 30


class GroupBy(NamedTuple):
    label: str  # as the user wrote it
    column: str
    period: str | None

    @classmethod
    def parse(cls, text: str) -> "GroupBy":
        column, _, period = text.rpartition(":")
        if column and period.lower() in PERIODS:
            return cls(f"{column}:{period.lower()}", column, period.lower())
        return cls(text, text, None)


class Budget(NamedTuple):
    metric: str  # ends in ">" for a least value, so that a metric can have one of each
    limit: decimal.Decimal

    @property
    def name(self) -> str:
        return self.metric.removesuffix(">")

    @property
    def is_least(self) -> bool:
        return self.metric.endswith(">")

    def is_broken_by(self, value: float) -> bool:
        return value < self.limit if self.is_least else value > self.limit

    @classmethod
    def parse(cls, text: str) -> "Budget":
        metric, _, value = text.partition("=")
        with contextlib.suppress(decimal.InvalidOperation):
            limit = decimal.Decimal(value)
            if limit.is_finite() and limit >= 0 and abs(limit.adjusted()) < _MOST_DIGITS:
                return cls("".join(metric.removesuffix("<").split()), limit)
        raise ValueError(f"takes METRIC=NUMBER, as in tokens=5e6, not {quoted(text)}")


class OwnBudget(NamedTuple):
    """One group's limit."""

    column: str
    value: str
    budget: Budget

    @classmethod
    def parse(cls, text: str) -> "OwnBudget":
        group, _, budget = text.strip().rpartition(" ")
        column, equals, value = group.partition("=")
        if not (column and equals):
            raise ValueError(f"takes COL=VALUE METRIC=NUMBER, not {quoted(text)}")
        return cls(column.strip(), value.strip(), Budget.parse(budget))
