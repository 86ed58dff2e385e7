"""What a folder of an older format did not store is null, and its totals stay whole."""

import shutil
from pathlib import Path

import pytest

from tests import files
from tests.runner.restating.conftest import call, cost, costs

RELEASED = Path(__file__).parents[2] / "released"
OPTIONS = {
    "format-1": ("--keep", "total_tokens"),
    "format-2": ("--breakdown", "--compare", "gpt-4o-mini"),
}
AS_MADE = ("--group-by", "team", "--group-by", "time:day")
WHOLE = ("rows", "null_rows", "rejected_rows", "duplicate_rows")


@pytest.fixture(params=OPTIONS)
def folder_format(request):
    return request.param


@pytest.fixture
def older(folder_format, chat):
    """A run into a released ledger, all of whose logs are gone."""
    shutil.copytree(RELEASED / folder_format / "chat/out", "out")
    Path("in").mkdir()
    common = ("--time-column", "time", "--missing", "keep", "--on-bad-row", "skip")
    return lambda *more: chat("in", "--out", "out", *common, *OPTIONS[folder_format], *more)


def added_up(by_key, new_key):
    sums = {}
    for key, amount in by_key.items():
        sums[new_key(*key)] = sums.get(new_key(*key), 0) + amount
    return pytest.approx(sums)


@pytest.mark.parametrize(
    "groups",
    [
        (),
        ("--group-by", "_user"),
        ("--group-by", "model", "--group-by", "_time:hour"),
        ("--group-by", "shop", "--group-by", "team"),
        (*AS_MADE, "--timezone", "Pacific/Auckland"),
        (*AS_MADE, "--reprice"),
    ],
)
def test_the_totals_stay_whole_and_the_old_groups_come_back(older, groups):
    before = older(*AS_MADE).summary
    after = older(*groups).summary
    for key in (*WHOLE, "totals", "models", "cost_by_kind", "estimates", "compared"):
        assert after[key] == before[key], key
    if after["groups"]:
        assert sum(group["rows"] for group in after["groups"]) == before["rows"]
        assert sum(files.by_key(after, "cost_usd").values()) == pytest.approx(
            before["totals"]["cost_usd"]
        )
    assert older(*AS_MADE).summary["groups"] == before["groups"]


def test_days_add_up_to_months(older):
    by_day = costs(older(*AS_MADE))
    by_month = costs(older("--group-by", "team", "--group-by", "time:month"))
    assert by_month == added_up(by_day, lambda team, day: (team, day and day[:7]))


def test_the_rows_tell_their_models(older):
    ran = older("--group-by", "model")
    by_model = {(bill["model"],): bill["totals"]["cost_usd"] for bill in ran.summary["models"]}
    assert {key: usd for key, usd in costs(ran).items() if key != (None,)} == by_model


def test_new_rows_have_what_the_old_ones_lack(older):
    stored_cost = cost(older(*AS_MADE))
    files.write_jsonl(
        Path("in/new.jsonl"), [call("2026-03-05", team="red", user="ann", total_tokens=1)]
    )
    assert costs(older("--group-by", "_user")) == {("ann",): 2.5, (None,): stored_cost}


def test_new_rows_store_the_columns_that_the_old_ones_were_grouped_by(older):
    by_team = costs(older("--group-by", "team"))
    files.write_jsonl(Path("in/new.jsonl"), [call("2026-03-05", team="new", total_tokens=1)])
    older("--group-by", "model")
    Path("in/new.jsonl").unlink()
    assert costs(older("--group-by", "team")) == by_team | {("new",): 2.5}


def test_as_an_input(older, chat):
    before = files.snapshot(Path("out"))
    stored = files.stored_summary(Path("out"))
    ran = chat("out", *AS_MADE)
    assert costs(ran) == files.by_key(stored, "cost_usd")
    assert costs(chat("out", "--group-by", "_user")) == {(None,): cost(ran)}
    assert files.snapshot(Path("out")) == before

    (bill,) = [bill for bill in stored["models"] if bill["model"] == "gpt-4o"]
    assert cost(chat("out", "--where", "model = gpt-4o")) == bill["totals"]["cost_usd"]


def test_a_condition_on_times(older, chat, folder_format):
    by_day = files.by_key(files.stored_summary(Path("out")), "cost_usd")
    ran = chat("out", "--since", "2026-03-02")
    if folder_format == "format-1":
        assert "stored without their time, which a condition takes for null" in ran.stderr
    else:
        later = [usd for (_, day), usd in by_day.items() if day and day >= "2026-03-02"]
        assert 0 < cost(ran) == pytest.approx(sum(later))


def test_the_run_says_which_groups_are_not_known(older, chat):
    assert "_user is not known from what was stored" in chat("out", "--group-by", "_user").stderr
    of_a_model = chat("out", "--where", "model = gpt-4o", "--group-by", "team")
    assert "team is not known from what was stored" in of_a_model.stderr
    assert "is not known from" not in chat("out", *AS_MADE).stderr
