"""The options that every job has. This is imported for `--help`, so it imports nothing heavy."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from tokmill.base import options
from tokmill.base.errors import UsageError, quoted
from tokmill.runner.option_values import Budget, GroupBy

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


class ReadingOptions(options.Options):
    heading = "Which rows"

    input_format: options.OptionalText = options.text(
        "FORMAT",
        "Read the inputs as this, whatever their extension: csv, tsv, json, jsonl, parquet, arrow, "
        "text (a row for each file) or lines (a row for each line).",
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
                "Exit with 3 if that total is above the value.",
                parse=Budget.parse,
                decides_results=False,
            )
        )
    )
    budget_per: options.Several[str] = options.repeatable(
        options.text(
            "COL",
            "Apply the budgets to each value of a --group-by column; of days or months, to the "
            "latest.",
            decides_results=False,
        )
    )

    def budget_groups(self) -> list[GroupBy]:
        """The `--group-by` columns that `--budget-per` names, with or without their period."""
        chosen = []
        for name in self.budget_per:
            matches = [group for group in self.group_by if group == GroupBy.parse(name)]
            matches = matches or [group for group in self.group_by if group.column == name]
            if len(matches) != 1:
                labels = ", ".join(group.label for group in self.group_by) or "none"
                raise UsageError(
                    f"--budget-per {name} must be one --group-by column. Given: {labels}."
                )
            chosen += matches
        return list(dict.fromkeys(chosen))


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
    overwrite: options.Switch = options.switch(
        "Replace results that were made with other options.", decides_results=False
    )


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
        if self.budget_per and not self.budget:
            raise UsageError("--budget-per needs a --budget.")
        self.budget_groups()
        if self.missing == "keep" and self.head is not None:
            raise UsageError("--head is for trials, and cannot be used with --missing keep.")

    def deciding_results(self) -> dict[str, Any]:
        group_by = sorted(group.label for group in self.group_by)
        return super().deciding_results() | {"group_by": group_by, "keep": sorted(self.keep)}
