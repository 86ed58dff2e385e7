"""This module plans a run, has its shards computed, and commits them to the store."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from tokmill.base import columns, progress
from tokmill.inputs.batch import FILE_COLUMNS
from tokmill.inputs.files import InputChanged, InputFile, file_columns
from tokmill.runner import layouts
from tokmill.runner.bound_job import BoundJob
from tokmill.runner.committing import Committer
from tokmill.runner.executors import executor_for
from tokmill.runner.job import Job, ReducingJob
from tokmill.runner.ledger import copies, corrections
from tokmill.runner.ledger.memory import FolderMemory
from tokmill.runner.ledger.rules import job_for_folder, rules_for
from tokmill.runner.plan import Plan, make_plan
from tokmill.runner.shard_tasks import ShardTask, bundled
from tokmill.runner.store.store import Store

_log = logging.getLogger(__name__)


class Computed(NamedTuple):
    """This says what it took to bring a store's shards up to date."""

    bound: BoundJob
    shards: int  # that were computed, and not reused
    files_without_input: int  # whose stored results are kept
    has_lost_all_inputs: bool = False  # as only a ledger may
    has_new_groups: bool = False  # The stored rows were last added up by others.
    inputs: Sequence[InputFile] = ()  # today's files


def compute(job: Job, store: Store, *, returns_rows: bool) -> Computed:
    """Bring the store's shards up to date with today's inputs.

    If an input changes meanwhile, a ledger starts again with a new plan. It also makes another
    for the files that had to wait until the lines before theirs were stored.
    """
    job = job_for_folder(job, store)
    commit_sizes: list[int] = []  # of all tries
    has_new_groups = False
    tries_left = rules_for(job.options).tries
    while True:
        try:
            plan = make_plan(job, store)
            has_new_groups |= plan.has_new_groups
            if plan.work and isinstance(job, ReducingJob):
                job.refuse_early(_quick_column_values(plan))
            _carry_out(plan, store, commit_sizes.append, returns_rows=returns_rows)
            if not plan.has_waiting_files:
                break
        except InputChanged as change:
            tries_left -= 1
            if not tries_left:
                raise
            _log.debug("%s", change)
    plan.memory.settle(store, corrections.real_paths(job.options.corrected))
    return Computed(
        plan.bound,
        shards=sum(commit_sizes),
        files_without_input=_count_expired(plan, store),
        has_lost_all_inputs=not plan.has_inputs,
        has_new_groups=has_new_groups,
        inputs=plan.inputs,
    )


def _quick_column_values(plan: Plan) -> Iterator[pa.Array] | None:
    """Return all values of the reduce column, if that takes little beside the plan's own work."""
    bound = plan.bound
    options = bound.options
    has_other_rows = options.is_ledger or len(plan.work) < len(plan.inputs)
    if not bound.spec.reduce_column or has_other_rows or options.head or options.sample:
        return None
    group = bound.spec.reduce_column.group
    if group.label in FILE_COLUMNS:
        texts = [file_columns(file.name)[group.label] for file in plan.inputs]
        return iter([columns.to_arrow_strings(texts)])
    # In other formats, one column takes nearly as long to read as all of them.
    is_columnar = all(file.is_local and file.format.name == "parquet" for file in plan.inputs)
    if not is_columnar or group.column in bound.metrics.groupable:
        return None
    return (texts for file in plan.inputs for _, texts in layouts.texts_in(bound, file, group))


def _count_expired(plan: Plan, store: Store) -> int:
    """Count the files whose input is gone, but not the earlier versions of a trimmed log."""
    if not plan.kept_without_input:
        return 0
    followed = {old.overlap.follows for old in store.files() if old.overlap}
    return sum(
        not (old.contents and old.contents.hash in followed) for old in plan.kept_without_input
    )


def _carry_out(
    plan: Plan, store: Store, on_commit: Callable[[int], None], *, returns_rows: bool
) -> None:
    """Compute and commit the plan's shards, and tell `on_commit` how many each commit has."""
    with executor_for(plan.bound.options) as executor:  # first, since it can refuse
        earlier = FolderMemory.of(store)
        committer = Committer(store, plan)
        committer.begin()
        copies.announce(plan.memory.copies, earlier.copies if earlier else {})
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
            overlap=work.overlap,
        )
        for work in plan.work
        for narrowed in work.remaining()
    ]
