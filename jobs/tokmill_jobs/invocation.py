"""Running jobs for a person or for cron: what is printed, and the exit status."""

import contextlib
import decimal
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tokmill.base.errors import TokmillError
from tokmill.base.options import Options, Switch, switch
from tokmill_jobs.messages import say

if TYPE_CHECKING:
    from tokmill.runner.job import Job

OVER_BUDGET = 3


class Display(Options):
    """The options that only the command has."""

    heading = "What is printed"

    json: Switch = switch("Print the summary as JSON.")


class Invocation(NamedTuple):
    job: "Job"
    display: Display
    label: str = ""  # starts its messages, where there are several jobs


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except TokmillError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_status)


def run_all(invocations: Sequence[Invocation], *, as_json_list: bool = False) -> int:
    """One job's failure does not stop the next. The status is the first failure's, if any."""
    from tokmill.runner import runner
    from tokmill.runner.totals import summary

    failures, summaries, is_over = [], list[Any](), False
    for job, display, label in invocations:
        try:
            figures = runner.run(job, _progress_display()).figures
        except TokmillError as error:
            say(f"Error: {label}{error}")
            failures.append(error.exit_status)
            summaries.append(None)
            continue
        summaries.append(figures)
        if display.json and not as_json_list:
            _print(click.echo, summary.to_json(figures).rstrip())
        elif not as_json_list:
            from tokmill_jobs import terminal

            _print(terminal.show, figures, label)
        for notice in _notices(figures):
            say(label + notice)
        is_over |= bool(figures["over_budget"])
    if as_json_list:
        _print(click.echo, summary.to_json(summaries).rstrip())
    return failures[0] if failures else OVER_BUDGET * is_over


def _print(show: Callable[..., None], *what: Any) -> None:
    try:
        show(*what)
    except BrokenPipeError:
        raise  # Click ends quietly, as a reader such as `head` expects
    except OSError as error:
        say(f"Error: cannot write the summary to stdout: {error.strerror}.")
        os._exit(1)  # an ordinary exit would try to flush it again


def _progress_display() -> Any:
    if sys.stderr.isatty():
        from tokmill_jobs.terminal import progress_bar

        return progress_bar
    from tokmill.runner.runner import no_progress

    return no_progress


def _notices(figures: dict[str, Any]) -> Iterator[str]:
    for rejection in figures["first_rejections"]:
        yield "Skipped {file}: row {row}: {reason}.".format(**rejection)
    if unlisted := figures["rejected_rows"] - len(figures["first_rejections"]):
        yield f"Skipped {unlisted:,} more. With --out, rejected/ lists them all."
    yield from map(over_budget, figures["over_budget"])


def over_budget(over: dict[str, Any]) -> str:
    group = "".join(f" for {name} {value}" for name, value in over["key"].items())
    value = "not finite" if over["value"] is None else f"{over['value']:,}"
    unknown = f" and unknown for {over['unknown_rows']:,} rows" if over["unknown_rows"] else ""
    limit = f"{decimal.Decimal(str(over['limit'])):,f}"
    return f"Over budget{group}: {over['metric']} is {value}{unknown}; the limit is {limit}."
