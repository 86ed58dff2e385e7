"""These tests bill providers' usage reports."""

import pytest

import tokmill
from tests.calls.logs import (
    WHEN,
)
from tests.calls.records import (
    COST,
    REPORT_RESULT,
    SONNET,
)


def test_a_sum_has_the_long_context_rate_only_if_it_says_so(bill):
    day = REPORT_RESULT | {
        "uncached_input_tokens": 40_000_000,
        "cache_read_input_tokens": 0,
        "output_tokens": 0,
    }
    results = [day, day | {"context_window": "200k-1M"}]
    billed = bill([{"data": [{"starting_at": WHEN, "results": results}]}])
    assert (billed.costs, billed.rows["over_context"]) == ([120, 240], [None, None])
    row = {"model": SONNET, "input_tokens": 40_000_000}
    billed = bill(
        [row, row | {"requests": 900, "input_tokens": 300_000}, row | {"input_tokens": 300_000}]
    )
    assert (billed.costs, billed.rows["estimated"]) == ([120, 0.9, 1.8], [False, False, True])


def test_openais_reports(bill):
    result = {
        "object": "organization.usage.completions.result",
        "model": "gpt-realtime",
        "batch": False,
    }
    result |= {
        "input_tokens": 3 * 10**9,
        "input_cached_tokens": 10**9,
        "input_cached_audio_tokens": 10**9,
    }
    result |= {"input_audio_tokens": 10**9, "input_text_tokens": 10**9, "num_model_requests": 9}
    billed = bill(
        [{"data": [{"start_time": 1794268800, "results": [result, {"amount": {"value": 0.5}}]}]}]
    )
    assert (billed.costs, billed.reasons) == ([36_400, 0.5], [])


def test_a_report_with_its_numbers_as_text(bill):
    result = REPORT_RESULT | {"uncached_input_tokens": "200", "cache_read_input_tokens": "800"}
    result |= {"output_tokens": "100"}
    assert bill([{"starting_at": WHEN, "results": [result]}]).costs == [COST]


BUCKET = "1794268800,1794355200,2026-11-10T00:00:00,2026-11-11T00:00:00"
OPENAI_TABLE = "start_time,end_time,start_time_iso,end_time_iso,model"
CONSOLE = "usage_date_utc,model_version,usage_type,context_window"


@pytest.mark.parametrize(
    ("lines", "costs", "estimates"),
    [
        (
            [
                f"{OPENAI_TABLE},batch,api_source,input_tokens,input_cached_tokens,output_tokens",
                f"{BUCKET},gpt-4o,False,a,1000.0,800.0,100.0",
                f"{BUCKET},gpt-4o,False,b,1000.0,800.0,100.0",
                f"{BUCKET},gpt-4o,TRUE,a,1000.0,0.0,100.0",
                f"{BUCKET},,,,,,",
            ],
            [0.0025, 0.0025, 0.00175, None],
            0,
        ),
        ([f"{OPENAI_TABLE},amount_value,amount_currency", f"{BUCKET},,1.25,usd"], [1.25], 0),
        ([f"{OPENAI_TABLE},input_tokens,new_tokens", f"{BUCKET},gpt-4o,1000,5"], [0.0025], 1),
        (
            [
                f"{CONSOLE},usage_input_tokens_no_cache,usage_input_tokens_cache_write_1h",
                f"2026-11-10,{SONNET},standard,≤ 200k,1000000,1000",
                f"2026-11-10,{SONNET},batch,≤ 200k,1000000,0",
                f"2026-11-10,{SONNET},standard,200k - 1M,1000000,0",
            ],
            [3.006, 1.5, 6],
            0,
        ),
        ([f"{CONSOLE},cost_usd", "2026-11-10,Claude Opus 4.6,message,≤ 200k,1.50"], [1.5], 0),
    ],
)
def test_the_tables_that_dashboards_export(tmp_path, lines, costs, estimates):
    (tmp_path / "a.csv").write_text("\n".join(lines), "utf-8")
    billed = tokmill.chat(tmp_path / "a.csv")
    assert [cost and float(cost) for cost in billed.rows["cost_usd"].to_pylist()] == costs
    assert billed.summary["days"][0]["day"] == WHEN[:10]
    assert billed.summary["totals"]["estimated"] == estimates


def test_what_has_no_rate_is_unpriced(bill):
    stores = {"object": "organization.usage.vector_stores.result", "usage_bytes": 1024}
    sessions = {"object": "organization.usage.code_interpreter_sessions.result", "num_sessions": 2}
    billed = bill([{"data": [{"start_time": 1794268800, "results": [stores, sessions]}]}])
    assert (billed.cost, billed.totals["unpriced_rows"] >= 2) == (0, True)


def test_counts_beside_a_charge_are_not_dropped(bill):
    result = {"amount": {"value": 0.5}, "input_tokens": 10**9}
    billed = bill([{"data": [{"start_time": 1794268800, "results": [result]}]}])
    assert billed.reasons == ["unread figure: data.results.input_tokens"]
