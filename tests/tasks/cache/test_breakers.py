import json

import pyarrow as pa
import pytest

import tokmill
from tests.files import write_jsonl
from tests.tasks.cache.small_logs import column, logged_call, message, words

SONNET = "claude-sonnet-4-5"
SYSTEM = words(0, 1500)
TOOLS = [
    {"type": "function", "function": {"name": f"tool_{n}", "description": words(f"tool {n}", 80)}}
    for n in range(4)
]


def conversation(seed, turns, system_of_turn=lambda turn: SYSTEM):
    """Return a call for each turn of a conversation."""
    calls = []
    history = []
    for turn in range(turns):
        system = message("system", system_of_turn(turn))
        history.append(message("user", words(f"{seed} {turn}", 60)))
        calls.append(logged_call(seed + turn, "gpt-4o", system, *history))
        history.append(message("assistant", words(f"{seed} {turn} reply", 120)))
    return calls


def system_with_time(turn):
    return f"Support. The time is 2026-03-01T09:{10 + turn}:07. {SYSTEM}"


def calls_with_an_edited_turn():
    *calls, last_call = conversation(100, 6)
    system, _first_question, *later_turns = last_call["request"]["messages"]
    return [*calls, logged_call(110, "gpt-4o", system, message("user", "Shorter."), *later_turns)]


def calls_with_reordered_tools():
    messages = [message("system", words(9, 1100)), message("user", "Hi")]
    return [logged_call(200, "gpt-4o", *messages, tools=tools) for tools in (TOOLS, TOOLS[::-1])]


@pytest.fixture
def log_with_three_causes(tmp_path):
    """The first five calls have a time in their system text, and a cache of their own."""
    with_times = [call | {"model": "gpt-4.1"} for call in conversation(0, 5, system_with_time)]
    rows = [*with_times, *calls_with_an_edited_turn(), *calls_with_reordered_tools()]
    return write_jsonl(tmp_path / "broken.jsonl", rows)


@pytest.mark.parametrize("policy", ["vllm", "openai"])
def test_causes_are_named_and_ranked(log_with_three_causes, policy):
    breakers = tokmill.cache(log_with_three_causes, policy=policy).summary["breakers"]
    found = [(breaker["cause"], breaker["message"], breaker["requests"]) for breaker in breakers]
    assert found == [("system text", 0, 4), ("tool order", None, 1), ("edited turn", 1, 1)]
    assert breakers[0]["looks_like"] == "a date or a time"
    assert (breakers[0]["lost_usd"] is None) == (policy == "vllm")


@pytest.mark.parametrize("policy", ["vllm", "openai"])
def test_a_break_loses_what_mending_it_gains(log_with_three_causes, tmp_path, policy):
    calls_with_one_time = conversation(0, 5, lambda turn: system_with_time(0))
    mended_log = write_jsonl(tmp_path / "mended.jsonl", calls_with_one_time)
    mended = tokmill.cache(mended_log, policy=policy).summary["totals"]
    broken = tokmill.cache(log_with_three_causes, policy=policy, head=5).summary["totals"]
    gain = mended["reusable_tokens"] - broken["reusable_tokens"]

    largest = tokmill.cache(log_with_three_causes, policy=policy).summary["breakers"][0]
    assert largest["lost_tokens"] == pytest.approx(gain, rel=0.01)


@pytest.mark.parametrize("policy", ["vllm", "openai"])
def test_prompts_are_quoted_only_on_request(log_with_three_causes, policy):
    summary = tokmill.cache(log_with_three_causes, policy=policy).summary
    assert "2026-03-01T09" not in json.dumps(summary, default=str)

    summary = tokmill.cache(log_with_three_causes, policy=policy, excerpts=True).summary
    excerpt = summary["breakers"][0]["excerpt"]
    assert excerpt["shared"].endswith("T09:")
    after_minutes = excerpt["then"][2:]
    assert after_minutes.startswith(":07.")


def test_sound_traffic_has_no_break(tmp_path):
    rows = [row for seed in range(4) for row in conversation(100 * seed, 4)]
    assert tokmill.cache(write_jsonl(tmp_path / "a.jsonl", rows)).summary["breakers"] == []


@pytest.mark.parametrize("body", [SYSTEM, "Be brief. " * 500], ids=["varied", "periodic"])
def test_plain_prompts_can_break_at_their_first_token(body):
    prompts = [f"{n}00 asks: {body}" for n in range(1, 4)]
    result = tokmill.cache(pa.table({"text": prompts}), prompt_column="text")
    (breaker,) = result.summary["breakers"]
    assert (breaker["cause"], breaker["token"], breaker["requests"]) == ("prompt text", 0, 2)
    assert column(result, "lost_tokens")[1:] == pytest.approx([1500, 1500], rel=0.03)


def test_a_time_at_the_end_of_a_block_loses_the_block_only_where_breakpoints_are_needed(
    tokmill_cli, tmp_path
):
    rows = []
    for second in range(4):
        system = message("system", f"{SYSTEM} It is now 09:{10 + second}:07.", "5m")
        question = message("user", words(f"question {second}", 40))
        rows.append(logged_call(second, SONNET, system, question))
    path = write_jsonl(tmp_path / "a.jsonl", rows)

    summary = tokmill.cache(path, policy="anthropic").summary
    (breaker,) = summary["breakers"]
    assert (breaker["cause"], breaker["looks_like"]) == ("system text", "a date or a time")
    assert breaker["lost_tokens"] == breaker["lost_before_tokens"]
    assert breaker["lost_tokens"] == summary["totals"]["reusable_tokens"]
    write_less_read = 3e-6 * (1.25 - 0.1)  # in dollars for a token
    assert breaker["lost_usd"] == pytest.approx(breaker["lost_tokens"] * write_less_read)
    shown = tokmill_cli("cache", path, "--policy", "anthropic").stdout
    assert "Start a new block before what varies" in " ".join(shown.split())

    assert tokmill.cache(path, policy="vllm").summary["breakers"] == []


def test_one_place_in_the_system_text_is_one_break_behind_any_tools(tmp_path):
    rows = []
    for second, tools in enumerate([TOOLS[:1], TOOLS[:1], TOOLS, TOOLS, TOOLS]):
        system = message("system", f"It is 9:{10 + second}. {SYSTEM}")
        rows.append(logged_call(second, SONNET, system, tools=tools))
    summary = tokmill.cache(write_jsonl(tmp_path / "a.jsonl", rows), policy="anthropic").summary
    largest = summary["breakers"][0]
    assert (largest["cause"], largest["requests"]) == ("system text", 3)


@pytest.mark.parametrize("policy", ["vllm", "sglang", "openai", "anthropic"])
def test_the_misses_add_up(demo_data, policy):
    is_self_hosted = policy in ("vllm", "sglang")
    options = {"capacity": "8k"} if is_self_hosted else {"time_column": "time"}
    result = tokmill.cache(demo_data / "agents.jsonl", policy=policy, **options)
    misses = result.summary["misses"]
    totals = result.summary["totals"]
    assert sum(misses.values()) == totals["uncached_tokens"]
    assert misses["broken"] == totals["lost_tokens"] > 0
    assert result.summary["breakers"][0]["looks_like"] == "a date or a time"
    assert all(row["cached_tokens"] <= row["reusable_tokens"] for row in result.rows.to_pylist())
    if is_self_hosted:
        unlimited = result.summary["unlimited_cached_tokens"]
        assert misses["evicted"] == unlimited - totals["cached_tokens"] > 0


def test_a_reply_that_comes_back_changed(tmp_path):
    question = message("user", "Hi")
    reply = words(1, 200)
    as_generated = message("assistant", f"Let me think. {reply}")
    as_sent_back = message("assistant", reply)
    rows = [
        {"messages": [question, as_generated]},
        {"messages": [question, as_sent_back, question, message("assistant", "Bye")]},
    ]
    result = tokmill.cache(write_jsonl(tmp_path / "a.jsonl", rows))
    assert column(result, "broken_by") == [None, "edited reply"]
