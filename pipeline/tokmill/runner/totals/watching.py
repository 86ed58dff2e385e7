"""This module does what lets a run be left alone: it checks budgets, and notices silence."""

import functools
from collections.abc import Sequence

import msgspec

from tokmill.runner.computing import Computed
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.restating import lacking
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.runner.store.store import Store
from tokmill.runner.totals import scopes, silence
from tokmill.runner.totals.checking import check_budgets
from tokmill.runner.totals.expired import expired_groups
from tokmill.runner.totals.judging import Judge
from tokmill.runner.totals.outcome import Outcome
from tokmill.runner.totals.reported import Reported
from tokmill.runner.totals.row_times import Tallies
from tokmill.runner.totals.summary import Summary


class Watch:
    """A watch looks at one run's totals, and then has the folder remember what was told of them."""

    def __init__(self, computed: Computed, store: Store, bundles: Sequence[PlacedBundle]) -> None:
        bound = computed.bound
        self.outcome = Outcome(bound.metrics, lists_kept=bool(bound.options.prometheus))
        self._computed = computed
        self._options = bound.options
        self._store = store
        self._bundles = bundles
        self._reported = None
        if bound.options.out:
            self._reported = Reported(store.setting(SettingKey.REPORTED), self._skipped_rows())

    def _skipped_rows(self) -> list[tuple[int, str]]:
        """A ledger's skipped rows only grow in number, so they need not be told apart."""
        if self._options.is_ledger:
            return []
        shards = [placed.shard for bundle in self._bundles for placed in bundle.shards]
        return [(skipped.row, skipped.reason) for shard in shards for skipped in shard.rejections]

    def look(self, summary: Summary, tallies: Tallies, now: int) -> None:
        """Fill in what the summary says of budgets, and warn of rows that have stopped coming."""
        options = self._options
        if self._computed.has_new_groups:
            lacking.warn(self._computed.bound, tallies)
        silence.warn_if_no_row_is_chosen(summary, options)
        if self._reported and options.is_ledger and options.where:
            silence.warn_if_no_new_row_is_chosen(summary, options, self._reported.earlier)
            self._reported.record.chosen_rows = summary.rows - summary.rejected_rows
            self._reported.record.filtered_rows = summary.filtered_rows
        if self._reported and options.is_ledger:
            self._reported.record.rejected_rows = summary.rejected_rows
            if 0 < summary.rejected_rows == self._reported.earlier.rejected_rows:
                summary.were_rejections_reported = True
        if budgets := scopes.all_budgets(options):
            expired = functools.partial(expired_groups, self._store, self._bundles)
            judge = Judge(self.outcome, self._reported, functools.cache(expired))
            check_budgets(self._computed.bound, tallies, now, judge)
            if self._computed.has_lost_all_inputs:
                self.outcome.fail_for_lost_inputs(budgets)
            self.outcome.write_into(summary, were_reported=judge.remembers)
            if options.is_ledger:
                silence.warn_if_stale(summary, options, tallies, now)

    def mark_as_told(self) -> None:
        """Call this only once the user has the summary. Until then, its faults stay due."""
        reported = self._reported
        if reported and reported.record != reported.earlier:
            with self._store.manifest.transaction():
                self._store.manifest.set(SettingKey.REPORTED, msgspec.to_builtins(reported.record))
