"""This module says what the last whole day cost, against the usual day and within its month."""

import collections
import datetime as dt
from collections.abc import Sequence
from decimal import Decimal

from tokmill.runner.totals.run_totals import RunTotals
from tokmill.tasks.chat import breakdowns
from tokmill.tasks.chat.forecast import Outlook, Window, date_of
from tokmill.tasks.chat.summary import USUAL_DAYS, DayCost, Trend


def trend_of(totals: RunTotals, day_costs: Sequence[DayCost], window: Window) -> Trend | None:
    """Return the trend, or None if no call has a time that is past."""
    costs: dict[dt.date, Decimal] = collections.defaultdict(Decimal)
    for cost in day_costs:
        if date := date_of(cost.day):
            costs[date] += cost.cost_usd
    outlook = Outlook.of(costs, totals.today, window)
    if not outlook:
        return None

    trend = Trend()
    if outlook.knows_month:
        trend.month_usd = outlook.month_usd(costs)
        trend.forecast_usd = outlook.forecast_usd(costs)
    day = outlook.last_whole_day
    if not day:
        return trend
    trend.day = day.isoformat()
    trend.cost_usd = costs[day]

    earlier_count = min(USUAL_DAYS, (day - outlook.first_day).days)
    if not earlier_count:
        return trend
    earlier = [day - dt.timedelta(age) for age in range(earlier_count, 0, -1)]
    trend.usual_usd = _median([costs[date] for date in earlier])

    from tokmill.tasks.chat.trend_causes import causes_of  # A bill of one day has no use for it.

    trend.causes = causes_of(
        change=trend.cost_usd - trend.usual_usd,
        by_day=totals.breakdowns[breakdowns.DAYS],
        days=[date.isoformat() for date in [*earlier, day]],
        group_labels=totals.group_labels,
    )
    return trend


def _median(amounts: Sequence[Decimal]) -> Decimal:
    """Importing `statistics` would take longer than all the rest of a trend."""
    ordered = sorted(amounts)
    lower_middle = (len(ordered) - 1) // 2
    upper_middle = len(ordered) // 2
    return (ordered[lower_middle] + ordered[upper_middle]) / 2
