"""Writes options.md from the jobs' typed options. With --check, fails if that page is stale."""

import collections
import inspect
import re
import sys
from collections.abc import Iterable, Iterator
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


def flags_of(command: click.Command) -> list[click.Option]:
    return [param for param in command.params if isinstance(param, click.Option)]


def row_of(flag: click.Option) -> str:
    spelt = " ".join(filter(None, [", ".join(flag.opts), flag.metavar]))
    meaning = re.sub(r"[<*\\]", r"\\\g<0>", flag.help or "")
    meaning = re.sub(r" +\[default: (.*)\]", r" Default: `\1`.", meaning)
    return "| " + " | ".join(c.replace("|", r"\|") for c in (f"`{spelt}`", meaning)) + " |\n"


def table(rows: Iterable[str]) -> str:
    return "\n| Option | Meaning |\n|---|---|\n" + "".join(rows)


def sections() -> Iterator[str]:
    jobs = map(job_command, JOB_NAMES)
    shared = set.intersection(*({row_of(flag) for flag in flags_of(job)} for job in jobs))
    by_heading, job = collections.defaultdict(list), job_command("count")
    for flag in flags_of(job):
        if row_of(flag) in shared:
            by_heading[job.heading_of(flag.name or "")].append(row_of(flag))
    yield "\n## Every job\n"
    yield from (f"\n### {heading}\n{table(rows)}" for heading, rows in by_heading.items())
    for name, command in ({name: job_command(name) for name in JOB_NAMES} | cli.commands).items():
        about = inspect.cleandoc(command.help or "").partition("\n\n")[0]
        own = [row for row in map(row_of, flags_of(command)) if row not in shared]
        yield f"\n## {name}\n\n{about}\n{table(own) if own else ''}"


page = INTRODUCTION + "".join(sections())
if "--check" not in sys.argv:
    PAGE.write_text(page, "utf-8")
elif PAGE.read_text("utf-8") != page:
    sys.exit("docs/options.md is stale. Run `make docs`.")
