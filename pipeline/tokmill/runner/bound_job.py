"""Once a job is bound to its inputs, the runner carries it about together with its spec."""

import functools
from dataclasses import dataclass

import pyarrow as pa

from tokmill.inputs.batch import BATCH_ROWS
from tokmill.runner.job import Job, RememberingJob, TotallingJob
from tokmill.runner.metrics import Metrics
from tokmill.runner.option_values import GroupBy
from tokmill.runner.options import RunOptions
from tokmill.runner.spec import Spec


@dataclass(frozen=True)
class BoundJob:
    """This is what a cluster's workers are sent, so all of it must pickle."""

    job: Job
    spec: Spec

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

    def for_shard(self) -> "BoundJob":
        """Return what measures one shard: a fresh copy, if the job remembers earlier rows."""
        if isinstance(self.job, RememberingJob):
            return BoundJob(self.job.for_shard(), self.spec)
        return self
