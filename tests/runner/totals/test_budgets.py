"""These tests hold which periods a budget checks, and how a group's own budget is given."""

import datetime as dt

import pytest

import tokmill
from tests.files import write_jsonl
from tokmill.runner import present
from tokmill.runner.option_values import Budget, GroupBudget
from tokmill.runner.totals import row_times
from tokmill.tasks.count import CountOptions

TIMES = ["2026-02-20T09:00", "2026-03-01T23:30", "2026-03-02T01:10"]


def checked_periods(tmp_path, period, **options):
    group = f"at:{period}"
    result = tokmill.count(
        tmp_path / "in", group_by=group, budget="tokens=0", budget_per=group, **options
    )
    return [over["key"][group] for over in result.summary["over_budget"]]


def write_log(tmp_path, times):
    write_jsonl(tmp_path / "in/a.jsonl", [{"text": "x", "at": time} for time in times])


def test_a_row_from_later_in_this_hour_does_not_hide_the_last_day(tmp_path, monkeypatch):
    now = dt.datetime(2026, 3, 2, 2, 30, tzinfo=dt.UTC)
    monkeypatch.setattr(present, "now", lambda: int(now.timestamp()) * 10**6)
    write_log(tmp_path, [*TIMES, "2026-03-02T02:50"])
    assert checked_periods(tmp_path, "hour") == ["2026-03-01T23", "2026-03-02T01", "2026-03-02T02"]


@pytest.mark.parametrize(
    ("period", "checked"),
    [
        ("hour", ["2026-03-01T23", "2026-03-02T01"]),
        ("day", ["2026-03-01", "2026-03-02"]),
        ("week", ["2026-W10"]),
        ("month", ["2026-03"]),
    ],
)
def test_results_that_have_no_times_go_by_their_periods(tmp_path, monkeypatch, period, checked):
    write_log(tmp_path, TIMES)
    with monkeypatch.context() as as_in_format_1:
        as_in_format_1.setattr(row_times, "of_period_group", lambda *_: {})
        as_in_format_1.setattr(row_times, "of_rows", lambda *_: {})
        tokmill.count(tmp_path / "in", group_by=f"at:{period}", out=tmp_path / "out")
    assert len(checked_periods(tmp_path, period, out=tmp_path / "out")) > len(checked)
    assert checked_periods(tmp_path, period, out=tmp_path / "out") == checked


@pytest.mark.parametrize(
    "given",
    [
        "team=red tokens=5",
        ["team=red tokens=5"],
        [("team=red", "tokens=5")],
        {"team=red": "tokens=5"},
        {"team=red": {"tokens": 5}},
    ],
)
def test_the_spellings_of_a_groups_own_budget(given):
    options = CountOptions(inputs="in", group_by="team", budget_for=given)
    assert options.budget_for == (GroupBudget("team", "red", Budget("tokens", 5)),)


def test_the_halves_of_a_groups_own_budget_are_not_two_items():
    with pytest.raises(tokmill.UsageError, match="together, as in 'team=red tokens=5e6'"):
        CountOptions(inputs="in", group_by="team", budget_for=["team=red", "tokens=5"])
