"""This module decides which faults fail a run: those of the present, and those not yet told."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from tokmill.runner.metrics import UNDATED_ROWS
from tokmill.runner.totals import tally
from tokmill.runner.totals.budgets import OUTDATED
from tokmill.runner.totals.findings import Finding, Sums
from tokmill.runner.totals.outcome import Outcome
from tokmill.runner.totals.reported import Reported
from tokmill.runner.totals.scopes import Scope

# No later run can make the figures of such rows known, or give them a time.
_BEYOND_MENDING = ("rejected_rows", UNDATED_ROWS, OUTDATED)


class Judge:
    """A judge takes the findings of one scope after another, and fills in the outcome."""

    def __init__(
        self,
        outcome: Outcome,
        reported: Reported | None,
        expired_groups: Callable[[], pa.Table | None],
    ) -> None:
        """There is no `reported` without an output folder. `expired_groups` may be slow."""
        self.outcome = outcome
        self._reported = reported
        self._expired_groups = expired_groups
        # These two are of the present scope.
        self._faults: list[str] = []
        self._expired_sums: dict[tuple[Any, ...], Sums] | None = None

    @property
    def remembers(self) -> bool:
        """Say whether a fault can fail one run, and be known to the next."""
        return self._reported is not None

    def begin(self, scope: Scope) -> None:
        self._faults = self._reported.begin(scope) if self._reported else []
        self._expired_sums = None

    def weigh(self, finding: Finding, *, is_latest: bool, undated_amount: Any = 0) -> None:
        """Pass a finding on to the outcome. An overrun also reports that amount of undated rows."""
        has_failed = False
        if not finding.is_kept:
            has_failed = self._is_due(finding, is_latest=is_latest)
            if not has_failed:
                self.outcome.add_earlier(finding)
            if self._reported:
                self._faults += self._reported.fingerprints_of(finding)
        if self._reported and undated_amount and finding.breaks_limit:
            self._reported.note_undated(finding, undated_amount)
        if has_failed or is_latest:
            self.outcome.add(finding, has_failed=has_failed)

    def untold_part(self, finding: Finding, undated_amount: Any) -> Any:
        """Rows without a time never grow old, so take off what an overrun has reported of them."""
        told = self._reported.undated_amount(finding) if self._reported else 0
        if told > undated_amount:  # so these are other rows
            return undated_amount
        return undated_amount - type(undated_amount)(told)

    def _is_due(self, finding: Finding, *, is_latest: bool) -> bool:
        reported = self._reported
        if not reported:
            return is_latest
        if not is_latest and reported.has_figures_of(finding):
            return False
        if finding.breaks_limit:
            return True
        for kind in finding.unknown:
            if not reported.has_unknown_rows_of(finding, kind):
                return True
            is_beyond_mending = finding.is_undated or kind.startswith(_BEYOND_MENDING)
            if not (is_beyond_mending or self._has_expired(finding, kind)):
                return True
        return False

    def _has_expired(self, finding: Finding, kind: str) -> bool:
        """Say whether the input of all its unknown rows of this kind is gone."""
        if self._expired_sums is None:
            self._expired_sums = _sums_by_key(self._expired_groups(), list(finding.key))
        sums = self._expired_sums.get(tuple(finding.key.values()), {})
        return bool(sums.get(kind, 0) >= finding.unknown[kind])


def _sums_by_key(groups: pa.Table | None, labels: Sequence[str]) -> dict[tuple[Any, ...], Sums]:
    if not groups or not all(tally.has_any_key(groups, [label]) for label in labels):
        return {}
    rows = tally.each_row(tally.merged_by(groups, labels))
    return {tuple(key.values()): sums for key, sums in rows}
