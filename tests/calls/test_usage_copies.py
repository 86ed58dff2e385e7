"""A provider's own usage and a library's copy of it make one block."""

import pytest

from tokmill.calls.call import Call
from tokmill.calls.usage import read_usages
from tokmill.calls.usage.copies import COPIES_DIFFER, read_both

CLAUDE = {
    "input_tokens": 100,
    "output_tokens": 50,
    "cache_read_input_tokens": 800,
    "cache_creation_input_tokens": 100,
    "cache_creation": {"ephemeral_1h_input_tokens": 100},
    "server_tool_use": {"web_search_requests": 2},
    "inference_geo": "us",
}
GEMINI = {
    "promptTokenCount": 1000,
    "candidatesTokenCount": 20,
    "thoughtsTokenCount": 30,
    "totalTokenCount": 1050,
}


def both(providers, librarys):
    call = Call()
    read_both(call, providers, librarys)
    read = read_usages([call.usage])
    assert not read.faults
    return call, read


def amounts(read):
    return (read.prompt[0], read.cache_read[0], read.cache_write[0], read.completion[0])


@pytest.mark.parametrize("stale", [{}, {"output_tokens": 1}])
@pytest.mark.parametrize(
    "copy",
    [
        {"input_tokens": 1000, "output_tokens": 50, "input_token_details": {"cache_read": 800}},
        {"inputTokens": 100, "outputTokens": 50, "totalTokens": 150, "cachedInputTokens": 800},
        {"prompt_tokens": 900, "completion_tokens": 50},
        '{"promptTokens": 0, "completionTokens": 50}',
    ],
)
def test_the_provider_knows_the_cache_and_the_library_the_last_output(stale, copy):
    call, read = both(CLAUDE | stale, copy)
    assert (amounts(read), call.reasons, read.unread) == ((1000, 800, 100, 50), (), [])
    assert (read.parts["cache_write_1h"][0], read.parts["web_searches"][0]) == (100, 2)
    assert read.figures.labels("inference_geo") == {"us": [0]}


@pytest.mark.parametrize(
    "own",
    [
        None,
        {"output_tokens": 50},
        {"input_tokens": 0, "output_tokens": 0},
        {"input_tokens": 200, "output_tokens": 50},
        {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050},
    ],
)
def test_the_library_fills_the_gaps(own):
    copy = {
        "input_tokens": 1000,
        "output_tokens": 50,
        "cache_read_tokens": 800,
        "reasoning_tokens": 30,
    }
    call, read = both(own, copy)
    assert (amounts(read), read.reasoning[0], call.reasons) == ((1000, 800, 0, 50), 30, ())


@pytest.mark.parametrize("output", [20, 50])
def test_a_copy_may_have_thoughts_inside_its_output_or_not(output):
    call, read = both(GEMINI, {"input_tokens": 1000, "output_tokens": output})
    assert (amounts(read), call.reasons) == ((1000, 0, 0, 50), ())


def test_iterations_that_the_library_added_in_count_once():
    steps = [{"type": "compaction", "input_tokens": 5000, "output_tokens": 300}]
    call, read = both(CLAUDE | {"iterations": steps}, {"inputTokens": 6000, "outputTokens": 350})
    assert (amounts(read), call.reasons) == ((1000, 800, 100, 50), ())
    assert call.usage["iterations"] == steps


@pytest.mark.parametrize("stale", [{}, {"output_tokens": 1}])
def test_unknown_keys_of_both_are_kept(stale):
    copy = {"input_tokens": 1000, "output_tokens": 50, "more": {"new_tokens": 5}}
    _, read = both(CLAUDE | stale | {"odd_tokens": 7}, copy)
    assert {column.path for column in read.unread} == {"odd_tokens", "more.new_tokens"}


@pytest.mark.parametrize(
    ("copy", "expected"),
    [
        ({"input_tokens": 3000, "output_tokens": 150}, (3000, 0, 0, 150)),
        ({"input_tokens": 700, "output_tokens": 50}, (1000, 0, 0, 50)),
        ({"input_tokens": 1000, "output_tokens": 900}, (1000, 0, 0, 900)),
    ],
)
def test_of_two_that_differ_the_larger_is_an_estimate(copy, expected):
    call, read = both(GEMINI, copy)
    assert (amounts(read), call.reasons) == (expected, (COPIES_DIFFER,))


def test_only_the_provider_states_a_charge():
    call, read = both(GEMINI, {"input_tokens": 1000, "cost": 0.5})
    assert call.tool_cost == 0.5
    assert not read.stated_cost[0] > 0
