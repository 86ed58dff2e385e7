"""This module checks totals against `--budget`, `--budget-per` and `--budget-for`."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.inputs.column_types import as_text
from tokmill.inputs.timestamps import DAY
from tokmill.runner import present
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.metrics import Metrics
from tokmill.runner.option_values import Budget, GroupBy
from tokmill.runner.options import RunOptions
from tokmill.runner.totals import row_times, tally

# Before a metric's name, this names the sum of the rows that were stored before it existed.
OUTDATED = "#outdated:"

_log = logging.getLogger(__name__)

Over = dict[str, Any]  # an entry of the summary's `over_budget`


def check_metrics(options: RunOptions, metrics: Metrics) -> None:
    """Refuse a budget on what the job has no figure for."""
    totals = (*metrics.summed, *tally.ROW_COUNTS)
    for budget in (*options.budget, *(given.budget for given in options.budget_for)):
        if budget.name not in totals and budget.name not in metrics.means:
            means = f" The means are {', '.join(metrics.means)}." if metrics.means else ""
            raise UsageError(
                f"--budget {budget.name}: this job has no such figure; the totals are "
                f"{', '.join(totals)}.{means}"
            )
        mean = f"mean_{budget.name}"
        if mean in metrics.means:
            _log.warning(
                "--budget %s tests the sum over all rows, which grows with their number. For the "
                "mean, give --budget %s.",
                budget.name,
                mean,
            )


class _GroupLimit(NamedTuple):
    """This is a `--budget-for`, with the `--group-by` column that it names."""

    group: GroupBy
    value: str
    budget: Budget


def exceeded(bound: BoundJob, tallies: Mapping[str, pa.Table]) -> list[Over]:
    """Return an entry for each budget and group that is over, or whose total is not known."""
    options = bound.options
    per = options.budget_groups()
    group_limits = [
        _GroupLimit(options.group(given.column, "--budget-for"), given.value, given.budget)
        for given in options.budget_for
    ]
    over = []
    within_per = [limit for limit in group_limits if limit.group in per]
    if options.budget or within_per:
        over += _BudgetCheck(bound, tallies, per, options.budget, within_per).exceeded()
    # A `--budget-for` on another column is checked against the totals by that column too.
    for group in dict.fromkeys(limit.group for limit in group_limits):
        if group not in per:
            of_group = [limit for limit in group_limits if limit.group == group]
            over += _BudgetCheck(bound, tallies, [*per, group], (), of_group).exceeded()
    return over


class _BudgetCheck:
    """This checks some budgets against the totals by some of the groups."""

    def __init__(
        self,
        bound: BoundJob,
        tallies: Mapping[str, pa.Table],
        per: Sequence[GroupBy],
        common: Sequence[Budget],
        group_limits: Sequence[_GroupLimit],
    ) -> None:
        self._metrics = bound.metrics
        self._clock = bound.job.clock
        self._tallies = tallies
        self._per = per
        self._common = common
        self._group_limits = group_limits

    def exceeded(self) -> list[Over]:
        table = tally.regrouped(self._tallies[tally.GROUPS], [group.label for group in self._per])
        self._warn_of_unknown_groups(table)
        of_undated_rows: list[Over] = []
        for group in self._per:
            if group.period:
                undated = table.filter(tally.key_of(table, group.label).is_null())
                table, skipped_rows = self._of_the_last_day(table, group, group.period)
                if not tally.key_of(table, group.label).null_count:  # or else they are a group
                    of_undated_rows += self._failed_by_undated_rows(group, undated, skipped_rows)
        over: list[Over] = []
        for key, sums in tally.each_row(table):
            over += self._failed_by_group(key, sums)
        return over + of_undated_rows

    def _failed_by_group(self, key: dict[str, Any], sums: dict[str, Any]) -> Iterator[Over]:
        own = [
            limit.budget
            for limit in self._group_limits
            if _as_given(key[limit.group.label]) == limit.value
        ]
        replaced = {budget.target for budget in own}
        applying = [budget for budget in self._common if budget.target not in replaced] + own
        for budget in applying:
            value = self._value(budget, sums)
            unknown_rows = self._unknown_rows(budget, sums)
            # NaN is not within a budget, nor is a mean of nothing.
            if unknown_rows or value is None or math.isnan(value) or budget.is_broken_by(value):
                yield self._entry(budget, value, unknown_rows, key)
            elif budget.is_broken_by(most := value + self._most_lacking(budget, sums)):
                yield self._entry(budget, value, unknown_rows, key) | {"may_reach": most}

        # Rows with no key may be any group's, so what is unknown of them counts for all.
        doubted = {
            limit.budget.target: limit.budget
            for limit in self._group_limits
            if key[limit.group.label] is None
        }
        for budget in applying:
            doubted.pop(budget.target, None)
        for budget in doubted.values():
            if unknown_rows := self._unknown_rows(budget, sums):
                yield self._entry(budget, self._value(budget, sums), unknown_rows, key)

    def _failed_by_undated_rows(
        self, group: GroupBy, undated: pa.Table, skipped_rows: int
    ) -> Iterator[Over]:
        """Fail the budgets whose totals may lack rows of no known time and no known amount.

        Of the skipped rows, only those count that may be recent.
        """
        sums = {
            name: int(tally.numbers_of(undated, name).sum()) for name in tally.sum_names(undated)
        }
        sums["rejected_rows"] = skipped_rows
        budgets = [*self._common, *(limit.budget for limit in self._group_limits)]
        first_of_each_target = {budget.target: budget for budget in reversed(budgets)}
        for budget in first_of_each_target.values():
            names = self._metrics.unknown_if(budget.name)
            if unknown_rows := sum(sums.get(name, 0) for name in names):
                yield self._entry(budget, 0, unknown_rows, {group.label: None})

    def _value(self, budget: Budget, sums: Mapping[str, Any]) -> Any:
        mean = self._metrics.means.get(budget.name)
        return mean.of(sums) if mean else sums[budget.name]

    def _most_lacking(self, budget: Budget, sums: Mapping[str, Any]) -> Any:
        name = self._metrics.may_lack.get(budget.name)
        return sums.get(name, 0) if name else 0

    def _unknown_rows(self, budget: Budget, sums: Mapping[str, Any]) -> int:
        names = (OUTDATED + budget.name, *self._metrics.unknown_if(budget.name))
        return sum(sums.get(name, 0) for name in names)

    def _entry(self, budget: Budget, value: Any, unknown_rows: int, key: dict[str, Any]) -> Over:
        entry = {"metric": budget.name, "limit": budget.limit, "value": value}
        if self._metrics.means:
            entry["kind"] = "mean" if budget.name in self._metrics.means else "sum"
        if budget.is_least:
            entry["is_least"] = True
        return entry | {"unknown_rows": unknown_rows, "key": key}

    def _of_the_last_day(
        self, table: pa.Table, group: GroupBy, period: str
    ) -> tuple[pa.Table, int]:
        """Keep the periods that overlap the 24 hours before the newest row, and any later ones.

        Also return how many skipped rows may belong to them. A row from a clock that is ahead is
        checked, and is not the newest.
        """
        keys = tally.key_of(table, group.label)
        periods = set(keys.unique().to_pylist()) - {None}
        if not periods:
            return table, 0
        _warn_of_undated_rows(table.filter(keys.is_null()), group)
        times = row_times.times_in(self._tallies, row_times.NEWEST + group.label)
        start = (row_times.newest_of(times, present.now()) or 0) - DAY
        first_period = self._clock.period_of(start, period)
        undated = self._by_time(row_times.UNDATED + group.label)
        skipped_rows = sum(sums["rows"] for batch_time, sums in undated if batch_time >= start)
        recent = columns.to_arrow_strings([name for name in periods if name >= first_period])
        import pyarrow.compute as pc

        return table.filter(pc.is_in(keys, recent)), skipped_rows

    def _by_time(self, name: str) -> list[tuple[int, dict[str, Any]]]:
        rows = tally.rows_of(self._tallies[name]) if name in self._tallies else []
        return [(key["time"], sums) for key, sums in rows]

    def _warn_of_unknown_groups(self, table: pa.Table) -> None:
        for label in dict.fromkeys(limit.group.label for limit in self._group_limits):
            by_label = tally.regrouped(table, [label])
            known = {_as_given(key[label]) for key, _ in tally.each_row(by_label)}
            named = {limit.value for limit in self._group_limits if limit.group.label == label}
            for value in sorted(named - known):
                _log.warning("--budget-for: no row has %s=%s. Check its spelling.", label, value)


def _warn_of_undated_rows(undated: pa.Table, group: GroupBy) -> None:
    rows, *not_ok = (tally.numbers_of(undated, name).sum() for name in tally.ROW_COUNTS)
    if ok_rows := rows - sum(not_ok):
        _log.warning("Rows with no %s, and so under no budget: %s", group.label, f"{ok_rows:,}")


def _as_given(key: Any) -> str:
    """Return a group's key as `--budget-for` would spell it."""
    return key if isinstance(key, str) else as_text(key).strip('"')
