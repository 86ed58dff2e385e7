from decimal import Decimal

import pyarrow as pa
import pytest

import tokmill
from tests.tasks.cache.traffic import column, logged, said, words, written

SONNET = "claude-sonnet-4-5"
SYSTEM = words(0, 1996)  # 2,000 tokens with its frame


@pytest.fixture
def replay(tmp_path):
    def run(policy, rows, **options):
        path = written(tmp_path / "log.jsonl", rows)
        return tokmill.cache(path, policy=policy, time_column="at", **options)

    return run


def asking(second, model, ttl=None, system=SYSTEM, **body):
    """The prompt has 100 tokens after the system's."""
    question = said("user", f"{second % 997} {words(second, 92)}")
    return logged(second, model, said("system", system, ttl), question, **body)


def test_openai_serves_steps_of_128_from_1024_until_they_expire(replay):
    rows = [asking(second, "gpt-4o") for second in (0, 3000, 90_000)]
    rows += [asking(s, "gpt-4.1", prompt_cache_retention="in_memory") for s in (0, 500, 1200)]
    rows += [asking(second, "gpt-4o-mini", system=words(0, 1000)) for second in (0, 1)]
    rows += [asking(second, "gpt-4-0613") for second in (0, 1)]
    result = replay("openai", rows)
    assert column(result, "cached_tokens") == [0, 1920, 0, 0, 1920, 0, 0, 0, 0, 0]
    assert result.summary["misses"]["expired"] == 2 * 1920
    assert not result.summary["totals"]["estimated"]
    assert column(result, "no_cache_cost_usd")[1] == Decimal("2.5e-6") * 2100
    assert column(result, "saved_usd")[1] == Decimal("1.25e-6") * 1920
    assert column(replay("openai", rows[:2], ttl="10m"), "cached_tokens") == [0, 0]


def test_later_openai_models_read_only_at_breakpoints(replay):
    first = asking(0, "gpt-5.6")
    turns = [*first["request"]["messages"], said("assistant", "Yes"), said("user", "Go on")]
    rows = [first, asking(1, "gpt-5.6"), logged(2, "gpt-5.6", *turns)]
    result = replay("openai", [*rows, logged(1900, "gpt-5.6", *turns)])
    assert column(result, "cached_tokens") == pytest.approx([0, 0, 2097, 0], abs=1)
    assert column(result, "cache_write_tokens")[0] == pytest.approx(2097, abs=1)

    part = {"type": "text", "text": SYSTEM, "prompt_cache_breakpoint": {"mode": "explicit"}}
    system, options = {"role": "system", "content": [part]}, {"mode": "explicit"}
    rows = [
        logged(0, "gpt-5.6", system, said("user", q), prompt_cache_options=options) for q in "ab"
    ]
    assert column(replay("openai", rows), "cached_tokens") == pytest.approx([0, 2000], abs=1)


def test_anthropic_charges_for_writes_and_a_read_keeps_an_entry_alive(replay):
    result = replay("anthropic", [asking(second, SONNET, "5m") for second in (0, 200, 400, 800)])
    assert column(result, "cached_tokens") == [0, 2000, 2000, 0]
    assert column(result, "cache_write_tokens") == [2000, 0, 0, 2000]
    rate = Decimal("3e-6")
    assert column(result, "prompt_cost_usd")[:2] == [rate * (2500 + 100), rate * (200 + 100)]
    result = replay("anthropic", [asking(second, SONNET, "1h") for second in (0, 3000)])
    assert column(result, "saved_usd") == [rate * -2000, rate * 1800]
    too_short = replay("anthropic", [asking(s, "claude-haiku-4-5", "5m") for s in (0, 1)])
    assert column(too_short, "cache_write_tokens") == [0, 0]


@pytest.mark.parametrize(("turns", "cached"), [(19, 2000), (20, 0)])
def test_a_breakpoint_looks_at_twenty_blocks(replay, turns, cached):
    later = [said("user", "Hi")] * turns
    marked = {"cache_control": {"type": "ephemeral"}}
    rows = [asking(0, SONNET, "5m"), logged(1, SONNET, said("system", SYSTEM), *later, **marked)]
    assert column(replay("anthropic", rows), "cached_tokens") == [0, cached]


def test_a_new_tool_choice_spoils_only_the_turns(replay):
    messages = said("system", SYSTEM, "5m"), said("user", words(1, 496), "5m")
    rows = [logged(0, SONNET, *messages, tool_choice={"type": t}) for t in ("auto", "any", "auto")]
    result = replay("anthropic", rows)
    assert column(result, "cached_tokens") == [0, 2000, 2500]
    assert column(result, "broken_by") == [None, "settings", None]
    with pytest.raises(tokmill.DataError, match=r"row 0: .*5 cache breakpoints"):
        replay("anthropic", [logged(0, SONNET, *[said("user", "Hi", "5m")] * 5)])


def test_well_placed_breakpoints_at_each_life(replay):
    summary = replay("anthropic", [asking(600 * n, SONNET) for n in range(10)]).summary
    short, long = summary["breakpoints"]
    assert summary["totals"]["cached_tokens"] == short["cached_tokens"] == short["saved_usd"] == 0
    assert (long["ttl"], long["read_after"]) == ("1h", {"system": 18_000})
    assert long["saved_usd"] == pytest.approx(3e-6 * (18_000 * 0.9 - 2000))


def test_content_is_scaled_to_the_logged_tokens_and_compared_with_them(replay):
    usages = [
        {"input_tokens": 120, "cache_creation_input_tokens": 2400, "output_tokens": 1},
        {"input_tokens": 120, "cache_read_input_tokens": 2400, "output_tokens": 1},
        {"input_tokens": 120, "cache_creation_input_tokens": 2400, "output_tokens": 1},
    ]
    rows = [asking(n, SONNET, "5m", usage=usage) for n, usage in enumerate(usages)]
    rows.append({"at": rows[0]["at"], "model": SONNET, "usage": usages[1]})
    result = replay("anthropic", rows, budget={"uncached_tokens": 10**6})
    assert column(result, "cached_tokens") == [0, 2400, 2400, None]
    assert column(result, "estimated") == [True, True, True, False]
    found = result.summary["agreement"]
    assert [found[name] for name in ("both_miss", "equal_hits", "only_predicted")] == [1, 1, 1]
    assert found["logged_cost_usd"] == pytest.approx(3e-6 * (360 + 2 * 3000 + 240))
    assert result.summary["over_budget"][0]["unknown_rows"] == 1


def test_a_logs_own_times_decide_expiry_and_order_on_request(tmp_path):
    rows = [asking(second, SONNET, "5m") for second in (1000, 0, 10)]
    path = written(tmp_path / "a.jsonl", ({"timestamp": row.pop("at"), **row} for row in rows))
    assert tokmill.cache(path, policy="anthropic").summary["unordered_requests"] == 2
    ordered = tokmill.cache(path, policy="anthropic", time_column="_time")
    assert column(ordered, "cached_tokens") == [0, 0, 2000]


def test_a_logged_write_gives_the_tokens_before_the_breakpoint(replay):
    wrote = {"input_tokens": 100, "cache_creation_input_tokens": 2900, "output_tokens": 1}
    rows = [asking(0, SONNET, "5m", usage=wrote), asking(1, SONNET, "5m", usage=usage_of(3000))]
    assert column(replay("anthropic", rows), "cached_tokens") == [0, 2900]
    as_another = replay("anthropic", rows, model="claude-opus-4-1")
    assert column(as_another, "cached_tokens") == [0, 2000 * 3000 // 2100]


def usage_of(tokens, cached=0):
    return {"input_tokens": tokens - cached, "cache_read_input_tokens": cached, "output_tokens": 1}


def test_a_hit_on_a_prefix_from_before_the_log_is_told_apart(replay):
    rows = [asking(0, SONNET, usage=usage_of(2100, 2000)) for _ in range(2)]
    found = replay("anthropic", rows).summary["agreement"]
    assert (found["only_logged"], found["unseen_hits"]) == (2, 1)


@pytest.mark.parametrize(
    ("policy", "model", "system", "cause", "tokens"),
    [
        ("anthropic", SONNET, SYSTEM, "no_breakpoint", 2003),
        ("openai", "gpt-5.6", SYSTEM, "no_breakpoint", 2003),
        ("openai", "gpt-4o", words(0, 496), "too_short", 503),
        ("openai", "gpt-4o", SYSTEM, "rounded", 2003 - 1920),
        ("openai", "gpt-4-0613", SYSTEM, "no_cache", 2003),
    ],
)
def test_why_a_shared_prefix_is_not_served(replay, policy, model, system, cause, tokens):
    misses = replay(policy, [asking(n, model, system=system) for n in (0, 1)]).summary["misses"]
    del misses["new"]
    assert {name: n for name, n in misses.items() if n} == {cause: pytest.approx(tokens, abs=2)}


def test_other_makers_models_are_marked_and_can_be_left_out(replay):
    rows = [asking(0, model) for model in ("gpt-4o", SONNET, "openai/gpt-oss-120b")]
    everything = replay("openai", rows)
    assert column(everything, "maker") == ["openai", "anthropic", "other"]
    assert everything.summary["estimate_reasons"] == {"another provider's model": 2}
    own = replay("openai", rows * 2, where="maker=openai").summary
    assert (own["totals"]["requests"], own["totals"]["cached_tokens"]) == (2, 2048)


@pytest.mark.parametrize(
    ("policy", "hits", "exact", "wrong"), [("openai", 11, 11, 6), ("anthropic", 15, 9, 4)]
)
def test_recorded_calls(reference_data, policy, hits, exact, wrong):
    path = reference_data / "calls" / "recorded.jsonl.zst"
    found = tokmill.cache(path, policy=policy).summary["agreement"]
    assert found["both_hit"] >= hits
    assert found["equal_hits"] >= exact
    assert found["only_predicted"] + found["only_logged"] - found["unseen_hits"] <= wrong


@pytest.mark.parametrize(
    ("policy", "model", "cached"),
    [("openai", None, 1920), ("openai", "gpt-5.6", 0), ("anthropic", SONNET, 0)],
)
def test_bare_prompts_and_their_trace(tmp_path, policy, model, cached):
    table, trace = pa.table({"ids": [[7] * 2000 + [n] for n in (1, 2)]}), tmp_path / "trace.jsonl"
    options = {"policy": policy, "model": model, "block_size": 100}
    of_ids = tokmill.cache(table, prompt_column="ids", trace=trace, **options)
    for result in of_ids, tokmill.cache(trace, **options):
        assert column(result, "cached_tokens") == [0, cached]
        placed = [one["cached_tokens"] for one in result.summary["breakpoints"]]
        assert placed == [2000, 2000] * (policy == "anthropic")
