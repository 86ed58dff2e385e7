"""These tests read what the report of a bill shows by day."""

import datetime as dt

import pytest

from tests.jobs.test_report import HOSTILE, between, report, table_under  # noqa: F401
from tests.tasks.planted_weeks import Traffic, write_days
from tests.tasks.test_chat_trend import set_today
from tokmill_jobs.report import charts

# ruff: noqa: F811
RED = Traffic("red")  # costs $0.088
BLUE = Traffic("blue", calls=20)
PER_DAY = ("--budget", "cost_usd=0.2", "--budget-per", "time:day")
PER_TEAM = (*PER_DAY, "--budget-per", "team")


@pytest.fixture
def page(report, tmp_path, monkeypatch):
    """Return a function that gives the page of two usual days, and one with no cache for red."""

    def run(*options, red=RED):
        set_today(monkeypatch, dt.date(2026, 3, 5))
        days = [[red, BLUE], [red, BLUE], [red.but(cached=0), BLUE]]
        log = write_days(tmp_path / "log.jsonl", days)
        groups = ("--group-by", "team", "--group-by", "time:day")
        return report("chat", log, "--time-column", "time", *groups, *options)

    return run


@pytest.fixture
def drawn(monkeypatch):
    """This has the series and the level of the first chart of each function and unit."""
    found = {}

    def watch(name):
        draw = getattr(charts, name)

        def watched(series, unit, level=None, **more):
            values = {key: [round(v, 3) for v in one.values()] for key, one in series.items()}
            found.setdefault((name, unit), (values, level and level.value))
            return draw(series, unit, level, **more)

        monkeypatch.setattr(charts, name, watched)

    watch("over_time")
    watch("lines_by_day")
    return found


def test_the_trend_its_dates_and_the_cached_share(page, drawn):
    shown = page()
    assert "from 2026-03-02 to 2026-03-04" in between(shown, "<header>", "</header>")
    assert "Wednesday 2026-03-04 cost $0.3840" in shown
    assert table_under(shown, "The last whole day") == [["worse caching for team red", "+$0.1200"]]
    assert drawn["lines_by_day", "% cached"] == ({"": [80, 80, 53.333]}, None)


def test_a_budget_of_the_whole_is_a_line_across_the_days(page, drawn):
    assert "with a line for the daily budget, $0.2000" in page(*PER_DAY)
    assert drawn["over_time", "cost in USD"][1] == 0.2
    assert ("lines_by_day", "cost in USD") not in drawn


def test_a_budget_of_each_team_is_not_drawn_across_their_sum(page, drawn):
    page(*PER_TEAM)
    assert drawn["over_time", "cost in USD"][1] is None
    by_team = {"red": [0.088, 0.088, 0.208], "blue": [0.176] * 3}
    assert drawn["lines_by_day", "cost in USD"] == (by_team, 0.2)


def test_budgets_that_differ_are_drawn_as_shares(page, drawn):
    page(*PER_TEAM, "--budget-for", "team=blue", "cost_usd=0.4")
    by_team = {"red": [44, 44, 104], "blue": [44] * 3}
    assert drawn["lines_by_day", "% of the daily budget"] == (by_team, 100)


@pytest.mark.parametrize(
    "options",
    [
        ("--budget", "cost_usd=0.2"),
        ("--budget", "cost_usd>=0.2", "--budget-per", "time:day"),
        ("--budget", "calls=5", "--budget-per", "time:day"),
        ("--budget", "forecast_usd=5", "--budget-per", "time:day"),
    ],
)
def test_other_budgets_have_no_line(page, options):
    assert "daily budget" not in page(*options)


@pytest.mark.parametrize("team", HOSTILE[:3])
def test_a_teams_name_stays_text(page, team):
    shown = page(*PER_TEAM, red=RED.but(team=team))
    assert "<script" not in shown
    assert "<img src=x" not in shown
    assert f"for team {team[:10]}" in table_under(shown, "The last whole day")[0][0]
