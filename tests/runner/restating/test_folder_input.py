"""`chat` reads its own output folder, and never changes it."""

import datetime as dt
from pathlib import Path

import filelock
import pytest

import tokmill
from tests import files
from tests.runner.restating.conftest import call, cost, costs, expire_all, own_price
from tokmill.runner import present


@pytest.fixture(autouse=True)
def stored(ledger):
    now = dt.datetime.now(dt.UTC)
    calls = [
        call((now - dt.timedelta(days=days)).isoformat(), user=user, team=team, score=score)
        for days, user, team, score in [
            (30, "ann", "red", 1),
            (3, "ann", "red", 5),
            (2, "bo", "blue", "n/a"),
        ]
    ]
    files.write_jsonl(Path("logs/app.jsonl"), calls)
    ledger("--group-by", "time:day", "--group-by", "team", "--group-by", "score")
    expire_all()


def test_the_last_week_by_user(chat):
    ran = chat("ledger", "--since", "7d", "--group-by", "_user")
    assert costs(ran) == {("ann",): 2.5, ("bo",): 2.5}
    assert (ran.summary["rows"], ran.summary["filtered_rows"]) == (2, 1)
    assert not ran.stderr


def test_conditions_on_stored_columns(chat):
    assert cost(chat("ledger", "--where", "team = red")) == 5
    chat("ledger", "--where", "score > 3").refused(1, "app.jsonl: row 2", "n/a")


def test_stored_costs_unless_repriced(chat):
    assert cost(chat("ledger", *own_price(10))) == 7.5
    assert cost(chat("ledger", *own_price(10), "--reprice")) == 30
    assert cost(chat("ledger")) == 7.5


def test_another_model(chat):
    (compared,) = chat("ledger", "--compare", "gpt-4o-mini").summary["compared"]
    assert (compared["totals"]["cost_usd"], compared["totals"]["estimated"]) == (0.45, 3)


def test_budgets(chat):
    assert chat("ledger", "--budget", "cost_usd=8").status == 0
    assert chat("ledger", "--budget", "cost_usd=7").status == 3


def test_while_its_own_run_has_the_lock(chat):
    with filelock.FileLock("ledger/_state/lock"):
        assert cost(chat("ledger")) == 7.5


def test_from_python():
    result = tokmill.chat("ledger", where="team = blue")
    assert result.rows["_user"].to_pylist() == ["bo"]


def test_a_part_can_be_stored_and_reported_on(chat, tokmill_cli):
    for team, dollars in [("red", 5), ("blue", 2.5), ("blue", 2.5)]:
        assert cost(chat("ledger", "--where", f"team = {team}", "--out", "part")) == dollars
        assert set(files.stored_rows(Path("part"))["team"].to_pylist()) == {team}
    assert tokmill_cli("report", "part").status == 0
    assert cost(chat("part")) == 2.5
    chat("expired", "--out", "part").refused(2, "read_from")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("expired",), "Name it alone"),
        (("--out", "ledger"), "both the input and --out"),
        (("--out", "other", "--missing", "keep"), "--missing keep"),
        (("--group-by", "shop"), "has not stored shop"),
        (("--where", "shop = 1"), "team"),
        (("--model", "gpt-4o-mini"), "--model decides how logs are read"),
        (("--breakdown",), "--breakdown"),
        (("--head", "1"), "--head"),
    ],
)
def test_what_stored_calls_cannot_answer(chat, arguments, words):
    chat("ledger", *arguments).refused(2, words)


def test_it_replaces_no_results_of_logs(chat):
    chat("expired", "--out", "other")
    chat("ledger", "--out", "other", "--overwrite").refused(2, "holds results of its own")


def test_a_folder_of_another_job(chat, tokmill_cli):
    files.write_jsonl(Path("texts.jsonl"), [{"text": "a"}])
    tokmill_cli("count", "texts.jsonl", "--out", "counts")
    chat("counts").refused(2, "holds results of count")


def test_a_damaged_folder(chat):
    (part,) = Path("ledger/rows").iterdir()
    part.unlink()
    chat("ledger").refused(1, part.name, "missing or damaged")


def test_the_zone_is_the_folders_unless_it_is_given(chat, monkeypatch):
    files.write_jsonl(Path("local.jsonl"), [call("2026-03-01T22:00:00")])
    zone = ("--timezone", "America/New_York")
    chat("local.jsonl", "--out", "local", "--time-column", "time", *zone)
    by_day = ("local", "--group-by", "_time:day")
    assert costs(chat(*by_day)) == {("2026-03-01",): 2.5}
    assert costs(chat(*by_day, "--timezone", "UTC")) == {("2026-03-02",): 2.5}

    noon = dt.datetime(2026, 3, 2, 12, tzinfo=dt.UTC)
    monkeypatch.setattr(present, "now", lambda: int(noon.timestamp()) * 10**6)
    assert cost(chat("local", "--since", "yesterday", "--until", "today")) == 2.5
