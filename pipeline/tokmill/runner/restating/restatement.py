"""This module measures one bundle's stored rows again, and makes a new bundle of them.

Every row keeps its number. So the duplicate keys still fit, and one that fails a new condition
becomes an omitted row: see `store/omitted.py`.
"""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.duplicate_keys import TOTAL_ROLES, Role
from tokmill.runner import measuring
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.job import Measured, RestatingJob
from tokmill.runner.measured_rows import MeasuredRows, Sums
from tokmill.runner.reducing import repacking
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.restating.conditions import StoredConditions
from tokmill.runner.restating.stored_rows import InputRows, Stretch, stretches_of
from tokmill.runner.row_status import RowStatus
from tokmill.runner.store import entries, omitted, parts
from tokmill.runner.store.bundles import Bundle, BundleWriter
from tokmill.runner.store.statements import Statement
from tokmill.runner.store.store import Store
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import Entries

_PARTS_THAT_STAY = (parts.REJECTED, parts.LINE_HASHES)


class Restated(NamedTuple):
    """This is one stretch, measured again. Its entries have the bundle's numbers of rows."""

    table: pa.Table  # for `rows/`
    sums: Sums
    details: Entries | None
    end_row: int


class Restatement:
    def __init__(
        self,
        bound: BoundJob,
        store: Store,
        placed: PlacedBundle,
        conditions: StoredConditions | None = None,
    ) -> None:
        self._bound = bound
        self._store = store
        self._placed = placed
        self._bundle = placed.bundle
        self._conditions = conditions

        # These all go by output row.
        self._was_omitted = omitted.rows_of(self._bundle, store)
        self._is_omitted = self._was_omitted.copy()
        self._has_key = np.zeros_like(self._was_omitted)
        self._bears_on_a_total = np.zeros_like(self._was_omitted)
        for keys in self._stored_keys(["row", "role"]):
            rows = tally.numbers_of(keys, "row")
            is_of_total = np.isin(tally.numbers_of(keys, "role"), (Role.COVERS, *TOTAL_ROLES))
            self._has_key[rows] = True
            self._bears_on_a_total[rows[is_of_total]] = True

    def stretches(self) -> Iterator[Restated]:
        for stretch in stretches_of(self._bound, self._store, self._bundle):
            yield self._restated(stretch)

    def new_bundle(self) -> Bundle:
        """Write the bundle that takes this one's place. It has no verdict yet."""
        facts = msgspec.structs.replace(
            self._bundle.facts,
            metrics=self._bound.metrics.row_schema.names,
            statement=self._new_statement(),
        )
        writer = repacking.writer_like(self._bound, self._store, facts)
        self._add_rows(writer)
        self._add_keys(writer)
        if self._is_omitted.any():
            writer.add(0, {parts.OMITTED: omitted.table_of(self._is_omitted)}, {}, {}, None)
        own_tallies = tally.unpack(self._store.manifest.tallies(self._bundle)[0])
        if tally.FILTERED in own_tallies:
            writer.add_tallies({tally.FILTERED: own_tallies[tally.FILTERED]})

        bundle = writer.finish(facts.members)
        for kind in _PARTS_THAT_STAY:
            if kind in self._bundle.parts:
                bundle.parts[kind] = self._bundle.parts[kind]
        return bundle

    def _new_statement(self) -> Statement:
        stored = self._bundle.facts.statement
        wanted = self._bound.statement
        return msgspec.structs.replace(
            wanted,
            can_be_restated=stored.can_be_restated,
            is_from_rows=not stored.can_be_restated,
            columns=stored.columns,
            terms=wanted.terms or stored.terms,
        )

    def _add_rows(self, writer: BundleWriter) -> None:
        """The writer is told of no rows, so that it takes the entries' numbers as they are."""
        of_omitted = self._entries_of_omitted_rows()
        first_row = 0
        for table, (tallies, deferred), details, end_row in self.stretches():
            deferred = _with_others(deferred, of_omitted, first_row, end_row)
            writer.add(0, {parts.ROWS: table}, tallies, deferred, details)
            first_row = max(first_row, end_row)
        writer.add(0, {}, {}, _with_others({}, of_omitted, first_row, len(self._has_key)), None)

    def _add_keys(self, writer: BundleWriter) -> None:
        is_kept = ~self._is_omitted | self._bears_on_a_total
        for keys in self._stored_keys():
            kept = keys.filter(columns.to_arrow(is_kept[tally.numbers_of(keys, "row")]))
            if len(kept):
                writer.add(0, {parts.DUPLICATE_KEYS: kept}, {}, {}, None)

    def _stored_keys(self, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        if parts.DUPLICATE_KEYS in self._bundle.parts:
            yield from self._store.tables_of(self._bundle, parts.DUPLICATE_KEYS, names)

    def _entries_of_omitted_rows(self) -> dict[str, Entries]:
        """A row that was omitted from the start has only these. It is in no group."""
        pieces = collections.defaultdict(list)
        if self._was_omitted.any():
            for name, stored in self._store.entries_of(self._bundle, parts.DEFERRED_SUMS):
                rows, table = stored.where(self._was_omitted)
                table = tally.without_keys(table, self._bundle.facts.statement.group_by)
                pieces[name].append(Entries(rows, table))
        return {name: entries.joined(of_tally) for name, of_tally in pieces.items()}

    def _restated(self, stretch: Stretch) -> Restated:
        end_row = int(stretch.rows.max(initial=-1)) + 1
        filtered = self._apply_conditions(stretch)
        stretch = stretch.where((~self._is_omitted | self._bears_on_a_total)[stretch.rows])
        is_chosen = ~self._is_omitted[stretch.rows]

        input_rows = InputRows(self._bound, self._placed, stretch)
        output = self._measured(stretch, input_rows, is_chosen)
        has_key = self._has_key[stretch.rows]
        tallies, deferred = output.sums(input_rows.group_values(), has_key, input_rows.members)

        def in_bundle(stretch_entries: Entries) -> Entries:
            return stretch_entries._replace(rows=stretch.rows[stretch_entries.rows])

        details = output.details()
        return Restated(
            table=self._with_metrics(stretch.table, output).filter(columns.to_arrow(is_chosen)),
            sums=Sums(tallies | filtered, {name: in_bundle(deferred[name]) for name in deferred}),
            details=details and in_bundle(details),
            end_row=end_row,
        )

    def _apply_conditions(self, stretch: Stretch) -> dict[str, pa.Table]:
        """Omit the rows that fail, and return the tally of the input rows that are left out."""
        if not self._conditions:
            return {}
        input_rows = InputRows(self._bound, self._placed, stretch)
        is_chosen = self._conditions.met_by(stretch, input_rows)
        self._is_omitted[stretch.rows[~is_chosen]] = True
        is_filtered = np.ones(len(input_rows), bool)
        is_filtered[input_rows.sources[is_chosen]] = False
        return {tally.FILTERED: measuring.filtered_tally(is_filtered, input_rows.members)}

    def _measured(
        self, stretch: Stretch, input_rows: InputRows, is_chosen: np.ndarray
    ) -> MeasuredRows:
        bound = self._bound
        assert isinstance(bound.job, RestatingJob)
        metrics, breakdowns, details = bound.job.remeasure(stretch.for_job(bound))
        is_null = input_rows.have(RowStatus.NULL)
        measured = Measured(metrics, is_null, input_rows.sources, breakdowns, details=details)
        batch = input_rows.batch(bound.options.time_column, is_time=True)
        measured = measuring.with_nulls_unless_ok(batch, measured)
        return MeasuredRows(bound, batch, measured, is_chosen, passes=np.ones_like(is_chosen))

    def _with_metrics(self, stored: pa.Table, output: MeasuredRows) -> pa.Table:
        names = self._bound.metrics.row_schema.names
        stored_names = list(map(self._bound.options.stored_name, names))
        table = stored.select([name for name in stored.column_names if name not in stored_names])
        for name, stored_name in zip(names, stored_names, strict=True):
            table = table.append_column(stored_name, output.metrics[name])
        return table


def _with_others(
    own: dict[str, Entries], others: dict[str, Entries], first_row: int, end_row: int
) -> dict[str, Entries]:
    """Add those of the other entries that are of this range of rows, in the order of the rows."""
    merged = dict(own)
    for name, (rows, table) in others.items():
        within = np.flatnonzero((first_row <= rows) & (rows < end_row))
        if len(within):
            added = Entries(rows[within], table.take(columns.to_arrow(within)))
            both = entries.joined([own[name], added] if name in own else [added])
            order = np.argsort(both.rows, kind="stable")
            merged[name] = Entries(both.rows[order], both.table.take(columns.to_arrow(order)))
    return merged
