"""Qwen Code's chats and events. gpt-4o costs $2.50, $1.25 if cached, and $10."""

from tests.calls.logs import WHEN, Billed, claude_response, exact

COST = exact("0.003")  # of one call: 600 x $2.50 + 400 x $1.25 + 100 x $10


def record(number, kind, session="s1", **more):
    line = {"uuid": f"{number:036}", "sessionId": session, "timestamp": WHEN, "cwd": "/srv/app"}
    return line | {"type": kind, **more}


def telemetry(number=1, name="api_response", **more):
    event = {"event.name": f"qwen-code.{name}", "model": "gpt-4o", "auth_type": "openai"}
    if name == "api_response":
        event |= {"input_token_count": 1000, "output_token_count": 100, "total_token_count": 1100}
        event |= {"cached_content_token_count": 400, "thoughts_token_count": 30}
    return record(number, "system", systemPayload={"uiEvent": event | more})


def reply(number=2, **more):
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 100, "totalTokenCount": 1100}
    counts |= {"cachedContentTokenCount": 400, "thoughtsTokenCount": 30}
    message = {"role": "model", "parts": [{"text": "Nile."}]}
    return record(number, "assistant", model="gpt-4o", message=message, usageMetadata=counts) | more


def printed(calls=1):
    counts = {"input_tokens": 1000, "output_tokens": 100, "cache_read_input_tokens": 400}
    counts["total_tokens"] = 1100
    sums = {name: calls * count for name, count in counts.items()}
    events = [{"type": "system", "qwen_code_version": "1", "cwd": "/srv/app", "model": "gpt-4o"}]
    for name, usage in (("a", {"input_tokens": 0, "output_tokens": 0}), ("b", counts)):
        message = {"id": name, "role": "assistant", "model": "gpt-4o", "usage": usage}
        events.append({"type": "assistant", "uuid": name, "message": message})
    events.append({"type": "result", "uuid": "c", "usage": sums, "permission_denials": []})
    return [event | {"session_id": "s1"} for event in events]


def test_a_call_counts_once_from_its_event_or_its_reply(tmp_path):
    for chat in ([telemetry(), reply()], [telemetry()], [reply()]):
        billed = Billed(tmp_path, chat)
        assert (billed.cost, billed.reasons, billed.shapes) == (COST, [], ["qwen-code"])
        assert billed.rows["_project"][0] == "/srv/app"


def test_two_events_with_the_same_counts_are_two_calls(tmp_path):
    assert Billed(tmp_path, [telemetry(), telemetry(3), reply()]).cost == 2 * COST


def test_geminis_thoughts_are_beside_the_output(tmp_path):
    event = telemetry(model="gemini-2.5-flash", auth_type="gemini", total_token_count=1130)
    assert Billed(tmp_path, [event]).cost == exact("0.000517")  # $0.30, $0.03 and 130 x $2.50


def test_claudes_cache_writes_are_not_shown(tmp_path):
    billed = Billed(tmp_path, [telemetry(model="claude-sonnet-4-5", auth_type="anthropic")])
    assert billed.reasons == ["cache writes that are logged as plain input"]


def test_forks_count_once(tmp_path):
    chat = [telemetry(), reply()]
    forks = [[line | {"sessionId": name, "forkedFrom": {}} for line in chat] for name in "ab"]
    assert Billed(tmp_path, chat, *forks).cost == COST
    assert Billed(tmp_path, *forks).cost == COST


def test_a_subagent_counts_once_and_a_failure_is_free(tmp_path):
    summary = {"executionSummary": {"inputTokens": 1000, "totalTokens": 1100}}
    result = record(5, "tool_result", toolCallResult={"resultDisplay": summary})
    notes = {"agentId": "a", "agentType": "b", "parentSessionId": "s1", "stats": {"totalTokens": 9}}
    chat = [telemetry(), telemetry(4, "api_error"), result]
    billed = Billed(tmp_path, chat, [reply(model=None)], [notes])
    assert (billed.cost, billed.reasons, billed.totals["free_rows"]) == (COST, [], 1)


def test_the_records_of_usage_repeat_the_chats(tmp_path):
    counts = {"inputTokens": 1000, "outputTokens": 100, "cachedTokens": 400, "totalTokens": 1100}
    line = {"sessionId": "s1", "timestamp": WHEN}
    of_call = (
        line | counts | {"id": "r", "localMonth": "11", "authType": "openai", "model": "gpt-4o"}
    )
    of_session = line | {"project": "/srv/app", "startTime": 1, "models": {"gpt-4o": counts}}
    for files in ([[of_call]], [[of_session] * 2], [[of_call], [of_session], [telemetry()]]):
        billed = Billed(tmp_path, *files)
        assert (billed.cost, billed.reasons) == (COST, [])


def test_printed_input_includes_the_cache(tmp_path):
    billed = Billed(tmp_path, printed())
    assert (billed.cost, billed.reasons, billed.shapes) == (COST, [], ["qwen-code-run"])
    assert Billed(tmp_path, printed(), [telemetry(), reply()]).cost == COST


def test_the_result_counts_for_the_calls_that_were_not_printed(tmp_path):
    billed = Billed(tmp_path, printed(calls=3))
    assert (billed.cost, billed.reasons) == (3 * COST, ["sum that may be of several models"])


def test_claude_codes_rows_are_not_taken(tmp_path):
    message = claude_response(id="msg_1")
    saved = record(1, "assistant", message=message)
    event = {"type": "assistant", "uuid": "u", "session_id": "s", "message": message}
    assert Billed(tmp_path, [saved], [event]).shapes == ["claude-code"]
