"""These tests bill the telemetry of coding agents."""

import pytest

from tests.calls.logs import exact
from tests.calls.telemetry import (
    CUMULATIVE,
    event,
    gen_ai,
    logs,
    metric,
    metrics,
    point,
    span,
    traces,
)

WHO = {"session.id": "s", "user.id": "machine", "user.email": "ada@example.com"}
MODEL = {"model": "claude-sonnet-4-6"}
COUNTS = {"input_tokens": 12, "output_tokens": 700}
COUNTS |= {"cache_read_tokens": 40_000, "cache_creation_tokens": 3000}
COST = exact("0.033786")  # 12 x $3 + 700 x $15 + 40,000 x $0.30 + 3,000 x $3.75


def request_event(number, **more):
    attributes = WHO | MODEL | COUNTS | {"request_id": f"req_{number}", "cost_usd": float(COST)}
    return event("api_request", attributes | more, number)


def request_span(number, **more):
    attributes = WHO | MODEL | COUNTS | {"request_id": f"req_{number}"}
    return span(attributes | more, str(number), name="claude_code.llm_request")


def counters(calls, second=60, who=WHO, **options):
    types = {"input": 12, "output": 700, "cacheRead": 40_000, "cacheCreation": 3000}
    labels = who | MODEL
    tokens = [point(n * calls, labels | {"type": kind}, second) for kind, n in types.items()]
    cost = [point(float(COST) * calls, labels, second)]
    return metrics(
        metric("claude_code.cost.usage", cost, **options),
        metric("claude_code.token.usage", tokens, **options),
        metric("claude_code.session.count", [point(1, who)]),
    )


def test_claude_codes_event_has_its_caller(bill):
    billed = bill([logs(request_event(1), event("user_prompt", WHO | {"prompt": '{"cost": 9}'}))])
    assert (billed.cost, billed.reasons) == (COST, [])
    assert (billed.rows["_session"], billed.rows["_user"]) == (["s"], ["ada@example.com"])


def test_claude_codes_span_alone_does_not_tell_the_lifetime(bill):
    billed = bill([traces(request_span(1))])
    assert (billed.cost, billed.reasons) == (COST, ["cache writes of no known lifetime"])


@pytest.mark.parametrize("ids", [{}, {"request_id": ""}])
def test_a_request_in_spans_events_and_metrics_counts_once(bill, ids):
    events = [logs(request_event(1, **ids), request_event(2, **ids))]
    spans = [traces(request_span(1, **ids), request_span(2, **ids))]
    billed = bill(events, spans, [counters(2)], events)
    assert (billed.cost, billed.totals["calls"], billed.reasons) == (2 * COST, 2, [])


def test_metrics_alone_are_charged(bill):
    deltas = bill([counters(1), counters(2, 120), counters(2, 120)])
    assert (deltas.cost, deltas.reasons) == (3 * COST, [])
    running = [counters(n, 60 * n, temporality=CUMULATIVE) for n in (1, 2, 3)]
    assert bill(running).cost == 3 * COST


@pytest.mark.parametrize("who", [WHO, {"user.id": "machine"}])
def test_metrics_count_for_the_events_that_are_lost(bill, who):
    assert bill([logs(request_event(1)), counters(3, who=who)]).cost == 3 * COST


def test_fast_mode_has_its_rates(bill):
    counts = {"model": "claude-opus-4-8", "input_tokens": 1000, "output_tokens": 100}
    normal = bill([logs(event("api_request", counts | {"speed": "normal"}))])
    fast = bill([logs(event("api_request", counts | {"speed": "fast"}))])
    assert (normal.cost, fast.cost) == (exact("0.0075"), exact("0.015"))


def test_a_logged_body_tells_the_lifetime(bill):
    usage = {"input_tokens": 12, "output_tokens": 700, "cache_read_input_tokens": 40_000}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": 3000}
    body = {"body": {"type": "message", "usage": usage}, "request_id": "req_1"}
    billed = bill([logs(event("api_response_body", WHO | MODEL | body)), traces(request_span(1))])
    assert (billed.cost, billed.reasons) == (exact("0.040536"), [])


def test_claude_codes_other_records_cost_nothing(bill):
    others = logs(
        event("api_error", WHO | MODEL, 1),
        event("compaction", WHO | {"pre_tokens": 150_000, "post_tokens": 9000}, 2),
        event("subagent_completed", WHO | MODEL | {"total_tokens": 90_000}, 3),
    )
    tool = traces(span(WHO | {"result_tokens": 500}, name="claude_code.tool"))
    billed = bill([logs(request_event(1)), others, tool])
    assert (billed.cost, billed.reasons, billed.totals["unpriced_rows"]) == (COST, [], 0)


def test_a_request_without_usage_is_unpriced(bill):
    assert bill([logs(event("api_request", WHO | MODEL))]).totals["unpriced_rows"] == 1


def test_the_events_of_codex(bill):
    stream = {"conversation.id": "c", "model": "gpt-5", "event.kind": "response.completed"}
    counts = {"input_token_count": "100000", "output_token_count": "2000"}
    counts |= {"cached_token_count": 80_000, "reasoning_token_count": 500}
    counts |= {"tool_token_count": "102000"}
    events = [logs(event("codex.sse_event", stream), event("codex.sse_event", stream | counts))]
    billed = bill(events, events)
    assert (billed.cost, billed.totals["calls"], billed.reasons) == (exact("0.055"), 1, [])


def test_the_records_of_gemini_cli_count_once(bill):
    counts = {"input_token_count": 900, "output_token_count": 60, "thoughts_token_count": 40}
    counts |= {"tool_token_count": 100, "cached_content_token_count": 0, "total_token_count": 1100}
    response = {"event.name": "gemini_cli.api_response", "model": "gemini-2.5-flash"} | counts
    copy = gen_ai("gemini-2.5-flash", 900, 60) | {"session.id": "s"}
    billed = bill(
        [{"hrTime": [1794312000, 5], "attributes": response | {"session.id": "s"}}],
        [logs(event("gen_ai.client.inference.operation.details", copy))],
        [traces(span(copy | {"gen_ai.agent.name": "gemini-cli"}))],
    )
    assert (billed.cost, billed.totals["calls"], billed.reasons) == (exact("0.00055"), 1, [])


def test_claude_codes_cost_shows_that_its_writes_last_an_hour(bill):
    billed = bill([logs(request_event(1, cost_usd=0.040536))], [traces(request_span(1))])
    assert (billed.cost, billed.reasons) == (exact("0.040536"), [])
