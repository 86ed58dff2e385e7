"""These tests bill OpenRouter's activity and its records of generations."""

import pytest

import tokmill
from tests.calls.logs import WHEN

EXPORTED = {
    "generation_id": "gen-1",
    "created_at": "2026-11-09 10:01:12.844",
    "cost_total": "0.004",
    "byok_usage_inference": "0",
    "tokens_prompt": "1000",
    "tokens_completion": "100",
    "tokens_reasoning": "104",
    "tokens_cached": "800",
    "model_permaslug": "openai/gpt-4o",
}
GENERATION = {
    "id": "gen-1",
    "created_at": WHEN,
    "model": "openai/gpt-4o",
    "total_cost": 0.004,
    "usage": 0.004,
    "is_byok": False,
    "upstream_inference_cost": 0.003,
    "tokens_prompt": 1900,
    "native_tokens_prompt": 1000,
    "native_tokens_completion": 100,
}
DAY = {
    "date": "2026-11-09",
    "model": "openai/gpt-4o",
    "model_permaslug": "openai/gpt-4o",
    "endpoint_id": "e1",
    "usage": 0.004,
    "byok_usage_inference": 0,
    "requests": 2,
    "prompt_tokens": 1000,
    "completion_tokens": 100,
}


@pytest.mark.parametrize(
    ("record", "cost"),
    [
        (EXPORTED, 0.004),
        (EXPORTED | {"cost_web_search": "0.001", "cost_cache": "-0.001"}, 0.004),
        (EXPORTED | {"cost_total": "0"}, 0),
        (EXPORTED | {"cost_total": "0,0002", "byok_usage_inference": "0,004"}, 0.0042),
        (EXPORTED | {"cost_total": "0", "byok_usage_inference": "2.5"}, 2.5),
        (EXPORTED | {"cost_total": "", "variant": "free"}, 0),
        (GENERATION, 0.004),
        ({"data": GENERATION}, 0.004),
        ({"data": [GENERATION]}, 0.004),
        ({"data": GENERATION | {"is_byok": True}}, 0.007),
        (DAY, 0.004),
        ({"data": [DAY | {"byok_usage_inference": 0.5}]}, 0.504),
    ],
)
def test_the_charge_is_the_cost(bill, record, cost):
    billed = bill([record])
    assert (billed.costs, billed.reasons, billed.rows["_provider"]) == ([cost], [], ["openrouter"])
    tokens = (billed.totals["logged_prompt_tokens"], billed.totals["logged_completion_tokens"])
    assert tokens == (1000, 100)


def test_repeats(bill):
    assert float(bill([EXPORTED], [EXPORTED, {"data": GENERATION}]).cost) == 0.004
    later = DAY | {"usage": 0.009, "requests": 3, "prompt_tokens": 2000}
    assert float(bill([{"data": [later, DAY | {"endpoint_id": "e2"}]}], [DAY]).cost) == 0.013


def test_who_made_a_call(bill):
    rows = bill([EXPORTED | {"api_key_name": "search", "user": "ada"}]).rows
    assert (rows["_project"], rows["_user"]) == (["search"], ["ada"])


def test_a_cost_that_cannot_be_read_is_a_bad_row(bill):
    with pytest.raises(tokmill.DataError, match="#REF!"):
        bill([EXPORTED | {"cost_total": "#REF!"}])


def test_a_row_of_totals_is_not_charged_again(bill):
    totals = {"generation_id": "Total", "cost_total": "0.004", "tokens_prompt": "1000"}
    assert bill([EXPORTED, totals]).costs == [0.004, None]
