"""This module writes a summary for node_exporter's textfile collector.

The collector joins all the files of its folder. So every series has its file's name as a label,
and a metric's help is the same in every job. All are gauges, since a rerun can lower any total.
"""

import collections
import datetime as dt
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tokmill.base.atomic_files import replacing
from tokmill.base.errors import DataError
from tokmill.inputs.finding.listing import readable
from tokmill.inputs.timestamps import SECOND, Clock
from tokmill.runner.options import RunOptions
from tokmill.runner.totals.groups import LazyGroups
from tokmill.runner.totals.prometheus_labels import Labeller
from tokmill.runner.totals.summary import CheckedBudget, Summary, Totals, present_fields

MOST_GROUPS = 10_000  # that have a series of their own for each of _MAIN_FIGURES
MOST_GROUPS_IN_FULL = 500  # that have one for every figure
MOST_BUDGETS = 5_000

_MAIN_FIGURES = ("rows", "tokens", "cost_usd")
_NO_FIGURES = ("format", "seconds", "share")
_READABLE_BY_ALL = 0o644  # node_exporter runs as a user of its own

_Number = int | float | Decimal

_HELP = {
    "last_run_timestamp_seconds": "When the last run that did not fail started.",
    "last_run_duration_seconds": "How long that run took.",
    "newest_row_timestamp_seconds": "The time of the newest row.",
    "trial": "1 if the figures are only of a sample or of the first rows.",
    "groups_merged": "How many groups have no series of this figure, and are in (others).",
    "budgets_checked": "How many budgets were checked, counting each group's.",
    "budgets_failed": "How many of those failed.",
    "budgets_unlisted": "How many of those have no series. The failed ones are listed first.",
    "budget_limit": "The limit of a budget.",
    "budget_value": "The figure that a budget limits, or NaN if there is none.",
    "budget_failed": "1 if a figure breaks its budget, or is not known to keep it.",
    "trend_day_timestamp_seconds": "When the last whole day began.",
    "trend_cost_usd": "What the last whole day cost.",
    "trend_usual_usd": "The median cost of the days before the last whole day.",
    "trend_month_usd": "What the month has cost so far.",
    "trend_forecast_usd": "What the month will have cost at its end, at the present pace.",
    "trend_cause_usd": "A part of the difference between the last whole day and the usual cost.",
}


class _Figure(NamedTuple):
    value: _Number
    is_sum: bool  # and not a mean or a rate


class _Series(NamedTuple):
    name: str  # without the common prefix
    value: _Number
    labels: Mapping[str, str] = {}


def write(summary: Summary, checked: Iterable[CheckedBudget], options: RunOptions) -> None:
    """Replace the file that `--prometheus` names."""
    path = options.prometheus
    assert path
    labeller = Labeller(group.label for group in options.group_by)
    series = [
        *_of_run(summary, options),
        *(_Series(name, figure.value) for name, figure in _figures(summary).items()),
        *_of_groups(summary, options, labeller),
        *_of_budgets(list(checked), labeller),
        *_of_trend(summary, options, labeller),
    ]
    registry = CollectorRegistry()
    registry.register(_Gauges(series, {"run": readable(path.stem), "command": summary.job}))
    _replace(path, generate_latest(registry))


class _Gauges(Collector):
    def __init__(self, series: Sequence[_Series], common_labels: Mapping[str, str]) -> None:
        self._series = series
        self._common_labels = common_labels

    def collect(self) -> Iterable[GaugeMetricFamily]:
        families: dict[str, GaugeMetricFamily] = {}
        for name, value, labels in self._series:
            if name not in families:
                families[name] = GaugeMetricFamily(f"tokmill_{name}", _help_of(name))
            family = families[name]
            family.add_sample(family.name, {**self._common_labels, **labels}, float(value))
        return families.values()


def _help_of(name: str) -> str:
    if name in _HELP:
        return _HELP[name]
    if name.startswith("group_"):
        return f"Each group's {name.removeprefix('group_')}, as in the summary."
    return f"The summary's {name}, over all rows."


def _replace(path: Path, content: bytes) -> None:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")  # The collector reads any `*.prom`.
    try:
        with replacing(target, draft=draft, sync=True) as file:
            file.write(content)
            draft.chmod(_READABLE_BY_ALL)
    except OSError as error:
        raise DataError(f"--prometheus: cannot write {path}: {error.strerror}.") from None


def _of_run(summary: Summary, options: RunOptions) -> Iterator[_Series]:
    yield _Series("last_run_timestamp_seconds", _unix_seconds(summary.started))
    yield _Series("last_run_duration_seconds", summary.seconds)
    yield _Series("trial", bool(options.head or options.sample))
    if summary.dates:
        yield _Series("newest_row_timestamp_seconds", _unix_seconds(summary.dates.newest))


def _unix_seconds(iso_time: str) -> float:
    return dt.datetime.fromisoformat(iso_time).timestamp()


def _figures(struct: msgspec.Struct) -> dict[str, _Figure]:
    """Return the totals of a summary or a group, and each of its fields that is one number."""
    fields = present_fields(struct)
    totals = fields.get("totals")
    sums = totals.by_name() if isinstance(totals, Totals) else {}
    figures = {name: _Figure(value, True) for name, value in sums.items() if _is_number(value)}
    for name, value in fields.items():
        if _is_number(value) and name not in _NO_FIGURES:
            own_name = f"mean_{name}" if name in sums else name
            figures[own_name] = _Figure(value, is_sum=not isinstance(value, float))
    return figures


def _is_number(value: object) -> bool:
    return isinstance(value, _Number) and not isinstance(value, bool)


def _of_groups(summary: Summary, options: RunOptions, labeller: Labeller) -> Iterator[_Series]:
    """The groups that are not listed are merged into one, so a sum's series still add up to it."""
    if not summary.groups:
        return
    assert isinstance(summary.groups, LazyGroups), "the summary is that of a run, and not stored"
    periods = [group.label for group in options.group_by if group.period]
    listed_sums: dict[str, Any] = collections.defaultdict(int)
    for rank, group in enumerate(summary.groups.latest(periods, MOST_GROUPS)):
        labels = labeller.labels(group.key)
        for name, figure in _figures(group).items():
            if rank < _most_groups(name):
                yield _Series(f"group_{name}", figure.value, labels)
                listed_sums[name] += figure.value

    whole = _figures(summary)
    others = labeller.of_others(group.label for group in options.group_by)
    for name, listed_sum in listed_sums.items():
        merged = len(summary.groups) - _most_groups(name)
        if merged > 0:
            yield _Series("groups_merged", merged, {"metric": name})
            if name in whole and whole[name].is_sum:
                yield _Series(f"group_{name}", whole[name].value - listed_sum, others)


def _most_groups(figure: str) -> int:
    return MOST_GROUPS if figure in _MAIN_FIGURES else MOST_GROUPS_IN_FULL


def _of_budgets(checked: Sequence[CheckedBudget], labeller: Labeller) -> Iterator[_Series]:
    """If a figure has two limits on the same side, only the tighter is listed."""
    listed: set[frozenset[tuple[str, str]]] = set()
    for budget in sorted(checked, key=_urgency):
        labels = labeller.labels(budget.key)
        labels |= {"metric": budget.metric, "bound": "least" if budget.is_least else "most"}
        if len(listed) < MOST_BUDGETS and frozenset(labels.items()) not in listed:
            listed.add(frozenset(labels.items()))
            yield _Series("budget_limit", budget.limit, labels)
            yield _Series(
                "budget_value", math.nan if budget.value is None else budget.value, labels
            )
            yield _Series("budget_failed", budget.has_failed, labels)
    yield _Series("budgets_checked", len(checked))
    yield _Series("budgets_failed", sum(budget.has_failed for budget in checked))
    yield _Series("budgets_unlisted", len(checked) - len(listed))


def _urgency(budget: CheckedBudget) -> tuple[bool, Decimal]:
    """Failed budgets come first, and then the tighter ones."""
    return not budget.has_failed, -budget.limit if budget.is_least else budget.limit


def _of_trend(summary: Summary, options: RunOptions, labeller: Labeller) -> Iterator[_Series]:
    """Only a job that adds up costs has a trend, and the runner does not know its type."""
    trend = getattr(summary, "trend", None)
    if not trend:
        return
    for name, figure in _figures(trend).items():
        yield _Series(f"trend_{name}", figure.value)
    if trend.day:
        start = Clock(options.timezone).parse(trend.day) // SECOND
        yield _Series("trend_day_timestamp_seconds", start)
    for cause in trend.causes:
        labels = labeller.labels(cause.key) | {"cause": cause.cause or "unknown"}
        yield _Series("trend_cause_usd", cause.usd, labels)
