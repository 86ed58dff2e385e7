"""A row that was stored without a column that a budget applies by may be of any group."""

from typing import Any

from tokmill.runner.totals import tally
from tokmill.runner.totals.findings import Key, Sums
from tokmill.runner.totals.row_times import Tallies
from tokmill.runner.totals.scopes import Scope


class UngroupedRows:
    """These are such rows of one scope. Those that lack a period are undated rows instead."""

    def __init__(self, scope: Scope, tallies: Tallies) -> None:
        labels = [group.label for group in scope.per if not group.period]
        self._lacking_labels = [label for label in labels if tallies.get(tally.LACKING + label)]
        self._known_labels = [label for label in scope.labels if label not in self._lacking_labels]
        self.rows = 0
        # For each lacking label, this has its rows' sums by their values in the known ones.
        self._sums: dict[str, dict[tuple[Any, ...], Sums]] = {}
        for label in self._lacking_labels:
            table = tallies[tally.LACKING + label]
            self.rows = max(self.rows, int(tally.numbers_of(table, "rows").sum()))
            present = [known for known in self._known_labels if tally.has_any_key(table, [known])]
            rows = tally.each_row(tally.merged_by(table, present))
            self._sums[label] = {self._place_of(key): sums for key, sums in rows}

    def __bool__(self) -> bool:
        return bool(self._lacking_labels)

    def most_for(self, key: Key, metric: str) -> Any:
        """Return how much of a total may belong to a group beside its own."""
        amounts = [
            self._sums[label].get(self._place_of(key), {}).get(metric, 0)
            for label in self._lacking_labels
            if key[label] is not None
        ]
        return sum(amounts)

    def _place_of(self, key: Key) -> tuple[Any, ...]:
        return tuple(key.get(label) for label in self._known_labels)
