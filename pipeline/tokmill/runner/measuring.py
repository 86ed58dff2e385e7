"""This module measures a batch, and gives what is kept of it: its tables and its tallies."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.duplicate_keys import TOTAL_ROLES, DuplicateKeys, Role
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.choosing.sampling import Draw
from tokmill.inputs.timestamps import DAY, Times
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.grouping import kept_column, sortable_column
from tokmill.runner.job import Breakdown, Measured
from tokmill.runner.metrics import IDLE_HOURS, OWN_TIME
from tokmill.runner.option_values import GroupBy
from tokmill.runner.row_status import RowStatus
from tokmill.runner.selection import Selection, shortened
from tokmill.runner.store import omitted, parts
from tokmill.runner.totals import estimates, row_times, scopes, tally
from tokmill.runner.totals.tally import Entries

_Columns = dict[str, pa.Array]

# No call is this old. Such a time counts from the start of a trace, or is a zero for "none".
_EARLIEST_OWN_TIME = 365 * DAY


class BatchResult(NamedTuple):
    sources: np.ndarray  # the input row of each output row
    tables: dict[str, pa.Table]  # by kind of part
    tallies: dict[str, pa.Table]
    # Entries that are added up only once it is known whether their rows count, or what they are.
    deferred: dict[str, Entries]
    is_null: np.ndarray  # by input row


def columns_read(bound: BoundJob, selection: Selection) -> list[str]:
    """Return the name of every input column that a run may look at."""
    names: list[str] = []
    for required in bound.spec.required_columns:
        for choice in required.choices:
            names += choice
    names += bound.spec.optional_columns
    names += bound.options.keep
    names += bound.options.unique_by
    names += selection.choice.columns
    names += [group.column for group in bound.input_groups()]
    if OWN_TIME in bound.metrics.groupable:
        names.append(OWN_TIME)
    elif bound.options.time_column:
        names.append(bound.options.time_column)
    return list(dict.fromkeys(names))


def measure(
    bound: BoundJob,
    selection: Selection,
    batch: Batch,
    draw: Draw | None = None,
    *,
    with_rows: bool,
    members: np.ndarray | None = None,
) -> BatchResult:
    """Measure a batch. If it has the rows of several shards, `members` says whose each is."""
    # The runner's columns are read before the job measures, since they can reject rows too.
    grouped = {group.label: _group_values(bound, batch, group) for group in bound.input_groups()}
    kept = {name: kept_column(batch, name) for name in sorted(bound.options.keep)}
    unique_keys = selection.keys(batch)
    given_times = _given_times(bound, batch)
    measured = bound.job.measure(batch)
    output = _OutputRows(bound, selection, batch, measured, given_times)
    output_members = None if members is None else members[output.sources]

    group_keys, tallies = output.group_keys(grouped, output_members)
    all_entries = output.entries(group_keys)
    if bound.options.sample:
        groups = all_entries[tally.GROUPS]
        all_entries[estimates.SAMPLE] = estimates.entries(groups, output.file_rows, draw)

    duplicate_keys = output.duplicate_key_table(unique_keys)
    is_deferred = output.is_deferred(duplicate_keys)
    deferred = {}
    if is_deferred.any():
        deferred = {name: entries.where(is_deferred) for name, entries in all_entries.items()}
    is_settled = ~is_deferred
    for name, entries in all_entries.items():
        tallies[name] = _tally_of(entries.where(is_settled), output_members)
    if selection.of_metrics:
        is_filtered = np.ones(len(batch), bool)
        is_filtered[output.sources[~output.is_omitted]] = False
        filtered = tally.ungrouped({}, {"filtered_rows": is_filtered})
        tallies[tally.FILTERED] = _tally_of(Entries(np.arange(len(batch)), filtered), members)

    tables = {}
    if duplicate_keys is not None:
        tables[parts.DUPLICATE_KEYS] = duplicate_keys
    if selection.of_metrics and bound.holds_totals:
        tables[parts.OMITTED] = omitted.table_of(output.is_omitted)
    if bound.metrics.stores_reduce_input_apart:
        reduce_input = {name: output.metrics[name] for name in bound.metrics.reduce_inputs}
        tables[parts.REDUCE_INPUT] = _table(reduce_input)
    if with_rows:
        tables |= output.public_tables(kept)
    return BatchResult(output.sources, tables, tallies, deferred, measured.is_null)


def _tally_of(entries: Entries, members: np.ndarray | None) -> pa.Table:
    """Add entries up. If `members` has the member of each row, keep their sums apart."""
    if members is not None:
        entries = entries._replace(table=tally.of_members(entries.table, members[entries.rows]))
    return entries.tally()


def _group_values(bound: BoundJob, batch: Batch, group: GroupBy) -> pa.Array | Times:
    if group.period:
        return bound.job.clock.times(batch, group.column)
    return sortable_column(batch, group.column)


def _given_times(bound: BoundJob, batch: Batch) -> Times | None:
    """Read an input column that is named as the job's own time, if the options name that.

    Such a column, which Splunk's exports have, comes before the metric in the rows that have it.
    """
    if OWN_TIME not in bound.metrics.groupable:
        return None
    named = [group.column for group in bound.options.group_by]
    named += [condition.column for condition in bound.options.where]
    if OWN_TIME in named and batch.has(OWN_TIME):
        return bound.job.clock.times(batch, OWN_TIME)
    return None


class _OutputRows:
    """These are the output rows of a batch that meet the conditions on metrics.

    The omitted rows are among them, although they do not: see `store/omitted.py`.

    A job gives one or more output rows for each input row. Names with `all` or `passes` are by
    output row before the conditions, and the others are by output row after them.
    """

    def __init__(
        self,
        bound: BoundJob,
        selection: Selection,
        batch: Batch,
        measured: Measured,
        given_times: Times | None,
    ) -> None:
        self._bound = bound
        self._batch = batch
        self._measured = measured
        self._all_sources = np.arange(len(batch)) if measured.sources is None else measured.sources
        all_statuses = _input_statuses(batch, measured)[self._all_sources]
        is_ok = all_statuses == RowStatus.OK.value
        all_metrics = {
            name: columns.null_unless(values, is_ok) for name, values in measured.metrics.items()
        }
        if given_times:
            times = _times_at(given_times, self._all_sources)
            microseconds = columns.to_arrow(times.values, times.is_known)
            given = microseconds.view(pa.timestamp("us", "UTC"))
            all_metrics[OWN_TIME] = _first_present(given, all_metrics[OWN_TIME])

        is_chosen = selection.pass_as_measured(all_metrics, len(self._all_sources))
        is_chosen |= all_statuses == RowStatus.REJECTED.value  # It has no metrics to be judged by.
        self._passes = is_chosen
        if bound.holds_totals and not is_chosen.all():
            self._passes = is_chosen | _bears_on_a_total(measured, len(is_chosen))
        self._passing = np.flatnonzero(self._passes)

        self.sources = self._all_sources[self._passing]  # the input row of each
        self.metrics = _take(all_metrics, self._passing)
        self.file_rows = batch.rows[self.sources]
        self.is_omitted = ~is_chosen[self._passing]
        chosen = np.flatnonzero(~self.is_omitted)
        self.is_first = np.zeros(len(self.sources), bool)  # of its input row's chosen ones
        self.is_first[chosen] = np.diff(self.sources[chosen], prepend=-1) > 0
        self._statuses = all_statuses[self._passing]

    def group_keys(
        self, grouped: Mapping[str, pa.Array | Times], members: np.ndarray | None
    ) -> tuple[_Columns, dict[str, pa.Table]]:
        """Return the `--group-by` keys, and the tallies of the rows' times.

        `grouped` has, by input row, the values of the groups that are not metrics.
        """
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
            candidates.insert(0, _times_at(by_input_row, self.sources))
        if not candidates:
            return None
        are_known = [times.is_known for times in candidates]
        first_known = np.select(are_known, [times.values for times in candidates])
        return Times(first_known, np.logical_or.reduce(are_known) & ~self.is_omitted)

    def _times_of(self, group: GroupBy, by_input_row: Times | None) -> Times:
        if by_input_row is not None:
            return _times_at(by_input_row, self.sources)
        metric = pa.RecordBatch.from_arrays([self.metrics[group.column]], [group.column])
        return self._bound.job.clock.times(Batch(ArrowCells(metric)), group.column)

    def entries(self, group_keys: _Columns) -> dict[str, Entries]:
        """Return what these rows add to each tally, by the tally's name."""
        entries = {tally.GROUPS: self._entries_of_groups(group_keys)}
        for name in self._bound.metrics.ranked:
            entries[tally.value_counts_name(name)] = self._entries_of_values(name)
        new_numbers = np.cumsum(self._passes) - 1  # from before the conditions to after them
        for name, breakdown in self._measured.breakdowns.items():
            entries[name] = self._entries_of_breakdown(breakdown, group_keys, new_numbers)
        return entries

    def _entries_of_groups(self, group_keys: _Columns) -> Entries:
        metrics = self._bound.metrics
        counts = {  # only an input row's first output row counts as a row
            "rows": self.is_first,
            "null_rows": self.is_first & self._have(RowStatus.NULL),
            "rejected_rows": self.is_first & self._have(RowStatus.REJECTED),
        }
        sums = {name: self.metrics[name] for name in metrics.summed if name not in metrics.reduced}
        return Entries(np.arange(len(self.sources)), tally.ungrouped(group_keys, counts | sums))

    def _entries_of_values(self, metric: str) -> Entries:
        """Count the rows by their value of a ranked metric."""
        rows = np.flatnonzero(columns.present(self.metrics[metric]))
        values = {metric: _take_one(self.metrics[metric], rows)}
        return Entries(rows, tally.ungrouped(values, {"rows": np.ones(len(rows), bool)}))

    def _entries_of_breakdown(
        self, breakdown: Breakdown, group_keys: _Columns, new_numbers: np.ndarray
    ) -> Entries:
        """Keep a breakdown's entries whose rows pass and are `ok`, and add their groups' keys."""
        owners = breakdown.sources
        if not breakdown.by_output_row:  # an input row's entries go to its first output row
            owners = np.searchsorted(self._all_sources, owners)
        is_ok = self._have(RowStatus.OK)
        if len(is_ok) == len(self._passes) and is_ok.all():  # so every entry is kept
            keys = _take(group_keys, owners) | dict(breakdown.keys)
            return Entries(owners, tally.ungrouped(keys, breakdown.sums))
        passing = np.flatnonzero(self._passes[owners])
        counted = passing[is_ok[new_numbers[owners[passing]]]]
        rows = new_numbers[owners[counted]]
        keys = _take(group_keys, rows) | _take(breakdown.keys, counted)
        return Entries(rows, tally.ungrouped(keys, _take(breakdown.sums, counted)))

    def duplicate_key_table(self, unique_keys: pa.Array | None) -> pa.Table | None:
        """Return the job's duplicate keys and those of `--unique-by`, or None if no row has any."""
        all_keys = [self._of_passing_rows(keys) for keys in self._measured.duplicate_keys]
        if unique_keys is not None:
            # Under `--unique-by`, the output rows of an input row stand or fall together.
            by_output_row = _take_one(unique_keys, self.sources)
            is_joined = np.diff(self.sources, prepend=-1) == 0
            all_keys.append(DuplicateKeys(Role.UNIQUE, by_output_row, is_joined=is_joined))
        tables = []
        for keys in all_keys:
            rows = np.flatnonzero(columns.present(keys.keys) & ~self._have(RowStatus.REJECTED))
            if len(rows):
                tables.append(self._key_entries(keys, rows))
        return pa.concat_tables(tables) if tables else None

    def _of_passing_rows(self, keys: DuplicateKeys) -> DuplicateKeys:
        ranks = None if keys.ranks is None else keys.ranks[self._passing]
        is_joined = None if keys.is_joined is None else keys.is_joined[self._passing]
        return DuplicateKeys(keys.role, _take_one(keys.keys, self._passing), ranks, is_joined)

    def _key_entries(self, keys: DuplicateKeys, rows: np.ndarray) -> pa.Table:
        ranks = np.zeros(len(rows), np.int64) if keys.ranks is None else keys.ranks[rows]
        is_joined = np.zeros(len(rows), bool) if keys.is_joined is None else keys.is_joined[rows]
        return _table(
            {
                "role": columns.to_arrow(np.full(len(rows), keys.role, np.int8)),
                "row": columns.to_arrow(rows),
                "rank": columns.to_arrow(ranks.astype(np.int64)),
                "is_joined": columns.to_arrow(is_joined),
                "key": shortened(_take_one(keys.keys, rows)),
            }
        )

    def is_deferred(self, duplicate_keys: pa.Table | None) -> np.ndarray:
        """Say for each row whether its sums must wait for the reduce stage.

        The output rows of one input row wait together.
        """
        by_input_row = np.full(len(self._batch), bool(self._bound.metrics.reduced))
        if duplicate_keys is not None:
            for rows in duplicate_keys["row"].chunks:
                by_input_row[self.sources[columns.to_numpy(rows)]] = True
        return np.asarray(by_input_row[self.sources])

    def public_tables(self, kept: _Columns) -> dict[str, pa.Table]:
        """Return the tables for `rows/` and `rejected/`. `kept` is by input row."""
        batch = self._batch
        origins = {"_file": batch.column("_file"), "_row": columns.to_arrow(batch.rows)}
        labels = columns.to_arrow_strings([status.label for status in RowStatus])
        statuses = {"_status": labels.take(columns.to_arrow(self._statuses))}
        rows = _take(origins, self.sources) | statuses | _take(kept, self.sources)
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


def _bears_on_a_total(measured: Measured, output_rows: int) -> np.ndarray:
    """Say for each output row whether it is a total, or may be a part of one."""
    bears = np.zeros(output_rows, bool)
    for keys in measured.duplicate_keys:
        if keys.role in (Role.COVERS, *TOTAL_ROLES):
            bears |= columns.present(keys.keys)
    return bears


def _input_statuses(batch: Batch, measured: Measured) -> np.ndarray:
    statuses = np.where(measured.is_null, np.int8(RowStatus.NULL), np.int8(RowStatus.OK))
    statuses[list(batch.rejections)] = RowStatus.REJECTED
    return statuses


def _first_present(first: pa.Array, second: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    return pc.coalesce(first, second.cast(first.type))


def _times_at(times: Times, indices: np.ndarray) -> Times:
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
