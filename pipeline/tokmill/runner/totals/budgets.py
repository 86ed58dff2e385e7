"""`--budget` and `--budget-per`."""

import datetime as dt
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from tokmill.runner.option_values import Budget, GroupBy
from tokmill.runner.totals import tally

_log = logging.getLogger(__name__)


def exceeded(
    groups: pa.Table,
    budgets: Sequence[Budget],
    per: Sequence[GroupBy],
    unknown_rows: Mapping[str, str],
) -> list[dict[str, Any]]:
    """An entry for each budget and group that is over. Of days or months, the latest counts."""
    rows: list[Any] = tally.rows_of(tally.regrouped(groups, [group.label for group in per]))
    for label in (group.label for group in per if group.period):
        rows = _of_the_latest(rows, label)
    over = []
    for key, sums in rows:
        for metric, limit in budgets:
            value, unknown = sums[metric], sums.get(unknown_rows.get(metric), 0)
            if unknown or value != value or value > limit:  # NaN is not within a budget either
                entry = {"metric": metric, "limit": limit, "value": value, "unknown_rows": unknown}
                over.append(entry | {"key": key})
    return over


def _of_the_latest(rows: list[Any], label: str) -> list[Any]:
    """A row from a clock that is ahead does not hide the latest real day: both are checked."""
    periods = {key[label] for key, _ in rows} - {None}
    if not periods:
        return rows
    today = dt.datetime.now(dt.UTC).date().isoformat()
    latest = max((period for period in periods if period <= today), default=max(periods))
    undated = (sums for key, sums in rows if key[label] is None)
    if count := sum(sums["rows"] - sums["null_rows"] - sums["rejected_rows"] for sums in undated):
        _log.warning("Rows with no %s, and so under no budget: %s", label, f"{count:,}")
    return [(key, sums) for key, sums in rows if key[label] and key[label] >= latest]
