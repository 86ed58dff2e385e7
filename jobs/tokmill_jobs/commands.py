"""This module makes a command for each job, with flags from the job's typed options.

Each job has a package here, named as its function in the library, with two modules:

- `view` says what a terminal shows: `blocks(summary)`, and `details(summary)` for `--verbose`.
- `report` says what the HTML report shows: `answer(run)` and `sections(run)`. Its `SUMMARY_CLASS`
  is the struct that the stored summary is decoded into.
"""

import functools
import inspect
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import tokmill
from tokmill.base.options import Option
from tokmill.runner.options import RunOptions
from tokmill_jobs.invocation import Display, Invocation, reporting_errors, run_all
from tokmill_jobs.messages import say

JOB_NAMES = sorted(path.parent.name for path in Path(__file__).parent.glob("*/view.py"))

_DEFAULT_HEADING = "Options"
_WIDEST_FLAG_COLUMN = 24


class JobCommand(click.Command):
    """This command runs the job that a class of options describes."""

    def __init__(self, options_class: type[RunOptions]) -> None:
        self.options_class = options_class
        self.declared = options_class.declared() | Display.declared()
        inputs = click.Argument(["inputs"], nargs=-1, required=True, metavar="INPUT...")
        flags = [_flag(option) for name, option in self.declared.items() if name != "inputs"]
        description = inspect.getdoc(options_class) or ""
        super().__init__(
            options_class.job_name,
            params=[inputs, *flags],
            help=description,
            short_help=description.partition("\n")[0],  # or Click would cut it short
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the flags under their headings, with the job's own first."""
        records_by_heading: dict[str, list[tuple[str, str]]] = {_DEFAULT_HEADING: []}
        flags = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        for flag in flags:
            if record := flag.get_help_record(ctx):
                records_by_heading.setdefault(self.heading_of(flag.name or ""), []).append(record)
        for heading, records in records_by_heading.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=_WIDEST_FLAG_COLUMN)

    def heading_of(self, name: str) -> str:
        """Return the heading of the class that declares an option. `--help` goes with `Display`."""
        owner = self.declared[name].owner if name in self.declared else Display
        return str(vars(owner).get("heading", _DEFAULT_HEADING))  # an inherited one does not count

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write("\nINPUT is a file, a folder, a glob, a URI, or - for stdin.\n")
        formatter.write("\nExamples:\n")
        for example in self.options_class.examples:
            formatter.write(f"  {example}\n")

    def invoke(self, ctx: click.Context) -> None:
        with reporting_errors():
            invocation = self.invocation(ctx.params)
        sys.exit(run_all([invocation]))

    def invocation(self, given: Mapping[str, Any]) -> Invocation:
        """Make the job from its flags' values, or from the keys of a job file."""
        job_values = dict(given)
        display = Display(**{name: job_values.pop(name, None) for name in Display.declared()})
        return Invocation(self.options_class(**job_values).job(), display)


def _flag(option: Option[Any, Any]) -> click.Option:
    """Make an option's flag. Click only collects its text, which the option reads and checks."""
    flags = [option.flag, option.short] if option.short else [option.flag]
    if not option.metavar:
        return click.Option(flags, is_flag=True, help=option.help)
    # `is_flag` is left unset here, since with False, Click refuses a value such as -1.
    return click.Option(
        flags,
        multiple=True,  # or Click would keep the last of two values without a word
        callback=None if option.repeats else _single_value,
        nargs=option.values,
        metavar=option.metavar,
        type=click.Choice(option.choices, case_sensitive=False) if option.choices else None,
        help=_help(option),
    )


def _single_value(ctx: click.Context, param: click.Parameter, values: Sequence[str]) -> str | None:
    """Return the last value of a flag that takes one, and warn if it was given different ones."""
    if len(set(values)) > 1:
        if param.name == "column":  # whoever names two expects both to be read
            ctx.fail("--column is given twice. This job reads one: run it once for each.")
        say(f"{param.opts[0]} is given twice. Only the last counts: {values[-1]}")
    return values[-1] if values else None


def _help(option: Option[Any, Any]) -> str:
    text = option.help
    default = option.default
    if option.repeats:
        text += " Repeatable."
        default = default[0] if default else None
    if default not in (None, ()):
        text += f"  [default: {default}]"
    return text


@functools.cache
def job_command(name: str) -> JobCommand:
    return JobCommand(getattr(tokmill, name).options_class)


class Commands(click.Group):
    """This group makes a job's command on demand, so a run imports no other job's options."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*JOB_NAMES, *self.commands})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in JOB_NAMES:
            return job_command(cmd_name)
        if cmd_name not in self.commands:  # Click suggests near names from among these
            self.commands.update({name: job_command(name) for name in JOB_NAMES})
        return self.commands.get(cmd_name)
