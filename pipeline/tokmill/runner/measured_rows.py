"""This module makes tallies and tables of the rows that a job has measured."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.duplicate_keys import DuplicateKeys, Role
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.choosing.sampling import Draw
from tokmill.inputs.timestamps import DAY, Times
from tokmill.runner import kept_columns
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.grouping import GroupValues
from tokmill.runner.job import Breakdown, Measured
from tokmill.runner.metrics import IDLE_HOURS, OWN_TIME
from tokmill.runner.option_values import GroupBy
from tokmill.runner.row_status import RowStatus
from tokmill.runner.selection import shortened
from tokmill.runner.store import parts
from tokmill.runner.totals import estimates, row_times, scopes, tally
from tokmill.runner.totals.tally import Entries

_Columns = dict[str, pa.Array]

# No call is this old. Such a time counts from the start of a trace, or is a zero for "none".
_EARLIEST_OWN_TIME = 365 * DAY


class Sums(NamedTuple):
    """This is what some rows add to each tally, by the tally's name."""

    tallies: dict[str, pa.Table]
    # Entries that are added up only once it is known whether their rows count, or what they are.
    deferred: dict[str, Entries]


class MeasuredRows:
    """These are the output rows of a batch that meet the conditions on metrics.

    The omitted rows are among them, although they do not: see `store/omitted.py`.

    A job gives one or more output rows for each input row. Names with `all` or `passes` are by
    output row before the conditions, and the others are by output row after them.
    """

    def __init__(
        self,
        bound: BoundJob,
        batch: Batch,
        measured: Measured,
        is_chosen: np.ndarray,
        passes: np.ndarray,
    ) -> None:
        """The rows that pass and are not chosen are omitted. Only `ok` rows may have metrics."""
        self._bound = bound
        self._batch = batch
        self._measured = measured
        self._all_sources = sources_of(batch, measured)
        self._passes = passes
        self._passing = np.flatnonzero(self._passes)

        self.sources = self._all_sources[self._passing]  # the input row of each
        self.metrics = _take(measured.metrics, self._passing)
        self.file_rows = batch.rows[self.sources]
        self.is_omitted = ~is_chosen[self._passing]
        chosen = np.flatnonzero(~self.is_omitted)
        self.is_first = np.zeros(len(self.sources), bool)  # of its input row's chosen ones
        self.is_first[chosen] = np.diff(self.sources[chosen], prepend=-1) > 0
        self._statuses = input_statuses(batch, measured)[self.sources]
        self._new_numbers = np.cumsum(passes) - 1  # from before the conditions to after them

    def sums(
        self,
        grouped: GroupValues,
        has_key: np.ndarray,
        members: np.ndarray | None,
        draw: Draw | None = None,
    ) -> Sums:
        """Add the rows up. `has_key` says which have keys, and `members` goes by input row."""
        output_members = None if members is None else members[self.sources]
        group_keys, tallies = self._group_keys(grouped, output_members)
        all_entries = self._entries(group_keys)
        if self._bound.options.sample:
            groups = all_entries[tally.GROUPS]
            all_entries[estimates.SAMPLE] = estimates.entries(groups, self.file_rows, draw)

        is_deferred = self._is_deferred(has_key)
        deferred = {}
        if is_deferred.any():
            deferred = {name: entries.where(is_deferred) for name, entries in all_entries.items()}
        is_settled = ~is_deferred
        for name, entries in all_entries.items():
            tallies[name] = tally_by_member(entries.where(is_settled), output_members)
        return Sums(tallies, deferred)

    def details(self) -> Entries | None:
        """Return the job's details of the rows that are stored with their metrics."""
        if self._measured.details is None:
            return None
        is_wanted = np.zeros(len(self._passes), bool)
        is_wanted[self._passing] = self._have(RowStatus.OK) & ~self.is_omitted
        rows, table = self._measured.details.where(is_wanted)
        return Entries(self._new_numbers[rows], table)

    def _group_keys(
        self, grouped: GroupValues, members: np.ndarray | None
    ) -> tuple[_Columns, dict[str, pa.Table]]:
        """Return the `--group-by` keys, and the tallies of the rows' times."""
        keys = {}
        plain_keys = {}  # of the groups that are no periods
        period_times = []
        tallies: dict[str, pa.Table] = {}
        for group in sorted(self._bound.options.group_by):
            values = grouped.get(group.label)
            if group.period:
                times = self._times_of(group, values)
                keys[group.label] = self._bound.job.clock.periods(times, group.period)
                chosen_times = Times(times.values, times.is_known & ~self.is_omitted)
                is_rejected = self._have(RowStatus.REJECTED)
                tallies |= row_times.of_period_group(group, chosen_times, is_rejected, members)
                period_times.append(times)
                continue
            if values is None:
                keys[group.label] = self.metrics[group.column]
            else:
                keys[group.label] = _take_one(values, self.sources)
            plain_keys[group.label] = keys[group.label]

        if logged := self._logged_times(period_times):
            wanted_labels = scopes.labels_for(IDLE_HOURS, self._bound.options)
            tallies |= row_times.of_rows(logged, plain_keys, wanted_labels, members)
        return keys, tallies

    def _logged_times(self, period_times: Sequence[Times]) -> Times | None:
        """Return when each chosen row was logged, or None if the run has no column of times.

        `--time-column` comes first, then the columns of periods, and then the job's own time.
        """
        time_column = self._bound.options.time_column
        candidates = list(period_times)
        if OWN_TIME in self._bound.metrics.groupable:
            own = self.metrics[OWN_TIME].cast(pa.timestamp("us", "UTC"))
            values = columns.to_numpy(own.view(pa.int64()))
            own_times = Times(values, columns.present(own) & (values >= _EARLIEST_OWN_TIME))
            candidates.insert(0 if time_column else len(candidates), own_times)
        elif time_column:  # No total depends on these times, so a bad one does not reject its row.
            by_input_row = self._bound.job.clock.times(self._batch.aside(), time_column)
            candidates.insert(0, times_at(by_input_row, self.sources))
        if not candidates:
            return None
        are_known = [times.is_known for times in candidates]
        first_known = np.select(are_known, [times.values for times in candidates])
        return Times(first_known, np.logical_or.reduce(are_known) & ~self.is_omitted)

    def _times_of(self, group: GroupBy, by_input_row: Times | None) -> Times:
        if by_input_row is not None:
            return times_at(by_input_row, self.sources)
        metric = pa.RecordBatch.from_arrays([self.metrics[group.column]], [group.column])
        return self._bound.job.clock.times(Batch(ArrowCells(metric)), group.column)

    def _entries(self, group_keys: _Columns) -> dict[str, Entries]:
        """Return what these rows add to each tally, by the tally's name."""
        entries = {tally.GROUPS: self._entries_of_groups(group_keys)}
        for name in self._bound.metrics.ranked:
            entries[tally.value_counts_name(name)] = self._entries_of_values(name)
        for name, breakdown in self._measured.breakdowns.items():
            entries[name] = self._entries_of_breakdown(breakdown, group_keys)
        return entries

    def _entries_of_groups(self, group_keys: _Columns) -> Entries:
        metrics = self._bound.metrics
        counts = {  # only an input row's first output row counts as a row
            "rows": self.is_first,
            "null_rows": self.is_first & self._have(RowStatus.NULL),
            "rejected_rows": self.is_first & self._have(RowStatus.REJECTED),
        }
        measured = self.metrics.keys() - metrics.reduced
        sums = {name: self.metrics[name] for name in metrics.summed if name in measured}
        return Entries(np.arange(len(self.sources)), tally.ungrouped(group_keys, counts | sums))

    def _entries_of_values(self, metric: str) -> Entries:
        """Count the rows by their value of a ranked metric."""
        rows = np.flatnonzero(columns.present(self.metrics[metric]))
        values = {metric: _take_one(self.metrics[metric], rows)}
        return Entries(rows, tally.ungrouped(values, {"rows": np.ones(len(rows), bool)}))

    def _entries_of_breakdown(self, breakdown: Breakdown, group_keys: _Columns) -> Entries:
        """Keep a breakdown's entries whose rows pass and are `ok`, and add their groups' keys."""
        owners = breakdown.sources
        if not breakdown.by_output_row:  # an input row's entries go to its first output row
            owners = np.searchsorted(self._all_sources, owners)
        is_ok = self._have(RowStatus.OK)
        if len(is_ok) == len(self._passes) and is_ok.all():  # so every entry is kept
            keys = _take(group_keys, owners) | dict(breakdown.keys)
            return Entries(owners, tally.ungrouped(keys, breakdown.sums))
        passing = np.flatnonzero(self._passes[owners])
        counted = passing[is_ok[self._new_numbers[owners[passing]]]]
        rows = self._new_numbers[owners[counted]]
        keys = _take(group_keys, rows) | _take(breakdown.keys, counted)
        return Entries(rows, tally.ungrouped(keys, _take(breakdown.sums, counted)))

    def duplicate_key_table(self, unique_keys: pa.Array | None) -> pa.Table | None:
        """Return the job's duplicate keys and those of `--unique-by`, or None if no row has any."""
        tables = []
        for keys in map(self._of_passing_rows, self._measured.duplicate_keys):
            rows = self._rows_with(keys.keys)
            if len(rows):
                tables.append(self._key_entries(keys, rows, shortened(_take_one(keys.keys, rows))))
        if unique_keys is not None and (entries := self._unique_key_entries(unique_keys)):
            tables.append(entries)
        return pa.concat_tables(tables) if tables else None

    def _unique_key_entries(self, unique_keys: pa.Array) -> pa.Table:
        """Under `--unique-by`, the output rows of an input row stand or fall together."""
        # A key may be a whole document, so it is shortened before each of its pieces gets a copy.
        short_keys = columns.null_unless(shortened(unique_keys), columns.present(unique_keys))
        by_output_row = _take_one(short_keys, self.sources)
        is_joined = np.diff(self.sources, prepend=-1) == 0
        keys = DuplicateKeys(Role.UNIQUE, by_output_row, is_joined=is_joined)
        rows = self._rows_with(by_output_row)
        return self._key_entries(keys, rows, _take_one(by_output_row, rows))

    def _rows_with(self, keys: pa.Array) -> np.ndarray:
        return np.flatnonzero(columns.present(keys) & ~self._have(RowStatus.REJECTED))

    def _of_passing_rows(self, keys: DuplicateKeys) -> DuplicateKeys:
        ranks = None if keys.ranks is None else keys.ranks[self._passing]
        is_joined = None if keys.is_joined is None else keys.is_joined[self._passing]
        return DuplicateKeys(keys.role, _take_one(keys.keys, self._passing), ranks, is_joined)

    def _key_entries(self, keys: DuplicateKeys, rows: np.ndarray, short_keys: pa.Array) -> pa.Table:
        ranks = np.zeros(len(rows), np.int64) if keys.ranks is None else keys.ranks[rows]
        is_joined = np.zeros(len(rows), bool) if keys.is_joined is None else keys.is_joined[rows]
        return _table(
            {
                "role": columns.to_arrow(np.full(len(rows), keys.role, np.int8)),
                "row": columns.to_arrow(rows),
                "rank": columns.to_arrow(ranks.astype(np.int64)),
                "is_joined": columns.to_arrow(is_joined),
                "key": short_keys,
            }
        )

    def _is_deferred(self, has_key: np.ndarray) -> np.ndarray:
        """Say for each row whether its sums must wait for the reduce stage.

        The output rows of one input row wait together.
        """
        by_input_row = np.full(len(self._batch), bool(self._bound.metrics.reduced))
        by_input_row[self.sources[has_key]] = True
        return np.asarray(by_input_row[self.sources])

    def public_tables(self, kept: _Columns) -> dict[str, pa.Table]:
        """Return the tables for `rows/` and `rejected/`. `kept` is by input row."""
        batch = self._batch
        origins = {"_file": batch.column("_file"), "_row": columns.to_arrow(batch.rows)}
        labels = columns.to_arrow_strings([status.label for status in RowStatus])
        statuses = {"_status": labels.take(columns.to_arrow(self._statuses))}
        all_kept = kept_columns.by_output_row(
            batch, kept, self._all_sources, self._measured.cut_column
        )
        rows = _take(origins, self.sources) | statuses | _take(all_kept, self._passing)
        chosen = np.flatnonzero(~self.is_omitted)
        tables = {parts.ROWS: _table(_take(rows | self._stored_metrics(), chosen))}
        if rejected := sorted(batch.rejections):
            reasons = columns.to_arrow_strings([batch.rejections[index] for index in rejected])
            rejections = _take(origins, np.array(rejected)) | {"reason": reasons}
            tables[parts.REJECTED] = _table(rejections)
        return tables

    def _stored_metrics(self) -> _Columns:
        """Return the job's columns of `rows/`. The reduced ones are null until that stage."""
        metrics = self._bound.metrics
        stored = {}
        for field in metrics.row_schema:
            if field.name in metrics.reduced:
                values = pa.nulls(len(self.sources), field.type)
            else:
                values = self.metrics[field.name]
            stored[self._bound.options.stored_name(field.name)] = values
        return stored

    def _have(self, status: RowStatus) -> np.ndarray:
        return np.asarray(self._statuses == status.value)


def tally_by_member(entries: Entries, members: np.ndarray | None) -> pa.Table:
    """Add entries up. If `members` has the member of each row, keep their sums apart."""
    if members is not None:
        entries = entries._replace(table=tally.of_members(entries.table, members[entries.rows]))
    return entries.tally()


def sources_of(batch: Batch, measured: Measured) -> np.ndarray:
    """Return the input row of each output row."""
    return np.arange(len(batch)) if measured.sources is None else measured.sources


def input_statuses(batch: Batch, measured: Measured) -> np.ndarray:
    statuses = np.where(measured.is_null, np.int8(RowStatus.NULL), np.int8(RowStatus.OK))
    statuses[list(batch.rejections)] = RowStatus.REJECTED
    return statuses


def times_at(times: Times, indices: np.ndarray) -> Times:
    return Times(times.values[indices], times.is_known[indices])


def _take_one(column: pa.Array, indices: np.ndarray) -> pa.Array:
    return _take({"": column}, indices)[""]


def _take(named: Mapping[str, pa.Array], indices: np.ndarray) -> _Columns:
    """Take these rows of each column. If that is all rows in order, nothing is copied."""
    is_same_length = all(len(column) == len(indices) for column in named.values())
    if not named or (is_same_length and (indices == np.arange(len(indices))).all()):
        return dict(named)
    return {name: column.take(columns.to_arrow(indices)) for name, column in named.items()}


def _table(named: _Columns) -> pa.Table:
    return pa.Table.from_arrays(list(named.values()), list(named))
