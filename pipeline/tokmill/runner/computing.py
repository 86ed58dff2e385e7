"""This module plans a run, has its shards computed, and commits them to the store."""

import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

from tokmill.base import progress
from tokmill.inputs.files import InputChanged
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.committing import Committer
from tokmill.runner.executors import executor_for
from tokmill.runner.job import Job
from tokmill.runner.ledger.rules import rules_for
from tokmill.runner.plan import Plan, make_plan
from tokmill.runner.shard_tasks import ShardTask, bundled
from tokmill.runner.store.store import Store

_log = logging.getLogger(__name__)


class Computed(NamedTuple):
    """This says what it took to bring a store's shards up to date."""

    bound: BoundJob
    shards: int  # that were computed, and not reused
    files_without_input: int  # whose stored results are kept


def compute(job: Job, store: Store, *, returns_rows: bool) -> Computed:
    """Bring the store's shards up to date with today's inputs.

    If an input changes meanwhile, a ledger starts again with a new plan.
    """
    commit_sizes: list[int] = []  # of all tries
    tries_left = rules_for(job.options).tries
    while True:
        try:
            plan = make_plan(job, store)
            _carry_out(plan, store, commit_sizes.append, returns_rows=returns_rows)
            return Computed(plan.bound, sum(commit_sizes), len(plan.kept_without_input))
        except InputChanged as change:
            tries_left -= 1
            if not tries_left:
                raise
            _log.debug("%s", change)


def _carry_out(
    plan: Plan, store: Store, on_commit: Callable[[int], None], *, returns_rows: bool
) -> None:
    """Compute and commit the plan's shards, and tell `on_commit` how many each commit has."""
    with executor_for(plan.bound.options) as executor:  # first, since it can refuse
        committer = Committer(store, plan)
        committer.begin()
        tasks = _tasks(plan, store, returns_rows=returns_rows)
        size = sum(task.shard.stored_bytes for task in tasks)
        with (
            progress.shown("Reading", size, progress.BYTES) as on_progress,
            contextlib.closing(executor.run(bundled(tasks), on_progress)) as finished,
        ):
            for results in finished:
                committer.commit(results)
                on_commit(len(results))


def _tasks(plan: Plan, store: Store, *, returns_rows: bool) -> list[ShardTask]:
    bound = plan.bound
    options = bound.options
    rules = rules_for(options)
    reduces = bool(bound.metrics.reduce_inputs)
    reduce_reads_rows = reduces and not bound.metrics.stores_reduce_input_apart
    with_rows = bool(options.out or returns_rows or reduce_reads_rows)
    has_parts = with_rows or reduces or bound.spec.has_duplicate_keys or options.unique_by
    staging = store.staging if has_parts else None
    return [
        ShardTask(
            bound=bound,
            file=work.file,
            narrowed=narrowed,
            start=work.start,
            staging=staging,
            with_rows=with_rows,
            with_line_hashes=rules.keeps_line_hashes(work.file),
            is_only_shard=len(work.shards) == 1,
        )
        for work in plan.work
        for narrowed in work.remaining()
    ]
