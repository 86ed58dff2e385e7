"""This module plans a run, has its shards computed, and commits them to the store."""

import contextlib
import logging
from typing import NamedTuple

from tokmill.base import progress
from tokmill.inputs.files import InputChanged
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.committing import Committer
from tokmill.runner.executors import executor_for
from tokmill.runner.job import Job
from tokmill.runner.plan import Plan, make_plan
from tokmill.runner.shard import ShardTask
from tokmill.runner.store.store import Store

_log = logging.getLogger(__name__)
TRIES = 5  # of a ledger whose logs are rotated under it


class Computed(NamedTuple):
    """This says what it took to bring a store's shards up to date."""

    bound: BoundJob
    shards: int  # that were computed, and not reused
    files_without_input: int  # whose stored results are kept


def compute(job: Job, store: Store, *, returns_rows: bool) -> Computed:
    """Bring the store's shards up to date with today's inputs."""
    options, computed = job.options, 0
    tries = TRIES if options.is_ledger else 1
    while True:
        try:
            plan = make_plan(job, store)
            with executor_for(options) as executor:
                committer = Committer(store, plan)
                tasks = _tasks(plan, store, returns_rows=returns_rows)
                size = sum(task.shard.stored_bytes for task in tasks)
                with (
                    progress.shown("Reading", size, progress.BYTES) as on_progress,
                    contextlib.closing(executor.run(tasks, on_progress)) as finished,
                ):
                    for results in finished:
                        committer.commit(results)
                        computed += len(results)
            return Computed(plan.bound, computed, len(plan.kept_without_input))
        except InputChanged as change:
            if not (tries := tries - 1):
                raise
            _log.debug("%s", change)


def _tasks(plan: Plan, store: Store, *, returns_rows: bool) -> list[ShardTask]:
    bound = plan.bound
    reduces = bool(bound.metrics.reduce_inputs)
    reduces_rows = reduces and not bound.metrics.stores_reduce_input_apart
    with_rows = bool(bound.options.out or returns_rows or reduces_rows)
    has_parts = with_rows or reduces or bound.spec.has_duplicate_keys or bound.options.unique_by
    staging = store.staging if has_parts else None
    return [
        ShardTask(bound, work.file, shard, work.start, staging, with_rows)
        for work in plan.work
        for shard in work.remaining()
    ]
