"""`--budget`, `--budget-per` and `--budget-for`."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.inputs.column_types import as_text
from tokmill.inputs.timestamps import DAY, Times
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.metrics import Metrics
from tokmill.runner.option_values import Budget, GroupBy, OwnBudget
from tokmill.runner.options import RunOptions
from tokmill.runner.totals import tally

OUTDATED = "#outdated:"  # and a metric: the rows that were stored before there was such a metric

_log = logging.getLogger(__name__)

Over = dict[str, Any]


def check_metrics(options: RunOptions, metrics: Metrics) -> None:
    sums = (*metrics.summed, *tally.ROW_COUNTS)
    for budget in (*options.budget, *(own.budget for own in options.budget_for)):
        if budget.name not in (*sums, *metrics.means):
            means = f" The means are {', '.join(metrics.means)}." * bool(metrics.means)
            raise UsageError(f"--budget {budget.name}: the totals are {', '.join(sums)}.{means}")
        if (mean := f"mean_{budget.name}") in metrics.means:
            _log.warning(
                "--budget %s tests the sum over all rows, which grows with their number. For the "
                "mean, give --budget %s.",
                budget.name,
                mean,
            )


def time_tallies(group: GroupBy, times: Times, is_rejected: np.ndarray) -> dict[str, pa.Table]:
    """A batch's newest times, and its skipped rows that have none, at the time of their batch."""
    now, known = _now(), times.values[times.is_known]
    newest = np.array([some.max() for some in (known[known <= now], known) if len(some)], np.int64)
    seen = {"time": columns.to_arrow(np.append(newest, now)[:1])}
    undated = np.array([np.count_nonzero(is_rejected & ~times.is_known)])
    return {
        f"#newest:{group.label}": tally.tally({"time": columns.to_arrow(newest)}, {}),
        f"#undated:{group.label}": tally.ungrouped(seen, {"rows": undated})[: min(1, undated[0])],
    }


def exceeded(bound: BoundJob, tallies: Mapping[str, pa.Table]) -> list[Over]:
    """An entry for each budget and group that is over, or whose total is not known."""
    options, per = bound.options, bound.options.budget_groups()
    owners = [(options.group(own.column, "--budget-for"), own) for own in options.budget_for]
    over = []
    for extra in dict.fromkeys([None, *(group for group, _ in owners if group not in per)]):
        own = [(g.label, one) for g, one in owners if (g == extra if extra else g in per)]
        if (common := () if extra else options.budget) or own:
            over += _Check(bound, tallies, [*per, *filter(None, [extra])], common, own).exceeded()
    return over


class _Check:
    """The budgets that apply to the totals by some of the groups."""

    def __init__(
        self,
        bound: BoundJob,
        tallies: Mapping[str, pa.Table],
        per: Sequence[GroupBy],
        common: Sequence[Budget],
        own: Sequence[tuple[str, OwnBudget]],
    ) -> None:
        self._bound, self._tallies, self._per = bound, tallies, per
        self._common, self._own = common, own
        self._all = [*common, *(one.budget for _, one in own)]

    def exceeded(self) -> list[Over]:
        table = tally.regrouped(self._tallies[tally.GROUPS], [group.label for group in self._per])
        self._warn_of_unknown_groups(table)
        over = list[Over]()
        for group in self._per:
            if group.period:
                table, skipped = self._of_the_last_day(table, group)
                over += self._undated(group, skipped)
        return [entry for row in tally.each_row(table) for entry in self._judged(*row)] + over

    def _judged(self, key: dict[str, Any], sums: dict[str, Any]) -> Iterator[Over]:
        own = [one.budget for label, one in self._own if _spelt(key[label]) == one.value]
        budgets = [one for one in self._common if one.metric not in dict(own)] + own
        # Rows with no key may be any group's, so what is unknown of them counts for all.
        doubted = {one.budget.metric: one.budget for label, one in self._own if key[label] is None}
        for budget in budgets + [b for m, b in doubted.items() if m not in dict(budgets)]:
            mean = self._bound.metrics.means.get(budget.name)
            value = mean.of(sums) if mean else sums[budget.name]
            unknown = sum(sums.get(name, 0) for name in self._unknown_rows(budget.name))
            # NaN is not within a budget, nor is a mean of nothing.
            is_over = value is None or value != value or budget.is_broken_by(value)
            if unknown or (is_over and budget.metric in dict(budgets)):
                yield self._entry(budget, value, unknown, key)

    def _entry(self, budget: Budget, value: Any, unknown_rows: int, key: dict[str, Any]) -> Over:
        entry = {"metric": budget.name, "limit": budget.limit, "value": value}
        if means := self._bound.metrics.means:
            entry["kind"] = "mean" if budget.name in means else "sum"
        least = {"is_least": True} if budget.is_least else {}
        return entry | least | {"unknown_rows": unknown_rows, "key": key}

    def _unknown_rows(self, metric: str) -> tuple[str, ...]:
        return (OUTDATED + metric, *self._bound.metrics.unknown_if(metric))

    def _undated(self, group: GroupBy, skipped: int) -> Iterator[Over]:
        for budget in {one.metric: one for one in reversed(self._all)}.values():
            if skipped and "rejected_rows" in self._unknown_rows(budget.name):
                yield self._entry(budget, 0, skipped, {group.label: None})

    def _of_the_last_day(self, table: pa.Table, group: GroupBy) -> tuple[pa.Table, int]:
        """The periods that overlap the 24 hours before the newest row, and how many skipped rows
        may belong to them. A row from a clock that is ahead is checked, and is not the newest."""
        keys, clock, period = (
            tally.key_of(table, group.label),
            self._bound.job.clock,
            group.period or "",
        )
        if not (periods := set(keys.unique().to_pylist()) - {None}):
            return table, 0
        undated = table.filter(keys.is_null())
        rows, *others = (tally.numbers_of(undated, name).sum() for name in tally.ROW_COUNTS)
        if count := rows - sum(others):
            _log.warning("Rows with no %s, and so under no budget: %s", group.label, f"{count:,}")
        first = _latest(periods, clock.period_of(_now(), period))
        times = {time for time, _ in self._by_time(f"#newest:{group.label}")}
        # Results of format 1 have only their periods to go by.
        times |= {clock.parse(first)} if period == "day" else set()
        start = _latest(times, _now()) - DAY if times else _now()
        if times and clock.period_of(start + DAY, period) >= first:
            first = clock.period_of(start, period)
        skipped = sum(s["rows"] for t, s in self._by_time(f"#undated:{group.label}") if t >= start)
        recent = columns.to_arrow_strings([one for one in periods if one >= first])
        import pyarrow.compute as pc

        return table.filter(pc.is_in(keys, recent)), skipped

    def _by_time(self, name: str) -> list[tuple[int, dict[str, Any]]]:
        rows = tally.rows_of(self._tallies[name]) if name in self._tallies else []
        return [(key["time"], sums) for key, sums in rows]

    def _warn_of_unknown_groups(self, table: pa.Table) -> None:
        for label in dict(self._own):
            known = {
                _spelt(key[label]) for key, _ in tally.each_row(tally.regrouped(table, [label]))
            }
            for value in sorted({one.value for own, one in self._own if own == label} - known):
                _log.warning("--budget-for: no row has %s=%s. Check its spelling.", label, value)


def _spelt(key: Any) -> str:
    return as_text(key).strip('"') if not isinstance(key, str) else key


def _latest(values: set[Any], now: Any) -> Any:
    return max((value for value in values if value <= now), default=max(values))


def _now() -> int:
    return time.time_ns() // 1000
