"""This module runs jobs for a person or for cron. It decides what is printed, and the status."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tokmill.base import progress
from tokmill.base.errors import TokmillError
from tokmill.base.options import Options, Switch, switch
from tokmill_jobs.messages import has_stderr_failed, print_out, say

if TYPE_CHECKING:
    from tokmill.runner.job import Job
    from tokmill.runner.totals.summary import Summary

FAILED = 1
OVER_BUDGET = 3

_LISTED_OVERRUNS = 50


class Display(Options):
    """The command has these options, which the library's functions lack."""

    heading = "What is printed"

    json: Switch = switch("Print the summary as JSON.")
    verbose: Switch = switch("Print all tables, and not only what fits one screen.")


class Invocation(NamedTuple):
    """An invocation is a job that is ready to run, and the way to show its summary."""

    job: "Job"
    display: Display
    label: str = ""  # starts its messages, where there are several jobs
    name: Any = None  # as a job file gives it


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn an error that the user can mend into one line on stderr and an exit status."""
    try:
        yield
    except TokmillError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        say(f"Error: {error}")
        sys.exit(FAILED)


def run_all(invocations: Sequence[Invocation], *, as_json_list: bool = False) -> int:
    """Run the jobs in turn, and return the exit status.

    One job's failure does not stop the next. The status is that of the first failure, if any.
    """
    from tokmill.runner import runner
    from tokmill.runner.totals.writing import json_chunks

    failure_statuses = []
    json_list: list[dict[str, Any] | None] = []
    is_over_budget = False

    def tell(invocation: Invocation, summary: "Summary") -> bool:
        is_printed = as_json_list or _print_summary(summary, invocation)
        if not is_printed:
            failure_statuses.append(FAILED)
        for notice in _notices(summary, invocation):
            say(invocation.label + notice)
        return is_printed and not has_stderr_failed()

    for invocation in invocations:
        try:
            result = runner.run(invocation.job, tell=functools.partial(tell, invocation))
        except TokmillError as error:
            say(f"Error: {invocation.label}{error}")
            failure_statuses.append(error.exit_status)
            json_list.append(None)
            continue
        summary = result.typed_summary
        if as_json_list:
            json_list.append({"name": invocation.name} | summary.json_members())
        if summary.over_budget:
            is_over_budget = True

    if as_json_list and not print_out(json_chunks(json_list)):
        failure_statuses.append(FAILED)
    if failure_statuses:
        return failure_statuses[0]
    return OVER_BUDGET if is_over_budget else 0


def _print_summary(summary: "Summary", invocation: Invocation) -> bool:
    """Print the summary as JSON or for a person. Return False if stdout failed."""
    if invocation.display.json:
        from tokmill.runner.totals.writing import json_chunks

        return print_out(json_chunks(summary.json_members()))
    from tokmill_jobs import terminal  # Rich takes a while to import

    text = terminal.rendered(summary, invocation.label, is_verbose=invocation.display.verbose)
    return print_out([text])


def show_progress_on_a_terminal() -> None:
    if sys.stderr and sys.stderr.isatty():
        from tokmill_jobs.progress_bars import bar

        progress.show_with(bar)


def _notices(summary: "Summary", invocation: Invocation) -> Iterator[str]:
    """Say what a person must know even if nobody reads stdout."""
    from tokmill_jobs.spelling import counted, over_budget  # `--help` is spared msgspec

    if summary.were_rejections_reported is not True:
        for rejected in summary.first_rejections:
            yield f"Skipped {rejected.file}: row {rejected.row}: {rejected.reason}."
        if unlisted_rows := summary.rejected_rows - len(summary.first_rejections):
            yield f"Skipped {unlisted_rows:,} more. With --out, rejected/ lists them all."
    for line in summary.unfinished_lines:
        yield f"The last line of {line.file} is half written, and is left for the next run."
    if summary.outdated_rows:
        yield (
            f"Some totals leave out {counted(summary.outdated_rows, 'row')} that an earlier "
            "version of tokmill stored without them, and whose input was not read again."
        )
    # The newest periods come last, and matter most.
    if unlisted_overruns := summary.over_budget[:-_LISTED_OVERRUNS]:
        out = invocation.job.options.out
        whole_list = out / "summary.json" if out else "--json"
        yield f"{len(unlisted_overruns):,} more are over budget. {whole_list} lists them all."
    yield from map(over_budget, summary.over_budget[-_LISTED_OVERRUNS:])
