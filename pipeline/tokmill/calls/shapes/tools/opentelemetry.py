"""OpenTelemetry spans with the attributes of GenAI, OpenInference or Vercel's AI SDK. They may be
in OTLP's JSON, in Tempo's or Jaeger's, or one to a row.
"""

import re
from collections.abc import Iterator
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exported
from tokmill.calls.json_values import (
    Object,
    first_of,
    held_by,
    identifier_in,
    object_in,
    objects_in,
    value_in,
)
from tokmill.calls.shape import Shape

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")
_USAGE_PREFIXES = (
    "gen_ai.usage.",
    "llm.token_count.",
    "llm.usage.",
    "ai.usage.",
    "anthropic.usage.",
)
# The conventions have the cache inside the input, and reasoning inside the output.
_SPELLINGS = {
    "prompt_tokens": "input_tokens prompt inputTokens promptTokens tokens details.input_tokens",
    "output_tokens": "completion outputTokens completionTokens details.output_tokens",
    "cache_read_tokens": (
        "cache_read.input_tokens input_tokens.cached prompt_details.cache_read prompt.cache_read "
        "cachedInputTokens inputTokenDetails.cacheReadTokens details.cached_content_tokens"
    ),
    "cache_write_tokens": (
        "cache_creation.input_tokens cache_write.input_tokens input_tokens.cache_write "
        "prompt_details.cache_write prompt.cache_write inputTokenDetails.cacheWriteTokens"
    ),
    "reasoning_tokens": (
        "reasoning.output_tokens output_tokens.reasoning completion_details.reasoning "
        "experimental.reasoning_tokens details.thoughts_tokens"
    ),
    "input_audio_tokens": "prompt_details.audio details.audio_prompt_tokens",
    "input_image_tokens": "details.image_prompt_tokens",
    "output_audio_tokens": "completion_details.audio",
}
_KEYS = {spelt: key for key, spellings in _SPELLINGS.items() for spelt in spellings.split()}
_HARMLESS = (
    *("details.text_", "details.tool_use_prompt_tokens", "prompt_details.cache_input"),
    *("partial.", "raw"),
)
_ERRORS = (2, "2", "STATUS_CODE_ERROR", "ERROR")
_VERCEL_SUMS = ("ai.generateText", "ai.streamText", "ai.embedMany")
_TIERED = ("openai", "gen_ai.openai", "anthropic")
_WRAPPING_OPERATION = re.compile("agent|workflow|tool|chain|task|team|crew", re.IGNORECASE)
_SHORTEST_ID = 20
_ID_IN_OUTPUT = re.compile(r'"id": ?"((?:msg_|resp_|chatcmpl-)\w{20,})"')
_ENVELOPES = ("resourceSpans", "resource_spans", "batches")
_SESSION_ATTRIBUTES = (
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    "ai.telemetry.metadata.sessionId",
)
_USER_ATTRIBUTES = ("user.id", "enduser.id", "langfuse.user.id", "ai.telemetry.metadata.userId")


class OpenTelemetry(Shape):
    name = "opentelemetry"
    identifying_columns = (
        ("resourceSpans",),
        *(("resource_spans",), ("batches.0.resource",), ("attributes", "name")),
        *(("data.0.traceID",), ("traceID", "spans")),
    )
    excluding_columns = ("usage", "prompt_tokens", "input_tokens")
    other_columns = (
        *("context", "traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id"),
        *("parent_id", "status", "startTimeUnixNano", "start_time", "batches", "data"),
        *("resource", "processes"),
    )

    def recognises(self, row: Object) -> bool:
        return "attributes" not in row or bool(row.keys() & {"context", "spanId", "span_id"})

    def calls(self, row: Object) -> Iterator[Call]:
        for span, project in _spans(row):
            if call := _call(span, _attributes(span)):
                call.project = project
                yield call


def _spans(row: Object) -> Iterator[tuple[Object, str | None]]:
    """Yield each span of a row with its project, which is named outside the span."""
    if "attributes" in row:
        yield row, _project_of(row)
        return
    for resource in objects_in(first_of(row, *_ENVELOPES)):
        project = _project_of(resource)
        scopes = first_of(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans")
        for scope in objects_in(scopes):
            for span in objects_in(scope, "spans"):
                yield span, project
    for trace in objects_in(row, "data") or [row]:
        processes = object_in(trace, "processes")
        for span in objects_in(trace, "spans"):
            process = object_in(processes, str(span.get("processID")))
            yield _from_jaeger(span), identifier_in(process, "serviceName")


def _project_of(record: Object) -> str | None:
    attributes = _attributes(object_in(record, "resource"))
    return identifier_in(attributes, "openinference.project.name", "service.name")


def _from_jaeger(span: Object) -> Object:
    tags = {str(tag.get("key")): tag.get("value") for tag in objects_in(span, "tags")}
    return {
        "attributes": tags,
        "traceId": span.get("traceID"),
        "spanId": span.get("spanID"),
        "parentSpanId": next((one.get("spanID") for one in objects_in(span, "references")), None),
        "start_time": span.get("startTime"),
        "status": {"code": tags.get("otel.status_code")},
    }


def _attributes(span: Object) -> Object:
    pairs = objects_in(span, "attributes")
    return object_in(span, "attributes") | {
        str(p.get("key")): _plain(p.get("value")) for p in pairs
    }


def _plain(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    kind, inner = next(iter(object_in(value).items()), ("", None))
    if kind in ("arrayValue", "array_value"):
        return [_plain(item) for item in objects_in(inner, "values")]
    if kind in ("kvlistValue", "kvlist_value"):
        return _attributes({"attributes": objects_in(inner, "values")})
    return inner


def _call(span: Object, attributes: Object) -> Call | None:
    usage, operation = _usage(attributes), attributes.get("gen_ai.operation.name")
    kind = attributes.get("openinference.span.kind")
    if not usage and operation not in _MODEL_OPERATIONS and kind != "LLM":
        return None
    call = read_exported(_request(attributes), _response(attributes))
    call.model = first_of(attributes, "gen_ai.request.model", "llm.model_name", "ai.model.id")
    call.answered_by, call.host = attributes.get("gen_ai.response.model"), _host(attributes)
    call.time = first_of(span, "startTimeUnixNano", "start_time_unix_nano", "start_time")
    call.service = first_of(attributes, *(f"{api}.response.service_tier" for api in _TIERED))
    call.tool_cost = usage.pop("cost", None) or first_of(
        attributes, "operation.cost", "llm.cost.total"
    )
    call.usage = object_in(attributes, "gen_ai.usage.raw") or usage or None  # the provider's own
    call.session = identifier_in(attributes, *_SESSION_ATTRIBUTES)
    call.user = identifier_in(attributes, *_USER_ATTRIBUTES)
    status = object_in(span, "status")
    if "error.type" in attributes or first_of(status, "code", "status_code") in _ERRORS:
        fail(call)

    ids = object_in(span, "context") | span
    trace, own = first_of(ids, "traceId", "trace_id"), first_of(ids, "spanId", "span_id")
    parent = first_of(span, "parentSpanId", "parent_span_id", "parent_id")
    if own:
        # A span may repeat the usage of its child, and an agent's that of any call below it.
        call.identity, whole = f"span {trace} {own}", f"trace {trace}"
        is_agent = bool(_WRAPPING_OPERATION.search(str(operation))) or kind in ("AGENT", "CHAIN")
        is_agent |= attributes.get("ai.operationId") in _VERCEL_SUMS
        call.is_sum = is_agent or (operation is None and not (call.model or call.answered_by))
        call.covered_by = (call.identity, whole) if call.is_sum else (call.identity,)
        if usage:
            call.covers = (f"span {trace} {parent}",) + (whole,) * (not call.is_sum)
        # Where a client library and an instrumentation each write a span, neither is the child.
        if usage and not call.is_sum and (reply := _response_id(attributes)):
            call.second_identity, call.rank = f"span of {reply}", len(usage)
    return call


def _response_id(attributes: Object) -> str | None:
    """Only one that is long enough to be unique: some servers number their replies anew."""
    if given := first_of(attributes, "gen_ai.response.id", "ai.response.id"):
        return str(given) if len(str(given)) >= _SHORTEST_ID else None
    found = _ID_IN_OUTPUT.search(str(attributes.get("output.value")))
    return found[1] if found else None


def _usage(attributes: Object) -> Object:
    usage: Object = {}
    for name, value in attributes.items():
        prefix = next((one for one in _USAGE_PREFIXES if name.startswith(one)), None)
        if prefix and not (key := name.removeprefix(prefix)).startswith(_HARMLESS):
            plain = _KEYS.get(key, key.removeprefix("details."))
            usage[plain] = usage.get(plain, value) if key.startswith("details.") else value
    return usage


def _host(attributes: Object) -> str:
    provider = first_of(attributes, "gen_ai.provider.name", "gen_ai.system", "llm.provider")
    if "ai.model.provider" in attributes:  # such as openai.chat, or amazon-bedrock
        provider = str(attributes["ai.model.provider"]).partition(".")[0]
    address = first_of(attributes, "server.address", "gen_ai.openai.api_base")
    # OpenAI's client is used for many providers, and names itself.
    if address and (not provider or str(provider).lower().startswith("openai")):
        return str(address) if "://" in str(address) else f"https://{address}/"
    return str(provider or "")


def _request(attributes: Object) -> Object | None:
    messages = objects_in(attributes.get("gen_ai.input.messages"))
    if system := objects_in(attributes.get("gen_ai.system_instructions")):
        messages = messages and [{"role": "system", "parts": system}, *messages]
    tools = held_by(attributes.get("gen_ai.tool.definitions"))
    return {"messages": messages, "tools": tools} if messages else None


def _response(attributes: Object) -> Object | None:
    replies = objects_in(attributes.get("gen_ai.output.messages"))
    choices = [{"message": {"parts": value_in(reply, "parts") or []}} for reply in replies]
    return {"choices": choices} if choices else None
