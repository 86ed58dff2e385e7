import json

import pyarrow as pa
import pytest

import tokmill
from tests.tasks.cache.traffic import column, logged, said, words, written

SYSTEM = words(0, 1500)
TOOLS = [
    {"type": "function", "function": {"name": f"tool_{n}", "description": words(f"tool {n}", 80)}}
    for n in range(4)
]


def conversation(seed, turns, system=lambda turn: SYSTEM):
    history = []
    for turn in range(turns):
        history.append(said("user", words(f"{seed} {turn}", 60)))
        yield logged(seed + turn, "gpt-4o", said("system", system(turn)), *history)
        history.append(said("assistant", words(f"{seed} {turn} reply", 120)))


@pytest.mark.parametrize("policy", ["vllm", "openai"])
def test_causes_are_named_and_ranked(tmp_path, policy):
    def stamped(turn):
        return f"Support. The time is 2026-03-01T09:{10 + turn}:07. {SYSTEM}"

    *edited, last = conversation(100, 6)
    turns = last["request"]["messages"]
    edited.append(logged(110, "gpt-4o", turns[0], said("user", "Shorter."), *turns[2:]))
    asked = said("system", words(9, 1100)), said("user", "Hi")
    reordered = [logged(200, "gpt-4o", *asked, tools=tools) for tools in (TOOLS, TOOLS[::-1])]
    rows = [*conversation(0, 5, stamped), *edited, *reordered]
    rows = [row | {"model": "gpt-4.1"} for row in rows[:5]] + rows[5:]
    path = written(tmp_path / "a.jsonl", rows)
    summary = tokmill.cache(path, policy=policy).summary
    found = [(one["cause"], one["message"], one["requests"]) for one in summary["breakers"]]
    assert found == [("system text", 0, 4), ("tool order", None, 1), ("edited turn", 1, 1)]
    top = summary["breakers"][0]
    assert top["looks_like"] == "a date or a time"
    assert (top["lost_usd"] is None) == (policy == "vllm")
    assert "2026-03-01T09" not in json.dumps(summary, default=str)

    mended = written(tmp_path / "b.jsonl", conversation(0, 5, lambda _: stamped(0)))
    totals = [tokmill.cache(one, policy=policy, head=5).summary["totals"] for one in (path, mended)]
    gain = totals[1]["reusable_tokens"] - totals[0]["reusable_tokens"]
    assert top["lost_tokens"] == pytest.approx(gain, rel=0.01)

    excerpt = tokmill.cache(path, policy=policy, excerpts=True).summary["breakers"][0]["excerpt"]
    assert excerpt["shared"].endswith("T09:")
    assert excerpt["then"][2:].startswith(":07.")


def test_sound_traffic_has_no_break(tmp_path):
    rows = [row for seed in range(4) for row in conversation(100 * seed, 4)]
    assert tokmill.cache(written(tmp_path / "a.jsonl", rows)).summary["breakers"] == []


@pytest.mark.parametrize("body", [SYSTEM, "Be brief. " * 500])
def test_plain_prompts_can_break_at_their_first_token(body):
    prompts = [f"{n}00 asks: {body}" for n in range(1, 4)]
    result = tokmill.cache(pa.table({"text": prompts}), prompt_column="text")
    (found,) = result.summary["breakers"]
    assert (found["cause"], found["token"], found["requests"]) == ("prompt text", 0, 2)
    assert column(result, "lost_tokens")[1:] == pytest.approx([1500, 1500], rel=0.03)


def test_a_time_at_the_end_of_a_block_loses_the_block_only_where_breakpoints_are_needed(
    tokmill_cli, tmp_path
):
    def asking(n):
        system = said("system", f"{SYSTEM} It is now 09:{10 + n}:07.", "5m")
        return logged(n, "claude-sonnet-4-5", system, said("user", words(f"question {n}", 40)))

    path = written(tmp_path / "a.jsonl", map(asking, range(4)))
    summary = tokmill.cache(path, policy="anthropic").summary
    (top,) = summary["breakers"]
    assert (top["cause"], top["looks_like"]) == ("system text", "a date or a time")
    assert top["lost_tokens"] == top["lost_before_tokens"] == summary["totals"]["reusable_tokens"]
    assert top["lost_usd"] == pytest.approx(top["lost_tokens"] * 3e-6 * (1.25 - 0.1))
    shown = tokmill_cli("cache", path, "--policy", "anthropic").stdout
    assert "Start a new block before what varies" in " ".join(shown.split())
    assert tokmill.cache(path).summary["breakers"] == []


def test_one_place_in_the_system_text_is_one_break_behind_any_tools(tmp_path):
    rows = [
        logged(n, "claude-sonnet-4-5", said("system", f"It is 9:{10 + n}. {SYSTEM}"), tools=tools)
        for n, tools in enumerate([TOOLS[:1], TOOLS[:1], TOOLS, TOOLS, TOOLS])
    ]
    top = tokmill.cache(written(tmp_path / "a.jsonl", rows), policy="anthropic").summary
    assert (top["breakers"][0]["cause"], top["breakers"][0]["requests"]) == ("system text", 3)


@pytest.mark.parametrize("policy", ["vllm", "sglang", "openai", "anthropic"])
def test_the_misses_add_up(demo_data, policy):
    options = {"capacity": "8k"} if policy in ("vllm", "sglang") else {"time_column": "time"}
    result = tokmill.cache(demo_data / "agents.jsonl", policy=policy, **options)
    misses, totals = result.summary["misses"], result.summary["totals"]
    assert sum(misses.values()) == totals["uncached_tokens"]
    assert misses["broken"] == totals["lost_tokens"] > 0
    assert result.summary["breakers"][0]["looks_like"] == "a date or a time"
    assert all(row["cached_tokens"] <= row["reusable_tokens"] for row in result.rows.to_pylist())
    if "capacity" in options:
        unlimited = result.summary["unlimited_cached_tokens"]
        assert misses["evicted"] == unlimited - totals["cached_tokens"] > 0


def test_a_reply_that_comes_back_changed(tmp_path):
    asked, reply = said("user", "Hi"), words(1, 200)
    rows = [
        {"messages": [asked, said("assistant", f"Let me think. {reply}")]},
        {"messages": [asked, said("assistant", reply), asked, said("assistant", "Bye")]},
    ]
    result = tokmill.cache(written(tmp_path / "a.jsonl", rows))
    assert column(result, "broken_by") == [None, "edited reply"]
