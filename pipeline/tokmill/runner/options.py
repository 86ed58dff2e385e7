"""The options that every job has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tokmill.runner.budgets import Budget
from tokmill.runner.grouping import GroupBy
from tokmill.runner.job import Job


@dataclass(frozen=True)
class RunOptions:
    inputs: tuple[str, ...]
    group_by: tuple[GroupBy, ...] = ()
    keep: tuple[str, ...] = ()
    out: Path | None = None
    head: int | None = None
    workers: int | None = None
    scheduler: str | None = None
    on_bad_row: Literal["fail", "skip"] = "fail"
    missing: Literal["fail", "keep", "drop"] = "fail"
    overwrite: bool = False
    budgets: tuple[Budget, ...] = ()
    budget_per: tuple[str, ...] = ()

    def input_groups(self, job: Job) -> list[GroupBy]:
        """Those that are read from the input, and are not the job's own metrics."""
        return [group for group in self.group_by if group.label not in job.groupable]

    def deciding_results(self) -> dict[str, Any]:
        """`on_bad_row` is not among them: it only matters to files that have a bad row."""
        group_by = sorted(group.label for group in self.group_by)
        return {"group_by": group_by, "keep": sorted(self.keep), "head": self.head}
