"""This module runs a job, from its inputs to its summary."""

import contextlib
import datetime as dt
import time
from collections.abc import Callable
from pathlib import Path

from tokmill.base.errors import writing_to
from tokmill.runner import checks, present
from tokmill.runner.computing import Computed, compute
from tokmill.runner.job import Job
from tokmill.runner.reducing.stage import ReduceStage
from tokmill.runner.restating.planning import folder_among_inputs
from tokmill.runner.result import Result
from tokmill.runner.store.store import Store
from tokmill.runner.totals import writing
from tokmill.runner.totals.merging import merged_tallies
from tokmill.runner.totals.summarising import run_totals
from tokmill.runner.totals.summary import Summary
from tokmill.runner.totals.watching import Watch


def run(
    job: Job, *, returns_rows: bool = False, tell: Callable[[Summary], bool] = lambda _: True
) -> Result:
    """Run a job. If this raises, each shard that was committed to `--out` is kept for a rerun.

    `tell` gives the summary to the user, and says whether that worked. Only then do its overruns
    count as reported.
    """
    options = job.options
    started = dt.datetime.now(dt.UTC)
    timer_start = time.perf_counter()
    checks.check_options(job, returns_rows=returns_rows)
    with (
        contextlib.closing(_store_in(options.out)) as store,
        writing_to(options.out or "the temporary folder"),
    ):
        computed = _fill(store, job, returns_rows=returns_rows)
        stage = ReduceStage(computed.bound, store, computed.inputs)
        summary, watch = _reduce_and_summarise(computed, stage, store, started)
        summary.seconds = round(time.perf_counter() - timer_start, 3)
        store.write_summary(writing.json_chunks(summary.json_members()))
        if options.csv:
            group_labels = [group.label for group in options.group_by]
            writing.write_csv(summary, group_labels, options.csv)
        if options.prometheus:
            from tokmill.runner.totals import prometheus  # its library takes a while to import

            prometheus.write(summary, watch.outcome.checked, options)
        if tell(summary):
            watch.mark_as_told()

        return Result(summary, [placed.shard for placed in stage.shards], store)


def _fill(store: Store, job: Job, *, returns_rows: bool) -> Computed:
    """Bring the store's shards up to date: from logs, or from another output folder."""
    if folder := folder_among_inputs(job):
        from tokmill.runner.restating.folder_input import read_folder

        return read_folder(job, folder, store)
    return compute(job, store, returns_rows=returns_rows)


def _reduce_and_summarise(
    computed: Computed, stage: ReduceStage, store: Store, started: dt.datetime
) -> tuple[Summary, Watch]:
    """Return the job's summary. The merged tallies, which can be large, are freed on return."""
    reduced_figures = stage.run()
    tallies = merged_tallies(computed.bound, store, stage.bundles)
    now = present.now()  # once all is read, so that a live log's last rows are not in the future
    totals = run_totals(computed, stage.shards, tallies, reduced_figures, started, now)
    watch = Watch(computed, store, stage.bundles)
    watch.look(totals.common, tallies, now)
    return computed.bound.job.summarise(totals), watch


def _store_in(folder: Path | None) -> Store:
    if not folder:
        return Store()
    from tokmill.runner.store.folder import OutputFolder  # its lock takes a while to import

    return OutputFolder(folder)
