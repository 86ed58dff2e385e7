"""Every job has these options. This is imported for `--help`, so it imports nothing heavy."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from tokmill.base import options
from tokmill.base.errors import UsageError, quoted
from tokmill.inputs.choosing.condition import Condition
from tokmill.runner import present, relative_times
from tokmill.runner.option_values import Budget, GroupBudget, GroupBy

if TYPE_CHECKING:
    from tokmill.runner.job import Job


def _local_path(text: str) -> Path:
    if "://" in text:
        raise ValueError("must be in a local or a mounted folder, not a URI")
    return Path(os.path.expanduser(text)).absolute()


class _Inputs(options.Option[Any, tuple[Any, ...]]):
    """Paths, globs and URIs become text. Tables in memory stay as they were given."""

    def read(self, given: Any) -> tuple[Any, ...]:
        sources = given if isinstance(given, list | tuple) else [given]
        try:
            return tuple(
                options.as_text(source) if isinstance(source, str | os.PathLike) else source
                for source in sources
            )
        except ValueError as error:
            raise UsageError(f"an input {error}.") from None


class _GroupBudgets(options.Option[Any, tuple[GroupBudget, ...]]):
    """This option takes a list of pairs such as `("team=red", "tokens=5")`.

    A pair can also be one text, with a space between its halves. And the whole can be a mapping,
    such as `{"team=red": {"tokens": 5}}` or `{"team=red": "tokens=5"}`.
    """

    def read(self, given: Any) -> Any:
        if isinstance(given, Mapping):
            given = list(_pairs_of(given))
        if isinstance(given, list | tuple):
            given = [_as_one_text(pair) for pair in given]
        return super().read(given)


def _pairs_of(budgets_by_group: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for group, budgets in budgets_by_group.items():
        if isinstance(budgets, Mapping):
            yield from ((group, f"{metric}={limit}") for metric, limit in budgets.items())
        else:
            yield group, budgets


def _as_one_text(pair: Any) -> Any:
    return " ".join(map(str, pair)) if isinstance(pair, list | tuple) else pair


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        share = float(text.removesuffix("%")) / 100 if text.endswith("%") else float(text)
        if 0 < share <= 1:
            return share
    raise ValueError(f"takes a share above 0 and up to 1, such as 0.01 or 1%, not {quoted(text)}")


class ReadingOptions(options.Options):
    heading = "Which rows"

    input_format: options.OptionalText = options.text(
        "FORMAT",
        "Read the inputs as this, whatever their extension: csv, tsv, json, jsonl, parquet, arrow, "
        "text (a row for each file) or lines (a row for each line).",
        parse=str.lower,
    )
    where: options.Several[Condition] = options.repeatable(
        options.text(
            "'COL OP VALUE'",
            "Count only the rows that meet this. OP is one of = != < <= > >=.",
            parse=Condition.parse,
        )
    )
    unique_by: options.Several[str] = options.repeatable(
        options.text("COL", "Of rows that are equal in these columns, count only the last.")
    )
    sample: options.Option[float | str | None, float | None] = options.text(
        "SHARE", "Read only this share of the rows, and estimate the totals.", parse=_share
    )
    seed: options.Integer = options.integer(
        "N", "Decides what is drawn at random.", default=0, decides_results=False
    )
    head: options.OptionalInteger = options.integer(
        "N", "Read only the first N rows, for a trial.", least=1
    )
    on_bad_row: options.Text = options.choice(
        ("fail", "skip"),
        "What a bad row does. Skipped rows are counted and listed. A corrupt file always fails.",
        default="fail",
        decides_results=False,  # it only matters to files that have a bad row
    )


def _zone(name: str) -> str:
    import zoneinfo

    known = {zone.lower(): zone for zone in zoneinfo.available_timezones() | {"UTC"}}
    if name.lower() not in known:
        raise ValueError(f"takes a name such as Europe/Berlin, not {quoted(name)}")
    return known[name.lower()]


class TimeOptions(options.Options):
    heading = "Times"

    time_column: options.OptionalText = options.text("COL", "The column with each row's time.")
    since: options.OptionalText = options.text(
        "TIME",
        "Count only the rows from this time on: a date or a time, today, yesterday, or a span "
        "before now such as 7d or 24h.",
    )
    until: options.OptionalText = options.text(
        "TIME", "Count only the rows before this time, given as for --since."
    )
    timezone: options.Text = options.text(
        "ZONE", "The zone of periods, and of times that state none.", default="UTC", parse=_zone
    )
    date_order: options.OptionalText = options.choice(
        ("dmy", "mdy"), "How to read a date such as 03/04/2026."
    )


class TotalsOptions(options.Options):
    heading = "Groups and budgets"

    group_by: options.Several[GroupBy] = options.repeatable(
        options.text(
            "COL",
            "Give totals for each value of COL, or each COL:hour, :day, :week or :month. Partition "
            "keys, _file and _dir are columns too.",
            parse=GroupBy.parse,
        )
    )
    budget: options.Option[Mapping[str, Any] | str | list[str], tuple[Budget, ...]] = (
        options.repeatable(
            options.text(
                "METRIC=VALUE",
                "Exit with 3 if that figure is above the value, or with 'METRIC>=VALUE' below it.",
                parse=Budget.parse,
                decides_results=False,
            )
        )
    )
    budget_per: options.Several[str] = options.repeatable(
        options.text(
            "COL",
            "Apply the budgets to each value of a --group-by column; of periods, to the latest, "
            "and with --out to any that has changed.",
            decides_results=False,
        )
    )
    budget_for: options.Option[Any, tuple[GroupBudget, ...]] = _GroupBudgets(
        "That group's own limit, in place of --budget.",
        lambda given: GroupBudget.parse(options.as_text(given)),
        (),
        metavar="COL=VALUE METRIC=VALUE",
        values=2,
        repeats=True,
        decides_results=False,
    )
    csv: options.Option[options.TextLike | None, Path | None] = options.path(
        "FILE",
        "Write the groups, or the job's main table, for a spreadsheet.",
        parse=_local_path,
        decides_results=False,
    )

    prometheus: options.Option[options.TextLike | None, Path | None] = options.path(
        "FILE",
        "Write the totals, groups and budgets, for node_exporter's textfile collector.",
        parse=_local_path,
        decides_results=False,
    )

    def budget_groups(self) -> list[GroupBy]:
        """Return the `--group-by` columns that `--budget-per` names."""
        return list(dict.fromkeys(self.group(name, "--budget-per") for name in self.budget_per))

    def group(self, name: str, flag: str) -> GroupBy:
        """Return the `--group-by` column of that name, which may leave out its period."""
        matches = [group for group in self.group_by if group == GroupBy.parse(name)]
        if not matches:
            matches = [group for group in self.group_by if group.column == name]
        if len(matches) != 1:
            labels = ", ".join(group.label for group in self.group_by) or "none"
            raise UsageError(
                f"{flag} {name} must be one --group-by column. Those that are given: {labels}."
            )
        return matches[0]


class StoringOptions(options.Options):
    heading = "Storing results"

    out: options.Option[options.TextLike | None, Path | None] = options.path(
        "DIR",
        "Store the results of each row here. A rerun computes only what has changed.",
        parse=_local_path,
        short="-o",
        decides_results=False,
    )
    keep: options.Several[str] = options.repeatable(
        options.text("COL", "Copy COL into the stored rows.")
    )
    missing: options.Text = options.choice(
        ("fail", "keep", "drop"),
        "What becomes of stored results whose input is gone. With keep, the folder is a ledger, "
        "and it stays one until drop is given.",
        default="fail",
        decides_results=False,
    )
    corrected: options.Several[str] = options.repeatable(
        options.path(
            "FILE",
            "In a ledger: this file corrects what was counted under its name, and its "
            "results replace the stored ones.",
            decides_results=False,
        )
    )
    overwrite: options.Switch = options.switch(
        "Replace results that were made with other options.", decides_results=False
    )

    @property
    def is_ledger(self) -> bool:
        """A ledger is an output folder that keeps the results of input that is gone."""
        return self.missing == "keep"

    def stored_name(self, metric: str) -> str:
        """Return a metric's name in `rows/`, where it gives way to a kept column."""
        # DuckDB and Spark ignore letter case.
        return f"_{metric}" if metric in map(str.lower, self.keep) else metric


class ComputingOptions(options.Options):
    heading = "Where it runs"

    workers: options.OptionalInteger = options.integer(
        "N", "How many threads to use. By default, all cores.", least=1, decides_results=False
    )
    scheduler: options.OptionalText = options.text(
        "ADDRESS", "Run on this Dask cluster.", decides_results=False
    )


class RunOptions(ReadingOptions, TimeOptions, TotalsOptions, StoringOptions, ComputingOptions):
    """A job's subclass adds its own options. Its docstring describes the job to users."""

    job_name: ClassVar[str]
    examples: ClassVar[tuple[str, ...]] = ()  # command lines, for the end of `--help`

    inputs: options.Option[Any, tuple[Any, ...]] = _Inputs(
        "What to read.",
        options.as_text,
        (),
        repeats=True,
        decides_results=False,
        is_path=lambda *_: True,
    )

    def job(self) -> "Job":
        """Return the job that these options describe. Its module is imported only now."""
        raise NotImplementedError

    def check(self) -> None:
        if not self.inputs:
            raise UsageError("no input is given. Name a file, a folder, a glob or a URI.")
        self._resolve_relative_times()
        if self.budget_per and not (self.budget or self.budget_for):
            raise UsageError("--budget-per needs a --budget.")
        # Looking a column up refuses one that is not in `--group-by`.
        self.budget_groups()
        for group_budget in self.budget_for:
            self.group(group_budget.column, "--budget-for")
        if self.sample and (self.budget or self.budget_for):
            raise UsageError("a sample cannot show that a budget is kept. Leave --sample out.")
        if self.head and (self.budget or self.budget_for):
            raise UsageError("the first rows cannot show that a budget is kept. Leave --head out.")
        if self.is_ledger and (self.head or self.sample):
            flag = "--head" if self.head else "--sample"
            raise UsageError(f"{flag} is for trials, and cannot be used with --missing keep.")

    def _resolve_relative_times(self) -> None:
        """Replace each by the time that it is now, so that all threads and workers agree on it."""
        now = present.now()
        # A copy in another zone must resolve them again.
        as_given = vars(self).setdefault("_bounds", {"since": self.since, "until": self.until})
        for name, given in as_given.items():
            if not (given and relative_times.is_relative(given)):
                continue
            if self.out:
                raise UsageError(
                    f"--{name} {given} moves from run to run, so its results cannot be stored. "
                    "Give a date, or leave --out out."
                )
            vars(self)[name] = relative_times.resolved(given, now, self.timezone)

    def deciding_results(self) -> dict[str, Any]:
        return super().deciding_results() | {
            "group_by": sorted(group.label for group in self.group_by),
            "keep": sorted(self.keep),
            "where": sorted(map(str, self.where)),
            "unique_by": sorted(self.unique_by),
            "sample": {"share": self.sample, "seed": self.seed} if self.sample else None,
        }
