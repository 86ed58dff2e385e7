from decimal import Decimal

import pyarrow as pa
import pytest

import tokmill
from tests.files import write_jsonl
from tests.tasks.cache.small_logs import column, logged_call, message, words

SONNET = "claude-sonnet-4-5"
SONNET_RATE = Decimal("3e-6")  # in dollars for a token of input
SYSTEM = words(0, 1996)  # 2,000 tokens with its framing


@pytest.fixture
def replay(tmp_path):
    def run(policy, rows, **options):
        path = write_jsonl(tmp_path / "log.jsonl", rows)
        return tokmill.cache(path, policy=policy, time_column="at", **options)

    return run


def call_at(second, model, ttl=None, system=SYSTEM, **body):
    """Return a call that has the system text, and then 100 tokens that depend on its time."""
    question = message("user", f"{second % 997} {words(second, 92)}")
    return logged_call(second, model, message("system", system, ttl), question, **body)


def calls_at(seconds, model, ttl=None, **fields):
    return [call_at(second, model, ttl, **fields) for second in seconds]


def usage_of(tokens, cached=0):
    return {"input_tokens": tokens - cached, "cache_read_input_tokens": cached, "output_tokens": 1}


def test_openai_serves_steps_of_128_from_1024_until_they_expire(replay):
    rows = [
        *calls_at([0, 3000, 90_000], "gpt-4o"),
        *calls_at([0, 500, 1200], "gpt-4.1", prompt_cache_retention="in_memory"),
        *calls_at([0, 1], "gpt-4o-mini", system=words(0, 1000)),
        *calls_at([0, 1], "gpt-4-0613"),
    ]
    result = replay("openai", rows)
    assert column(result, "cached_tokens") == [0, 1920, 0, 0, 1920, 0, 0, 0, 0, 0]
    assert result.summary["misses"]["expired"] == 2 * 1920
    assert not result.summary["totals"]["estimated"]
    assert column(result, "no_cache_cost_usd")[1] == Decimal("2.5e-6") * 2100
    assert column(result, "saved_usd")[1] == Decimal("1.25e-6") * 1920
    assert column(replay("openai", rows[:2], ttl="10m"), "cached_tokens") == [0, 0]


def test_later_openai_models_read_only_a_whole_earlier_prompt_by_default(replay):
    first = call_at(0, "gpt-5.6")
    history = first["request"]["messages"]
    continued = [*history, message("assistant", "Yes"), message("user", "Go on")]
    rows = [
        first,
        call_at(1, "gpt-5.6"),
        logged_call(2, "gpt-5.6", *continued),
        logged_call(1900, "gpt-5.6", *continued),
    ]
    result = replay("openai", rows)
    assert column(result, "cached_tokens") == pytest.approx([0, 0, 2097, 0], abs=1)
    assert column(result, "cache_write_tokens")[0] == pytest.approx(2097, abs=1)


def test_later_openai_models_read_at_an_explicit_breakpoint(replay):
    explicit = {"mode": "explicit"}
    part = {"type": "text", "text": SYSTEM, "prompt_cache_breakpoint": explicit}
    system = {"role": "system", "content": [part]}
    rows = [
        logged_call(0, "gpt-5.6", system, message("user", question), prompt_cache_options=explicit)
        for question in ("a", "b")
    ]
    assert column(replay("openai", rows), "cached_tokens") == pytest.approx([0, 2000], abs=1)


def test_anthropic_charges_for_writes_and_a_read_keeps_an_entry_alive(replay):
    result = replay("anthropic", calls_at([0, 200, 400, 800], SONNET, "5m"))
    assert column(result, "cached_tokens") == [0, 2000, 2000, 0]
    assert column(result, "cache_write_tokens") == [2000, 0, 0, 2000]
    costs = column(result, "prompt_cost_usd")
    assert costs[0] == SONNET_RATE * (2500 + 100)
    assert costs[1] == SONNET_RATE * (200 + 100)


def test_a_write_for_an_hour_costs_twice_the_input(replay):
    result = replay("anthropic", calls_at([0, 3000], SONNET, "1h"))
    assert column(result, "saved_usd") == [SONNET_RATE * -2000, SONNET_RATE * 1800]


def test_a_prefix_below_the_models_minimum_is_not_written(replay):
    result = replay("anthropic", calls_at([0, 1], "claude-haiku-4-5", "5m"))
    assert column(result, "cache_write_tokens") == [0, 0]


@pytest.mark.parametrize(("turns", "cached"), [(19, 2000), (20, 0)])
def test_a_breakpoint_looks_at_twenty_blocks(replay, turns, cached):
    messages = [message("system", SYSTEM)] + [message("user", "Hi")] * turns
    marked_at_end = logged_call(1, SONNET, *messages, cache_control={"type": "ephemeral"})
    result = replay("anthropic", [call_at(0, SONNET, "5m"), marked_at_end])
    assert column(result, "cached_tokens") == [0, cached]


def test_a_new_tool_choice_spoils_only_the_turns(replay):
    messages = [message("system", SYSTEM, "5m"), message("user", words(1, 496), "5m")]
    rows = [
        logged_call(0, SONNET, *messages, tool_choice={"type": choice})
        for choice in ("auto", "any", "auto")
    ]
    result = replay("anthropic", rows)
    assert column(result, "cached_tokens") == [0, 2000, 2500]
    assert column(result, "broken_by") == [None, "settings", None]


def test_anthropic_refuses_a_fifth_breakpoint(replay):
    messages = [message("user", "Hi", "5m")] * 5
    with pytest.raises(tokmill.DataError, match=r"row 0: .*5 cache breakpoints"):
        replay("anthropic", [logged_call(0, SONNET, *messages)])


def test_well_placed_breakpoints_at_each_life(replay):
    every_ten_minutes = range(0, 6000, 600)
    summary = replay("anthropic", calls_at(every_ten_minutes, SONNET)).summary
    short, long = summary["breakpoints"]
    assert summary["totals"]["cached_tokens"] == short["cached_tokens"] == short["saved_usd"] == 0
    assert (long["ttl"], long["read_after"]) == ("1h", {"system": 18_000})
    assert long["saved_usd"] == pytest.approx(3e-6 * (18_000 * 0.9 - 2000))


def test_content_is_scaled_to_the_logged_tokens_and_compared_with_them(replay):
    wrote = {"input_tokens": 120, "cache_creation_input_tokens": 2400, "output_tokens": 1}
    read = {"input_tokens": 120, "cache_read_input_tokens": 2400, "output_tokens": 1}
    rows = [
        call_at(second, SONNET, "5m", usage=usage)
        for second, usage in enumerate([wrote, read, wrote])
    ]
    without_prompt = {"at": rows[0]["at"], "model": SONNET, "usage": read}
    result = replay("anthropic", [*rows, without_prompt], budget={"uncached_tokens": 10**6})
    assert column(result, "cached_tokens") == [0, 2400, 2400, None]
    assert column(result, "estimated") == [True, True, True, False]
    agreement = result.summary["agreement"]
    assert agreement["both_miss"] == agreement["equal_hits"] == agreement["only_predicted"] == 1
    assert agreement["logged_cost_usd"] == pytest.approx(3e-6 * (360 + 2 * 3000 + 240))
    assert result.summary["over_budget"][0]["unknown_rows"] == 1


def test_a_logs_own_times_decide_expiry_and_order_on_request(tmp_path):
    rows = calls_at([1000, 0, 10], SONNET, "5m")
    for row in rows:
        row["timestamp"] = row.pop("at")  # A column of this name is found without being named.
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    assert tokmill.cache(path, policy="anthropic").summary["unordered_requests"] == 2
    ordered = tokmill.cache(path, policy="anthropic", time_column="_time")
    assert column(ordered, "cached_tokens") == [0, 0, 2000]


def test_a_logged_write_gives_the_tokens_before_the_breakpoint(replay):
    wrote = {"input_tokens": 100, "cache_creation_input_tokens": 2900, "output_tokens": 1}
    rows = [call_at(0, SONNET, "5m", usage=wrote), call_at(1, SONNET, "5m", usage=usage_of(3000))]
    assert column(replay("anthropic", rows), "cached_tokens") == [0, 2900]
    as_another_model = replay("anthropic", rows, model="claude-opus-4-1")
    assert column(as_another_model, "cached_tokens") == [0, 2000 * 3000 // 2100]


def test_a_hit_on_a_prefix_from_before_the_log_is_told_apart(replay):
    rows = calls_at([0, 0], SONNET, usage=usage_of(2100, cached=2000))
    agreement = replay("anthropic", rows).summary["agreement"]
    assert (agreement["only_logged"], agreement["unseen_hits"]) == (2, 1)


@pytest.mark.parametrize(
    ("policy", "model", "system_words", "cause", "tokens"),
    [
        ("anthropic", SONNET, 1996, "no_breakpoint", 2003),
        ("openai", "gpt-5.6", 1996, "no_breakpoint", 2003),
        ("openai", "gpt-4o", 496, "too_short", 503),
        ("openai", "gpt-4o", 1996, "rounded", 2003 - 1920),
        ("openai", "gpt-4-0613", 1996, "no_cache", 2003),
    ],
)
def test_why_a_shared_prefix_is_not_served(replay, policy, model, system_words, cause, tokens):
    rows = calls_at([0, 1], model, system=words(0, system_words))
    misses = replay(policy, rows).summary["misses"]
    del misses["new"]
    found = {name: missed for name, missed in misses.items() if missed}
    assert found == {cause: pytest.approx(tokens, abs=2)}


def test_other_makers_models_are_marked_and_can_be_left_out(replay):
    rows = [call_at(0, model) for model in ("gpt-4o", SONNET, "openai/gpt-oss-120b")]
    everything = replay("openai", rows)
    assert column(everything, "maker") == ["openai", "anthropic", "other"]
    assert everything.summary["estimate_reasons"] == {"another provider's model": 2}
    of_openai = replay("openai", rows * 2, where="maker=openai").summary["totals"]
    assert (of_openai["requests"], of_openai["cached_tokens"]) == (2, 2048)


def test_the_terminal_says_how_to_leave_out_other_makers_models(tokmill_cli, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [call_at(0, SONNET)])
    assert "maker=openai" in tokmill_cli("cache", path, "--policy", "openai").stdout
    assert "maker=" not in tokmill_cli("cache", path, "--policy", "anthropic").stdout


def test_only_the_prompts_tokens_are_charged_and_never_at_a_logged_cost(replay):
    with_fee = usage_of(2100) | {"server_tool_use": {"web_search_requests": 3}}
    with_cost = usage_of(2100) | {"cost": 9}
    rows = [call_at(0, SONNET, usage=usage) for usage in (with_fee, with_cost)]
    assert column(replay("anthropic", rows), "no_cache_cost_usd") == [SONNET_RATE * 2100] * 2


@pytest.mark.parametrize(
    ("policy", "hits", "exact", "wrong"), [("openai", 11, 11, 6), ("anthropic", 15, 9, 4)]
)
def test_recorded_calls(reference_data, policy, hits, exact, wrong):
    path = reference_data / "calls" / "recorded.jsonl.zst"
    agreement = tokmill.cache(path, policy=policy).summary["agreement"]
    assert agreement["both_hit"] >= hits
    assert agreement["equal_hits"] >= exact
    unexplained_hits = agreement["only_logged"] - agreement["unseen_hits"]
    assert agreement["only_predicted"] + unexplained_hits <= wrong


@pytest.mark.parametrize(
    ("policy", "model", "cached", "cached_with_advice"),
    [
        ("openai", None, 1920, []),
        ("openai", "gpt-5.6", 0, []),
        ("anthropic", SONNET, 0, [2000, 2000]),
    ],
)
def test_bare_prompts_and_their_trace(tmp_path, policy, model, cached, cached_with_advice):
    shared_ids = [7] * 2000
    table = pa.table({"ids": [[*shared_ids, 1], [*shared_ids, 2]]})
    trace = tmp_path / "trace.jsonl"
    options = {"policy": policy, "model": model, "block_size": 100}
    of_ids = tokmill.cache(table, prompt_column="ids", trace=trace, **options)
    of_trace = tokmill.cache(trace, **options)
    for result in (of_ids, of_trace):
        assert column(result, "cached_tokens") == [0, cached]
        all_advice = result.summary["breakpoints"]
        assert [advice["cached_tokens"] for advice in all_advice] == cached_with_advice
