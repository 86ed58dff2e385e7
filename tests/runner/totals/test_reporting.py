"""With an output folder, each overrun fails a run once at least, and an old one not for ever."""

import collections
import datetime as dt
import errno
import io
import json
import random
import sys

import pytest

import tokmill
from tokmill.runner import runner
from tokmill.runner.totals import tally
from tokmill.runner.totals.watching import Watch
from tokmill.tasks.count import CountOptions
from tokmill_jobs import invocation

DAILY = "--budget cost_usd=50 --budget-per _time"
WHOLE = "--budget cost_usd=50"
UNPRICED = {"model": "house", "provider": "ours"}


def test_an_old_overrun_fails_once_and_again_when_it_grows(site):
    site.log("02T09:00", 1000)
    site.log("10T09:00", 1)
    assert site.failed(DAILY) == {"02": 1000}
    assert site.failed(DAILY) == {}
    assert "earlier run, and so not failing this one: 1 overrun" in site.night(DAILY).stdout
    site.log("02T10:00", 1)
    site.log("05T10:00", 60)
    assert site.failed(DAILY) == {"02": 1001, "05": 60}
    assert site.failed(DAILY) == {}


def test_the_latest_period_fails_every_run_but_one_in_the_future_does_not(site):
    site.log("10T09:00", 60)
    site.log("30T09:00", 70)
    assert site.failed(DAILY) == {"10": 60, "30": 70}
    assert site.failed(DAILY) == {"10": 60}


def test_a_new_or_lower_budget_checks_all_periods_and_repeats_nothing(site):
    for day, dollars in {"01": 1000, "02": 30, "10": 1}.items():
        site.log(f"{day}T09:00", dollars)
    assert site.failed("") == {}
    assert site.failed(DAILY) == {"01": 1000}
    assert site.failed("--budget cost_usd=20 --budget-per _time") == {"02": 30}
    assert site.failed("") == site.failed(DAILY) == {}
    assert site.failed(f"{DAILY} --budget-per team") == {"01 red": 1000}


def test_a_duplicate_that_counts_again_is_checked(site):
    site.log("02T09:00", 1000, id="x")
    site.log("03T09:00", 1, id="x", file="b.jsonl")
    site.log("10T09:00", 1, id="y")
    flags = f"{DAILY} --unique-by id --out {site.out} --missing drop"
    assert site.failed(flags, is_ledger=False) == {}
    (site.logs / "b.jsonl").unlink()
    assert site.failed(flags, is_ledger=False) == {"02": 1000}


def test_a_period_that_is_priced_again_is_checked(site, tmp_path):
    site.log("02T09:00", 10)
    site.log("10T09:00", 1)
    assert site.failed(DAILY) == {}
    models = tmp_path / "models.toml"
    models.write_text('[models."gpt-4o"]\ninput-price = 1\noutput-price = 100\n')
    assert site.failed(f"{DAILY} --models {models} --reprice") == {"02": 100}


def test_a_ledger_whose_inputs_have_all_vanished_fails(site, tokmill_cli):
    site.log("10T09:00", 1)
    assert site.failed(DAILY) == {}
    (site.logs / "a.jsonl").write_text("")
    assert site.failed(DAILY) == {}
    (site.logs / "a.jsonl").unlink()
    for _ in range(2):
        ran = site.night(f"{DAILY} --json")
        assert ran.status == 3
        assert ran.summary["totals"]["cost_usd"] == 1
        assert "all of the ledger's inputs are gone" in ran.stderr
    assert site.night().status == 0
    assert tokmill_cli("chat", site.out, *WHOLE.split()).status == 0


def test_rows_that_are_older_than_a_metric_fail_once(site, monkeypatch):
    def without_bytes(tallies):
        groups = tallies[tally.GROUPS].drop_columns("bytes")
        return pack(tallies | {tally.GROUPS: groups})

    def night(**budget):
        return tokmill.count(site.logs, out=site.out, missing="keep", **budget).summary

    site.write('{"text": "one"}', file="old.jsonl")
    pack = tally.pack
    with monkeypatch.context() as patch:
        patch.setattr(tally, "pack", without_bytes)
        night()
    (site.logs / "old.jsonl").unlink()
    site.write('{"text": "two"}')
    assert [over["unknown_rows"] for over in night(budget="bytes=9")["over_budget"]] == [1]
    summary = night(budget="bytes=9")
    assert (summary["over_budget"], summary["outdated_rows"]) == ([], 1)


def test_without_a_folder_the_answer_names_what_was_not_checked(site):
    for day, dollars in {"01": 60, "02": 1000, "09": 1, "10": 1}.items():
        site.log(f"{day}T09:00", dollars)
    ran = site.run(DAILY)
    answer = " ".join(ran.stdout.split())
    assert ran.status == 0
    assert "checked for _time:day 2026-03-09 to 2026-03-10." in answer
    assert "2 overruns. The furthest over for _time:day 2026-03-02: cost_usd is 1,000;" in answer


class FullDisk(io.StringIO):
    def write(self, text):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_an_overrun_that_could_not_be_written_stays_due(site, monkeypatch):
    site.write(json.dumps({"text": "one two", "at": "2026-03-01"}))
    site.write(json.dumps({"text": "one", "at": "2026-03-10"}))
    options = CountOptions(
        inputs=site.logs, out=site.out, group_by="at:day", budget="tokens=1", budget_per="at"
    )

    def status():
        return invocation.run_all([invocation.Invocation(options.job(), invocation.Display())])

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", FullDisk())
        assert status() == 3
    assert [status(), status()] == [3, 0]


@pytest.mark.parametrize("budget", [DAILY, WHOLE, "--budget forecast_usd=500"])
def test_a_torn_line_fails_until_it_is_reported(site, budget):
    site.log("10T09:00", 1)
    for _ in range(2):
        site.write('{"model": "gpt-4o", "usa')
        site.log("10T10:00", 1)
        first = site.night(budget)
        assert first.status == 3
        assert "Skipped" in first.stderr
        site.log("10T11:00", 1)
        ran = site.night(budget)
        assert ran.status == 0
        assert "rejected" in ran.stdout
        assert "Skipped" not in ran.stderr


def test_a_torn_line_that_takes_anothers_place_is_new(site):
    flags = f"{WHOLE} --out {site.out} --missing drop"
    for line in ("{", '{"model": "gpt'):
        (site.logs / "a.jsonl").write_text("")
        site.log("10T09:00", 1)
        site.write(line)
        assert [site.run(flags).status, site.run(flags).status] == [3, 0]


@pytest.mark.parametrize("has_id", [False, True])
def test_an_unpriced_call_fails_for_as_long_as_its_input_is_there(site, has_id):
    def log_unpriced(file):
        ids = {"id": f"chatcmpl-{file}", "object": "chat.completion", "choices": []}
        site.log("10T09:00", 1, file=file, **UNPRICED, **(ids if has_id else {}))

    log_unpriced("old.jsonl")
    site.log("10T10:00", 1)
    assert [site.night(WHOLE).status, site.night(WHOLE).status] == [3, 3]
    (site.logs / "old.jsonl").unlink()
    ran = site.night(WHOLE)
    assert ran.status == 0
    assert "unknown for 1 rows" in " ".join(ran.stdout.split())

    log_unpriced("late.jsonl")
    site.night()
    (site.logs / "late.jsonl").unlink()
    assert [site.night(WHOLE).status, site.night(WHOLE).status] == [3, 0]


def test_an_undated_unpriced_call_fails_a_period_once(site):
    site.log("10T09:00", 1)
    site.log(None, 1, **UNPRICED)
    assert [site.night(DAILY).status, site.night(DAILY).status] == [3, 0]


def test_the_latest_period_needs_room_for_undated_spend_until_that_is_reported(site):
    site.log("10T09:00", 30)
    site.log(None, 15)
    assert site.failed(DAILY) == {}
    site.log(None, 15)
    assert site.failed(DAILY, is_ledger=False) == site.failed(DAILY) == {"None": 30}
    site.log(None, 15)
    assert site.failed(DAILY) == {}
    site.log(None, 10)
    assert site.failed(DAILY) == {"None": 25}


def test_a_day_without_rows_falls_short_once_it_is_over(site, set_time):
    least = "--budget rows>=2 --budget-per _time"
    for day in ("07", "07", "09", "09", "10", "10", "11"):
        site.log(f"{day}T01:00", 1)
    assert site.failed(least) == {"08": 0}
    assert site.failed(least) == {}
    set_time("2026-03-14T02:00")
    assert site.failed(least, is_ledger=False) == {"11": 1}
    assert site.failed(least) == {"11": 1, "12": 0, "13": 0}


def test_a_team_that_has_left_falls_short_once(site):
    site.log("07T09:00", 1, "blue")
    for day in ("07", "08", "09", "10"):
        site.log(f"{day}T09:00", 1)
    least = "--budget rows>=1 --budget-per _time --budget-per team"
    assert site.failed(least) == {"08 blue": 0}
    assert site.failed(least) == {}


class Killed(BaseException):
    pass


def kill(*_, **__):
    raise Killed


class History:
    """A history makes random nights for a ledger, and holds each run to the law."""

    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.folder = folder
        self.today = dt.date(2026, 3, 1)
        self.tokens = collections.Counter()  # by day and team
        self.told = set()  # the key and the value of each overrun that a run has reported
        (folder / "logs").mkdir()

    def log_a_day(self):
        rows = []
        for number in range(self.random.randint(1, 4)):
            age = self.random.choice([0, 0, 0, 1, 3, 9])
            day = str(self.today - dt.timedelta(days=age))
            team = self.random.choice(["red", "blue"])
            tokens = self.random.choice([1, 2, 5, 9])
            self.tokens[day, team] += tokens
            text = " a" * tokens
            rows.append({"text": text, "at": day, "team": team, "n": f"{self.today} {number}"})
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        (self.folder / f"logs/{self.today}.jsonl").write_text(lines)
        self.today += dt.timedelta(days=1)

    def totals(self, per_team):
        totals = collections.Counter()
        for (day, team), tokens in self.tokens.items():
            totals[(day, team) if per_team else (day,)] += tokens
        return totals

    def run(self, monkeypatch):
        limit = self.random.choice([None, 4, 4, 8])
        per_team = self.random.random() < 0.4
        per = ["at", "team"] if per_team else ["at"]
        budget = {"budget": {"tokens": limit}, "budget_per": per} if limit else {}
        job = CountOptions(
            inputs=self.folder / "logs",
            out=self.folder / "out",
            missing="keep",
            group_by=["at:day", "team"],
            workers=1,
            **budget,
        ).job()
        heard = set()

        def tell(summary):
            heard.update((tuple(over.key.values()), over.value) for over in summary.over_budget)
            return True

        fate = self.random.choice(["commit", "summary", "telling", "marking", *["ends"] * 5])
        with monkeypatch.context() as patch:
            if fate == "commit":
                patch.setattr(runner, "merged_tallies", kill)
            elif fate == "summary":
                patch.setattr(runner.writing, "json_chunks", kill)
            elif fate == "marking":
                patch.setattr(Watch, "mark_as_told", kill)
            try:
                runner.run(job, tell=kill if fate == "telling" else tell)
            except Killed:
                if fate != "marking":
                    return
        self.check(heard, limit, per_team, was_killed=fate == "marking")

    def check(self, heard, limit, per_team, *, was_killed):
        totals = self.totals(per_team)
        over = {(key, value) for key, value in totals.items() if limit and value > limit}
        newest = dt.date.fromisoformat(max(day for day, _ in self.tokens))
        first_latest = str(newest - dt.timedelta(days=1))
        latest = {(key, value) for key, value in over if key[0] >= first_latest}
        assert heard == latest | (over - self.told)
        if not was_killed:
            self.told |= heard

    def expire_a_log(self):
        """The newest log stays, and this is called only when all have been counted."""
        for path in sorted((self.folder / "logs").iterdir())[:-1][:1]:
            path.unlink()


@pytest.mark.parametrize("seed", range(6))
def test_each_overrun_is_reported_and_only_the_latest_or_a_changed_one_again(
    tmp_path, monkeypatch, set_time, seed
):
    history = History(tmp_path, seed)
    for _ in range(25):
        history.log_a_day()
        set_time(f"{history.today}T02:00")
        if history.random.random() < 0.75:
            history.run(monkeypatch)
            if history.random.random() < 0.5:
                history.expire_a_log()
    assert len(history.told) > 5
