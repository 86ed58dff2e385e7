"""This module gives budgets the gauge `forecast_usd`, for the whole or for each group."""

import collections
import datetime as dt
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from tokmill.runner.metrics import UNDATED_AMOUNT, UNDATED_ROWS, Gauge, GaugeInput, Reading
from tokmill.runner.totals import tally
from tokmill.tasks.chat.forecast import Outlook, Window, date_of

# The output folder stores the breakdown by day under this name, with this key.
_DAYS = "days"
_DAY = "#day"

_FORECAST = "forecast_usd"
_UNPRICED_ROWS = "unpriced_rows_of_month"
_MAY_LACK = "unread_cost_usd_of_month"
_SUMS = ("cost_usd", "unpriced_rows", "unread_cost_usd")

_SumsByDay = Mapping[dt.date | None, Mapping[str, Any]]


def _readings(given: GaugeInput) -> Iterator[Reading]:
    by_group = _sums_by_group_and_day(given)
    days_with_rows = {day for by_day in by_group.values() for day in by_day if day}
    today = dt.date.fromisoformat(given.clock.period_of(given.now, "day"))
    outlook = Outlook.of(days_with_rows, today, Window.of(given.options, given.tallies, given.now))

    groups = tally.regrouped(given.tallies[tally.GROUPS], given.labels, ["rejected_rows"])
    no_group = (dict.fromkeys(given.labels), {"rejected_rows": 0})
    for key, skipped in tally.rows_of(groups) or [no_group]:
        by_day = by_group.get(tuple(key.values()), {})
        figures = (
            _figures(outlook, by_day) if outlook and outlook.knows_month else {_FORECAST: None}
        )
        yield Reading(key, figures | skipped)


def _sums_by_group_and_day(given: GaugeInput) -> dict[tuple[Any, ...], _SumsByDay]:
    if _DAYS not in given.tallies:
        return {}
    days = given.tallies[_DAYS]
    stored_sums = [name for name in _SUMS if name in days.column_names]
    by_group: dict[tuple[Any, ...], dict[dt.date | None, Any]] = collections.defaultdict(dict)
    for key, sums in tally.each_row(tally.merged_by(days, [*given.labels, _DAY], stored_sums)):
        name = key.pop(_DAY)
        day = date_of(name)
        if day or not name:
            by_group[tuple(key.values())][day] = sums
    return dict(by_group)


def _figures(outlook: Outlook, by_day: _SumsByDay) -> dict[str, Any]:
    """Return a group's forecast, and what it lacks. Rows with no time may be of this month."""
    costs = {day: Decimal(sums.get("cost_usd", 0)) for day, sums in by_day.items() if day}
    of_month = [by_day[day] for day in outlook.month if day in by_day]
    undated = by_day.get(None, {})
    unread_cost = sum(sums.get("unread_cost_usd", 0) for sums in (*of_month, undated))
    return {
        _FORECAST: outlook.forecast_usd(costs),
        _UNPRICED_ROWS: sum(sums.get("unpriced_rows", 0) for sums in of_month),
        UNDATED_ROWS: undated.get("unpriced_rows", 0),
        UNDATED_AMOUNT: undated.get("cost_usd", 0),
        _MAY_LACK: unread_cost,
    }


FORECAST = Gauge(
    _FORECAST,
    _readings,
    unknown_if=(_UNPRICED_ROWS, UNDATED_ROWS, "rejected_rows"),
    may_lack=_MAY_LACK,
)
