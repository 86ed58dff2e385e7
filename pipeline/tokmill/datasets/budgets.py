"""`--budget` and `--budget-per`."""

import decimal
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tokmill.datasets import tally
from tokmill.datasets.errors import UsageError
from tokmill.datasets.grouping import GroupBy


class Budget(NamedTuple):
    metric: str
    limit: decimal.Decimal

    @classmethod
    def parse(cls, text: str) -> "Budget":
        metric, _, value = text.partition("=")
        try:
            if (limit := decimal.Decimal(value)).is_finite() and limit >= 0:
                return cls(metric.strip(), limit)
        except decimal.InvalidOperation:
            pass
        raise UsageError(f"--budget takes METRIC=NUMBER, as in tokens=5e6, not {text!r}.")


def budget_groups(names: Sequence[str], group_by: Sequence[GroupBy]) -> list[GroupBy]:
    """The `--group-by` columns that `--budget-per` names, with or without their period."""
    chosen = []
    for name in names:
        matches = [group for group in group_by if group == GroupBy.parse(name)]
        matches = matches or [group for group in group_by if group.column == name]
        if len(matches) != 1:
            labels = ", ".join(group.label for group in group_by) or "none"
            raise UsageError(f"--budget-per {name} must be one --group-by column. Given: {labels}.")
        chosen += matches
    return list(dict.fromkeys(chosen))


def exceeded(
    groups: pa.Table, budgets: Sequence[Budget], per: Sequence[GroupBy], gaps: Mapping[str, str]
) -> list[dict[str, Any]]:
    """An entry for each budget and group that is over. Of days or months, the latest counts."""
    rows: list[Any] = tally.rows_of(tally.regrouped(groups, [group.label for group in per]))
    for label in (group.label for group in per if group.period):
        latest = max(filter(None, (key[label] for key, _ in rows)), default=None)
        rows = [(key, sums) for key, sums in rows if key[label] == latest]
    over = []
    for key, sums in rows:
        for metric, limit in budgets:
            value, unknown = sums[metric], sums[gaps[metric]] if metric in gaps else 0
            if unknown or value != value or value > limit:  # NaN is not within a budget either
                entry = {"metric": metric, "limit": limit, "value": value, "unknown_rows": unknown}
                over.append(entry | {"key": key})
    return over
