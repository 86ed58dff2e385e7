"""These tests hold the month's forecast to figures that were worked out from its definition."""

import datetime as dt
from decimal import Decimal

import pytest

from tokmill.tasks.chat.forecast import Outlook


def april(day):
    return dt.date(2026, 4, 1) + dt.timedelta(days=day - 1)


@pytest.mark.parametrize(
    ("costs", "today", "last_whole_day", "so_far", "forecast"),
    [
        pytest.param(dict.fromkeys(range(1, 11), 10), 11, 10, 100, 300, id="steady"),
        pytest.param({9: 10, 10: 10, 11: 1}, 11, 10, 21, 220, id="today has just begun"),
        pytest.param({9: 10, 10: 10, 11: 50}, 11, 10, 70, 260, id="today is dear"),
        pytest.param({1: 500, 10: 70}, 11, 10, 570, 770, id="days without rows"),
        pytest.param({8: 1, 9: 10, 10: 10}, 11, 10, 21, 221, id="the first day began late"),
        pytest.param({8: 40, 9: 10, 10: 10}, 11, 10, 60, 460, id="the first day was dear"),
        pytest.param({9: 10, 10: 10, 20: 999}, 11, 10, 20, 220, id="a clock is ahead"),
        pytest.param({9: 10, 10: 10}, 200, 10, 20, 220, id="an old log"),
        pytest.param({-1: 10, 0: 10}, 1, 0, 0, 300, id="the first of the month"),
        pytest.param({21: 3}, 21, None, 3, 30, id="the log began today"),
    ],
)
def test_the_forecast(costs, today, last_whole_day, so_far, forecast):
    by_day = {april(day): Decimal(cost) for day, cost in costs.items()}
    outlook = Outlook.of(by_day, april(today))
    assert outlook.last_whole_day == (None if last_whole_day is None else april(last_whole_day))
    assert outlook.month_usd(by_day) == so_far
    assert outlook.forecast_usd(by_day) == forecast


def test_there_is_no_outlook_without_a_row_from_the_past():
    assert Outlook.of([april(2)], april(1)) is None
