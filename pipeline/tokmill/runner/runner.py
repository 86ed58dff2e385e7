"""Running a job from its inputs to its summary."""

import contextlib
import datetime as dt
import logging
import time
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

import tokmill
from tokmill.base import progress
from tokmill.base.errors import writing_to
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.files import InputChanged, place_columns
from tokmill.runner import checks
from tokmill.runner.committing import Committer
from tokmill.runner.executors import executor_for
from tokmill.runner.job import Job
from tokmill.runner.measuring import measure
from tokmill.runner.plan import Plan, input_files, layout_of, make_plan, stored_options
from tokmill.runner.reducing.stage import Placed, Stage
from tokmill.runner.result import Result
from tokmill.runner.selection import Selection
from tokmill.runner.shard import LISTED_REJECTIONS, ShardTask
from tokmill.runner.store.manifest import FORMAT
from tokmill.runner.store.parts import ROWS
from tokmill.runner.store.store import Store
from tokmill.runner.totals import budgets, summary, tally, writing

_log = logging.getLogger(__name__)
TRIES = 5  # of a ledger whose logs are rotated under it


def check_inputs(job: Job) -> None:
    """The quick part of what `run` refuses: inputs and columns that do not exist."""
    if job.options.missing != "keep":  # a ledger's files, or its columns, may be gone
        files = input_files(job)
        checks.check_columns_exist(job, ((file, layout_of(job, file)) for file in files))


def run(job: Job, *, returns_rows: bool = False) -> Result:
    """If it raises, every shard that was committed to `--out` is kept for the next run."""
    options = job.options
    started, clock = dt.datetime.now(dt.UTC), time.perf_counter()
    checks.check_options(job, returns_rows=returns_rows)
    with contextlib.ExitStack() as stack:
        store = _store_in(options.out)
        stack.enter_context(contextlib.closing(store))
        stack.enter_context(writing_to(options.out or "the temporary folder"))
        plan, computed = _compute(job, store, returns_rows=returns_rows)
        stage = Stage(job, store)
        reduced, shards = stage.run(), stage.shards
        rejections = [r._replace(file=p.file.name) for p in shards for r in p.shard.rejections]
        report = {
            "format": FORMAT,
            "job": job.name,
            **summary.figures(job, _tallies(job, store, shards), reduced),
            "first_rejections": [one._asdict() for one in rejections[:LISTED_REJECTIONS]],
            "unfinished_lines": [
                {"file": file.name, "bytes": file.last.unread_bytes}
                for file, number, _, _ in shards
                if not number and file.last.unread_bytes and not file.is_gone
            ],
            "shards": {"computed": computed, "reused": max(0, len(shards) - computed)},
            "files_without_input": len(plan.kept_without_input),
            "options": stored_options(job) | {"on_bad_row": options.on_bad_row},
            "version": tokmill.__version__,
            "started": started.isoformat(timespec="seconds"),
            "seconds": round(time.perf_counter() - clock, 3),
        }
        store.write_summary(writing.json_chunks(report))
        if options.csv:
            writing.write_csv(job, report, options.csv)
        row_parts = [store.path_of(p.shard, ROWS) for p in shards if ROWS in p.shard.parts]
        return Result(report, row_parts, store)


def _store_in(folder: Path | None) -> Store:
    if not folder:
        return Store()
    from tokmill.runner.store.folder import OutputFolder  # its lock takes a while to import

    return OutputFolder(folder)


def _compute(job: Job, store: Store, *, returns_rows: bool) -> tuple[Plan, int]:
    """The plan that was carried out, and how many shards were computed."""
    options, computed = job.options, 0
    tries = TRIES if options.missing == "keep" else 1
    while True:
        try:
            plan = make_plan(job, store)
            with executor_for(options) as executor:
                committer = Committer(store, job, plan)
                tasks = _tasks(job, plan, store, returns_rows=returns_rows)
                size = sum(task.shard.stored_bytes for task in tasks)
                with (
                    progress.shown("Reading", size, progress.BYTES) as on_progress,
                    contextlib.closing(executor.run(tasks, on_progress)) as finished,
                ):
                    for results in finished:
                        committer.commit(results)
                        computed += len(results)
            return plan, computed
        except InputChanged as change:
            if not (tries := tries - 1):
                raise
            _log.debug("%s", change)


def _tasks(job: Job, plan: Plan, store: Store, *, returns_rows: bool) -> list[ShardTask]:
    with_rows = bool(job.options.out or returns_rows or (job.held and not job.holds_apart))
    has_parts = with_rows or job.held or job.makes_claims or job.options.unique_by
    staging = store.staging if has_parts else None
    return [
        ShardTask(job, work.file, shard, work.start, staging, with_rows)
        for work in plan.work
        for shard in work.remaining()
    ]


def _tallies(job: Job, store: Store, shards: Sequence[Placed]) -> dict[str, pa.Table]:
    """A file has its name of today in them. Those that a shard is older than are empty."""
    total, summed = tally.Tallies(), set(job.summed) - set(job.late)
    total.add({tally.FILTERED: tally.of_numbers(filtered_rows=0)})
    if all(placed.file.is_gone for placed in shards):
        nothing = Batch(ArrowCells(pa.nulls(0)))
        total.add(measure(job, Selection(job), nothing, with_rows=False).tallies)
    for file, number, _, _ in shards:
        for tallies in map(tally.unpack, store.manifest.tallies(file, number)):
            groups = tallies[tally.GROUPS]
            for name in sorted(summed - set(groups.column_names)):
                groups = groups.append_column(budgets.OUTDATED + name, groups["rows"])
            place, tallies[tally.GROUPS] = place_columns(file.name), groups
            total.add({name: tally.with_keys(table, place) for name, table in tallies.items()})
    return total.merged()
