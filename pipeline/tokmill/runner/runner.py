"""Running a job from its inputs to its summary."""

import contextlib
import datetime as dt
import time
from pathlib import Path

import tokmill
from tokmill.base.errors import writing_to
from tokmill.runner import checks
from tokmill.runner.computing import compute
from tokmill.runner.job import Job
from tokmill.runner.plan import stored_options
from tokmill.runner.reducing.stage import ReduceStage
from tokmill.runner.result import Result
from tokmill.runner.shard import LISTED_REJECTIONS
from tokmill.runner.store.manifest import FORMAT
from tokmill.runner.store.parts import ROWS
from tokmill.runner.store.store import Store
from tokmill.runner.totals import summary, writing
from tokmill.runner.totals.merging import merged_tallies


def run(job: Job, *, returns_rows: bool = False) -> Result:
    """If it raises, every shard that was committed to `--out` is kept for the next run."""
    options = job.options
    started, clock = dt.datetime.now(dt.UTC), time.perf_counter()
    checks.check_options(job, returns_rows=returns_rows)
    with contextlib.ExitStack() as stack:
        store = _store_in(options.out)
        stack.enter_context(contextlib.closing(store))
        stack.enter_context(writing_to(options.out or "the temporary folder"))
        bound, computed, files_without_input = compute(job, store, returns_rows=returns_rows)
        stage = ReduceStage(bound, store)
        reduced, shards = stage.run(), stage.shards
        rejections = [r._replace(file=p.file.name) for p in shards for r in p.shard.rejections]
        report = {
            "format": FORMAT,
            "job": job.name,
            **summary.figures(bound, merged_tallies(bound, store, shards), reduced),
            "first_rejections": [one._asdict() for one in rejections[:LISTED_REJECTIONS]],
            "unfinished_lines": [
                {"file": file.name, "bytes": file.last.unread_bytes}
                for file, number, _, _ in shards
                if not number and file.last.unread_bytes and not file.is_gone
            ],
            "shards": {"computed": computed, "reused": max(0, len(shards) - computed)},
            "files_without_input": files_without_input,
            "options": stored_options(bound) | {"on_bad_row": options.on_bad_row},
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
