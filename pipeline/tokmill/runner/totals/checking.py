"""This module checks a run's figures against `--budget`, `--budget-per` and `--budget-for`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.metrics import UNDATED_AMOUNT, Gauge, GaugeInput, Metrics
from tokmill.runner.option_values import Budget
from tokmill.runner.totals import budgets, scopes, tally
from tokmill.runner.totals.findings import Finding, Key, Sums, unknown_kinds
from tokmill.runner.totals.judging import Judge
from tokmill.runner.totals.periods import Periods, is_one_of
from tokmill.runner.totals.row_times import Tallies
from tokmill.runner.totals.scopes import Scope
from tokmill.runner.totals.summary import CheckedPeriods
from tokmill.runner.totals.ungrouped import UngroupedRows

_FLOAT_ERROR = 1e-9  # relative; far more than a total loses when it is made a float

_log = logging.getLogger(__name__)


def check_budgets(bound: BoundJob, tallies: Tallies, now: int, judge: Judge) -> None:
    """Hand the judge each finding of the latest periods, and each fault of any other."""
    options = bound.options
    gauges = budgets.gauges_of(bound.metrics)
    _warn_of_unknown_groups(scopes.group_limits(options), tallies[tally.GROUPS])
    for scope in scopes.of_totals(options, gauges):
        judge.begin(scope)
        _TotalsCheck(bound, tallies, now, scope, judge).run()
    for gauge in gauges.values():
        for scope in scopes.of_gauge(gauge.name, options):
            judge.begin(scope)
            given = GaugeInput(tallies, scope.labels, options, bound.job.clock, now)
            _check_gauge(gauge, given, scope, bound.metrics, judge)


def _check_gauge(
    gauge: Gauge, given: GaugeInput, scope: Scope, metrics: Metrics, judge: Judge
) -> None:
    ungrouped_rows = UngroupedRows(scope, given.tallies).rows if gauge.may_lack else 0
    for key, sums in gauge.read(given):
        for finding in _findings(scope, key, sums, metrics):
            if ungrouped_rows:
                finding.unknown[budgets.OUTDATED + gauge.name] = ungrouped_rows
            undated = sums.get(UNDATED_AMOUNT, 0)
            finding.may_lack += judge.untold_part(finding, undated)
            judge.weigh(finding, is_latest=True, undated_amount=undated)


def _findings(scope: Scope, key: Key, sums: Sums, metrics: Metrics) -> Iterator[Finding]:
    """Yield a finding for each budget that bears on a group."""
    applying = scope.applying_to(key)
    for budget in applying:
        yield Finding.of(budget, key, sums, metrics)

    # Rows with no key may be any group's, so what is unknown of them counts for all.
    doubted = {
        limit.budget.target: limit.budget
        for limit in scope.group_limits
        if key[limit.group.label] is None
    }
    for budget in applying:
        doubted.pop(budget.target, None)
    for budget in doubted.values():
        finding = Finding.of(budget, key, sums, metrics)
        finding.is_held_to_limit = False
        if finding.unknown:
            yield finding


class _TotalsCheck:
    """This checks the budgets of one scope against the sums and the means of its groups."""

    def __init__(
        self, bound: BoundJob, tallies: Tallies, now: int, scope: Scope, judge: Judge
    ) -> None:
        self._options = bound.options
        self._metrics = bound.metrics
        self._clock = bound.job.clock
        self._now = now
        self._scope = scope
        self._judge = judge
        self._table = tally.merged_by(tallies[tally.GROUPS], scope.labels)
        # A column in which no row has a time is like any other, with null for its one value.
        found = (Periods.of(group, self._table, tallies, self._clock, now) for group in scope.per)
        self._periods = [periods for periods in found if periods]
        # By budget and undated group, this is the highest total that keeps it in a latest period.
        self._highest_kept: dict[tuple[Any, ...], Any] = {}
        self._ungrouped = UngroupedRows(scope, tallies)

    def run(self) -> None:
        table = self._table
        is_dated = np.ones(len(table), bool)
        is_latest = np.ones(len(table), bool)
        for periods in self._periods:
            is_dated &= columns.present(tally.key_of(table, periods.label))
            is_latest &= periods.rows_in_latest(table, with_later=not self._judge.remembers)
            self._note_checked(periods)

        for key, sums in self._groups(is_dated & (is_latest | self._may_be_faulty())):
            self._check_dated(_findings(self._scope, key, sums, self._metrics))
        self._check_dated(self._of_empty_groups())
        self._check_undated(~is_dated)

    def _groups(self, is_chosen: np.ndarray) -> Iterator[tuple[Key, dict[str, Any]]]:
        if not is_chosen.any():
            return
        chosen = self._table
        if not is_chosen.all():  # A budget for the whole is spared importing Arrow's functions.
            chosen = chosen.filter(columns.to_arrow(is_chosen))
        yield from tally.each_row(tally.regrouped(chosen, self._scope.labels))

    def _note_checked(self, periods: Periods) -> None:
        names = periods.names
        if not self._judge.remembers:
            names = [name for name in names if name >= periods.first_latest] or names[-1:]
        checked = CheckedPeriods(column=periods.label, first=names[0], last=names[-1])
        self._judge.outcome.add_periods(checked)

    def _may_be_faulty(self) -> np.ndarray:
        """Rule out, a column at a time, the many old periods that plainly keep their budgets."""
        table = self._table
        may_be_faulty = np.full(len(table), bool(self._ungrouped))
        for budget in self._scope.common:
            may_be_faulty |= self._may_break(budget)
        for group, value, budget in self._scope.group_limits:
            keys = tally.key_of(table, group.label)
            is_of_group = np.ones(len(table), bool)
            if keys.type == pa.string():
                is_of_group = is_one_of(keys, [value]) | ~columns.present(keys)
            may_be_faulty |= self._may_break(budget) & is_of_group
        return may_be_faulty

    def _may_break(self, budget: Budget) -> np.ndarray:
        table = self._table
        if budget.name in self._metrics.means:
            return np.ones(len(table), bool)
        values = tally.numbers_of(table, budget.name)
        limit = float(budget.limit)
        if budget.is_least:
            is_kept = values >= limit * (1 + _FLOAT_ERROR)
        else:
            if lacking := self._metrics.may_lack.get(budget.name):
                values = values + tally.numbers_of(table, lacking)
            is_kept = values <= limit * (1 - _FLOAT_ERROR)
        for kind in unknown_kinds(budget.name, self._metrics):
            if kind in table.column_names:
                is_kept &= tally.numbers_of(table, kind) == 0
        return np.asarray(~is_kept)

    def _check_dated(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            key = finding.key
            is_over = all(key[periods.label] < periods.present for periods in self._periods)
            if self._is_least_sum(finding.budget) and not is_over:  # It can still be reached.
                finding.is_held_to_limit = False
            if self._is_most_sum(finding.budget):
                finding.may_lack += self._ungrouped.most_for(key, finding.budget.name)
            is_latest = all(
                periods.is_latest(key[periods.label], with_later=not self._judge.remembers)
                for periods in self._periods
            )
            self._judge.weigh(finding, is_latest=is_latest)
            if self._periods and is_latest and self._is_most_sum(finding.budget):
                self._note_if_highest(finding)

    def _note_if_highest(self, finding: Finding) -> None:
        if not finding.breaks_limit:
            place = self._undated_place(finding)
            most = finding.value + finding.may_lack
            self._highest_kept[place] = max(most, self._highest_kept.get(place, 0))

    def _undated_place(self, finding: Finding) -> tuple[Any, ...]:
        undated_key = finding.key | {periods.label: None for periods in self._periods}
        return finding.budget, *undated_key.values()

    def _of_empty_groups(self) -> Iterator[Finding]:
        """A period without rows has a total of 0, which falls short of a least value."""
        if not any(map(self._is_least_sum, self._scope.budgets)):
            return
        for key in self._empty_keys():
            for budget in filter(self._is_least_sum, self._scope.applying_to(key)):
                yield Finding(budget, key, value=0, unknown={})

    def _empty_keys(self) -> Iterable[Key]:
        if not len(self._table):
            return [dict.fromkeys(self._scope.labels)]
        if len(self._periods) != 1:
            return []
        (periods,) = self._periods
        end = periods.newest_time
        if self._options.is_ledger:  # Its log is live, so it should have rows up to the present.
            until = self._options.until
            end = self._clock.parse(until) - 1 if until else self._now
        return periods.without_rows(self._table, self._clock, min(end, self._now))

    def _check_undated(self, is_undated: np.ndarray) -> None:
        """Rows without a time may belong to any period, so the latest must have room for them."""
        ok_rows = 0
        for key, sums in self._groups(is_undated):
            rows, *not_ok = (sums[name] for name in tally.ROW_COUNTS)
            ok_rows += rows - sum(not_ok)
            if not self._judge.remembers:  # so old skipped rows would fail every run
                recent_rows = max(periods.recent_skipped_rows for periods in self._periods)
                sums["rejected_rows"] = min(sums["rejected_rows"], recent_rows)
            for finding in _findings(self._scope, key, sums, self._metrics):
                self._weigh_undated(finding)
        if ok_rows:
            labels = " or ".join(periods.label for periods in self._periods)
            _log.warning("Rows with no %s, which may be of any period: %s", labels, f"{ok_rows:,}")

    def _weigh_undated(self, finding: Finding) -> None:
        whole_amount = 0
        if finding.is_held_to_limit and self._is_most_sum(finding.budget):
            whole_amount = finding.value
            finding.value = self._judge.untold_part(finding, whole_amount)
            finding.may_lack += self._highest_kept.get(self._undated_place(finding), 0)
        finding.is_held_to_limit = bool(whole_amount and finding.value)
        finding.is_undated = True
        if finding.is_held_to_limit or finding.unknown:
            self._judge.weigh(finding, is_latest=True, undated_amount=whole_amount)

    def _is_least_sum(self, budget: Budget) -> bool:
        return budget.is_least and budget.name not in self._metrics.means

    def _is_most_sum(self, budget: Budget) -> bool:
        return not budget.is_least and budget.name not in self._metrics.means


def _warn_of_unknown_groups(limits: Sequence[scopes.GroupLimit], groups: pa.Table) -> None:
    for label in dict.fromkeys(limit.group.label for limit in limits):
        by_label = tally.merged_by(groups, [label], ["rows"])
        known = {scopes.as_given(key[label]) for key, _ in tally.each_row(by_label)}
        named = {limit.value for limit in limits if limit.group.label == label}
        for value in sorted(named - known):
            _log.warning("--budget-for: no row has %s=%s. Check its spelling.", label, value)
