"""These tests bill Langfuse's observations and traces."""

import json

import pytest

from tests.calls.records import COST, LANGFUSE, LANGFUSE_USAGE


def summed(**details):
    """Add the total that Langfuse works out where it is given none."""
    return details | {"total": sum(details.values())}


@pytest.mark.parametrize(
    ("details", "amounts"),
    [
        (summed(input=200, input_cached_tokens=800, output=100), (1000, 800, 0, 100)),
        (summed(input=200, cache_read_input_tokens=800, output=100), (1000, 800, 0, 100)),
        (
            summed(input=200, input_cache_creation=300, input_cache_creation_1h=500, output=100),
            (1000, 0, 800, 100),
        ),
        (
            {"input": 0, "input_cache_creation": 800, "input_ephemeral_5m_input_tokens": 800}
            | {"output": 100, "total": 1100},
            (1000, 0, 800, 100),
        ),
        (
            {"input": 1000, "prompt_details.cache_read": 800, "output": 100, "total": 1100},
            (1000, 800, 0, 100),
        ),
        (
            {"input": 200, "input_cached_tokens": 800, "output": 100, "total": 300},
            (1000, 800, 0, 100),
        ),
        (
            summed(input=1000, output=100, text_prompt_tokens=1000, thoughts_tokens=70),
            (1000, 0, 0, 100),
        ),
        (
            summed(input=200, input_cached_tokens=800, output=100, input_tokens=200),
            (1000, 800, 0, 100),
        ),
        (
            {"input": 0, "input_modality_1": 1000, "output": 0, "output_modality_1": 30}
            | {"thoughts_token_count": 70, "total": 1100},
            (1000, 0, 0, 100),
        ),
        (summed(prompt_tokens=1000, completion_tokens=100, total_tokens=1100), (1000, 0, 0, 100)),
    ],
)
def test_each_detail_counts_once(bill, details, amounts):
    billed = bill([LANGFUSE | {"usageDetails": details}])
    names = ("logged_prompt", "cached", "cache_write", "logged_completion")
    assert tuple(billed.totals[f"{name}_tokens"] for name in names) == amounts
    assert billed.reasons == []


@pytest.mark.parametrize(
    ("tier", "left", "cost"),
    [("flex", 0, 0.000675), ("priority", 1, 0.0027), ("priority", 0, 0.0027)],
)
def test_a_tiers_counts_may_be_taken_out_or_not(bill, tier, left, cost):
    details = {"input": 1000 if left else 0, "output": 100 if left else 0, "total": 1100}
    details |= {f"input_{tier}": 200, f"input_{tier}_cache_read": 800}
    details |= {f"output_{tier}": 60, f"output_{tier}_reasoning": 40}
    billed = bill([LANGFUSE | {"model": "gpt-5", "usageDetails": details}])
    assert (billed.costs, billed.reasons) == ([cost], [])


SPAN = {"attributes": {"gen_ai.usage.input_tokens": "2000"}, "scope": {"name": "other"}}


@pytest.mark.parametrize(
    ("details", "more", "words"),
    [
        (summed(input=10, output=100, reasoning_tokens=40), {}, "may be beside"),
        (summed(input=10, output=100, odd=40), {}, "odd"),
        (summed(input=10, output=100), {"providedUsageDetails": {}}, "counted itself"),
        (summed(input=2000, output=100), {"metadata": SPAN}, "no figure for the cache"),
        (summed(input=10, output=100), {"type": "SPAN"}, "may repeat"),
    ],
)
def test_a_doubt_is_marked(bill, details, more, words):
    (reason,) = bill([LANGFUSE | {"usageDetails": details} | more]).reasons
    assert words in reason


def observation(name, kind, parent=None, calls=1):
    details = {key: count * calls for key, count in LANGFUSE_USAGE.items()}
    ids = {"id": name, "traceId": "t", "parentObservationId": parent}
    return LANGFUSE | ids | {"type": kind, "usageDetails": details, "totalCost": COST * calls}


@pytest.mark.parametrize("logged_calls", [0, 1, 3])
def test_an_agent_is_charged_for_what_its_calls_lack(bill, logged_calls):
    rows = [observation("outer", "AGENT", calls=3), observation("inner", "AGENT", "outer", 2)]
    rows.append(observation("step", "SPAN", "inner", 0))
    rows += [observation(f"call {n}", "GENERATION", "step") for n in range(logged_calls)]
    assert float(bill(rows).cost) == pytest.approx(3 * COST)


def test_a_tools_usage_is_not_that_of_the_calls_beside_it(bill):
    billed = bill([observation("a", "TOOL", "root"), observation("b", "GENERATION", "root")])
    assert (billed.costs, billed.reasons) == ([COST, COST], [])


@pytest.mark.parametrize("logged_calls", [0, 1, 2])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_trace_is_charged_for_what_its_observations_lack(bill, logged_calls, is_nested):
    trace = {"id": "t", "htmlPath": "/t", "totalCost": 2 * COST}
    calls = [observation(f"call {n}", "GENERATION") for n in range(logged_calls)]
    billed = bill([trace | {"observations": calls}] if is_nested else [trace, *calls])
    assert float(billed.cost) == pytest.approx(2 * COST)
    assert bool(billed.reasons) == (logged_calls < 2)


def test_the_providers_usage_replaces_langfuses_own_count(bill):
    usage = {"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 100}
    row = LANGFUSE | {"usageDetails": summed(input=5000, output=9), "providedUsageDetails": {}}
    billed = bill([row | {"output": {"role": "assistant", "content": "Nile", "usage": usage}}])
    assert (billed.costs, billed.reasons) == ([COST], [])


def test_an_exported_trace_only_repeats_its_observations(bill):
    reply = {"type": "ai", "usage_metadata": {"input_tokens": 1000}}
    trace = {"id": "t", "timestamp": LANGFUSE["startTime"], "bookmarked": False, "public": False}
    trace |= {"output": {"messages": [reply]}, "metadata": SPAN}
    billed = bill([trace], [observation("a", "GENERATION")])
    assert (billed.costs, billed.reasons) == ([None, COST], [])


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_a_step_is_passed_over_only_if_it_has_no_usage(bill, form):
    rows = [
        LANGFUSE | {"id": str(number), "type": "TOOL", "usageDetails": form(details)}
        for number, details in enumerate([{}, {"input": 0}, LANGFUSE_USAGE])
    ]
    assert bill(rows).costs == [None, None, COST]
