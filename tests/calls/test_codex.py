"""These tests bill Codex's sessions."""

import pytest

import tokmill
from tests.calls.logs import (
    WHEN,
)
from tests.calls.records import (
    codex,
    token_count,
)


def test_codex_counters_forks_and_models_across_batches(bill, small_shards):
    session = [codex("session_meta", 0, id="a"), codex("turn_context", 0, model="gpt-4o")]
    session += [token_count(n, 1 + n // 2) for n in range(20)]
    session += [
        codex("turn_context", 21, model="gpt-4o-mini"),
        token_count(22, 10),
        token_count(23, 11),
    ]
    assert float(bill(session).cost) == 0.03521
    last_call = bill(session, since="2026-11-10T12:00:23Z", time_column="timestamp")
    assert float(last_call.cost) == 0.00021
    replayed = [line | {"timestamp": "2026-11-11T00:00:00Z"} for line in session]
    fork = [codex("session_meta", 30, id="b", forked_from_id="a"), *replayed, token_count(40, 12)]
    other = [codex("session_meta", 50, id="c"), session[1], token_count(51, 1)]
    billed = bill(session, fork, other)
    assert float(billed.cost) == 0.03892
    assert [day["day"] for day in billed.summary["days"]] == [WHEN[:10]] * 2


def test_codex_has_cache_writes_inside_its_input(bill):
    usage = {"input_tokens": 1000, "cached_input_tokens": 800, "cache_write_input_tokens": 100}
    events = [
        codex("event_msg", 1, type="token_count", info={"last_token_usage": usage}),
        codex("event_msg", 2, type="token_count", **usage),
    ]
    assert bill(events, model="gpt-5").rows["logged_prompt_tokens"] == [1000, 1000]
    with pytest.raises(tokmill.DataError, match="no token usage"):
        bill([codex("event_msg", 1, type="token_count", info={"prompt": 5})])


def test_codex_exec_prints_the_sums_of_its_thread(bill):
    def turn(calls):
        usage = {"input_tokens": 1000 * calls, "cached_input_tokens": 0, "output_tokens": 0}
        return [
            {"type": "thread.started", "thread_id": "s"},
            {"type": "turn.completed", "usage": usage},
        ]

    billed = bill(turn(3), turn(1), model="gpt-5")
    assert (billed.totals["logged_prompt_tokens"], billed.shapes) == (3000, ["codex-exec"])
    session = [codex("session_meta", 0, id="s"), token_count(1, 1)]
    assert bill(turn(1), session, model="gpt-5").shapes == ["codex"]
