"""pi's sessions and events. Sonnet costs $3, $0.30 to read, $3.75 or $6 to write, and $15."""

import pytest

from tests.calls.agents import cost_by_session, without_exact_cost
from tests.calls.logs import WHEN, Billed, claude_usage, exact

SONNET = "claude-sonnet-4-5"
COST = exact("0.015")  # of `usage()`: 1,000 x $3 + 10,000 x $0.30 + 2,000 x $3.75 + 100 x $15
UNFINISHED = "response that is not finished"
NO_TOKENS = {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0}}


def usage(**more):
    counts = {"input": 1000, "output": 100, "cacheRead": 10000, "cacheWrite": 2000}
    return counts | {"totalTokens": 13100, "cost": {"input": 0.003, "total": 0.015}} | more


def header(session="s1", timestamp=WHEN):
    return {"type": "session", "id": session, "timestamp": timestamp, "cwd": "/srv/app"}


def reply(number=1, **more):
    message = {"role": "assistant", "content": [], "provider": "anthropic", "model": SONNET}
    message |= {"usage": usage(), "stopReason": "stop", "timestamp": 1794312000000 + number}
    return message | more


def entry(kind="message", **more):
    return {"type": kind, "id": "a1b2c3d4", "timestamp": WHEN, **more}


def events(message):
    partial = message | {"usage": usage(output=1, totalTokens=13001)}
    return [
        {"type": "message_start", "message": message | {"usage": NO_TOKENS}},
        {
            "type": "message_update",
            "message": partial,
            "assistantMessageEvent": {"partial": partial},
        },
        {"type": "message_update", "usage": partial["usage"], "assistantMessageEvent": {}},
        {"type": "message_end", "message": message},
        {"type": "turn_end", "message": message, "toolResults": []},
        {"type": "agent_end", "messages": [{"role": "user", "content": "Hi"}, message]},
    ]


def test_the_cache_is_beside_the_input(tmp_path):
    billed = Billed(tmp_path, [header(), entry(message=reply(usage=usage(reasoning=60)))])
    assert (billed.cost, billed.reasons, billed.shapes) == (COST, [], ["pi"])
    assert (billed.rows["_project"][1], billed.rows["_session"][1]) == ("/srv/app", "s1")


def test_writes_for_an_hour_are_among_the_writes(tmp_path):
    counts = usage(cacheWrite1h=1000, cost={})
    assert Billed(tmp_path, [entry(message=reply(usage=counts))]).cost == exact("0.01725")


def test_a_total_can_show_that_the_cache_is_inside_the_input(tmp_path):
    counts = {"input": 12000, "output": 200, "cacheRead": 9000, "totalTokens": 12200}
    message = reply(provider="google", model="gemini-2.5-flash", usage=counts)
    assert Billed(tmp_path, [entry(message=message)]).cost == exact("0.00167")


def test_a_charge_from_the_provider_is_exact_and_pis_own_cost_is_a_check(tmp_path):
    charged = usage(cost={"total": 0.02, "totalFromProvider": True})
    billed = Billed(tmp_path, [entry(message=reply(provider="openrouter", usage=charged))])
    assert (billed.cost, billed.reasons) == (exact("0.02"), [])

    billed = Billed(tmp_path, [entry(message=reply(usage=usage(cost={"total": 0.03})))])
    assert (billed.cost, billed.reasons) == (COST, ["logged cost that is higher"])


def test_forks_of_forks_count_once_and_leave_a_call_with_its_session(tmp_path):
    later = "2026-11-11T00:00:00Z"
    first = [header(), entry(message=reply())]
    fork = [header("s2", later), first[1], entry(message=reply(2), timestamp=later)]
    deeper = [header("s3", "2026-11-12T00:00:00Z"), *fork[1:]]
    billed = Billed(tmp_path, first, fork, deeper)
    costs = cost_by_session(billed)
    assert (billed.cost, costs["s1"], costs["s2"]) == (2 * COST, COST, COST)


def test_requests_that_begin_at_once_in_two_sessions_both_count(tmp_path):
    files = [[header(name), *events(reply(responseId=name))] for name in ("s1", "s2")]
    assert Billed(tmp_path, *files).cost == 2 * COST


def test_events_and_their_session_count_once(tmp_path):
    printed = [header(), *events(reply()), *events(reply(2))]
    for files in ([printed], [printed, [header(), entry(message=reply())]]):
        billed = Billed(tmp_path, *files)
        assert (billed.cost, billed.totals["calls"], billed.reasons) == (2 * COST, 2, [])


def test_events_that_are_cut_short_are_marked(tmp_path):
    assert Billed(tmp_path, events(reply())[:3]).reasons == [UNFINISHED]


def test_an_aborted_reply_is_charged_for_what_it_wrote(tmp_path):
    counts = usage(output=1, totalTokens=13001, cost={})
    content = [{"type": "text", "text": "one two three four"}]
    message = reply(stopReason="aborted", usage=counts, content=content)
    billed = Billed(tmp_path, [entry(message=message)])
    assert (billed.cost, billed.reasons) == (exact("0.01356"), [UNFINISHED])


@pytest.mark.parametrize(
    ("stop_reason", "total"),
    [("error", "free_rows"), ("aborted", "estimated_cost_rows"), ("stop", "unpriced_rows")],
)
def test_a_reply_without_tokens(tmp_path, stop_reason, total):
    billed = Billed(tmp_path, events(reply(stopReason=stop_reason, usage=NO_TOKENS))[::3])
    assert without_exact_cost(billed) == {total: 1}


def test_summaries_are_written_by_the_sessions_model(tmp_path):
    compaction = {"summary": "So far", "tokensBefore": 150000, "usage": usage()}
    session = [
        header(),
        entry("model_change", provider="anthropic", modelId=SONNET),
        entry("compaction", **compaction),
        entry("branch_summary", id="b", fromId="a", usage=usage()),
        entry("usage", id="c", provider="anthropic", model=SONNET, usage=usage()),
    ]
    printed = [*session[:2], {"type": "compaction_end", "result": compaction}]
    billed = Billed(tmp_path, session, printed)
    assert (billed.cost, billed.reasons) == (3 * COST, [])


def test_a_summary_without_usage_is_marked_unless_an_extension_supplied_it(tmp_path):
    start = [header(), entry(message=reply())]
    billed = Billed(tmp_path, [*start, entry("compaction", tokensBefore=9)])
    assert (billed.cost, billed.reasons) == (COST, ["summary whose usage is not logged"])
    assert not Billed(
        tmp_path, [*start, entry("compaction", tokensBefore=9, fromHook=True)]
    ).reasons


def test_a_tools_own_calls_are_not_lost(tmp_path):
    result = {"role": "toolResult", "toolCallId": "t", "timestamp": 1794312000000}
    printed = {"type": "message_end", "message": result | {"usage": usage()}}
    billed = Billed(tmp_path, [entry(message=printed["message"])], [printed, printed])
    assert (billed.cost, billed.reasons) == (COST, ["cost as the log works it out"])

    in_details = result | {"details": {"results": [{"usage": {"input": 5000}}]}}
    assert Billed(tmp_path, [entry(message=in_details)]).totals["unpriced_rows"] == 1


def test_anthropics_own_events_are_not_taken(tmp_path):
    message = {"id": "m", "role": "assistant", "model": SONNET, "usage": claude_usage()}
    assert "pi" not in Billed(tmp_path, [{"type": "message_start", "message": message}]).shapes
