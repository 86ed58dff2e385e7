"""A command for each job. Its flags are made from the job's typed options.

Each job has a package here, named as its function in the library, with two modules:

- `view` says what a terminal shows: `blocks(summary)`, and `details(summary)` for `--verbose`.
- `report` says what the HTML report shows: `answer(run)` and `sections(run)`. Its `SUMMARY_CLASS`
  is the struct that the stored summary is decoded into.
"""

import copy
import functools
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import tokmill
from tokmill.base.options import Option
from tokmill.runner.options import RunOptions
from tokmill_jobs.invocation import Display, Invocation, reporting_errors, run_all
from tokmill_jobs.messages import say


class JobCommand(click.Command):
    def __init__(self, options_class: type[RunOptions]) -> None:
        self.options_class = options_class
        self.declared = options_class.declared() | Display.declared()
        flags = [_flag(option) for name, option in self.declared.items() if name != "inputs"]
        super().__init__(
            options_class.job_name,
            params=[
                click.Argument(["inputs"], nargs=-1, required=True, metavar="INPUT..."),
                *flags,
            ],
            help=(described := inspect.getdoc(options_class) or ""),
            short_help=described.partition("\n")[0],  # or Click would cut it short
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """By heading, the job's own first."""
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for param in self.get_params(ctx):
            if record := isinstance(param, click.Option) and param.get_help_record(ctx):
                sections.setdefault(self.heading_of(param.name or ""), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=24)

    def heading_of(self, name: str) -> str:
        owner = self.declared[name].owner if name in self.declared else Display
        return str(vars(owner).get("heading", "Options"))

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(
            "\nINPUT is a file, a folder, a glob, a URI, or - for stdin.\n\nExamples:\n"
        )
        formatter.write("".join(f"  {line}\n" for line in self.options_class.examples))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Click keeps the last of two values without a word."""
        collecting = [copy.copy(param) for param in self.get_params(ctx)]
        single = [
            p for p in collecting if isinstance(p, click.Option) and not (p.multiple or p.is_flag)
        ]
        for param in single:
            param.multiple = True
        parser = click.Command(None, params=collecting, add_help_option=False).make_parser(ctx)
        given, _, _ = parser.parse_args(list(args))
        for param in single:
            if isinstance(values := given.get(param.name or ""), list) and len(set(values)) > 1:
                if param.name == "column":  # whoever names two expects both to be read
                    ctx.fail("--column is given twice. This job reads one: run it once for each.")
                say(f"{param.opts[0]} is given twice. Only the last counts: {values[-1]}")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        with reporting_errors():
            invocation = self.invocation(ctx.params)
        sys.exit(run_all([invocation]))

    def invocation(self, given: Mapping[str, Any]) -> Invocation:
        own = dict(given)
        display = Display(**{name: own.pop(name, None) for name in Display.declared()})
        return Invocation(self.options_class(**own).job(), display)


def _flag(option: Option[Any, Any]) -> click.Option:
    """Click only collects the text. The option reads and checks it."""
    default = option.default[0] if option.repeats and option.default else option.default
    notes = " Repeatable." * option.repeats
    if option.metavar and default not in (None, ()):
        notes += f"  [default: {default}]"
    return click.Option(
        [option.flag, *filter(None, [option.short])],
        is_flag=None if option.metavar else True,  # with False, Click takes no value such as -1
        multiple=option.repeats,
        nargs=option.values,
        metavar=option.metavar or None,
        type=click.Choice(option.choices, case_sensitive=False) if option.choices else None,
        help=option.help + notes,
    )


JOB_NAMES = sorted(path.parent.name for path in Path(__file__).parent.glob("*/view.py"))


@functools.cache
def job_command(name: str) -> JobCommand:
    return JobCommand(getattr(tokmill, name).options_class)


class Commands(click.Group):
    """A job's command is made when it is asked for, so a run imports no other job's options."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*JOB_NAMES, *self.commands})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in JOB_NAMES:
            return job_command(cmd_name)
        if cmd_name not in self.commands:  # Click suggests near names from among these
            self.commands.update({name: job_command(name) for name in JOB_NAMES})
        return self.commands.get(cmd_name)
