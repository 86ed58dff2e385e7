"""New calls get the present prices, and stored calls keep their cost until `--reprice`."""

import shutil
from pathlib import Path

import pytest

from tests import files
from tests.runner.restating.conftest import call, cost, costs, expire_all, own_price
from tokmill.prices import price_book

LOG = Path("logs/app.jsonl")
FORMAT_2 = Path(__file__).parents[2] / "released/format-2/chat"


def test_a_new_call_at_a_higher_price_fails_its_budget(ledger):
    daily = ("--group-by", "time:day", "--budget", "cost_usd=10", "--budget-per", "time")
    files.write_jsonl(LOG, [call("2026-03-01")])
    assert ledger(*daily, *own_price(2)).status == 0
    files.write_jsonl(LOG, [call("2026-03-01"), call("2026-03-02")])
    ran = ledger(*daily, *own_price(20))
    assert ran.status == 3
    assert costs(ran) == {("2026-03-01",): 2, ("2026-03-02",): 20}


def test_reprice_reaches_calls_whose_input_is_gone(ledger):
    files.write_jsonl(LOG, [call("2026-03-01")])
    ledger()
    expire_all()
    assert cost(ledger(*own_price(7))) == 2.5
    assert cost(ledger(*own_price(7), "--reprice")) == 7
    assert files.stored_rows(Path("ledger"))["cost_usd"].to_pylist() == [7]

    repriced = files.snapshot(Path("ledger/rows"))
    ledger(*own_price(7), "--reprice")
    assert files.snapshot(Path("ledger/rows")) == repriced
    assert cost(ledger()) == 7
    assert cost(ledger("--reprice")) == 2.5


def test_an_unpriced_call_gains_a_price(ledger):
    files.write_jsonl(LOG, [call("2026-03-01", model="mine")])
    assert ledger().summary["totals"]["unpriced_rows"] == 1
    expire_all()
    totals = ledger(*own_price(3, "mine"), "--reprice").summary["totals"]
    assert (totals["cost_usd"], totals["unpriced_rows"]) == (3, 0)


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_calls_keep_their_prices_when_their_file_is_computed_again(ledger, monkeypatch, suffix):
    """A CSV file that grows is computed again whole, and so is any after a correction of ours."""
    log = LOG.with_suffix(suffix)
    lines = ["model,prompt_tokens,completion_tokens,night\n"] if suffix == ".csv" else []
    for night, dollars in enumerate([1, 20, 300]):
        if suffix == ".csv":
            lines.append(f"gpt-4o,100000,0,{night}\n")
        else:
            lines.append(files.json_lines([call(None, 100_000, night=night)]).decode())
        log.write_text("".join(lines))
        ledger("--group-by", "night", *own_price(dollars))

    monkeypatch.setattr("tokmill.tasks.chat.job._RULES_REVISION", 0)
    ran = ledger("--group-by", "night", *own_price(4))
    assert ran.summary["shards"]["reused"] == 0
    assert list(costs(ran).values()) == [0.1, 2, 30]


def test_an_undated_call_is_priced_as_of_the_run_that_first_sees_it(ledger):
    later = own_price(20, since="2026-03-10")
    files.write_jsonl(LOG, [call(None)])
    assert cost(ledger(*later, "--price-date", "2026-03-01")) == 2.5
    files.write_jsonl(LOG, [call(None), call(None)])
    assert cost(ledger(*later)) == 22.5
    assert cost(ledger(*later, "--reprice")) == 22.5
    assert cost(ledger(*later, "--reprice", "--price-date", "2026-03-01")) == 5


def test_dated_prices_hold_from_their_day(chat):
    times = ["2026-03-01T23:59:59Z", "2026-03-02T00:00:00Z", "2026-04-01T00:00:00Z"]
    files.write_jsonl(LOG, [call(time) for time in times])
    models = own_price(20, since="2026-03-02")
    with Path("models.toml").open("a") as file:
        file.write('[[models."gpt-4o".prices]]\nfrom = 2026-04-01\n')
        file.write("input-price = 30\noutput-price = 0\n")
    ran = chat("logs", "--group-by", "time:day", *models)
    assert list(costs(ran).values()) == [2.5, 20, 30]
    assert ran.summary["totals"]["estimated_cost_rows"] == 0


def test_before_its_first_date_a_model_is_priced_as_with_no_entry(chat):
    rows = [
        call("2026-03-01", provider="azure"),
        call("2026-03-01", provider="nobody"),
        call("2026-03-01", model="mine"),
    ]
    files.write_jsonl(LOG, rows)
    plain = chat("logs", "--time-column", "time").summary["totals"]
    for model in ("gpt-4o", "mine"):
        dated = chat("logs", "--time-column", "time", *own_price(20, model, since="2026-03-02"))
        assert dated.summary["totals"] == plain


def test_calls_of_format_2_keep_the_prices_of_their_folder(chat, monkeypatch):
    shutil.copytree(FORMAT_2, ".", dirs_exist_ok=True)
    command = ["in", "--out", "out", "--time-column", "time", "--group-by", "team"]
    command += ["--group-by", "time:day", "--breakdown", "--compare", "gpt-4o-mini"]
    command += ["--missing", "keep", "--on-bad-row", "skip"]
    stored_cost = files.stored_summary(Path("out"))["totals"]["cost_usd"]
    published = price_book.published_prices()
    upgraded = published | {"openai/gpt-4o": published["openai/gpt-4"]}
    monkeypatch.setattr(price_book, "published_prices", lambda: upgraded)

    files.write_jsonl(Path("in/new.jsonl"), [call("2026-03-05", 1000, team="red")])
    ran = chat(*command)
    assert cost(ran) == pytest.approx(stored_cost + 0.03, abs=1e-12)
    assert ran.summary["prices"]["outdated"] == ["gpt-4o"]

    repriced = chat(*command, "--reprice")
    assert cost(repriced) > cost(ran)
    assert "keep their cost, since an earlier release stored too little" in repriced.stderr


@pytest.mark.parametrize(
    "url",
    [
        "https://user:SECRET@eu.api.openai.com/v1/chat/completions?key=SECRET",
        "https://eu.api.openai.com/SECRET/v1/chat/completions#SECRET",
    ],
)
def test_what_is_kept_of_a_url_still_tells_its_region(ledger, url):
    files.write_jsonl(LOG, [call("2026-06-01", 1000, model="gpt-5.4", url=url)])
    regional = 0.0025 * 1.1
    assert cost(ledger("--time-column", "time")) == pytest.approx(regional)
    expire_all()
    assert cost(ledger("--time-column", "time", "--reprice")) == pytest.approx(regional)


def test_dated_prices_hold_for_the_snapshots_that_have_the_models_price(chat):
    names = ["gpt-4o-2024-08-06", "gpt-4o-2024-05-13", "gpt-4o-mini"]
    files.write_jsonl(LOG, [call("2026-03-05", model=name) for name in names])
    models = own_price(20, since="2026-03-02")
    ran = chat("logs", "--time-column", "time", "--group-by", "model", *models)
    assert [costs(ran)[name,] for name in names] == [20, 5, 0.15]


def test_reprice_without_the_models_file_loses_no_cost(ledger, chat):
    files.write_jsonl(LOG, [call("2026-03-01", model="mine")])
    ledger(*own_price(3, "mine"))
    expire_all()
    assert not chat("ledger").stderr
    assert cost(ledger("--reprice")) == 3
