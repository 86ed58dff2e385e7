"""A ledger takes other groups, zones and budgets, whether or not its input is still there."""

import datetime as dt
import itertools
import shutil
from pathlib import Path

import pytest

from tests import files
from tests.runner.restating.conftest import answer, call, cost, costs, expire_all, own_price
from tokmill.runner.reducing import repacking

LOG = Path("logs/app.jsonl")
CALLS = [
    call("2026-02-28T23:30:00Z", team="red", user="ann"),
    call("2026-03-01T12:00:00Z", 2_000_000, team="blue", user="bo"),
    call("2026-03-02T12:00:00Z", 4_000_000, team="red", user="bo"),
]
BY_DAY_AND_TEAM = ("--group-by", "time:day", "--group-by", "team")


@pytest.fixture
def expired(ledger):
    files.write_jsonl(LOG, CALLS)
    ledger(*BY_DAY_AND_TEAM)
    expire_all()
    LOG.touch()


def test_the_rows_have_the_grouped_columns(expired):
    rows = files.stored_rows(Path("ledger"))
    assert rows["team"].to_pylist() == ["red", "blue", "red"]
    assert rows["time"][0].as_py() == dt.datetime(2026, 2, 28, 23, 30, tzinfo=dt.UTC)


def test_a_monthly_budget(expired, ledger):
    ran = ledger("--group-by", "time:month", "--budget", "cost_usd=14", "--budget-per", "time")
    assert costs(ran) == {("2026-02",): 2.5, ("2026-03",): 15}
    assert [over["key"] for over in ran.summary["over_budget"]] == [{"time:month": "2026-03"}]


def test_another_zone(expired, ledger):
    ran = ledger("--group-by", "time:day", "--timezone", "Europe/Berlin")
    assert costs(ran) == {("2026-03-01",): 7.5, ("2026-03-02",): 10}
    assert [day["day"] for day in ran.summary["days"]] == ["2026-03-01", "2026-03-02"]


def test_times_without_a_zone_are_read_again_while_their_log_is_there(ledger):
    files.write_jsonl(LOG, [call("2026-02-28T23:30:00")])
    ledger("--group-by", "time:day")
    ran = ledger("--group-by", "time:day", "--timezone", "Europe/Berlin")
    assert costs(ran) == {("2026-02-28",): 2.5}


def test_a_column_that_was_once_grouped_is_still_stored(expired, ledger):
    files.write_jsonl(LOG, [call("2026-03-03", team="green"), call("no time", team={"a": 1})])
    assert costs(ledger("--group-by", "_user")) == {("ann",): 2.5, ("bo",): 15, (None,): 5}
    expire_all()
    by_team = costs(ledger("--group-by", "team"))
    assert by_team == {("blue",): 5, ("green",): 2.5, ("red",): 12.5, ('{"a":1}',): 2.5}
    assert costs(ledger("--group-by", "_time:month"))[("2026-03",)] == 17.5


def test_a_new_column_is_read_from_the_logs_that_are_left(ledger):
    files.write_jsonl(Path("logs/old.jsonl"), CALLS[:1])
    files.write_jsonl(LOG, CALLS[1:])
    ledger()
    Path("logs/old.jsonl").unlink()
    ran = ledger("--group-by", "team")
    assert costs(ran) == {("blue",): 5, ("red",): 10, (None,): 2.5}
    assert "team is not known from what was stored, and which are under null: 1." in ran.stderr
    assert not ledger("--group-by", "team").stderr
    assert files.stored_rows(Path("ledger"))["team"].to_pylist() == ["blue", "red", None]


def test_kept_columns_and_partitions_need_no_input(ledger):
    files.write_jsonl(Path("logs/site=eu/app.jsonl"), CALLS)
    ledger("--keep", "team", "--keep", "time")
    expire_all()
    groups = ("--group-by", "site", "--group-by", "team", "--group-by", "time:month")
    assert costs(ledger("--keep", "team", "--keep", "time", *groups)) == {
        ("eu", "blue", "2026-03"): 5,
        ("eu", "red", "2026-02"): 2.5,
        ("eu", "red", "2026-03"): 10,
    }


def test_a_grouped_column_gives_way_to_a_metric_of_its_name(ledger):
    files.write_jsonl(LOG, [call("2026-03-01", Calls="many")])
    ledger("--group-by", "Calls")
    rows = files.stored_rows(Path("ledger"))
    assert (rows["calls"].to_pylist(), rows["Calls_"].to_pylist()) == ([1], ["many"])


def test_a_plain_folder_still_refuses_other_groups(chat):
    files.write_jsonl(LOG, CALLS)
    chat("logs", "--out", "out", "--group-by", "team")
    chat("logs", "--out", "out", "--group-by", "model").refused(2, "group_by", "--overwrite")


def test_counts(count):
    rows = [
        {"text": "a b", "time": "2026-02-28T23:30:00Z", "id": 1},
        {"text": "<|endoftext|>", "time": "2026-03-01T10:00:00Z", "id": 2},
        {"text": None, "time": "2026-03-01T11:00:00Z", "id": 3},
        {"text": 7, "time": "2026-03-01T12:00:00Z", "id": 4},
        {"text": "a b c", "time": "2026-04-01T12:00:00Z", "id": 1},
    ]
    files.write_jsonl(LOG, rows)
    options = ("--time-column", "time", "--unique-by", "id", "--on-bad-row", "skip")
    ledger = ("logs", "--out", "ledger", "--missing", "keep")
    count(*ledger, *options)
    expire_all()
    question = (*options, "--group-by", "time:month", "--group-by", "_file")
    ran = count(*ledger, *question)
    assert answer(ran) == answer(count("expired", *question))
    assert ran.summary["notes"] == {"special_tokens_as_text": 1}


class Killed(BaseException):
    pass


def test_a_run_that_is_killed_between_two_bundles_is_taken_up(ledger, chat, monkeypatch):
    for number, row in enumerate(CALLS):
        files.write_jsonl(Path(f"logs/{number}.jsonl"), [row])
        ledger(*BY_DAY_AND_TEAM)
    expire_all()
    replace_bundles = repacking.replace_bundles
    replaced = itertools.count()

    def replace_one(*arguments):
        if next(replaced):
            raise Killed
        replace_bundles(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(repacking, "replace_bundles", replace_one)
        with pytest.raises(Killed):
            ledger("--group-by", "_user", "--reprice", *own_price(1))
    assert sum(files.stored_rows(Path("ledger"))["cost_usd"].to_pylist()) == 17.5

    ran = ledger(*BY_DAY_AND_TEAM, "--reprice", *own_price(1))
    assert answer(ran) == answer(chat("expired", *BY_DAY_AND_TEAM, *own_price(1)))
    assert cost(ran) == 7


def test_a_job_that_cannot_restate_keeps_its_groups_and_their_longer_periods(
    tokmill_cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    texts = {"prompt": "a b c d", "reply": "a b c d"}
    files.write_jsonl(LOG, [texts | {"time": row["time"], "team": row["team"]} for row in CALLS])

    def drafts(source, *options):
        columns = ("--prompt-column", "prompt", "--reply-column", "reply", "--drafter", "hf-lookup")
        return tokmill_cli("drafts", source, *columns, *options, "--json")

    drafts("logs", "--out", "ledger", "--missing", "keep", *BY_DAY_AND_TEAM)
    expire_all()
    for groups in [("--group-by", "time:month"), ("--group-by", "team"), ()]:
        stored = answer(drafts("logs", "--out", "ledger", *groups))
        clean = answer(drafts("expired", *groups))
        assert {key: stored[key] for key in clean} == clean
    (group,) = drafts("logs", "--out", "ledger", "--group-by", "shop").summary["groups"]
    assert (group["key"], group["rows"]) == ({"shop": None}, 3)


@pytest.mark.parametrize("question", [("--group-by", "team"), ("--timezone", "Asia/Tokyo")])
def test_beside_an_empty_live_log(ledger, question):
    files.write_jsonl(Path("logs/app.jsonl.1"), CALLS)
    LOG.touch()
    ledger()
    assert cost(ledger(*question)) == 17.5


@pytest.mark.parametrize("source", ["logs", "logs/*.jsonl", "logs/app.jsonl"])
def test_when_the_whole_folder_of_logs_is_gone(expired, chat, source):
    shutil.rmtree("logs")
    assert costs(chat(source, "--out", "ledger", "--group-by", "_user")) == {
        ("ann",): 2.5,
        ("bo",): 15,
    }
    assert chat(source, "--out", "ledger", "--budget", "cost_usd=100").status == 3


def test_a_folder_that_is_gone_beside_other_logs_is_refused(expired, chat):
    shutil.rmtree("logs")
    files.write_jsonl(Path("more/app.jsonl"), [call("2026-03-09")])
    chat("logs", "more", "--out", "ledger").refused(2, "logs: no such file or folder")


def test_the_answer_counts_the_files_that_are_gone(expired, tokmill_cli):
    assert "1 file kept whose input is gone" in tokmill_cli("chat", "logs", "-o", "ledger").stdout


def test_a_mistyped_column_is_refused(ledger):
    files.write_jsonl(LOG, CALLS)
    ledger()
    ledger("--group-by", "tema").refused(2, "no column tema", "team")


def test_a_row_that_is_bad_only_for_some_groups_counts_again_without_them(ledger):
    files.write_jsonl(LOG, [CALLS[0], call("soon")])
    assert cost(ledger("--on-bad-row", "skip")) == 5
    assert cost(ledger("--on-bad-row", "skip", "--group-by", "time:day")) == 2.5
    assert cost(ledger("--on-bad-row", "skip")) == 5


def test_a_budget_has_room_for_the_rows_that_may_be_any_teams(ledger, chat):
    files.write_jsonl(Path("logs/old.jsonl"), [call("2026-03-01", team="red")])
    ledger("--time-column", "time")
    Path("logs/old.jsonl").unlink()
    files.write_jsonl(LOG, [call("2026-03-02", team="red")])
    question = ["--time-column", "time", "--group-by", "team", "--group-by", "time:month"]
    question += ["--budget-per", "team", "--budget-per", "time"]
    assert ledger(*question, "--budget", "cost_usd=5").status == 0
    (over,) = ledger(*question, "--budget", "cost_usd=4").summary["over_budget"]
    assert (over["key"]["team"], over["value"], over["may_reach"]) == ("red", 2.5, 5)
    of_red = chat("ledger", "--where", "team = red", "--budget", "cost_usd=4")
    of_red.refused(2, "stored without their team")

    # Calls that really have no team need no such room, and nor do those of an earlier month.
    files.write_jsonl(LOG, [call("2026-03-02", team="red"), call("2026-04-09", team="red")])
    files.write_jsonl(Path("logs/other.jsonl"), [call("2026-04-09")])
    assert ledger(*question, "--budget", "cost_usd=4").status == 0
