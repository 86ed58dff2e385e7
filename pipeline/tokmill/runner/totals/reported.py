"""An output folder remembers what runs have told the user of their budgets.

Every run checks all periods. It passes over a fault only if the folder has that fault's
fingerprint, and fingerprints are stored only once the user has been told. So no overrun can be
missed, whatever became of the runs before.
"""

import hashlib
import json
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import msgspec

from tokmill.runner.totals.findings import Finding, trimmed
from tokmill.runner.totals.scopes import Scope

_FINGERPRINT_BYTES = 12
_REMEMBERED_SCOPES = 32  # If budgets come back after more changes, their faults are told again.


class Record(msgspec.Struct):
    """The manifest stores this as JSON, under these names."""

    # By the description of some budgets, these are the faults that they had when they were last
    # checked. The budgets that were checked longest ago come first.
    faults: dict[str, list[str]] = {}
    # By budget and group, this much of the total of the rows without a time has been reported.
    undated: dict[str, Decimal] = {}
    # How many rows had met `--where`, and how many had not.
    chosen_rows: int = 0
    filtered_rows: int = 0
    rejected_rows: int = 0  # of a ledger, where they only grow in number


class Reported:
    """This answers from the stored record, and makes the record that is to replace it."""

    def __init__(self, stored: Any, skipped_rows: Iterable[Any] = ()) -> None:
        """`skipped_rows` tells such rows apart, in a folder where one can take another's place."""
        self.earlier = msgspec.convert(stored or {}, Record)
        self.record = msgspec.convert(stored or {}, Record)
        # A fault that was told under one limit is not told again under another.
        self._told = {fault for faults in self.earlier.faults.values() for fault in faults}
        self._skipped_rows = _fingerprint(sorted(skipped_rows))

    def has_figures_of(self, finding: Finding) -> bool:
        """Say whether this finding has been reported, and its group has not changed since."""
        return self._of_figures(finding) in self._told

    def has_unknown_rows_of(self, finding: Finding, kind: str) -> bool:
        """Say whether its unknown rows of this kind have been reported, whatever else is new."""
        return self._of_unknown_rows(finding, kind) in self._told

    def undated_amount(self, finding: Finding) -> Decimal:
        """Return how much has been reported of its group's rows that have no time."""
        return self.earlier.undated.get(_place_of(finding), Decimal(0))

    def begin(self, scope: Scope) -> list[str]:
        """Forget the faults of these budgets, and return the list that takes their present ones."""
        faults = self.record.faults
        faults.pop(scope.description, None)
        for description in list(faults)[:-_REMEMBERED_SCOPES]:
            del faults[description]
        return faults.setdefault(scope.description, [])

    def fingerprints_of(self, finding: Finding) -> list[str]:
        of_unknown_rows = [self._of_unknown_rows(finding, kind) for kind in finding.unknown]
        return [self._of_figures(finding), *of_unknown_rows]

    def note_undated(self, finding: Finding, whole_amount: Any) -> None:
        self.record.undated[_place_of(finding)] = Decimal(whole_amount)

    def _of_figures(self, finding: Finding) -> str:
        figures = [trimmed(finding.value), finding.counted_rows, finding.breaks_limit]
        return _fingerprint(_place_of(finding), figures, finding.unknown)

    def _of_unknown_rows(self, finding: Finding, kind: str) -> str:
        which = self._skipped_rows if kind == "rejected_rows" else ""
        return _fingerprint(_place_of(finding), kind, finding.unknown[kind], which)


def _place_of(finding: Finding) -> str:
    """Name a finding's figure and group. Keys are text, since a column's type can widen."""
    key = {label: None if value is None else str(value) for label, value in finding.key.items()}
    return json.dumps([finding.budget.target, key], sort_keys=True)


def _fingerprint(*facts: Any) -> str:
    text = json.dumps(facts, default=str)
    return hashlib.blake2b(text.encode(), digest_size=_FINGERPRINT_BYTES).hexdigest()
