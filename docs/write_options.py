"""This script writes options.md from the jobs' typed options.

With --check it writes nothing, and fails if that page is stale.
"""

import collections
import inspect
import re
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from tokmill_jobs.cli import cli
from tokmill_jobs.commands import JOB_NAMES, job_command

PAGE = Path(__file__).with_name("options.md")
INTRODUCTION = """\
# Options

<!-- `make docs` writes this page from the typed options. -->

`tokmill JOB --help` prints the same. An option has one name everywhere: `--group-by` is `group-by`
in a [job file](scheduling.md#job-files), and `group_by` in [Python](library.md). An option that
takes one value and is given twice gets a warning, and the last value counts.
"""


def options_of(command: click.Command) -> list[click.Option]:
    return [param for param in command.params if isinstance(param, click.Option)]


def table_row(option: click.Option) -> str:
    usage = ", ".join(option.opts)
    if option.metavar:
        usage += f" {option.metavar}"
    meaning = re.sub(r"[<*\\]", r"\\\g<0>", option.help or "")  # Markdown would interpret these
    meaning = re.sub(r" +\[default: (.*)\]", r" Default: `\1`.", meaning)
    return f"| `{escape_bars(usage)}` | {escape_bars(meaning)} |\n"


def escape_bars(cell: str) -> str:
    return cell.replace("|", r"\|")


def table_rows(command: click.Command) -> list[str]:
    return [table_row(option) for option in options_of(command)]


def table(rows: Iterable[str]) -> str:
    return "\n| Option | Meaning |\n|---|---|\n" + "".join(rows)


def every_job_section(shared_rows: set[str]) -> str:
    """List the options that all jobs share, in the order and under the headings of `--help`."""
    any_job = job_command("count")
    rows_by_heading = collections.defaultdict(list)
    for option in options_of(any_job):
        row = table_row(option)
        if row in shared_rows:
            heading = any_job.heading_of(option.name or "")
            rows_by_heading[heading].append(row)

    section = "\n## Every job\n"
    for heading, rows in rows_by_heading.items():
        section += f"\n### {heading}\n{table(rows)}"
    return section


def command_section(name: str, command: click.Command, shared_rows: set[str]) -> str:
    """Give the first paragraph of a command's help, and the options that not all jobs share."""
    first_paragraph = inspect.cleandoc(command.help or "").partition("\n\n")[0]
    section = f"\n## {name}\n\n{first_paragraph}\n"
    rows = [row for row in table_rows(command) if row not in shared_rows]
    if rows:
        section += table(rows)
    return section


def page_text() -> str:
    jobs = {name: job_command(name) for name in JOB_NAMES}
    # Whole rows are compared, so an option that some job explains differently is not shared.
    rows_of_each_job = [set(table_rows(job)) for job in jobs.values()]
    shared_rows = set.intersection(*rows_of_each_job)

    sections = [INTRODUCTION, every_job_section(shared_rows)]
    for name, command in (jobs | cli.commands).items():
        sections.append(command_section(name, command, shared_rows))
    return "".join(sections)


def main() -> None:
    text = page_text()
    if "--check" not in sys.argv:
        PAGE.write_text(text, "utf-8")
    elif PAGE.read_text("utf-8") != text:
        sys.exit("docs/options.md is stale. Run `make docs`.")


if __name__ == "__main__":
    main()
