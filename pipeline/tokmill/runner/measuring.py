"""From one batch to what is kept of it: its output rows, its rejections and its tallies."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.runner.grouping import group_keys, kept_column
from tokmill.runner.job import Job
from tokmill.runner.store.parts import HELD, REJECTED, ROWS
from tokmill.runner.totals.tally import tally

GROUPS = "groups"
ROW_COUNTS = ("rows", "null_rows", "rejected_rows")
OWN_COLUMNS = ("_file", "_row", "_status")


class Outcome(NamedTuple):
    tables: dict[str, pa.Table]  # by kind of part
    tallies: dict[str, pa.Table]


def value_counts_name(metric: str) -> str:
    return f"values:{metric}"


def columns_read(job: Job) -> list[str]:
    needed = (name for need in job.required_columns for name in need.names)
    grouped = (group.column for group in job.input_groups())
    return list(dict.fromkeys([*needed, *job.optional_columns, *job.options.keep, *grouped]))


def measure(job: Job, batch: Batch, *, with_rows: bool) -> Outcome:
    # These come first, since they can reject rows too.
    options = job.options
    keys = {group.label: group_keys(group, batch, job.clock) for group in job.input_groups()}
    kept = {name: kept_column(batch, name) for name in sorted(options.keep)}
    measured = job.measure(batch)

    # Each row has exactly one status, so the three counts add up to the rows read.
    rejected = sorted(batch.rejections)
    is_rejected = np.zeros(len(batch), bool)
    is_rejected[rejected] = True
    is_null = measured.is_null & ~is_rejected
    is_ok = ~(is_null | is_rejected)
    is_shown = is_ok if measured.sources is None else is_ok[measured.sources]
    metrics = {name: columns.null_unless(got, is_shown) for name, got in measured.metrics.items()}
    labels = sorted(group.label for group in options.group_by)
    keys = {label: keys[label] if label in keys else metrics[label] for label in labels}

    def by_output_row(by_input_row: dict[str, pa.Array]) -> dict[str, pa.Array]:
        return by_input_row if measured.sources is None else _take(by_input_row, measured.sources)

    counts = dict(zip(ROW_COUNTS, (np.ones(len(batch), bool), is_null, is_rejected), strict=True))
    if measured.sources is not None:  # only an input row's first output row counts as a row
        is_first = np.diff(measured.sources, prepend=-1) > 0
        counts = {name: flags[measured.sources] & is_first for name, flags in counts.items()}
    sums = counts | {name: metrics[name] for name in job.summed}
    tallies = {GROUPS: tally(by_output_row(keys), sums)}
    for name in job.ranked:
        values, times = np.unique(columns.to_numpy(metrics[name].drop_null()), return_counts=True)
        tallies[value_counts_name(name)] = tally({name: columns.to_arrow(values)}, {"rows": times})
    for name, (sources, own_keys, own_sums) in measured.breakdowns.items():
        counted = np.flatnonzero(is_ok[sources])
        all_keys = _take(keys, sources[counted]) | _take(own_keys, counted)
        tallies[name] = tally(all_keys, _take(own_sums, counted))
    if not with_rows:
        return Outcome({}, tallies)

    statuses = columns.to_arrow_strings(["ok", "null", "rejected"])
    place = {
        "_file": batch.column("_file"),
        "_row": columns.to_arrow(batch.rows),
    }
    status = {"_status": statuses.take(columns.to_arrow(is_null + 2 * is_rejected))}
    shown = {name: metrics[name] for name in job.metrics.names if name not in job.held}
    tables = {ROWS: _table(by_output_row(place | status | kept) | shown)}
    if job.held:
        tables[HELD] = _table({name: metrics[name] for name in job.held})
    if rejected:
        reasons = columns.to_arrow_strings([batch.rejections[index] for index in rejected])
        tables[REJECTED] = _table(_take(place, np.array(rejected)) | {"reason": reasons})
    return Outcome(tables, tallies)


def _take(named: Mapping[str, pa.Array], indices: np.ndarray) -> dict[str, pa.Array]:
    return {name: column.take(columns.to_arrow(indices)) for name, column in named.items()}


def _table(named: dict[str, pa.Array]) -> pa.Table:
    return pa.Table.from_arrays(list(named.values()), list(named))
