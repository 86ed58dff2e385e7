"""Once a job is bound to its inputs, the runner carries it about together with its spec."""

import dataclasses
import functools
from dataclasses import dataclass

import pyarrow as pa

from tokmill.inputs.batch import BATCH_ROWS, FILE_COLUMNS
from tokmill.runner.job import Job, RememberingJob, RestatingJob, TotallingJob
from tokmill.runner.metrics import IDLE_HOURS, OWN_TIME, Metrics
from tokmill.runner.option_values import GroupBy
from tokmill.runner.options import RunOptions
from tokmill.runner.row_status import OWN_COLUMNS
from tokmill.runner.spec import ReduceColumn, Spec
from tokmill.runner.store import statements
from tokmill.runner.store.statements import GroupedColumn, Statement
from tokmill.runner.totals import row_times, scopes


@dataclass(frozen=True)
class BoundJob:
    """This is what a cluster's workers are sent, so all of it must pickle."""

    job: Job
    spec: Spec
    earlier: frozenset[Statement] = frozenset()  # those of the bundles that the run builds on

    @property
    def options(self) -> RunOptions:
        return self.job.options

    @property
    def metrics(self) -> Metrics:
        return self.spec.metrics

    @property
    def batch_rows(self) -> int:
        """This is the most rows that `Job.measure` is given at once."""
        return min(BATCH_ROWS, self.spec.batch_rows or BATCH_ROWS)

    @functools.cached_property
    def lets_files_share(self) -> bool:
        """Say whether small files may share batches and parts, which must not change a result.

        A sum of floats depends on how its rows are split, and so does a sample's error.
        """
        kinds = [metric.type for metric in self.metrics.declared if metric.type]
        has_floats = any(map(pa.types.is_floating, kinds)) or self.options.sample
        needs_order = isinstance(self.job, RememberingJob) or self.metrics.reduce_inputs
        return not (has_floats or needs_order)

    @property
    def holds_totals(self) -> bool:
        """Say whether rows may be totals of others. A sample is refused if any is."""
        return isinstance(self.job, TotallingJob) and not self.options.sample

    def input_groups(self) -> list[GroupBy]:
        """Return the `--group-by` columns that are read from the input, and are not metrics."""
        groupable = self.metrics.groupable
        return [group for group in self.options.group_by if group.column not in groupable]

    @property
    def column_stored_apart(self) -> ReduceColumn | None:
        """This is the reduce column, if it needs a part of its own since `rows/` lacks it."""
        column = self.spec.reduce_column
        in_rows = (*self.metrics.groupable, *self.options.keep, *FILE_COLUMNS)
        return column if column and column.group.column not in in_rows else None

    @functools.cached_property
    def grouped_columns(self) -> tuple[GroupedColumn, ...]:
        """These input columns are stored in `rows/`, so that the rows can be grouped again.

        They are all that the folder has ever been grouped by.
        """
        options = self.options
        if not isinstance(self.job, RestatingJob):
            return ()
        groups = [*options.group_by, *(group for old in self.earlier for group in old.groups)]
        wanted = {(group.column, bool(group.period)) for group in groups}
        if options.time_column and OWN_TIME not in self.metrics.groupable:
            wanted.add((options.time_column, True))
        stored_anyway = {*options.keep, *FILE_COLUMNS, *self.metrics.groupable}
        wanted = {(column, is_time) for column, is_time in wanted if column not in stored_anyway}
        metrics = map(options.stored_name, self.metrics.row_schema.names)
        taken = [*OWN_COLUMNS, *options.keep, *metrics]
        stored = (column for old in self.earlier for column in old.columns)
        return statements.grouped_columns(wanted, stored, taken)

    @property
    def copied_columns(self) -> list[str]:
        """These are the columns of `rows/` that come from the input, in their order."""
        return [*sorted(self.options.keep), *(stored.name for stored in self.grouped_columns)]

    @functools.cached_property
    def statement(self) -> Statement:
        """This is the statement of the bundles that this run computes."""
        options = self.options
        return Statement(
            group_by=tuple(sorted(group.label for group in options.group_by)),
            timezone=options.timezone,
            can_be_restated=isinstance(self.job, RestatingJob),
            columns=self.grouped_columns,
            timed_by=tuple(map(row_times.name_by, scopes.labels_for(IDLE_HOURS, options))),
            terms=self.spec.terms,
        )

    def for_shard(self) -> "BoundJob":
        """Return what measures one shard: a fresh copy, if the job remembers earlier rows."""
        if isinstance(self.job, RememberingJob):
            return dataclasses.replace(self, job=self.job.for_shard())
        return self
