"""This module says where a month's cost will end, if spending goes on at its present pace."""

import calendar
import contextlib
import datetime as dt
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa

from tokmill.inputs.timestamps import Clock
from tokmill.runner.options import RunOptions
from tokmill.runner.totals import tally

_ONE_DAY = dt.timedelta(days=1)
_DAYS_OF_PACE = 7
_SMALLEST_AMOUNT = Decimal("0.000001")  # to which a forecast is rounded

Costs = Mapping[dt.date, Decimal]  # a day that is absent cost nothing


def date_of(day: str | None) -> dt.date | None:
    """Read a key of the breakdown by day. A zone can move one out of the years that dates hold."""
    with contextlib.suppress(ValueError):
        return dt.date.fromisoformat(day or "")
    return None


class Window(NamedTuple):
    """`--since` and `--until` leave these days whole. Nothing is known of the others' costs."""

    first_day: dt.date = dt.date.min
    last_day: dt.date = dt.date.max

    @classmethod
    def of(cls, options: RunOptions, tallies: Mapping[str, pa.Table], now: int) -> "Window":
        if not tally.numbers_of(tallies[tally.FILTERED], "filtered_rows").any():
            return cls()
        clock = Clock(options.timezone, options.date_order)
        first_day = None
        if options.since:
            cut_day = date_of(clock.period_of(clock.parse(options.since) - 1, "day"))
            first_day = cut_day and min(cut_day, dt.date.max - _ONE_DAY) + _ONE_DAY
        last_day = None
        if options.until and clock.parse(options.until) < now:
            cut_day = date_of(clock.period_of(clock.parse(options.until), "day"))
            last_day = cut_day and max(cut_day, dt.date.min + _ONE_DAY) - _ONE_DAY
        return cls(first_day or dt.date.min, last_day or dt.date.max)


_ALL_DAYS = Window()


@dataclass(frozen=True)
class Outlook:
    """An outlook says which days a forecast rests on. All groups of a log share the log's."""

    today: dt.date
    first_day: dt.date  # that has a row
    newest_day: dt.date  # that has a row, and is not in the future
    window: Window

    @classmethod
    def of(
        cls, days_with_rows: Iterable[dt.date], today: dt.date, window: Window = _ALL_DAYS
    ) -> "Outlook | None":
        """Return None if no row is of a past day of the window."""
        last_day = min(today, window.last_day)
        past = [day for day in days_with_rows if window.first_day <= day <= last_day]
        return cls(today, min(past), max(past), window) if past else None

    @property
    def knows_month(self) -> bool:
        """If this is false, the month's cost and its forecast would lack its first days."""
        return self.window.first_day <= self.month[0]

    @property
    def last_whole_day(self) -> dt.date | None:
        """This is yesterday, unless the log ends earlier. It is None if the log began today."""
        if self.first_day == self.today:
            return None
        return min(self.today - _ONE_DAY, self.newest_day)

    @property
    def month(self) -> list[dt.date]:
        """These are the days of today's month, or of the log's last if it ends before yesterday."""
        reaches_yesterday = self.newest_day >= self.today - _ONE_DAY
        day = self.today if reaches_yesterday else self.newest_day
        _, length = calendar.monthrange(day.year, day.month)
        return [day.replace(day=number) for number in range(1, length + 1)]

    def month_usd(self, costs: Costs) -> Decimal:
        """Return the month's cost so far, with today's."""
        return _cost_of([day for day in self.month if day <= self.today], costs)

    def forecast_usd(self, costs: Costs) -> Decimal:
        """Return the cost of the month's whole days, plus the pace for each day that is left."""
        last_whole_day = self.last_whole_day or self.today - _ONE_DAY
        pace = self.pace_usd(costs)
        total = Decimal(0)
        for day in self.month:
            cost = costs.get(day, Decimal(0))
            if day <= last_whole_day:
                total += cost
            elif day == self.today:
                total += max(cost, pace)
            else:
                total += pace
        return round(total / _SMALLEST_AMOUNT) * _SMALLEST_AMOUNT

    def pace_usd(self, costs: Costs) -> Decimal:
        """Return the mean cost of the last seven whole days, or today's if there is none yet."""
        last_whole_day = self.last_whole_day
        if not last_whole_day:
            return _cost_of([self.today], costs)
        day_count = min(_DAYS_OF_PACE, (last_whole_day - self.first_day).days + 1)
        days = [last_whole_day - age * _ONE_DAY for age in range(day_count)]
        pace = _cost_of(days, costs) / len(days)

        # The log may have begun late on its first day, so that day may only raise the pace.
        if later_days := [day for day in days if day != self.first_day]:
            pace = max(pace, _cost_of(later_days, costs) / len(later_days))
        return pace


def _cost_of(days: Iterable[dt.date], costs: Costs) -> Decimal:
    return sum((costs.get(day, Decimal(0)) for day in days), Decimal(0))
