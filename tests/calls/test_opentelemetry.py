"""These tests bill OpenTelemetry's spans."""

import json

from tests.calls.logs import (
    WHEN,
    exact,
)
from tests.calls.records import (
    COST,
    SONNET,
    flat_span,
    otlp,
    span,
)


def test_a_parent_span_counts_only_without_its_children(bill):
    agent = span("top", "", "invoke_agent")
    calls = [span(span_id, "unseen") for span_id in "ab"]
    billed = bill([otlp(agent)], [otlp(*calls, span("c", "a"))])
    assert (billed.totals["calls"], billed.rows["call"][2:], billed.summary["rows"]) == (
        2,
        [1, 2],
        2,
    )
    assert bill([otlp(agent)]).costs == [COST]


def test_two_spans_of_one_response_count_once(bill):
    named = {"response.id": "msg_" + "a" * 24}
    counts = {"llm.token_count.prompt": 1000, "llm.token_count.completion": 100}
    output = {"llm.model_name": SONNET, "output.value": json.dumps({"id": named["response.id"]})}
    billed = bill([otlp(span("a", None, **named))], [flat_span("b", **counts | output)])
    assert billed.cost == exact(COST)
    numbered = [span(span_id, None, **{"response.id": "chatcmpl-1"}) for span_id in "ab"]
    assert bill([otlp(*numbered)]).totals["calls"] == 2


def test_the_spans_of_vercels_sdk(bill):
    usage = {"ai.usage.inputTokens": 1000, "ai.usage.cachedInputTokens": 800}
    usage |= {"ai.usage.outputTokens": 100, "ai.model.id": SONNET}
    usage |= {"ai.model.provider": "anthropic.messages"}
    whole = flat_span("a", **usage, **{"ai.operationId": "ai.generateText"})
    billed = bill([whole, flat_span("b", "a", **usage, **{"gen_ai.usage.input_tokens": 1000})])
    assert (billed.costs, billed.reasons) == ([None, COST], [])


def test_the_exports_of_jaeger_and_tempo(bill):
    otlp_span = span("a", None)
    tags = []
    for attribute in otlp_span["attributes"]:
        (value,) = attribute["value"].values()
        tags.append({"key": attribute["key"], "value": value})
    jaeger = {"traceID": "t", "spanID": "b", "startTime": 1794312000000000, "tags": tags}
    tempo = {"batches": [{"resource": {"attributes": []}, "scopeSpans": [{"spans": [otlp_span]}]}]}
    billed = bill([{"data": [{"traceID": "t", "spans": [jaeger]}]}], [tempo])
    assert (billed.costs, [day["day"] for day in billed.summary["days"]]) == (
        [COST] * 2,
        [WHEN[:10]],
    )


def test_a_span_of_an_unknown_operation_is_a_call(bill):
    assert bill([otlp(span("a", None), span("b", None, "text_generation"))]).costs == [COST] * 2
