"""These tests bill LangChain's messages and LangSmith's runs."""

import pytest

from tests.calls.records import COST, LANGCHAIN_USAGE, SONNET, langsmith_run
from tokmill.calls.usage.copies import COPIES_DIFFER


def message(model=SONNET, usage=LANGCHAIN_USAGE, content="Nile", **metadata):
    metadata = {"model_name": model, **metadata}
    return {
        "type": "ai",
        "content": content,
        "response_metadata": metadata,
        "usage_metadata": usage,
    }


def counts(prompt=1000, completion=100, **more):
    return {"input_tokens": prompt, "output_tokens": completion, **more}


def test_the_providers_usage_has_the_fees_and_the_lifetimes(bill):
    own = counts(
        200,
        cache_creation_input_tokens=800,
        cache_creation={"ephemeral_1h_input_tokens": 800},
        server_tool_use={"web_search_requests": 2},
    )
    reply = message(usage=counts(input_token_details={"cache_creation": 800}))
    reply["response_metadata"]["usage"] = own
    billed = bill([reply])
    assert (billed.costs, billed.reasons) == ([0.0269], [])


def test_bedrocks_fresh_tokens_under_openais_name(bill):
    own = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    reply = message(usage=counts(1800, input_token_details={"cache_read": 800}))
    reply["additional_kwargs"] = {"usage": own | {"cache_read_input_tokens": 800}}
    billed = bill([reply])
    assert (billed.costs, billed.reasons) == ([0.00474], [])


def test_a_reply_from_langchains_cache_is_free(bill):
    cached = message(usage=LANGCHAIN_USAGE | {"total_cost": 0})
    with_own_cost = message(usage=LANGCHAIN_USAGE | {"total_cost": COST})
    billed = bill([cached, with_own_cost])
    assert (billed.costs, billed.reasons) == ([0, COST], [])


def test_details_that_are_named_for_a_tier(bill):
    details = {"flex": 200, "flex_cache_read": 800}
    billed = bill([message("gpt-5", counts(input_token_details=details))])
    assert (billed.costs, billed.reasons) == ([0.000675], [])


def test_a_stream_repeats_the_names_in_its_chunks(bill):
    billed = bill([message("gpt-5gpt-5", counts(), service_tier="flexflex")])
    assert (billed.costs, billed.reasons) == ([0.001125], [])


@pytest.mark.parametrize(
    ("reply", "cost", "words"),
    [
        (message("gpt-5", counts(), [{"type": "web_search_call"}]), 0.01225, None),
        (message(content=[{"type": "server_tool_use", "name": "web_search"}]), 0.01234, "searches"),
        (message(content=[{"type": "compaction"}]), COST, "compaction"),
        (message("gemini-2.5-flash-image", counts(1000, 1000)), 0.0028, "images"),
        (message(usage=counts(0)), 0.0015, "no input"),
        (message(content=[{"citations": [{"type": "web_search_result_location"}]}]), COST, "fee"),
        (message("openai/gpt-5", counts(), model_provider="openai"), 0.00225, "gateway"),
    ],
)
def test_what_the_copy_drops_is_charged_or_marked(bill, reply, cost, words):
    billed = bill([reply])
    assert billed.costs == [cost]
    assert [words in reason for reason in billed.reasons] == ([True] if words else [])


def test_a_reply_without_usage_is_unpriced(bill):
    assert bill([message(usage=None)]).totals["unpriced_rows"] == 1


def chain(run_id, parent, calls):
    """Return a run that sums so many of the usual calls."""
    return langsmith_run(run_id, "chain", parent) | {
        "prompt_tokens": 1000 * calls,
        "completion_tokens": 100 * calls,
        "total_tokens": 1100 * calls,
        "prompt_token_details": {"cache_read": 800 * calls},
        "total_cost": COST * calls,
    }


@pytest.mark.parametrize("logged_calls", [0, 1, 3])
@pytest.mark.parametrize("has_root", [False, True])
def test_the_topmost_run_is_charged_for_what_its_calls_lack(bill, logged_calls, has_root):
    chains = [chain("step", "root", 3), chain("inner", "step", 3)]
    if has_root:
        chains.append(chain("root", None, 3))
    calls = [langsmith_run(f"call {n}", "llm", "inner") for n in range(logged_calls)]
    billed = bill(chains + calls[:1], calls[1:] + chains)
    assert float(billed.cost) == pytest.approx(3 * COST)
    assert bool(billed.reasons) == (logged_calls < 3)


def with_reply(run, reply):
    return run | {"outputs": {"generations": [[{"message": reply}]]}}


def test_a_root_does_not_charge_for_a_cached_reply(bill):
    cached = message(usage=LANGCHAIN_USAGE | {"total_cost": 0})
    runs = [
        chain("root", None, 2),
        langsmith_run("a", "llm", "root"),
        with_reply(langsmith_run("b", "llm", "root"), cached),
    ]
    assert float(bill(runs).cost) == COST


def test_a_wrapped_call_that_langsmith_adds_twice_counts_once(bill):
    wrapper = with_reply(chain("a", "root", 2) | {"run_type": "llm"}, message())
    billed = bill([chain("root", None, 2), wrapper, langsmith_run("b", "llm", "a")])
    assert (float(billed.cost), billed.reasons) == (COST, [])


def test_a_tools_own_fee_is_charged_once(bill):
    fee = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0, "total_cost": 0.5}
    fee["prompt_token_details"] = None
    runs = [
        chain("root", None, 1) | {"total_cost": 0.5 + COST},
        langsmith_run("call", "llm", "root"),
        langsmith_run("step", "chain", "root") | fee,
        langsmith_run("search", "tool", "step") | fee,
    ]
    assert float(bill(runs).cost) == 0.5 + COST


def test_a_runs_columns_are_held_to_its_reply(bill):
    run = with_reply(langsmith_run("a", "llm"), message(usage=counts(700)))
    billed = bill([run])
    assert (billed.costs, billed.reasons) == ([COST], [COPIES_DIFFER])


def test_a_request_shows_what_the_usage_lacks(bill):
    block = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    run = langsmith_run(
        "a",
        "llm",
        inputs={"messages": [{"role": "user", "content": [block]}]},
        prompt_token_details={"cache_creation": 800},
    )
    assert bill([run]).reasons == ["cache write that may last an hour"]
