"""This module checks totals against `--budget`, `--budget-per` and `--budget-for`."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.inputs.column_types import as_text
from tokmill.inputs.timestamps import DAY, Times
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.metrics import Metrics
from tokmill.runner.option_values import Budget, GroupBy
from tokmill.runner.options import RunOptions
from tokmill.runner.totals import tally

# Before a metric's name, this names the sum of the rows that were stored before it existed.
OUTDATED = "#outdated:"
# Before a period group's label, these name the tallies of `time_tallies`.
NEWEST = "#newest:"
_NEVER = np.iinfo(np.int64).min  # the newest time of rows that have none
_UNDATED = "#undated:"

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


def time_tallies(
    group: GroupBy, times: Times, is_rejected: np.ndarray, members: np.ndarray | None
) -> dict[str, pa.Table]:
    """Return two tallies of a batch, by which a budget finds the last day and what it lacks.

    One has the newest time that is not in the future, and the newest of all. The other counts the
    skipped rows that have no time, under the time of their batch. With `members`, which goes by
    row, each member is taken for a batch of its own.
    """
    now = _now()
    owners = np.zeros(len(is_rejected), np.int64) if members is None else members
    newest_past = _newest_by_owner(times, owners, times.is_known & (times.values <= now))
    newest = _newest_by_owner(times, owners, times.is_known)
    batch_times = np.select([newest_past != _NEVER, newest != _NEVER], [newest_past, newest], now)

    def keys(time_values: np.ndarray, their_owners: np.ndarray) -> dict[str, pa.Array]:
        member_key = {} if members is None else {tally.MEMBER: columns.to_arrow(their_owners)}
        return member_key | {"time": columns.to_arrow(time_values)}

    dated = np.flatnonzero(newest != _NEVER)
    newest_times = np.concatenate([batch_times[dated], newest[dated]])
    undated = owners[is_rejected & ~times.is_known]
    undated_rows = {"rows": np.ones(len(undated), np.int64)}
    return {
        NEWEST + group.label: tally.tally(keys(newest_times, np.tile(dated, 2)), {}),
        _UNDATED + group.label: tally.tally(keys(batch_times[undated], undated), undated_rows),
    }


def _newest_by_owner(times: Times, owners: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    newest = np.full(owners.max(initial=0) + 1, _NEVER)
    np.maximum.at(newest, owners[is_chosen], times.values[is_chosen])
    return newest


def tally_of_times(times: Sequence[int]) -> pa.Table:
    return tally.tally(_time_key(times), {})


def _time_key(times: Sequence[int]) -> dict[str, pa.Array]:
    return {"time": columns.to_arrow(np.array(times, np.int64))}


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
        times = [time for time, _ in self._by_time(NEWEST + group.label)]
        start = _newest(times) - DAY
        first_period = self._clock.period_of(start, period)
        undated = self._by_time(_UNDATED + group.label)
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


def _newest(times: Sequence[int]) -> int:
    """Return the last time that is not in the future, or the last of all if they all are."""
    now = _now()
    return max((time for time in times if time <= now), default=max(times))


def _now() -> int:
    """Return the time in microseconds, as `Times` has them."""
    return time.time_ns() // 1000
