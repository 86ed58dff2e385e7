"""This module works out the runner's part of a summary, from the merged tallies and the shards."""

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import UNSET, UnsetType

import tokmill
from tokmill.base import columns
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.computing import Computed
from tokmill.runner.recording import LISTED_REJECTIONS
from tokmill.runner.reducing.placing import PlacedShard
from tokmill.runner.store.manifest import FORMAT
from tokmill.runner.stored_options import stored_options
from tokmill.runner.totals import budgets, estimates, row_times, scopes, tally
from tokmill.runner.totals.distributions import distribution_of
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.runner.totals.summary import (
    EstimatedTotal,
    RejectedRow,
    ShardCounts,
    Summary,
    UnfinishedLine,
)
from tokmill.runner.totals.tally import FILTERED, GROUPS, ROW_COUNTS


def run_totals(
    computed: Computed,
    shards: Sequence[PlacedShard],
    tallies: dict[str, pa.Table],
    reduced_figures: Mapping[str, Any],
    started: dt.datetime,
    now: int,
) -> RunTotals:
    """Return all that the job needs to make its summary."""
    bound = computed.bound
    sum_names = (*ROW_COUNTS, *bound.metrics.summed)
    tallies[GROUPS] = _with_zeros_for_missing(tallies[GROUPS], sum_names)
    ((_, sums),) = tally.rows_of(tally.regrouped(tallies[GROUPS], []))

    labels = [group.label for group in bound.options.group_by]
    group_tally = tally.regrouped(tallies[GROUPS], labels, sum_names)
    return RunTotals(
        common=_common_summary(computed, shards, tallies, sums, started, now),
        sums={name: sums[name] for name in bound.metrics.summed},
        group_labels=labels,
        group_tally=group_tally if labels else group_tally.slice(0, 0),
        main_metric=bound.metrics.main_total,
        breakdowns=tallies,
        reduced_figures=reduced_figures,
        clock=bound.job.clock,
        now=now,
    )


def _with_zeros_for_missing(table: pa.Table, sum_names: Sequence[str]) -> pa.Table:
    for name in sum_names:
        if name not in table.column_names:
            table = table.append_column(name, columns.to_arrow(np.zeros(len(table), np.int64)))
    return table


def _common_summary(
    computed: Computed,
    shards: Sequence[PlacedShard],
    tallies: Mapping[str, pa.Table],
    sums: Mapping[str, Any],
    started: dt.datetime,
    now: int,
) -> Summary:
    bound = computed.bound
    distributions = [
        distribution_of(metric, tallies[tally.value_counts_name(metric)])
        for metric in bound.metrics.ranked
    ]
    outdated_rows = [rows for name, rows in sums.items() if name.startswith(budgets.OUTDATED)]
    return Summary(
        format=FORMAT,
        job=bound.job.name,
        rows=sums["rows"],
        null_rows=sums["null_rows"],
        rejected_rows=sums["rejected_rows"],
        duplicate_rows=sums["duplicate_rows"],
        filtered_rows=int(tally.numbers_of(tallies[FILTERED], "filtered_rows").sum()),
        outdated_rows=max(outdated_rows, default=0),
        dates=row_times.dates_of(tallies, bound.job.clock, now) or UNSET,
        percentiles={metric: percentiles for metric, percentiles, _ in distributions},
        histograms={metric: list(bins) for metric, _, bins in distributions},
        groups=(),
        budgets=scopes.listed_limits(bound.options, budgets.gauges_of(bound.metrics)) or UNSET,
        over_budget=[],  # until the budgets are checked
        estimated_totals=_estimated_totals(bound, tallies),
        first_rejections=_first_rejections(shards),
        unfinished_lines=_unfinished_lines(shards),
        shards=ShardCounts(computed=computed.shards, reused=max(0, len(shards) - computed.shards)),
        files_without_input=computed.files_without_input,
        options=stored_options(bound) | {"on_bad_row": bound.options.on_bad_row},
        version=tokmill.__version__,
        started=started.isoformat(timespec="seconds"),
        seconds=0.0,  # until the job has added its figures, which takes time too
    )


def _estimated_totals(
    bound: BoundJob, tallies: Mapping[str, pa.Table]
) -> dict[str, EstimatedTotal] | UnsetType:
    if not bound.options.sample:
        return UNSET
    metrics = list(bound.metrics.summed)
    if not bound.options.unique_by:
        metrics.append("rows")
    return estimates.estimated_totals(tallies, metrics, bound.options.sample)


def _first_rejections(shards: Sequence[PlacedShard]) -> list[RejectedRow]:
    """Return the first few rejected rows, under the names that their files have today."""
    rejected = [
        RejectedRow(file=placed.file.name, row=rejection.row, reason=rejection.reason)
        for placed in shards
        for rejection in placed.shard.rejections
    ]
    return rejected[:LISTED_REJECTIONS]


def _unfinished_lines(shards: Sequence[PlacedShard]) -> list[UnfinishedLine]:
    files = [placed.file for placed in shards if placed.number == 0]
    return [
        UnfinishedLine(file=file.name, bytes=file.last_shard_facts.unread_bytes)
        for file in files
        if file.last_shard_facts.unread_bytes and not file.is_gone
    ]
