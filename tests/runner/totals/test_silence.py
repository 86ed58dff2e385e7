"""These tests hold the dates of an answer, the warnings of silence, and the two gauges."""

from pathlib import Path

import pytest

import tokmill
from tests.files import write_jsonl

PER_TEAM = "--budget-per team"


def test_any_job_gives_the_dates_of_its_time_column(tmp_path, tokmill_cli, set_time):
    set_time("2026-03-11T02:00")
    times = ["2026-03-01T23:30Z", "2026-03-09T23:30Z", "2031-01-01T12:00Z", "no time", None]
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "x", "at": time} for time in times])
    summary = tokmill.count(path, time_column="at", timezone="Europe/Berlin").summary
    assert summary["rejected_rows"] == 0
    assert summary["dates"] == {
        "first": "2026-03-02",
        "last": "2026-03-10",
        "newest": "2026-03-09T23:30:00+00:00",
        "ahead_to": "2031-01-01",
    }
    assert "from 2026-03-01 to 2026-03-09" in tokmill_cli("count", path, "--time-column=at").stdout
    assert "dates" not in tokmill.count(path).summary


def test_rows_that_are_left_out_are_not_among_the_dates(site):
    site.log("01T09:00", 1)
    site.log("05T09:00", 1)
    assert "The rows are of 2026-03-05." in site.run("--since 2026-03-02").stdout


def test_a_ledger_with_a_budget_notices_a_dead_logger(site, set_time):
    site.log("09T03:00", 1)
    site.log("30T03:00", 1)
    assert not site.night("--budget cost_usd=50").stderr
    set_time("2026-03-11T04:00")
    assert "is of 2026-03-09, 2 days ago" in site.night("--budget cost_usd=50").stderr
    assert not site.night().stderr
    assert not site.run("--budget cost_usd=50").stderr


def test_a_condition_that_no_row_meets_is_said(site):
    site.log("10T09:00", 1)
    assert "No row meets --where 'team = Red'" in site.run("--where team=Red").stderr
    assert "No row meets --since 2026-03-11" in site.run("--since 2026-03-11").stderr
    assert not site.run("--where team=red").stderr


def test_a_ledger_says_when_its_condition_has_stopped_matching(site):
    site.log("09T09:00", 1)
    site.log("09T09:00", 1, "blue")
    assert not site.night("--where team=red").stderr
    site.log("10T09:00", 1, "Red")
    assert "No row that is new" in site.night("--where team=red").stderr
    site.log("10T09:00", 1)
    site.log("10T09:00", 1, "blue")
    assert not site.night("--where team=red").stderr


def test_idle_hours_go_by_the_newest_row_that_is_not_in_the_future(site):
    site.log("09T02:00", 1, "blue")
    site.log("10T23:30", 1)
    site.log("30T09:00", 1, "blue")
    site.night()
    assert site.failed("--budget idle_hours=2.5") == {}
    assert site.failed("--budget idle_hours=2") == {"": 2.5}
    assert site.failed(f"--budget idle_hours=24 {PER_TEAM}") == {"blue": 48}
    assert site.failed(
        f"--budget idle_hours=2 {PER_TEAM} --budget-for team=blue idle_hours=50"
    ) == {"red": 2.5}


def test_idle_hours_by_a_column_of_many_values(site):
    for number in range(150):
        site.log("10T20:00", 0, f"team{number}")
    site.log("10T04:00", 0, "slow")
    flags = f"--budget idle_hours=12 {PER_TEAM}"
    assert site.failed(flags, is_ledger=False) == {"slow": 22}
    site.night()  # It stores no times by team, so the next run must find them.
    assert site.failed(flags) == {"slow": 22}


@pytest.mark.parametrize("time", [None, "30T09:00"])
@pytest.mark.parametrize("gauge", ["idle_hours", "forecast_usd"])
def test_a_gauge_fails_without_a_row_from_the_past(site, gauge, time):
    site.log(time, 1)
    assert site.failed(f"--budget {gauge}=1000") == {"": None}


def test_gauges_that_cannot_be_read_are_refused(site, tokmill_cli):
    site.log("10T09:00", 1)
    tokmill_cli("count", site.logs, "--budget=idle_hours=1").refused(2, "--time-column")
    site.run("--budget-for _time=2026-03-10 forecast_usd=1").refused(2, "of the present")


def test_both_gauges_mix_with_a_daily_budget(site):
    for day in range(1, 11):
        site.log(f"{day:02}T09:00", 10)
        site.log(f"{day:02}T08:00", 1, "blue")
    budgets = "--budget cost_usd=10.5 --budget forecast_usd=340 --budget idle_hours=12"
    summary = site.run(f"{budgets} --budget-per _time:day --json").summary
    assert [(over["metric"], over["key"], over["value"]) for over in summary["over_budget"]] == [
        ("cost_usd", {"_time:day": "2026-03-09"}, 11),
        ("cost_usd", {"_time:day": "2026-03-10"}, 11),
        ("forecast_usd", {}, 341),
        ("idle_hours", {}, 17),
    ]
    assert [limit["per"] for limit in summary["budgets"]] == [["_time:day"], [], []]
    assert site.failed(f"--budget forecast_usd=100 {PER_TEAM}") == {"red": 310}
    assert site.failed("--budget-for team=blue forecast_usd=30") == {"blue": 31}


def test_only_unknown_spend_of_its_month_fails_a_forecast(site):
    unpriced = {"model": "house", "provider": "ours"}
    site.log("10T09:00", 1, timestamp="2026-02-10T09:00", **unpriced)
    site.log("10T09:00", 7)
    assert site.failed("--budget forecast_usd=100") == {}
    site.log("01T09:00", 1, **unpriced)
    assert site.failed("--budget forecast_usd=100") == {"": 28}


def test_a_forecast_needs_room_for_undated_spend_until_that_is_reported(site):
    site.log("10T09:00", 1)
    site.log(None, 1000)
    (over,) = site.night("--budget forecast_usd=100 --json").summary["over_budget"]
    assert (over["value"], over["may_reach"]) == (22, 1022)
    assert site.failed("--budget forecast_usd=100") == {}


def test_a_ledger_names_its_skipped_rows_only_when_it_has_new_ones(count):
    log = Path("app.jsonl")
    ledger = (log, "--out", "ledger", "--missing", "keep", "--on-bad-row", "skip")
    log.write_text('{"text": "a"}\n{"torn\n')
    assert "Skipped app.jsonl: row 1" in count(*ledger).stderr
    again = count(*ledger)
    assert (again.stderr, again.summary["rejected_rows"]) == ("", 1)
    log.write_text(log.read_text() + '{"torn too\n')
    assert "Skipped app.jsonl: row 2" in count(*ledger).stderr
