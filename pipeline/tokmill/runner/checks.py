"""This module refuses, before any input is read, the options that cannot give a result."""

import logging
import os.path
from pathlib import Path

from tokmill.base.errors import UsageError
from tokmill.runner.job import Job
from tokmill.runner.metrics import Metrics
from tokmill.runner.options import RunOptions
from tokmill.runner.row_status import OWN_COLUMNS
from tokmill.runner.selection import Selection
from tokmill.runner.totals import budgets

_log = logging.getLogger(__name__)

_START_OF_METRICS = b"# HELP "


def check_options(job: Job, *, returns_rows: bool = False) -> None:
    """Refuse what cannot work whatever the inputs are."""
    options = job.options
    preflight = job.preflight()
    needs_out = preflight.is_for_files or (preflight.is_for_rows and not returns_rows)
    if needs_out and not options.out:
        raise UsageError(f"{job.name} needs a folder to write to. Give one with --out.")
    if options.keep and not (options.out or returns_rows):
        _log.warning("--keep does nothing without --out, where the rows are stored.")
    if preflight.metrics is not None:
        check_against_metrics(job, preflight.metrics)
    _check_written_file("--csv", options.csv, options)
    _check_prometheus(options)
    Selection(job, preflight.metrics or Metrics([]))  # which refuses a faulty condition


def check_against_metrics(job: Job, metrics: Metrics) -> None:
    """Refuse the options that do not fit the job's metrics."""
    options = job.options
    _check_kept_names(options, metrics)
    budgets.check_metrics(options, metrics)
    if options.sample and metrics.reduced:
        raise UsageError(f"{job.name} needs every row, and cannot take --sample. Try --head.")


def _check_kept_names(options: RunOptions, metrics: Metrics) -> None:
    # Names are compared in lower case, since DuckDB and Spark ignore letter case.
    taken = {*OWN_COLUMNS, *map(options.stored_name, metrics.row_schema.names)}
    for name in options.keep:
        if name.lower() in taken:
            raise UsageError(f"--keep {name} clashes with a column of the output. Leave it out.")
        taken.add(name.lower())


def _check_written_file(flag: str, path: Path | None, options: RunOptions) -> None:
    if not path:
        return
    is_folder = os.path.isdir  # unlike Path.is_dir, it does not raise for an impossible name
    has_folder = is_folder(path.parent) or path.parent == options.out  # the run makes `--out`
    if is_folder(path) or not has_folder:
        raise UsageError(f"{flag} {path}: name a file in a folder that exists.")


def _check_prometheus(options: RunOptions) -> None:
    path = options.prometheus
    if not path:
        return
    _check_written_file("--prometheus", path, options)
    if options.csv and os.path.realpath(path) == os.path.realpath(options.csv):
        raise UsageError(f"--prometheus and --csv both name {path}. Give each its own file.")
    if path.suffix == ".prom":
        return
    if os.path.exists(path) and not _has_only_metrics(path):  # A slip must not cost a log.
        raise UsageError(f"--prometheus would replace {path}. Name a file that ends in .prom.")
    _log.warning("node_exporter reads only files that end in .prom, and so not %s.", path.name)


def _has_only_metrics(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_START_OF_METRICS)) in (_START_OF_METRICS, b"")
