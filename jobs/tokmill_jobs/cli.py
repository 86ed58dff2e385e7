"""This is where the `tokmill` command starts. Heavy libraries are imported only once a job runs."""

import atexit
import contextlib
import gc
import importlib.util
import io
import os
import sys
from pathlib import Path
from typing import NoReturn

import click

import tokmill
from tokmill.base.errors import UsageError
from tokmill_jobs import commands, messages
from tokmill_jobs.invocation import FAILED, reporting_errors, run_all, show_progress_on_a_terminal

_INTERRUPTED = 130  # the status that shells give for Ctrl-C
_STDERR = 2  # the highest descriptor of the three standard streams
_OBJECTS_BETWEEN_COLLECTIONS = 300_000


@click.group(
    cls=commands.Commands,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)
@click.version_option(tokmill.__version__, prog_name="tokmill")
def cli() -> None:
    """Exact token counts, costs and serving figures for datasets and logs.

    Exit status: 0 done, 1 bad data or a failed run, 2 bad usage, 3 over a budget.
    """
    messages.show_log()
    show_progress_on_a_terminal()


@cli.command()
@click.argument("jobs_file", metavar="JOBS.toml", type=click.Path(path_type=Path))
@click.option("--check", is_flag=True, help="Check the file and its inputs, and run nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the summaries as one JSON list.")
def run(jobs_file: Path, check: bool, as_json: bool) -> None:
    """Run the jobs of a TOML file, after checking them all.

    Each [[job]] table has a `command`, its `inputs`, and options by name. Paths are relative to
    the file's folder.
    """
    from tokmill_jobs.job_file import read_jobs

    with reporting_errors():
        invocations = read_jobs(jobs_file)
    if check:
        messages.say(f"{jobs_file}: nothing wrong was found.")
    else:
        sys.exit(run_all(invocations, as_json_list=as_json))


@cli.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def report(folder: Path) -> None:
    """Write an HTML report of a job's stored results.

    DIR is the folder that the job was given as --out. The page is DIR/report.html.
    """
    with reporting_errors():
        if not importlib.util.find_spec("matplotlib"):
            raise UsageError("a report needs matplotlib: install tokmill's `report` extra.")
        from tokmill_jobs.report.page import write_report

        path = write_report(folder)
    _exit_with_answer(messages.printable(path))


@cli.command("compile")
@click.option(
    "--cpu",
    metavar="NAME",
    multiple=True,
    help="Compile for this: native, or a level such as x86-64-v3. Repeatable. By default, for "
    "this CPU and for the level that nearly every server supports.",
)
def compile_all(cpu: tuple[str, ...]) -> None:
    """Compile every kernel now, so that no run has to.

    With the built-in tables, they are kept in the user's cache folder, or in TOKMILL_CACHE_DIR.
    """
    from tokmill.tasks.cache_filling import fill_cache

    with reporting_errors():
        filled = fill_cache(cpu)
    folder = messages.printable(filled.folder)
    cpus = " and ".join(filled.cpus)
    _exit_with_answer(
        f"{folder} has {filled.entry_points} kernels for {cpus}, and the built-in tables."
    )


def _exit_with_answer(line: str) -> NoReturn:
    is_printed = messages.print_out([line + "\n"])
    sys.exit(0 if is_printed else FAILED)


def main() -> None:
    _fill_closed_streams()
    # Nothing here multiplies matrices, and starting those threads takes time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # cron's locale may have no letter of a label
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports make many objects that live to the end, and collecting among them takes time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    _exit_quickly(_run_command())


def _fill_closed_streams() -> None:
    """Open the null device for each closed standard stream, lest a file of ours get its number."""
    descriptor = os.open(os.devnull, os.O_RDWR)  # this takes the lowest number that is free
    while descriptor <= _STDERR:
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)


def _run_command() -> int:
    """Run the command line, and return its exit status."""
    try:
        return int(cli(standalone_mode=False) or 0)
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except click.ClickException as error:
        with contextlib.suppress(OSError):
            error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        messages.say("Stopped. With --out, the same command goes on from the finished shards.")
        os._exit(_INTERRUPTED)  # without waiting for a thread that is stuck on a slow disk


def _exit_quickly(status: int) -> NoReturn:
    """Exit without taking each module apart, which would be a twentieth of a short job's time."""
    atexit._run_exitfuncs()  # among them are those that remove temporary files
    for stream in (sys.stdout, sys.stderr):
        if stream:  # it is None if it was closed at the start
            with contextlib.suppress(OSError):
                stream.flush()
    os._exit(status)
