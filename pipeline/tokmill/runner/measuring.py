"""From one batch to what is kept of it: its output rows, its rejections and its tallies."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.duplicate_keys import DuplicateKeys, Role
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.choosing.sampling import Draw
from tokmill.inputs.timestamps import Times
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.grouping import kept_column, sortable_column
from tokmill.runner.job import Measured
from tokmill.runner.metrics import OWN_TIME
from tokmill.runner.selection import Selection, shortened
from tokmill.runner.store.parts import DUPLICATE_KEYS, REDUCE_INPUT, REJECTED, ROWS
from tokmill.runner.totals import budgets, estimates, tally
from tokmill.runner.totals.tally import FILTERED, GROUPS, Entries, value_counts_name

OWN_COLUMNS = ("_file", "_row", "_status")
STATUSES = ("ok", "null", "rejected", "duplicate")


class Outcome(NamedTuple):
    rows: int  # of the output
    tables: dict[str, pa.Table]  # by kind of part
    tallies: dict[str, pa.Table]
    # Entries that are added up only once it is known whether their rows count, or what they are.
    waiting: dict[str, Entries]


def columns_read(bound: BoundJob, selection: Selection) -> list[str]:
    options = bound.options
    needed = [
        name for need in bound.spec.required_columns for names in need.choices for name in names
    ]
    needed += (
        *bound.spec.optional_columns,
        *options.keep,
        *options.unique_by,
        *selection.choice.columns,
    )
    needed += (group.column for group in bound.input_groups())
    return list(dict.fromkeys(needed + [OWN_TIME] * (OWN_TIME in bound.metrics.groupable)))


def measure(
    bound: BoundJob,
    selection: Selection,
    batch: Batch,
    draw: Draw | None = None,
    *,
    with_rows: bool,
) -> Outcome:
    # These come first, since they can reject rows too.
    grouped = {
        group.label: bound.job.clock.times(batch, group.column)
        if group.period
        else sortable_column(batch, group.column)
        for group in bound.input_groups()
    }
    kept = {name: kept_column(batch, name) for name in sorted(bound.options.keep)}
    unique_keys = selection.keys(batch)
    own_times = bound.job.clock.times(batch, OWN_TIME) if _has_own_times(bound, batch) else None
    output = _Output(bound, selection, batch, bound.job.measure(batch), own_times)

    keys, tallies = output.group_keys(grouped)
    entries = output.entries(keys)
    if bound.options.sample:
        entries[estimates.SAMPLE] = estimates.entries(entries[GROUPS], output.file_rows, draw)
    tables = output.claims(unique_keys)
    waits = output.waits(tables.get(DUPLICATE_KEYS))
    waiting = {name: some.where(waits) for name, some in entries.items()} if waits.any() else {}
    tallies |= {name: some.where(~waits).tally() for name, some in entries.items()}
    if selection.of_metrics:
        tallies[FILTERED] = tally.of_numbers(filtered_rows=len(batch) - int(output.is_first.sum()))
    if bound.metrics.stores_reduce_input_apart:
        tables[REDUCE_INPUT] = _table(
            {name: output.metrics[name] for name in bound.metrics.reduce_inputs}
        )
    if with_rows:
        tables |= output.stored(kept)
    return Outcome(len(output.sources), tables, tallies, waiting)


def _has_own_times(bound: BoundJob, batch: Batch) -> bool:
    """A column of that name, as Splunk's exports have, comes before the metric."""
    named = [one.column for one in bound.options.group_by] + [
        one.column for one in bound.options.where
    ]
    return OWN_TIME in bound.metrics.groupable and OWN_TIME in named and batch.has(OWN_TIME)


class _Output:
    """The output rows of a batch that meet the conditions on metrics."""

    def __init__(
        self,
        bound: BoundJob,
        selection: Selection,
        batch: Batch,
        measured: Measured,
        times: Times | None,
    ) -> None:
        self._bound, self._batch, self._measured = bound, batch, measured
        status = measured.is_null.astype(np.int8)  # each row has exactly one
        status[list(batch.rejections)] = STATUSES.index("rejected")
        sources = np.arange(len(batch)) if measured.sources is None else measured.sources
        self._all_sources, status = sources, status[sources]
        metrics = {n: columns.null_unless(got, status == 0) for n, got in measured.metrics.items()}
        if times:
            metrics[OWN_TIME] = columns.to_arrow(times.values[sources], times.is_known[sources])
            metrics[OWN_TIME] = metrics[OWN_TIME].view(pa.timestamp("us", "UTC"))
        self._passes = selection.pass_as_measured(metrics, len(sources))
        self._passes |= status == STATUSES.index("rejected")
        self._chosen = np.flatnonzero(self._passes)
        self.sources, self._status = sources[self._chosen], status[self._chosen]
        self.metrics = _take(metrics, self._chosen)
        self.is_first = np.ones(len(self.sources), bool)  # of its input row
        self.is_first[1:] = self.sources[1:] > self.sources[:-1]
        self.file_rows = batch.rows[self.sources]

    def group_keys(
        self, grouped: Mapping[str, pa.Array | Times]
    ) -> tuple[dict[str, pa.Array], dict[str, pa.Table]]:
        """By output row; and the tallies by which budgets know the newest time."""
        keys, tallies, clock = {}, dict[str, pa.Table](), self._bound.job.clock
        for group in sorted(self._bound.options.group_by):
            values = grouped.get(group.label)
            if isinstance(values, Times):
                times = Times(values.values[self.sources], values.is_known[self.sources])
            elif group.period:
                metric = pa.RecordBatch.from_arrays([self.metrics[group.column]], [group.column])
                times = clock.times(Batch(ArrowCells(metric)), group.column)
            else:
                own = values is None
                keys[group.label] = self.metrics[group.column] if own else _at(values, self.sources)
                continue
            keys[group.label] = clock.periods(times, group.period or "")
            tallies |= budgets.time_tallies(group, times, self._has_status("rejected"))
        return keys, tallies

    def entries(self, keys: dict[str, pa.Array]) -> dict[str, Entries]:
        bound, rows = self._bound, np.arange(len(self.sources))
        counts = {  # only an input row's first output row counts as a row
            "rows": self.is_first,
            "null_rows": self.is_first & self._has_status("null"),
            "rejected_rows": self.is_first & self._has_status("rejected"),
        }
        sums = {
            name: self.metrics[name]
            for name in bound.metrics.summed
            if name not in bound.metrics.reduced
        }
        entries = {GROUPS: Entries(rows, tally.ungrouped(keys, counts | sums))}
        for name in bound.metrics.ranked:
            known = np.flatnonzero(columns.present(self.metrics[name]))
            values = {name: _at(self.metrics[name], known)}
            table = tally.ungrouped(values, {"rows": np.ones(len(known), bool)})
            entries[value_counts_name(name)] = Entries(known, table)
        places = np.cumsum(self._passes) - 1
        for name, (sources, own_keys, own_sums, by_output) in self._measured.breakdowns.items():
            sources = sources if by_output else np.searchsorted(self._all_sources, sources)
            counted = np.flatnonzero(self._passes[sources])
            counted = counted[self._has_status("ok")[places[sources[counted]]]]
            owners = places[sources[counted]]
            all_keys = _take(keys, owners) | _take(own_keys, counted)
            entries[name] = Entries(owners, tally.ungrouped(all_keys, _take(own_sums, counted)))
        return entries

    def claims(self, unique_keys: pa.Array | None) -> dict[str, pa.Table]:
        """A rejected row makes none. The output rows of an input row are unique together."""
        made = [
            DuplicateKeys(
                role, _at(keys, self._chosen), None if ranks is None else ranks[self._chosen]
            )
            for role, keys, ranks in self._measured.duplicate_keys
        ]
        made += (
            []
            if unique_keys is None
            else [DuplicateKeys(Role.UNIQUE, _at(unique_keys, self.sources))]
        )
        tables = []
        for role, keys, ranks in made:
            rows = np.flatnonzero(columns.present(keys) & ~self._has_status("rejected"))
            is_joined = ~self.is_first[rows] & (role == Role.UNIQUE)
            numbers: dict[str, np.ndarray] = {
                "role": np.full(len(rows), role, np.int8),
                "row": rows,
                "rank": (np.zeros(len(keys)) if ranks is None else ranks)[rows].astype(np.int64),
                "is_joined": is_joined,  # to the claim before it
            }
            if len(rows):
                named = {name: columns.to_arrow(values) for name, values in numbers.items()}
                tables.append(_table(named | {"key": shortened(_at(keys, rows))}))
        return {DUPLICATE_KEYS: pa.concat_tables(tables)} if tables else {}

    def waits(self, claims: pa.Table | None) -> np.ndarray:
        """For each output row. Those of one input row wait together."""
        waits = np.full(len(self._batch), bool(self._bound.metrics.reduced))
        for chunk in claims["row"].chunks if claims else ():
            waits[self.sources[columns.to_numpy(chunk)]] = True
        return np.asarray(waits[self.sources])

    def stored(self, kept: dict[str, pa.Array]) -> dict[str, pa.Table]:
        bound, batch = self._bound, self._batch
        place = {"_file": batch.column("_file"), "_row": columns.to_arrow(batch.rows)}
        statuses = columns.to_arrow_strings(list(STATUSES))
        named = _take(place, self.sources)
        named["_status"] = statuses.take(columns.to_arrow(self._status))
        named |= _take(kept, self.sources)
        for field in bound.metrics.row_schema:
            is_late = field.name in bound.metrics.reduced
            values = (
                pa.nulls(len(self.sources), field.type) if is_late else self.metrics[field.name]
            )
            named[bound.options.stored_name(field.name)] = values
        tables = {ROWS: _table(named)}
        if rejected := sorted(batch.rejections):
            reasons = columns.to_arrow_strings([batch.rejections[index] for index in rejected])
            tables[REJECTED] = _table(_take(place, np.array(rejected)) | {"reason": reasons})
        return tables

    def _has_status(self, status: str) -> np.ndarray:
        return np.asarray(self._status == STATUSES.index(status))


def _at(column: pa.Array, indices: np.ndarray) -> pa.Array:
    return _take({"": column}, indices)[""]


def _take(named: Mapping[str, pa.Array], indices: np.ndarray) -> dict[str, pa.Array]:
    is_all = all(len(column) == len(indices) for column in named.values())
    if not named or (is_all and (indices == np.arange(len(indices))).all()):
        return dict(named)
    return {name: column.take(columns.to_arrow(indices)) for name, column in named.items()}


def _table(named: dict[str, pa.Array]) -> pa.Table:
    return pa.Table.from_arrays(list(named.values()), list(named))
