"""Some jobs still add their figures to a dict. This module wraps that dict as a `Summary`."""

# TEMPORARY: the whole file

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from tokmill.runner.job import Job
from tokmill.runner.totals.groups import LazyGroups
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.runner.totals.summary import FlatRow, Overrun, Summary, Totals, present_fields
from tokmill.runner.totals.tally import ROW_COUNTS


class DictGroups(LazyGroups[Any]):
    def __init__(self, groups: LazyGroups[Any]) -> None:
        super().__init__(groups._table, groups._main_total, self._dicts_of)
        self._structs_of = groups._groups_of
        self._additions: list[Callable[[dict[str, Any]], object]] = []

    def add_figures(self, change: Callable[[dict[str, Any]], object]) -> None:
        self._additions.append(change)

    def _dicts_of(self, rows: Any) -> Iterator[Any]:
        for group in map(present_fields, self._structs_of(rows)):
            for change in self._additions:
                change(group)
            yield group


class DictSummary(Summary, kw_only=True):
    groups: Any
    tokenizer: Any = None
    figures: Any = None
    job_object: Any = None

    def main_table(self) -> Iterable[FlatRow]:
        table = getattr(self.job_object, "main_table", lambda _: None)(self.figures)
        return self.group_rows() if table is None else table

    def group_rows(self) -> Iterable[FlatRow]:
        return map(_flat, self.groups)

    def json_members(self) -> dict[str, Any]:
        names: Sequence[str] = Summary.__struct_fields__
        last = {name: getattr(self, name) for name in names[names.index("first_rejections") :]}
        return {name: value for name, value in self.figures.items() if name not in last} | last


def _flat(group: dict[str, Any]) -> FlatRow:
    numbers = {name: group[name] for name in ROW_COUNTS} | group.get("totals", {})
    numbers |= {name: v for name, v in group.items() if not isinstance(v, dict | list)}
    key: dict[str, Any] = group["key"]
    return key | {f"totals.{name}" if name in key else name: v for name, v in numbers.items()}


def summarise(job: Job, totals: RunTotals) -> Summary:
    if len(inspect.signature(job.summarise).parameters) == 1:
        summary: Summary = job.summarise(totals)
        return summary
    make_dict: Any = dict
    common = msgspec.structs.replace(totals.common, totals=dict(totals.sums))
    figures = msgspec.to_builtins(common, builtin_types=[Decimal])
    figures["groups"] = DictGroups(totals.groups(make_dict))
    figures |= totals.reduced_figures
    job.summarise(figures, totals.breakdowns, totals.group_labels)
    wrapped = DictSummary(
        **totals.common_fields(),
        groups=figures["groups"],
        tokenizer=figures.get("tokenizer"),
        figures=figures,
        job_object=job,
    )
    wrapped.over_budget = [Overrun(**entry) for entry in figures["over_budget"]]
    if "totals" in figures:
        totals_class = msgspec.defstruct("DictTotals", list(figures["totals"]), bases=(Totals,))
        wrapped.totals = totals_class(**figures["totals"])
    return wrapped
