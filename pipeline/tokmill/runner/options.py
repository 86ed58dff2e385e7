"""The options that every job has. This is imported for `--help`, so it imports nothing heavy."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from tokmill.base import options
from tokmill.base.errors import UsageError, quoted
from tokmill.inputs.choosing.spelling import Condition
from tokmill.runner.option_values import Budget, GroupBy, OwnBudget

if TYPE_CHECKING:
    from tokmill.runner.job import Job


def _local_path(spelt: str) -> Path:
    if "://" in spelt:
        raise ValueError("must be in a local or a mounted folder, not a URI")
    return Path(os.path.expanduser(spelt)).absolute()


class _Inputs(options.Option[Any, tuple[Any, ...]]):
    """Paths, globs and URIs become text. Tables in memory stay as they were given."""

    def read(self, given: Any) -> tuple[Any, ...]:
        sources = given if isinstance(given, list | tuple) else [given]
        try:
            return tuple(
                options.as_text(s) if isinstance(s, str | os.PathLike) else s for s in sources
            )
        except ValueError as error:
            raise UsageError(f"an input {error}.") from None


class _OwnBudgets(options.Option[Any, tuple[OwnBudget, ...]]):
    """Each is a pair of texts, or one text with both, or `{"team=red": {"tokens": 5}}`."""

    def read(self, given: Any) -> Any:
        if isinstance(given, Mapping):
            given = [
                (group, budget)
                for group, own in given.items()
                for budget in (map("{0[0]}={0[1]}".format, own.items()) if _is_map(own) else [own])
            ]
        if not isinstance(given, list | tuple):
            return super().read(given)
        if len(given) == 2 and isinstance(given[1], str) and given[1].count("=") == 1:
            given = [given]
        joined = (" ".join(map(str, p)) if isinstance(p, list | tuple) else p for p in given)
        return super().read(list(joined))


def _is_map(value: object) -> bool:
    return isinstance(value, Mapping)


def _share(spelt: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < (share := float(spelt.removesuffix("%")) / (100 if "%" in spelt else 1)) <= 1:
            return share
    raise ValueError(f"takes a share above 0 and up to 1, such as 0.01 or 1%, not {quoted(spelt)}")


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
    since: options.OptionalText = options.text("TIME", "Count only the rows from this time on.")
    until: options.OptionalText = options.text("TIME", "Count only the rows before this time.")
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
            "Apply the budgets to each value of a --group-by column; of periods, to those of the "
            "24 hours before the newest row.",
            decides_results=False,
        )
    )
    budget_for: options.Option[Any, tuple[OwnBudget, ...]] = _OwnBudgets(
        "That group's own limit, in place of --budget.",
        lambda given: OwnBudget.parse(options.as_text(given)),
        (),
        metavar="COL=VALUE METRIC=VALUE",
        values=2,
        repeats=True,
        decides_results=False,
    )
    csv: options.Option[options.Spelt | None, Path | None] = options.path(
        "FILE",
        "Write the groups, or the job's main table, for a spreadsheet.",
        parse=_local_path,
        decides_results=False,
    )

    def budget_groups(self) -> list[GroupBy]:
        return list(dict.fromkeys(self.group(name, "--budget-per") for name in self.budget_per))

    def group(self, name: str, flag: str) -> GroupBy:
        """The `--group-by` column of that name, with or without its period."""
        matches = [group for group in self.group_by if group == GroupBy.parse(name)]
        matches = matches or [group for group in self.group_by if group.column == name]
        if len(matches) != 1:
            labels = ", ".join(group.label for group in self.group_by) or "none"
            raise UsageError(f"{flag} {name} must be one --group-by column. Given: {labels}.")
        return matches[0]


class StoringOptions(options.Options):
    heading = "Storing results"

    out: options.Option[options.Spelt | None, Path | None] = options.path(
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
        "What becomes of stored results whose input is gone.",
        default="fail",
        decides_results=False,
    )
    corrected: options.Several[str] = options.repeatable(
        options.path(
            "FILE",
            "With --missing keep: this file corrects what was counted under its name, and its "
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
        """The job that these options describe. Its module is imported only now."""
        raise NotImplementedError

    def check(self) -> None:
        if not self.inputs:
            raise UsageError("no input is given.")
        if self.budget_per and not (self.budget or self.budget_for):
            raise UsageError("--budget-per needs a --budget.")
        self.budget_groups()
        for own in self.budget_for:
            self.group(own.column, "--budget-for")
        if self.sample and (self.budget or self.budget_for):
            raise UsageError("a sample cannot show that a budget is kept. Leave --sample out.")
        if self.is_ledger and (self.head or self.sample):
            flag = "--head" if self.head else "--sample"
            raise UsageError(f"{flag} is for trials, and cannot be used with --missing keep.")

    def deciding_results(self) -> dict[str, Any]:
        return super().deciding_results() | {
            "group_by": sorted(group.label for group in self.group_by),
            "keep": sorted(self.keep),
            "where": sorted(map(str, self.where)),
            "unique_by": sorted(self.unique_by),
            "sample": self.sample and {"share": self.sample, "seed": self.seed},
        }
