"""These are small records of logging tools, which the tests of several tools use."""

import json

from tests.calls.logs import (
    WHEN,
    claude_response,
    claude_usage,
    openai_usage,
)

# Most records here log the same call: 200 fresh, 800 cached and 100 output tokens on Sonnet 4.5.
SONNET = "claude-sonnet-4-5-20250929"
COST = 0.00234
ANTHROPIC_USAGE = claude_usage(200, cache_read_input_tokens=800)
OPENAI_USAGE = openai_usage(prompt_tokens_details={"cached_tokens": 800})
LANGCHAIN_USAGE = claude_usage(input_token_details={"cache_read": 800})


def claude_line(written=100, **more):
    message = claude_response(
        ANTHROPIC_USAGE | {"output_tokens": written}, SONNET, id="msg_1", role="assistant"
    )
    return {"sessionId": "s", "type": "assistant", "timestamp": WHEN, "message": message, **more}


def otlp_attribute(key, value):
    kind = "intValue" if type(value) is int else "stringValue"
    return {"key": key, "value": {kind: str(value)}}


def span(span_id, parent, operation="chat", **attributes):
    attributes |= {"operation.name": operation, "request.model": SONNET, "usage.input_tokens": 1000}
    attributes |= {"usage.cache_read.input_tokens": 800, "usage.output_tokens": 100}
    pairs = [otlp_attribute(f"gen_ai.{key}", value) for key, value in attributes.items()]
    ids = {"traceId": "t", "spanId": span_id, "parentSpanId": parent}
    return ids | {
        "name": operation,
        "startTimeUnixNano": "1794312000000000000",
        "attributes": pairs,
    }


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def langsmith_run(run_id, kind, parent=None, **more):
    ids = {"id": run_id, "trace_id": "root", "parent_run_id": parent, "start_time": WHEN}
    counts = openai_usage(total_tokens=1100, prompt_token_details={"cache_read": 800})
    fields = {"run_type": kind, "extra": {"metadata": {"ls_model_name": SONNET}}}
    return ids | counts | fields | more


LITELLM = {
    "call_type": "acompletion",
    "model": SONNET,
    "custom_llm_provider": "anthropic",
    "startTime": 1794312000.5,
}
LITELLM |= openai_usage(metadata={"usage_object": OPENAI_USAGE})
LANGFUSE = {"id": "a", "type": "GENERATION", "model": SONNET, "startTime": WHEN}
LANGFUSE_USAGE = {"input": 200, "input_cache_read": 800, "output": 60, "output_reasoning": 40}
# An older client left the details inside the input.
OLD_LANGFUSE_USAGE = {"input": 1000, "input_cached_tokens": 800, "output": 100, "total": 1100}
HELICONE = {
    "request_id": "a",
    "request_created_at": WHEN,
    "response_model": SONNET,
    "response_status": 200,
}
HELICONE |= openai_usage(200, prompt_cache_read_tokens=800)
BEDROCK = {
    "schemaType": "ModelInvocationLog",
    "timestamp": WHEN,
    "requestId": "a",
    "output": {"outputTokenCount": 100},
}
BEDROCK |= {
    "modelId": f"global.anthropic.{SONNET}-v1:0",
    "input": {"inputTokenCount": 200, "cacheReadInputTokenCount": 800},
}
REPORT_RESULT = {"model": SONNET, "service_tier": "standard", "uncached_input_tokens": 200}
REPORT_RESULT |= {"cache_read_input_tokens": 800, "output_tokens": 100}
EXPORTS = [
    ("claude-code", claude_line()),
    (
        "claude-code",
        {
            "sessionId": "s",
            "uuid": "u",
            "type": "progress",
            "timestamp": WHEN,
            "data": {"message": claude_line()},
        },
    ),
    ("litellm", LITELLM | {"id": "a", "response_cost": COST}),
    (
        "litellm-spendlogs",
        LITELLM | {"request_id": "b", "spend": COST, "metadata": json.dumps(LITELLM["metadata"])},
    ),
    ("opentelemetry", otlp(span("a", "p"))),
    ("opentelemetry", span("a", "p")),
    ("langfuse", LANGFUSE | {"usageDetails": LANGFUSE_USAGE}),
    ("langfuse", {"data": [LANGFUSE | {"usageDetails": OLD_LANGFUSE_USAGE}]}),
    ("langsmith", langsmith_run("a", "llm")),
    ("helicone", HELICONE),
    ("helicone", {"data": [HELICONE]}),
    ("bedrock-logs", BEDROCK),
    ("bedrock-logs", {"logStreamName": "s", "message": json.dumps(BEDROCK)}),
    ("anthropic-usage", {"data": [{"starting_at": WHEN, "results": [REPORT_RESULT]}]}),
]


def codex(kind, second, **payload):
    return {"timestamp": f"2026-11-10T12:00:{second:02}Z", "type": kind, "payload": payload}


def token_count(second, calls):
    """Return Codex's event with the running totals after that many calls."""
    totals = claude_usage(1000 * calls, 100 * calls, cached_input_tokens=0)
    return codex("event_msg", second, type="token_count", info={"total_token_usage": totals})


def flat_span(span_id, parent=None, **attributes):
    return {
        "name": "s",
        "trace_id": "t",
        "span_id": span_id,
        "parent_id": parent,
        "attributes": attributes,
    }
