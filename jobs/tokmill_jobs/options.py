"""The options that jobs share, and the kind of command that has them."""

import os.path
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tokmill_jobs.invocation import Invocation, reporting_errors, run_all

if TYPE_CHECKING:
    from tokmill.runner.job import Job

_ONE_OR_MORE = click.IntRange(min=1)


class Location(click.ParamType):  # type: ignore[type-arg]
    """Text that may be a path. In a job file, a path is relative to that file's folder."""

    name = "path"

    def __init__(self, *, may_be_a_name: bool = False) -> None:
        self._may_be_a_name = may_be_a_name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not value or "\0" in value:
            self.fail("it is empty, or has a NUL character.", param, ctx)
        if not (ctx and isinstance(ctx.obj, Path)) or "://" in value:
            return str(value)
        path = ctx.obj / os.path.expanduser(value)
        is_path = (
            value.startswith(".") or path.exists() or Path(str(path).rpartition(":")[0]).is_file()
        )
        is_name = self._may_be_a_name and not is_path
        return str(value if is_name else path)


def option(*names: str, **settings: Any) -> click.Option:
    return click.Option(names, show_default="default" in settings, **settings)


def choice(*values: str) -> click.Choice[str]:
    return click.Choice(values, case_sensitive=False)


def column_option(default: str) -> click.Option:
    help_ = f"The column to read; dots reach into structs.  [default: {default}]"
    return option("--column", "-c", metavar="COL", help=help_)


def tokenizer_option(purpose: str = "The tokenizer", **settings: Any) -> click.Option:
    return option(
        "--tokenizer",
        "-t",
        type=Location(may_be_a_name=True),
        metavar="SPEC",
        help=f"{purpose}: an encoding, a model name, a tokenizer.json or its folder, a hub id, or "
        "RANKS.tiktoken:PATTERN.",
        **settings,
    )


_COMMON: list[click.Parameter] = [
    click.Argument(["inputs"], nargs=-1, required=True, type=Location(), metavar="INPUT..."),
    option(
        "--group-by",
        multiple=True,
        metavar="COL",
        help="Give totals for each value of COL, COL:day or COL:month (UTC). Partition keys and "
        "_file are columns too. Repeatable.",
    ),
    option("--keep", multiple=True, metavar="COL", help="Copy COL into the output. Repeatable."),
    option(
        "--out",
        "-o",
        type=Location(),
        metavar="DIR",
        help="Store the results of each row here. A rerun computes only what has changed.",
    ),
    option("--json", "as_json", is_flag=True, help="Print the summary as JSON."),
    option("--head", type=_ONE_OR_MORE, metavar="N", help="Only the first N rows, for a trial."),
    option("--workers", type=_ONE_OR_MORE, metavar="N", help="Threads.  [default: all cores]"),
    option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster."),
    option(
        "--on-bad-row",
        type=choice("fail", "skip"),
        default="fail",
        help="Skipped rows are counted and listed. A corrupt file always fails.",
    ),
    option(
        "--missing",
        type=choice("fail", "keep", "drop"),
        default="fail",
        help="What becomes of stored results whose input is gone.",
    ),
    option("--overwrite", is_flag=True, help="Replace results that were made with other options."),
    option(
        "--budget",
        multiple=True,
        metavar="METRIC=VALUE",
        help="Exit with 3 if that total is above the value. Repeatable.",
    ),
    option(
        "--budget-per",
        multiple=True,
        metavar="COL",
        help="Apply the budgets to each value of a --group-by column; of days or months, to the "
        "latest. Repeatable.",
    ),
]


class JobCommand(click.Command):
    """`make_job` takes the job's own options. Its name and docstring are the command's."""

    def __init__(
        self, make_job: Callable[..., "Job"], own: Sequence[click.Parameter], inputs: str
    ) -> None:
        super().__init__(
            make_job.__name__,
            params=[*own, *_COMMON],
            help=make_job.__doc__,
            epilog=f"INPUT is {inputs}, a folder, a glob or a URI.",
        )
        self._make_job = make_job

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

    def invocation(self, params: dict[str, Any]) -> Invocation:
        from tokmill.base.errors import UsageError
        from tokmill.runner.budgets import Budget
        from tokmill.runner.grouping import GroupBy
        from tokmill.runner.options import RunOptions

        own = dict(params)
        common = {param.name: own.pop(param.name) for param in _COMMON if param.name}
        as_json, out = common.pop("as_json"), common.pop("out")
        if out and "://" in out:
            raise UsageError("--out must be a local or a mounted folder, not a URI.")
        options = RunOptions(
            group_by=tuple(dict.fromkeys(map(GroupBy.parse, common.pop("group_by")))),
            keep=tuple(dict.fromkeys(common.pop("keep"))),
            budgets=tuple(map(Budget.parse, common.pop("budget"))),
            out=Path(os.path.expanduser(out)).absolute() if out else None,
            **common,
        )
        return Invocation(self._make_job(**own), options, as_json)


def job_command(
    *own: click.Parameter, inputs: str = "a Parquet or JSON Lines file"
) -> Callable[[Callable[..., "Job"]], JobCommand]:
    return lambda make_job: JobCommand(make_job, own, inputs)
