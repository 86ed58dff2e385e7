"""The terminal and the report both use these sentences about the last whole day and its month."""

import datetime as dt
from collections.abc import Iterator, Sequence
from decimal import Decimal

from tokmill.tasks.chat.summary import USUAL_DAYS, Cause, ChatSummary, ChatTotals, DayCost, Trend
from tokmill_jobs.chat import wording
from tokmill_jobs.spelling import counted, dollars, label_of

_NAMED_CAUSES = 3
_LEAST_NAMED_SHARE = Decimal("0.2")  # of the largest cause
_ROUNDING_OF_FORECAST = Decimal("0.000001")
# These are the words for a cause that raised the cost, and for one that lowered it.
_WORDS = {
    "calls": ("more calls", "fewer calls"),
    "length": ("longer calls", "shorter calls"),
    "cache": ("worse caching", "better caching"),
    "price": ("dearer models or rates", "cheaper models or rates"),
    None: ("an unexplained rise", "an unexplained fall"),
}


def sentences(summary: ChatSummary) -> Iterator[str]:
    """Say what the day cost, why, and how the month will end. One day's log has no trend."""
    trend = summary.trend
    dated = [cost for cost in summary.days if cost.day]
    if not trend or not trend.day or len({cost.day for cost in dated}) < 2:
        return
    if all(cost.unpriced_rows == cost.rows for cost in dated):
        return
    day = dt.date.fromisoformat(trend.day)
    yield _of_the_day(summary, trend, day)
    if trend.causes:
        yield _of_the_causes(summary, trend)
    if trend.month_usd is not None:
        yield _of_the_month(summary, trend, day)


def _of_the_day(summary: ChatSummary, trend: Trend, day: dt.date) -> str:
    assert trend.cost_usd is not None
    costs = _between(summary, day, day)
    opening = f"{day:%A} {day} cost {_hedged(trend.cost_usd, costs, summary)}{_doubts(costs)}"
    if trend.usual_usd is None:
        return f"{opening}."

    earlier = _between(summary, day - dt.timedelta(USUAL_DAYS), day - dt.timedelta(1))
    usual = _hedged(trend.usual_usd, earlier, summary)
    change = trend.cost_usd - trend.usual_usd
    if not change:
        return f"{opening}, as usual."
    if change > 0:
        return f"{opening}: {dollars(change)} more than a usual day, which is {usual}."
    fall = f"{opening}: {dollars(-change)} less than a usual day, which is {usual}"
    if summary.dates and summary.dates.last == trend.day:  # It may have been cut short.
        newest = dt.datetime.fromisoformat(summary.dates.newest)
        return f"{fall} (the log ends at {newest:%H:%M} UTC)."
    return f"{fall}."


def _doubts(costs: Sequence[DayCost]) -> str:
    doubts = []
    if unpriced := sum(cost.unpriced_rows for cost in costs):
        doubts.append(f"{counted(unpriced, 'call')} unpriced")
    if estimated := sum(cost.estimated_cost_rows or 0 for cost in costs):
        doubts.append(f"{counted(estimated, 'call')} estimated")
    return f" ({', '.join(doubts)})" if doubts else ""


def _of_the_causes(summary: ChatSummary, trend: Trend) -> str:
    named = [
        f"{described(cause, summary)} ({signed(cause.usd)})"
        for cause in main_causes(trend.causes, _NAMED_CAUSES, _LEAST_NAMED_SHARE)
    ]
    if len(named) == 1:
        sentence = f"The main cause is {named[0]}"
    else:
        sentence = f"The main causes are {', '.join(named[:-1])} and {named[-1]}"
    if any(cause.cause is None for cause in trend.causes):
        sentence += "; an older release stored too little of these days to say more"
    return f"{sentence}."


def _of_the_month(summary: ChatSummary, trend: Trend, day: dt.date) -> str:
    assert trend.month_usd is not None
    assert trend.forecast_usd is not None
    next_day = day + dt.timedelta(1)
    # A log that ended with its month has nothing left to forecast. A live one is in the next.
    has_no_more = abs(trend.forecast_usd - trend.month_usd) < _ROUNDING_OF_FORECAST
    is_over = next_day.day == 1 and has_no_more and not _between(summary, next_day, next_day)
    month = (day if is_over else next_day).replace(day=1)

    spent = _hedged(trend.month_usd, _between(summary, month, next_day), summary)
    first_day = min(cost.day for cost in summary.days if cost.day)
    since = f"since {first_day}" if first_day > month.isoformat() else ""
    if is_over:
        sentence = f"{month:%B %Y} cost {spent} {since}".rstrip()
    else:
        sentence = f"{month:%B %Y} has cost {spent} {since or 'so far'}"
        sentence += f", and at this pace ends at {dollars(trend.forecast_usd)}"
    if undated := summary.all_calls - sum(cost.rows for cost in summary.days if cost.day):
        sentence += f", without {counted(undated, 'call')} of no known time"
    return f"{sentence}."


def _between(summary: ChatSummary, first: dt.date, last: dt.date) -> list[DayCost]:
    return [cost for cost in summary.days if str(first) <= (cost.day or "") <= str(last)]


def _hedged(amount: Decimal, costs: Sequence[DayCost], summary: ChatSummary) -> str:
    """Spell an amount that rests on these days, and say how sure it is.

    Only the whole bill knows which way its estimates err, and whether older days have any.
    """
    whole = summary.totals
    totals = ChatTotals(cost_usd=amount, unpriced_rows=sum(cost.unpriced_rows for cost in costs))
    if any(cost.estimated_cost_rows != 0 for cost in costs):
        totals.estimated_cost_rows = whole.estimated_cost_rows
        totals.at_least_rows = whole.at_least_rows
        totals.at_most_rows = whole.at_most_rows
    return wording.hedged_cost(totals)


def main_causes(causes: Sequence[Cause], most: int, least_share: Decimal) -> list[Cause]:
    """Return the largest causes, but none that is under this share of the first."""
    ranked = sorted(causes, key=lambda cause: abs(cause.usd), reverse=True)
    return [cause for cause in ranked[:most] if abs(cause.usd) >= least_share * abs(ranked[0].usd)]


def described(cause: Cause, summary: ChatSummary) -> str:
    return f"{_what(cause, summary)} for {_whose(cause)}"


def _what(cause: Cause, summary: ChatSummary) -> str:
    """Name a cause, in the direction that it had."""
    for_a_rise, for_a_fall = _WORDS[cause.cause]
    if cause.usd > 0:
        return for_a_rise
    assert summary.trend
    has_unpriced = any(cost.unpriced_rows for cost in summary.days if cost.day == summary.trend.day)
    if cause.cause == "calls" and has_unpriced:  # They may have moved to a model with no price.
        return "fewer priced calls"
    return for_a_fall


def _whose(cause: Cause) -> str:
    parts = []
    for label, value in cause.key.items():
        column = label_of(label).removeprefix("_")
        shown = label_of(value, wording.SHORT_MODEL_LABEL)
        parts.append(f"calls with no {column}" if value is None else f"{column} {shown}")
    return " / ".join(parts) or "many smaller groups"


def signed(amount: Decimal) -> str:
    return f"+{dollars(amount)}" if amount >= 0 else f"-{dollars(-amount)}"
