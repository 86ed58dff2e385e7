"""Running a job from its inputs to its summary."""

import contextlib
import datetime as dt
import time
from collections.abc import Callable

import tokmill
from tokmill.base.errors import writing_to
from tokmill.runner import checks
from tokmill.runner.executors import Progress, executor_for
from tokmill.runner.job import Job
from tokmill.runner.plan import input_files, layout_of, make_plan, stored_options
from tokmill.runner.result import Result
from tokmill.runner.shard import LISTED_REJECTIONS, Rejection, ShardTask
from tokmill.runner.store.folder import OutputFolder
from tokmill.runner.store.manifest import FORMAT
from tokmill.runner.store.results import InFolder, InMemory, Results
from tokmill.runner.totals import summary, tally

# Given the number of input bytes to compute, shows progress for as long as it is entered.
ShowProgress = Callable[[int], contextlib.AbstractContextManager[Progress]]


def no_progress(total: int) -> contextlib.AbstractContextManager[Progress]:
    return contextlib.nullcontext(lambda done: None)


def check_inputs(job: Job) -> None:
    """The quick part of what `run` refuses: inputs and columns that do not exist."""
    if job.options.missing != "keep":  # a ledger's files, or its columns, may be gone
        files = input_files(job)
        checks.check_columns_exist(job, ((file, layout_of(job, file)) for file in files))


def run(
    job: Job, show_progress: ShowProgress = no_progress, *, returns_rows: bool = False
) -> Result:
    """If it raises, every shard that was committed to `--out` is kept for the next run."""
    options = job.options
    started, clock = dt.datetime.now(dt.UTC), time.perf_counter()
    checks.check_options(job, returns_rows=returns_rows)
    with contextlib.ExitStack() as stack:
        folder = None
        if options.out:
            folder = stack.enter_context(contextlib.closing(OutputFolder(options.out)))
            stack.enter_context(writing_to(options.out))
        plan = make_plan(job, folder)
        executor = stack.enter_context(executor_for(options))
        results: Results = (
            InFolder(folder, job, plan) if folder else InMemory(with_rows=returns_rows)
        )
        tasks = [
            ShardTask(job, work.file, shard, results.staging)
            for work in plan.work
            for shard in work.remaining()
        ]
        with (
            show_progress(sum(task.shard.stored_bytes for task in tasks)) as on_progress,
            contextlib.closing(executor.run(tasks, on_progress)) as finished,
        ):
            for task, result in finished:
                results.commit(task, result)

        tallies, rejections, shards = tally.Tallies(), list[Rejection](), 0
        for packed, listed in results.finish():
            tallies.add(tally.unpack(packed))
            rejections += listed[: LISTED_REJECTIONS - len(rejections)]
            shards += 1
        report = {
            "format": FORMAT,
            "job": job.name,
            **summary.figures(job, tallies.merged()),
            "first_rejections": [rejection._asdict() for rejection in rejections],
            "shards": {"computed": len(tasks), "reused": shards - len(tasks)},
            "files_without_input": len(plan.kept_without_input),
            "options": stored_options(job) | {"on_bad_row": options.on_bad_row},
            "version": tokmill.__version__,
            "started": started.isoformat(timespec="seconds"),
            "seconds": round(time.perf_counter() - clock, 3),
        }
        if folder:
            folder.write_summary(summary.to_json(report))
        return Result(report, results.row_parts(), results)
