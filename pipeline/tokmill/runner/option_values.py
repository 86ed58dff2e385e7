"""This module parses the values of `--group-by`, `--budget` and `--budget-for`."""

import contextlib
import decimal
from typing import NamedTuple

from tokmill.base.errors import quoted

PERIODS = ("hour", "day", "week", "month")

_MOST_DIGITS = 30  # before or after the point of a budget's limit


class GroupBy(NamedTuple):
    label: str  # as the user wrote it, but with the period in lower case
    column: str
    period: str | None

    @classmethod
    def parse(cls, text: str) -> "GroupBy":
        column, _, period = text.rpartition(":")
        period = period.lower()
        if column and period in PERIODS:
            return cls(f"{column}:{period}", column, period)
        return cls(text, text, None)

    def __str__(self) -> str:
        return self.label


class Budget(NamedTuple):
    name: str  # of a total or a mean
    limit: decimal.Decimal
    is_least: bool = False  # whether the limit is a floor, and not a ceiling

    @property
    def target(self) -> tuple[str, bool]:
        """A group's own budget replaces the common one that has the same target."""
        return self.name, self.is_least

    def is_broken_by(self, value: float) -> bool:
        return value < self.limit if self.is_least else value > self.limit

    @classmethod
    def parse(cls, text: str) -> "Budget":
        """Parse `METRIC=NUMBER` or `METRIC<=NUMBER` for a ceiling, or `METRIC>=NUMBER`."""
        before_equals, _, number = text.partition("=")
        metric = "".join(before_equals.removesuffix("<").split())
        with contextlib.suppress(decimal.InvalidOperation):
            limit = decimal.Decimal(number)
            if limit.is_finite() and limit >= 0 and abs(limit.adjusted()) < _MOST_DIGITS:
                return cls(metric.removesuffix(">"), limit, is_least=metric.endswith(">"))
        raise ValueError(f"takes METRIC=NUMBER, as in tokens=5e6, not {quoted(text)}")

    def __str__(self) -> str:
        operator = ">=" if self.is_least else "="
        return f"{self.name}{operator}{self.limit:f}"


class GroupBudget(NamedTuple):
    """This is the budget of the one group that has this value in this column."""

    column: str
    value: str
    budget: Budget

    @classmethod
    def parse(cls, text: str) -> "GroupBudget":
        group, _, budget = text.strip().rpartition(" ")
        column, equals, value = group.partition("=")
        if not (column and equals):
            raise ValueError(
                "takes COL=VALUE and METRIC=NUMBER together, as in 'team=red tokens=5e6', "
                f"not {quoted(text)}"
            )
        return cls(column.strip(), value.strip(), Budget.parse(budget))

    def __str__(self) -> str:
        return f"{self.column}={self.value} {self.budget}"
