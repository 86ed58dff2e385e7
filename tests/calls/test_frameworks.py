"""These tests bill the exports of gateways and frameworks."""

import pytest

from tests.calls.logs import (
    ASKED,
)
from tests.calls.records import (
    ANTHROPIC_USAGE,
    BEDROCK,
    COST,
    HELICONE,
    LANGCHAIN_USAGE,
    LANGFUSE,
    LITELLM,
    SONNET,
    langsmith_run,
)


def test_a_langsmith_root_counts_only_without_its_runs(bill):
    root = langsmith_run("root", "chain", total_cost=0.5)
    assert (
        float(
            bill(
                [root, langsmith_run("step", "chain", "root")], [langsmith_run("a", "llm", "step")]
            ).cost
        )
        == COST
    )
    alone = bill([root])
    assert (alone.costs, alone.reasons) == ([0.5], ["cost as the log works it out"])


def test_langchains_messages_are_counted(bill):
    def dumped(**fields):
        return {"lc": 1, "type": "constructor", "kwargs": fields}

    reply = dumped(
        type="ai",
        content="Nile",
        usage_metadata=LANGCHAIN_USAGE,
        response_metadata={"model_name": SONNET},
    )
    assert bill([reply]).costs == bill([reply["kwargs"]]).costs == [COST]
    inputs = {"messages": [[dumped(type="human", content=ASKED[0]["content"])]]}
    traced = langsmith_run(
        "a", "llm", inputs=inputs, extra={"metadata": {"ls_model_name": "gpt-4o"}}
    )
    assert bill([traced]).rows["prompt_tokens"] == [11]


@pytest.mark.parametrize(
    "record",
    [
        LITELLM | {"response_cost": 0, "cache_hit": True},
        LITELLM | {"request_id": "a", "spend": 0, "cache_hit": "None", "status": "failure"},
        HELICONE | {"cache_reference_id": "b"},
        HELICONE | {"response_status": 429},
        LANGFUSE | {"usageDetails": {}, "level": "ERROR"},
        BEDROCK | {"errorCode": "ThrottlingException"},
        {"custom_id": "1", "result": {"type": "expired"}},
        {"custom_id": "1", "response": {"status_code": 400, "body": {}}},
    ],
)
def test_failures_and_a_gateways_cache_hits_are_free(bill, record):
    billed = bill([record])
    assert (billed.rows["cost_basis"], billed.totals["logged_prompt_tokens"]) == (["free"], 0)


def test_a_tools_cost_is_used_only_where_there_is_no_price(bill):
    rows = [
        LITELLM | {"response_cost": 1},
        *(LITELLM | {"response_cost": c, "model": "house"} for c in (1, 0)),
    ]
    billed = bill(rows)
    assert (billed.costs, billed.rows["estimated"]) == ([COST, 1, None], [True, True, False])
    (differing,) = billed.summary["cost_differences"]
    assert differing["model"] == SONNET
    assert differing["logged_cost_usd"] == 1
    assert float(differing["table_cost_usd"]) == COST


def test_langfuses_wrappers_are_no_calls(bill):
    usage = {"usageDetails": {"input": 200, "input_cached_tokens": 800, "output": 100}}
    chain = [
        LANGFUSE | {"id": "a", "usageDetails": {}},
        LANGFUSE | {"id": "b", "parentObservationId": "a", "usageDetails": {}},
        LANGFUSE | {"id": "c", "parentObservationId": "b"} | usage,
        LANGFUSE | {"id": "d", "parentObservationId": "c"} | usage,
    ]
    assert bill(chain).costs == [None, None, None, COST]


def test_litellms_margin_is_no_part_of_the_bill(bill):
    breakdown = {"original_cost": COST, "margin_total_amount": 1, "total_cost": COST + 1}
    billed = bill([LITELLM | {"response_cost": COST + 1, "cost_breakdown": breakdown}])
    assert (billed.costs, billed.reasons) == ([COST], [])


def test_litellms_breakdown_has_the_tier_and_fees_that_no_usage_shows(bill):
    breakdown = {"service_tier": "flex", "guardrail_cost": 0.000001}
    billed = bill(
        [
            LITELLM
            | {"model": "gpt-5", "custom_llm_provider": "openai"}
            | {"response_cost": 0.000676, "cost_breakdown": breakdown}
        ]
    )
    assert billed.costs == [0.000675]
    assert billed.reasons == ["unread figure: cost_breakdown.guardrail_cost"]


FIRST_EVENT = {"type": "message", "content": [], "usage": ANTHROPIC_USAGE | {"output_tokens": 1}}


@pytest.mark.parametrize(
    "record",
    [
        HELICONE | {"response_body": FIRST_EVENT},
        BEDROCK | {"output": {"outputTokenCount": 100, "outputBodyJson": FIRST_EVENT}},
    ],
)
def test_a_records_counts_complete_the_usage_in_its_body(bill, record):
    billed = bill([record])
    assert (billed.costs, billed.reasons) == ([COST], [])
