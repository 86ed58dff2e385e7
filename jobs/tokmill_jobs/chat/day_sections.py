"""These sections of a bill's report go by day: the trend, the costs, the budget and the cache."""

import collections
import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from tokmill.runner.option_values import GroupBy
from tokmill.runner.totals.scopes import as_given
from tokmill.runner.totals.summary import Limit
from tokmill.tasks.chat.summary import USUAL_DAYS, ChatSummary
from tokmill_jobs.chat import trend_wording
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.charts import Level
from tokmill_jobs.report.sections import Section, Table, TimelineEntry
from tokmill_jobs.spelling import dollars, label_of

COST_UNIT = "cost in USD"

_LISTED_CAUSES = 10
_LEAST_LISTED_SHARE = Decimal("0.02")  # of the largest cause


class _Spending(NamedTuple):
    """This is what one group cost on each day, and what a daily budget allowed it."""

    name: str  # empty for the whole
    costs: dict[str, float]
    limits: dict[str, Decimal]

    def percentages(self) -> dict[str, float]:
        return {day: 100 * cost / float(self.limits[day]) for day, cost in self.costs.items()}


def trend(summary: ChatSummary) -> Iterator[Section]:
    sentences = " ".join(trend_wording.sentences(summary))
    if not summary.trend or not sentences:
        return
    causes = summary.trend.causes
    listed = trend_wording.main_causes(causes, _LISTED_CAUSES, _LEAST_LISTED_SHARE)
    rows = [
        [trend_wording.described(cause, summary), trend_wording.signed(cause.usd)]
        for cause in listed
    ]
    if len(listed) < len(causes):
        rest = sum(cause.usd for cause in causes) - sum(cause.usd for cause in listed)
        rows.append(["(all the rest)", trend_wording.signed(Decimal(rest))])
    if summary.trend.usual_usd is not None:
        sentences += f" A usual day is the median of up to {USUAL_DAYS} days before."
    table = Table(["cause", "change"], rows) if rows else None
    yield Section("The last whole day", sentences, table=table)


def costs(summary: ChatSummary) -> Iterator[Section]:
    """Chart the cost by day, and the daily budgets.

    A line across stacked columns limits their sum, so only a budget of the whole is drawn there.
    """
    level = None
    own_charts = []
    for spendings in _spendings_by_scope(summary):
        limit = _only_limit(spendings)
        if limit is not None and _are_the_days_of_calls(spendings, summary):
            level = _level(limit)
        else:
            own_charts.append(_against_budgets(spendings))
    if summary.days:
        entries = (
            TimelineEntry(cost.day, label_of(cost.model), float(cost.cost_usd))
            for cost in summary.days
        )
        yield common.timeline("Cost by day and model", entries, COST_UNIT, dollars, level)
    yield from own_charts


def _spendings_by_scope(summary: ChatSummary) -> Iterator[list[_Spending]]:
    """Yield the groups that have a daily budget, for each set of columns that one applies to."""
    by_scope = collections.defaultdict(list)
    for limit in summary.budgets or ():
        periods = [group.period for group in map(GroupBy.parse, limit.per) if group.period]
        if limit.metric == "cost_usd" and not limit.is_least and periods == ["day"]:
            by_scope[tuple(limit.per)].append(limit)
    for labels, limits in by_scope.items():
        if spendings := _spendings(summary, labels, limits):
            yield spendings


def _spendings(
    summary: ChatSummary, labels: Sequence[str], limits: Sequence[Limit]
) -> list[_Spending]:
    (day_label,) = (label for label in labels if GroupBy.parse(label).period)
    other_labels = [label for label in labels if label != day_label]
    by_values: dict[tuple[Any, ...], _Spending] = {}
    for group in summary.groups:
        day = group.key[day_label]
        limit = _limit_of(group.key, limits)
        if day is None or not limit:  # A limit of 0 has no shares, and is the axis itself.
            continue
        values = tuple(group.key[label] for label in other_labels)
        if values not in by_values:
            by_values[values] = _Spending(" / ".join(map(label_of, values)), {}, {})
        spending = by_values[values]
        spending.costs[day] = spending.costs.get(day, 0) + float(group.totals.cost_usd)
        spending.limits[day] = limit
    return list(by_values.values())


def _limit_of(key: dict[str, Any], limits: Sequence[Limit]) -> Decimal | None:
    """Return the tightest limit of a group. Its own replace the common ones."""
    own = [
        limit.limit
        for limit in limits
        if any(as_given(key[label]) == value for label, value in limit.key.items())
    ]
    return min(own or [limit.limit for limit in limits if not limit.key], default=None)


def _only_limit(spendings: Sequence[_Spending]) -> Decimal | None:
    limits = {limit for spending in spendings for limit in spending.limits.values()}
    return limits.pop() if len(limits) == 1 else None


def _are_the_days_of_calls(spendings: Sequence[_Spending], summary: ChatSummary) -> bool:
    """A budget may be of some groups, or its days may be those of another column of times."""
    if spendings[0].name:
        return False
    of_calls: dict[str, float] = collections.defaultdict(float)
    for cost in summary.days:
        if cost.day:
            of_calls[cost.day] += float(cost.cost_usd)
    of_budget = spendings[0].costs
    days = {*of_calls, *of_budget}
    return bool(of_calls) and all(
        math.isclose(of_calls[day], of_budget.get(day, 0)) for day in days
    )


def _level(limit: Decimal) -> Level:
    return Level(float(limit), f"daily budget, {dollars(limit)}")


def _against_budgets(spendings: Sequence[_Spending]) -> Section:
    """Draw a line for each group. If their budgets differ, it is of the share of its own."""
    ranked = sorted(spendings, key=lambda one: max(one.percentages().values()), reverse=True)
    shown = ranked[: charts.MOST_SERIES]
    limit = _only_limit(shown)

    notes = []
    if len(ranked) > len(shown):
        notes.append(f"These {len(shown)} of {len(ranked):,} groups went highest.")
    if limit is None:
        notes.append("The budgets differ, so each cost is shown as a share of its own.")
        series = {spending.name: spending.percentages() for spending in shown}
        whole = Level(100, "daily budget")
        chart = charts.lines_by_day(series, "% of the daily budget", whole, absent=0)
    else:
        series = {spending.name: spending.costs for spending in shown}
        chart = charts.lines_by_day(series, COST_UNIT, _level(limit), absent=0)
    return Section("Cost against the daily budget", " ".join(notes), chart)


def cached_share(summary: ChatSummary) -> Iterator[Section]:
    """Chart the share of each day's prompt tokens that were read from a cache, if any were."""
    prompts: collections.Counter[str] = collections.Counter()
    cached: collections.Counter[str] = collections.Counter()
    older_days = {cost.day for cost in summary.days if cost.day and cost.cached_tokens is None}
    for cost in summary.days:
        if cost.day and cost.day not in older_days and cost.paid_prompt_tokens:
            prompts[cost.day] += cost.paid_prompt_tokens
            cached[cost.day] += cost.cached_tokens or 0
    if not cached.total():
        return
    shares = {day: 100 * cached[day] / tokens for day, tokens in prompts.items()}
    note = "This is the share of the paid prompt tokens that were read from a cache."
    if older_days:
        note += " Days whose results are older than this figure are left out."
    chart = charts.lines_by_day({"": shares}, "% cached", top=100)
    yield Section("Cached share by day", note, chart)
