"""From merged tallies to the figures of `summary.json`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.totals import budgets, estimates, tally
from tokmill.runner.totals.groups import Group, Groups, counts_and_totals
from tokmill.runner.totals.tally import FILTERED, GROUPS, ROW_COUNTS, value_counts_name

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}


def figures(
    bound: BoundJob, tallies: dict[str, pa.Table], reduced: Mapping[str, Any]
) -> dict[str, Any]:
    options, shown = bound.options, (*ROW_COUNTS, *bound.metrics.summed)
    for name in shown:
        if name not in (table := tallies[GROUPS]).column_names:
            zeros = columns.to_arrow(np.zeros(len(table), np.int64))
            tallies[GROUPS] = table.append_column(name, zeros)
    labels = [group.label for group in options.group_by]
    ((_, sums),) = tally.rows_of(tally.regrouped(tallies[GROUPS], []))
    outdated = (rows for name, rows in sums.items() if name.startswith(budgets.OUTDATED))
    by_key = tally.regrouped(tallies[GROUPS], labels, shown)
    spreads = {
        name: _spread(tallies[value_counts_name(name)], name) for name in bound.metrics.ranked
    }
    summary = {
        **counts_and_totals({name: sums[name] for name in shown}),
        "filtered_rows": int(tally.numbers_of(tallies[FILTERED], "filtered_rows").sum()),
        "outdated_rows": max(outdated, default=0),
        "percentiles": {name: percentiles(*spread) for name, spread in spreads.items()},
        "histograms": {name: histogram(*spread) for name, spread in spreads.items()},
        "groups": (groups := Groups(by_key if labels else by_key.slice(0, 0))),
        "over_budget": budgets.exceeded(bound, tallies),
        **reduced,
    }
    if options.sample:
        metrics = [*bound.metrics.summed, *["rows"] * (not options.unique_by)]
        summary["estimated_totals"] = estimates.estimated_totals(tallies, metrics, options.sample)
    if main := bound.metrics.main_total:

        def add_share(group: Group) -> None:
            group["share"] = float(group["totals"][main] / sums[main]) if sums[main] else None

        groups.add_figures(add_share)
    bound.job.summarise(summary, tallies, labels)
    return summary


def _spread(value_counts: pa.Table, metric: str) -> tuple[np.ndarray, np.ndarray]:
    table = tally.merged_by(value_counts, [metric])
    values = columns.to_numpy(tally.key_of(table, metric))
    order = np.argsort(values)
    return values[order], tally.numbers_of(table, "rows")[order]


def percentiles(values: np.ndarray, rows: np.ndarray) -> dict[str, int | None]:
    """Nearest rank: the least value that has at least that share of the rows at or below it."""
    if not len(values):
        return dict.fromkeys(_PERCENTILES)
    through = np.cumsum(rows)
    ranks = [-(-share * int(through[-1]) // 100) for share in _PERCENTILES.values()]
    return dict(zip(_PERCENTILES, values[np.searchsorted(through, ranks)].tolist(), strict=True))


def histogram(values: np.ndarray, rows: np.ndarray) -> list[dict[str, int]]:
    """Bins that end at powers of two, as context sizes do, from the first in use to the last."""
    bins: list[dict[str, int]] = []
    low = high = 0
    while len(values) and low <= values[-1]:
        inside = (values >= low) & (values <= high)
        if bins or inside.any():
            total = int(values[inside] @ rows[inside])
            bins.append({"from": low, "to": high, "rows": int(rows[inside].sum()), "sum": total})
        low, high = high + 1, max(1, 2 * high)
    return bins
