"""This module measures a batch, and gives what is kept of it: its tables and its tallies."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.duplicate_keys import TOTAL_ROLES, Role
from tokmill.inputs.batch import Batch
from tokmill.inputs.choosing.sampling import Draw
from tokmill.inputs.timestamps import Times
from tokmill.runner import grouping
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.job import Measured
from tokmill.runner.measured_rows import (
    MeasuredRows,
    input_statuses,
    sources_of,
    tally_by_member,
    times_at,
)
from tokmill.runner.metrics import OWN_TIME
from tokmill.runner.row_status import RowStatus
from tokmill.runner.selection import Selection
from tokmill.runner.spec import REDUCE_COLUMN
from tokmill.runner.store import omitted, parts
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import Entries


class BatchResult(NamedTuple):
    sources: np.ndarray  # the input row of each output row
    tables: dict[str, pa.Table]  # by kind of part
    tallies: dict[str, pa.Table]
    deferred: dict[str, Entries]  # as in `Sums`
    details: Entries | None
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
    names += [stored.column for stored in bound.grouped_columns]
    if bound.column_stored_apart:
        names.append(bound.column_stored_apart.group.column)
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
    grouped = grouping.group_values(batch, bound.input_groups(), bound.job.clock)
    kept = {name: grouping.kept_column(batch, name) for name in sorted(bound.options.keep)}
    unique_keys = selection.keys(batch)
    given_times = _given_times(bound, batch)
    measured = with_nulls_unless_ok(batch, bound.job.measure(batch))
    if given_times:
        _prefer_given_times(measured, times_at(given_times, sources_of(batch, measured)))
    output = _chosen_rows(bound, selection, batch, measured)
    for label, values in grouped.items():
        if not isinstance(values, Times):
            _refuse_large_copies(batch, label, values, output)

    tables = {}
    has_key = np.zeros(len(output.sources), bool)
    if duplicate_keys := output.duplicate_key_table(unique_keys):
        tables[parts.DUPLICATE_KEYS] = duplicate_keys
        has_key[tally.numbers_of(duplicate_keys, "row")] = True
    tallies, deferred = output.sums(grouped, has_key, members, draw)
    if selection.of_metrics:
        is_filtered = np.ones(len(batch), bool)
        is_filtered[output.sources[~output.is_omitted]] = False
        tallies[tally.FILTERED] = filtered_tally(is_filtered, members)

    if selection.of_metrics and bound.holds_totals:
        tables[parts.OMITTED] = omitted.table_of(output.is_omitted)
    if bound.metrics.stores_reduce_input_apart:
        names = list(bound.metrics.reduce_inputs)
        reduce_input = [output.metrics[name] for name in names]
        tables[parts.REDUCE_INPUT] = pa.Table.from_arrays(reduce_input, names)
    if column := bound.column_stored_apart:
        texts = grouping.as_texts(batch, column.group, bound.job.clock)
        _refuse_large_copies(batch, column.group.label, texts, output)
        by_output_row = texts.take(columns.to_arrow(output.sources))
        kind = parts.of_column(column.group.label)
        tables[kind] = pa.Table.from_arrays([by_output_row], [REDUCE_COLUMN])
    if with_rows:
        kept |= grouping.columns_to_store(batch, bound.grouped_columns, grouped, bound.job.clock)
        tables |= output.public_tables(kept)
    details = output.details()
    return BatchResult(output.sources, tables, tallies, deferred, details, measured.is_null)


def _refuse_large_copies(batch: Batch, label: str, keys: pa.Array, output: MeasuredRows) -> None:
    def place_of(index: int) -> str:
        return f"{batch.column('_file')[index].as_py()}: row {batch.rows[index]}"

    grouping.refuse_large_copies(label, keys, output.sources, place_of)


def with_nulls_unless_ok(batch: Batch, measured: Measured) -> Measured:
    is_ok = input_statuses(batch, measured)[sources_of(batch, measured)] == RowStatus.OK.value
    metrics = {
        name: columns.null_unless(values, is_ok) for name, values in measured.metrics.items()
    }
    return dataclasses.replace(measured, metrics=metrics)


def filtered_tally(is_filtered: np.ndarray, members: np.ndarray | None) -> pa.Table:
    """Count the input rows that conditions left out. Both arrays go by input row."""
    filtered = tally.ungrouped({}, {"filtered_rows": is_filtered})
    return tally_by_member(Entries(np.arange(len(is_filtered)), filtered), members)


def _chosen_rows(
    bound: BoundJob, selection: Selection, batch: Batch, measured: Measured
) -> MeasuredRows:
    """Apply the conditions on metrics."""
    statuses = input_statuses(batch, measured)[sources_of(batch, measured)]
    is_chosen = selection.pass_as_measured(measured.metrics, len(statuses))
    is_chosen |= statuses == RowStatus.REJECTED.value  # It has no metrics to be judged by.
    passes = is_chosen
    if bound.holds_totals and not is_chosen.all():
        passes = is_chosen | _bears_on_a_total(measured, len(is_chosen))
    return MeasuredRows(bound, batch, measured, is_chosen, passes)


def _bears_on_a_total(measured: Measured, output_rows: int) -> np.ndarray:
    """Say for each output row whether it is a total, or may be a part of one."""
    bears = np.zeros(output_rows, bool)
    for keys in measured.duplicate_keys:
        if keys.role in (Role.COVERS, *TOTAL_ROLES):
            bears |= columns.present(keys.keys)
    return bears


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


def _prefer_given_times(measured: Measured, times: Times) -> None:
    import pyarrow.compute as pc

    given = grouping.time_column(times)
    measured.metrics[OWN_TIME] = pc.coalesce(given, measured.metrics[OWN_TIME].cast(given.type))
