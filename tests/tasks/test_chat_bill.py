"""These tests check which price a call gets, and the bill's splits, comparisons and budgets."""

import csv

import pytest

import tokmill
from tests.calls.conftest import bill  # noqa: F401
from tests.calls.logs import ASKED, chat_response, claude_usage, openai_usage, write
from tests.prompts.samples import TIDES, TOOL_TURNS
from tokmill import count_request
from tokmill.prices.published import published_prices
from tokmill.prompts.counting import renderer_for

# ruff: noqa: F811
SONNET = "claude-sonnet-4-5-20250929"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/{}/publishers/anthropic"
REPLY = {"role": "assistant", "content": "The Nile is a very long river."}


@pytest.mark.parametrize(
    ("model", "url", "cost", "is_estimate"),
    [
        (f"anthropic.{SONNET}-v1:0", None, 0.00495, True),
        (f"bedrock/converse/global.anthropic.{SONNET}-v1:0", None, 0.0045, False),
        (
            f"arn:aws:bedrock:us-east-1:0:inference-profile/us.anthropic.{SONNET}-v1:0",
            None,
            0.00495,
            False,
        ),
        ("models/gemini-2.5-flash", None, 0.00055, False),
        ("google/gemini-2.0-flash-exp:free", None, 0, False),
        ("reseller/gemini-2.5-flash", None, 0.00055, True),
        ("deepinfra/gpt-4o", None, 0.0035, True),
        ("gpt-4o", "https://llm.example/v1/chat/completions", 0.0035, True),
        ("gpt-4o", "https://api.groq.com/openai/v1/chat/completions", None, False),
        ("house", "https://llm.example/v1/chat/completions", None, False),
        ("gpt-5.4", "https://eu.api.openai.com/v1/responses", 0.0044, False),
        ("gpt-4o", "https://eu.api.openai.com/v1/responses", 0.0035, False),
        ("claude-sonnet-4-5@20250929", VERTEX.format("global"), 0.0045, False),
        ("claude-sonnet-4-5@20250929", VERTEX.format("europe-west1"), 0.00495, False),
    ],
)
def test_the_seller_decides_the_price(bill, model, url, cost, is_estimate):
    got = bill([{"model": model, "url": url, "usage": openai_usage()}])
    assert (got.costs, got.rows["estimated"]) == ([cost], [is_estimate])


def test_rates_by_time_of_day(bill):
    tuesday = 1794276000  # at 02:00 UTC, which is a peak hour
    sunday = tuesday + 5 * 86400
    times = [tuesday, tuesday + 3 * 3600, sunday, None]
    usage = openai_usage(100_000, 0)
    responses = [chat_response("deepseek-v4-flash", usage, created=time) for time in times]
    got = bill([{"response": response} for response in responses])
    assert got.costs == [0.03, 0.015, 0.015, 0.015]
    assert got.rows["estimated"] == [False, False, False, True]


def test_cost_by_kind(bill):
    usage = claude_usage(cache_read_input_tokens=1000, cache_creation_input_tokens=1000)
    usage |= {
        "output_tokens_details": {"thinking_tokens": 40},
        "server_tool_use": {"web_search_requests": 1},
    }
    got = bill(
        [{"model": SONNET, "usage": usage}, {"model": "house", "usage": openai_usage(cost=2)}]
    )
    assert {kind: float(cost) for kind, cost in got.summary["cost_by_kind"].items()} == {
        "input": 0.003,
        "cache_reads": 0.0003,
        "cache_writes": 0.00375,
        "output": 0.0009,
        "reasoning": 0.0006,
        "fees": 0.01,
        "unsplit": 2,
    }


def test_breakdown_adds_up(bill):
    messages = [{"role": "system", "content": "Be brief."}, *TOOL_TURNS]
    got = bill([{"model": "gpt-4o", "messages": messages, "tools": [TIDES]}], breakdown=True)
    parts = got.summary["breakdown"]
    assert sum(parts.values()) == got.totals["prompt_tokens"]
    for name in ("system", "tools", "history", "tool_results"):
        assert parts[name] > 0
    assert parts["images"] == 0


def test_compare_counts_again(bill):
    asked = [{"role": "user", "content": "Назови реку, пожалуйста."}]
    records = [{"model": "gpt-4o", "messages": [*asked, REPLY]}]
    compared = bill(records, compare=["gpt-4", SONNET]).summary["compared"]
    gpt_4, claude = (other["totals"] for other in compared)
    assert gpt_4["prompt_tokens"] == count_request(asked, model="gpt-4").tokens
    assert gpt_4["prompt_tokens"] > claude["prompt_tokens"]
    assert gpt_4["cost_usd"] == bill(records, model="gpt-4").totals["cost_usd"]
    assert (gpt_4["estimated"], claude["estimated"]) == (0, 1)


def test_compare_keeps_the_cached_share_and_what_is_free(bill):
    row = {"model": "gpt-4o", "usage": openai_usage(cached_tokens=800)}
    (other,) = bill([row, row | {"status": 500}], compare=SONNET).summary["compared"]
    totals = other["totals"]
    assert other["model"] == SONNET
    assert float(totals["cost_usd"]) == 0.00234
    assert (totals["estimated"], totals["calls"]) == (1, 1)
    with pytest.raises(tokmill.UsageError, match="--compare"):
        bill([row], compare="gpt4o")


@pytest.mark.parametrize("cost_column", ["cost", "cost_usd"])
@pytest.mark.parametrize("is_by_column", [True, False])
def test_a_failed_call_is_free_whatever_its_cost_column_says(
    bill, monkeypatch, cost_column, is_by_column
):
    if not is_by_column:
        monkeypatch.setattr("tokmill.traffic.column_calls.read_usage_rows", lambda *_: None)
    row = {"model": "gpt-4o", "usage": openai_usage(), cost_column: 0.5}
    got = bill([row | {"status": 500}, row | {"status": 200}])
    assert got.costs == [0, 0.0035]
    assert got.rows["cost_basis"] == ["free", "logged"]
    assert got.rows["logged_cost_usd"] == [None, 0.5]
    assert got.summary["estimates"] == [{"reason": "logged cost that is higher", "rows": 1}]


def test_tokens_that_were_logged_for_another_model_make_an_estimate(bill):
    rows = [
        {"model": name, "usage": openai_usage()} for name in (SONNET, "gpt-4o-2024-08-06", "mine")
    ]
    rows[0]["usage"]["cost"] = 9
    got = bill(rows, model="gpt-4o")
    assert (got.costs, got.rows["estimated"]) == ([0.0035] * 3, [True, False, False])


def test_discounts_keep_tiers_and_match_snapshots(bill, tmp_path, caplog):
    path = tmp_path / "models.toml"
    out = tmp_path / "out"
    path.write_text('[providers.Anthropic]\ndiscount = "10%"\n[models.gpt-4o]\ndiscount = 0.5')
    names = [SONNET, f"global.anthropic.{SONNET}-v1:0", "gpt-4o-2024-05-13", "gpt-4o-mini"]
    rows = [{"model": name, "usage": openai_usage(300_000, 0)} for name in names]
    costs = [1.62, 0.9, 0.75, 0.045]
    assert bill(rows, models=path, out=out).costs == costs
    path.write_text('[providers.anthropic]\ndiscount = "50%"')
    assert bill(rows, models=path, out=out).costs == costs
    assert "--reprice" in caplog.text
    assert bill(rows, models=path, reprice=True, out=out).costs == [0.9, 0.9, 1.5, 0.045]
    for text in (
        "[models.gpt-4o]\ndiscount = 15",
        "[providers.nobody]\ndiscount = 0.1",
        "[models.house]\ndiscount = 0.1",
    ):
        path.write_text(text)
        with pytest.raises(tokmill.UsageError, match=r"models\.toml"):
            bill(rows, models=path)


def test_whole_conversations_against_the_window(bill):
    got = bill(
        [{"model": "gpt-4o", "messages": [*ASKED, REPLY]}],
        context_window=15,
        budget={"whole_over_context": 0},
    )
    assert got.rows["total_tokens"] == [19]
    assert got.rows["over_context"] == [False]
    assert got.rows["whole_over_context"] == [True]
    assert len(got.summary["over_budget"]) == 1


def test_limits_from_logged_tokens(bill):
    names = ("claude-haiku-4-5", "gemini-2.5-pro")
    got = bill([{"model": name, "usage": openai_usage(200_001)} for name in names])
    assert got.rows["remaining_tokens"] == [-1, 1_048_576 - 200_001]


def spent(time, dollars, team="red", model="gpt-4o"):
    """Return a row that costs so many dollars, at gpt-4o's rate for output."""
    usage = openai_usage(0, round(dollars * 100_000))
    return {"timestamp": time, "team": team, "model": model, "usage": usage}


DAILY = {"group_by": ["_time:day", "team"], "budget": {"cost_usd": 1}, "budget_per": "_time"}


def test_a_run_after_midnight_sees_yesterdays_overrun(bill):
    rows = [
        spent("2026-03-01T09:00", 7),
        spent("2026-03-02T15:00", 5),
        spent("2026-03-03T00:30", 0.01),
    ]
    (over,) = bill(rows, **DAILY).summary["over_budget"]
    assert (over["key"], over["value"]) == ({"_time:day": "2026-03-02"}, 5)


@pytest.mark.parametrize(
    "unknown",
    [{"usage": {"prompt_tokens": -1}}, {"model": "house", "provider": "ours"}, {"usage": "{"}],
)
def test_spend_that_is_unknown_fails_a_budget(bill, unknown):
    row = spent("2026-03-02T15:00", 0.01)
    assert not bill([row], **DAILY).summary["over_budget"]
    (over,) = bill([row, row | unknown], on_bad_row="skip", **DAILY).summary["over_budget"]
    assert over["unknown_rows"] == 1


def test_a_team_may_have_its_own_budget(tokmill_cli, tmp_path):
    rows = [spent("2026-03-02T15:00", 5, team) for team in ("red", "blue")]
    flags = "--group-by _time:day --group-by team --budget cost_usd=1 --budget-per team --json"
    own = ("--budget-for", "team=red", "cost_usd=6")
    ran = tokmill_cli("chat", write(tmp_path / "a.jsonl", rows), *flags.split(), *own)
    assert ran.status == 3
    assert [overrun["key"]["team"] for overrun in ran.summary["over_budget"]] == ["blue"]


def test_every_openai_model_with_a_price_has_a_counter():
    names = [key.removeprefix("openai/") for key in published_prices() if key.startswith("openai/")]
    assert len(names) > 50
    assert [name for name in names if not renderer_for(name, None, "billed")] == []


def chat_of_csv(tmp_path, *lines, **options):
    (tmp_path / "a.csv").write_text("\n".join(lines))
    return tokmill.chat(tmp_path / "a.csv", **options)


@pytest.mark.parametrize(
    ("cost", "logged", "estimates"),
    [("$0.25", 0.25, 0), ("0,25", 0.25, 0), ("0,25 USD", 0.25, 0), ("1,250", 0, 1), ("?", 0, 1)],
)
def test_a_logged_cost_as_a_spreadsheet_spells_it(tmp_path, cost, logged, estimates):
    result = chat_of_csv(tmp_path, "model;prompt_tokens;cost", f"gpt-4o;100000;{cost}")
    totals = result.summary["totals"]
    assert (totals["logged_cost_usd"], totals["estimated"]) == (logged, estimates)


@pytest.mark.parametrize("counts", [",100", "n/a,100", "1000,#REF!"])
def test_a_count_that_is_lost_is_a_bad_row(tmp_path, counts):
    with pytest.raises(tokmill.DataError, match=r"line 2: .*tokens"):
        chat_of_csv(tmp_path, "model,input_tokens,output_tokens", f"gpt-4o,{counts}")


# The second column makes the row a tool's, whose time must be a time.
@pytest.mark.parametrize(("column", "estimates"), [("timestamp", 0), ("request_created_at", 1)])
def test_a_time_that_is_lost_cannot_escape_a_period(tmp_path, column, estimates):
    lines = (f"model,prompt_tokens,{column}", "gpt-4o,10,01/02/2026")
    with pytest.raises(tokmill.DataError, match="--date-order"):
        chat_of_csv(tmp_path, *lines, group_by="_time:day")
    (day,) = chat_of_csv(tmp_path, *lines, date_order="dmy", group_by="_time:day").summary["days"]
    assert day["day"] == "2026-02-01"
    assert chat_of_csv(tmp_path, *lines).summary["totals"]["estimated"] == estimates


def test_the_summary_tells_what_bears_on_the_cost(bill, tokmill_cli, tmp_path):
    photo = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.jpg"}}]}]
    row = {"model": "gpt-4o", "messages": photo}
    got = bill([row, row | {"usage": openai_usage()}])
    assert got.summary["estimates"] == [{"reason": "image URL", "rows": 2}]
    assert got.summary["cost_estimates"] == [{"reason": "image URL", "rows": 1}]
    said = tokmill_cli("chat", tmp_path / "0.jsonl").stdout
    assert "Only the prompt is charged for 1 call" in said
    assert "The cost of 1 call is an estimate. The main reason is: image URL." in said


@pytest.mark.parametrize(("column", "is_advised"), [("_time", True), ("response_time", False)])
def test_only_grouping_by_time_asks_for_times(tokmill_cli, tmp_path, column, is_advised):
    row = {"model": "gpt-4o", "usage": openai_usage(), "response_time": "fast"}
    ran = tokmill_cli("chat", write(tmp_path / "a.jsonl", [row]), "--group-by", column)
    assert ran.status == 0
    assert ("No call has a time" in ran.stdout) == is_advised


def test_without_groups_the_csv_file_has_the_models(bill, tmp_path):
    bill([{"model": "gpt-4o", "usage": openai_usage()}], csv=tmp_path / "models.csv")
    (row,) = csv.DictReader((tmp_path / "models.csv").read_text("utf-8-sig").splitlines())
    assert (row["model"], row["cost_usd"]) == ("gpt-4o", "0.0035")


@pytest.mark.parametrize(
    ("lifetimes", "logged", "writes", "reasons"),
    [
        ({}, 0.042, 0.0375, []),
        ({}, 0.0645, 0.06, []),
        ({}, 0.05, 0.0455, []),
        ({}, 0.07, 0.0375, ["logged cost that is higher"]),
        ({"ephemeral_5m_input_tokens": 10_000}, 0.0645, 0.0375, ["logged cost that is higher"]),
    ],
)
def test_a_logged_cost_shows_how_long_cache_writes_last(bill, lifetimes, logged, writes, reasons):
    usage = claude_usage(cache_creation_input_tokens=10_000, cache_creation=lifetimes)
    got = bill([{"model": SONNET, "usage": usage, "cost": logged}])
    assert float(got.summary["cost_by_kind"]["cache_writes"]) == writes
    assert (got.costs, got.reasons) == ([pytest.approx(writes + 0.0045)], reasons)


@pytest.mark.filterwarnings("error")
def test_an_absurd_logged_cost_overflows_nothing(bill):
    assert bill([{"model": "gpt-4o", "usage": openai_usage(), "cost": 1e300}]).costs == [0.0035]
