"""Running jobs for a person or for cron: what is printed, and the exit status."""

import contextlib
import decimal
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tokmill.base import progress
from tokmill.base.errors import TokmillError
from tokmill.base.options import Options, Switch, switch
from tokmill_jobs.messages import print_out, say

if TYPE_CHECKING:
    from tokmill.runner.job import Job

OVER_BUDGET = 3
_FAILED = 1
_LISTED_OVERRUNS = 50


class Display(Options):
    """The options that only the command has."""

    heading = "What is printed"

    json: Switch = switch("Print the summary as JSON.")
    verbose: Switch = switch("Print all tables, and not only what fits one screen.")


class Invocation(NamedTuple):
    job: "Job"
    display: Display
    label: str = ""  # starts its messages, where there are several jobs
    name: Any = None  # as a job file gives it


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        yield
    except TokmillError as error:
        say(f"Error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        say(f"Error: {error}")
        sys.exit(_FAILED)


def run_all(invocations: Sequence[Invocation], *, as_json_list: bool = False) -> int:
    """One job's failure does not stop the next. The status is the first failure's, if any."""
    from tokmill.runner import runner
    from tokmill.runner.totals.writing import json_chunks

    failures, summaries, is_over = [], list[Any](), False
    for job, display, label, name in invocations:
        try:
            figures = runner.run(job).figures
        except TokmillError as error:
            say(f"Error: {label}{error}")
            failures.append(error.exit_status)
            summaries.append(None)
            continue
        summaries.append({"name": name} | figures)
        if display.json and not as_json_list:
            failures += [_FAILED] * (not print_out(json_chunks(figures)))
        elif not as_json_list:
            from tokmill_jobs import terminal

            shown = terminal.rendered(figures, label, is_verbose=display.verbose)
            failures += [_FAILED] * (not print_out([shown]))
        for notice in _notices(figures):
            say(label + notice)
        is_over |= bool(figures["over_budget"])
    if as_json_list:
        failures += [_FAILED] * (not print_out(json_chunks(summaries)))
    return failures[0] if failures else OVER_BUDGET * is_over


def show_progress_on_a_terminal() -> None:
    if sys.stderr and sys.stderr.isatty():
        from tokmill_jobs.progress_bars import bar

        progress.show_with(bar)


def _notices(figures: dict[str, Any]) -> Iterator[str]:
    for rejection in figures["first_rejections"]:
        yield "Skipped {file}: row {row}: {reason}.".format(**rejection)
    if unlisted := figures["rejected_rows"] - len(figures["first_rejections"]):
        yield f"Skipped {unlisted:,} more. With --out, rejected/ lists them all."
    for line in figures["unfinished_lines"]:
        yield "The last line of {file} is half written, and is left for the next run.".format(
            **line
        )
    if outdated := figures["outdated_rows"]:
        yield f"{outdated:,} rows whose input is gone are older than some totals, and not in them."
    yield from map(over_budget, figures["over_budget"][:_LISTED_OVERRUNS])
    if more := figures["over_budget"][_LISTED_OVERRUNS:]:
        yield f"{len(more):,} more are over budget. --json lists them all."


def over_budget(over: dict[str, Any]) -> str:
    group = "".join(f" for {name} {value}" for name, value in over["key"].items())
    value = "not finite" if over["value"] is None else f"{over['value']:,}"
    unknown = f" and unknown for {over['unknown_rows']:,} rows" if over["unknown_rows"] else ""
    limit = f"{decimal.Decimal(str(over['limit'])):,f}"
    metric = over["metric"] + {"sum": ", a sum over the rows,", "mean": ", a mean,"}.get(
        over.get("kind", ""), ""
    )
    bound = "the least allowed" if over.get("is_least") else "the limit"
    return f"Over budget{group}: {metric} is {value}{unknown}; {bound} is {limit}."
