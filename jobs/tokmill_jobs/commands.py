"""A command for each job. Its flags are made from the job's typed options.

Each job has a package here, named as its function in the library, with two modules:

- `view`: `blocks(summary)`, what a terminal shows;
- `report`: `answer(stored)` and `sections(stored)`, what the HTML report shows.
"""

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
            help=inspect.getdoc(options_class),
            epilog="INPUT is a file, a folder, a glob or a URI.",
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Click keeps the last, but whoever names two columns expects both to be read.
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        if [param.name for param in given].count("column") > 1:
            ctx.fail("--column is given twice. A job reads one column: run it once for each.")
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
        metavar=option.metavar or None,
        type=click.Choice(option.choices, case_sensitive=False) if option.choices else None,
        help=option.help + notes,
    )


_NAMES = sorted(path.parent.name for path in Path(__file__).parent.glob("*/view.py"))

JOBS = {name: JobCommand(getattr(tokmill, name).options_class) for name in _NAMES}
