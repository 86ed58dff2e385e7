"""This module reads OpenTelemetry's spans of calls.

Their attributes may follow the GenAI conventions, OpenInference or Vercel's AI SDK.
"""

import re
from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    first_of,
    identifier_in,
    object_in,
    objects_in,
    parsed_if_json,
)
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.tools.spans import TraceSpan, spans_in

_USAGE_PREFIXES = (
    "gen_ai.usage.",
    "llm.token_count.",
    "llm.usage.",
    "ai.usage.",
    "anthropic.usage.",
)
# This has, for keys of keys.toml, the names that attributes have for them after their prefix. The
# conventions have the cache inside the input, and reasoning inside the output.
_USAGE_NAMES = {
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
_USAGE_KEYS = {name: key for key, names in _USAGE_NAMES.items() for name in names.split()}
# The names that start so repeat other figures.
_IGNORED_USAGE = (
    *("details.text_", "details.tool_use_prompt_tokens", "prompt_details.cache_input"),
    *("partial.", "raw"),
)

_SERVICE_TIER_ATTRIBUTES = (
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "anthropic.response.service_tier",
)
_SESSION_ATTRIBUTES = (
    "gen_ai.conversation.id",
    "session.id",
    "langfuse.session.id",
    "ai.telemetry.metadata.sessionId",
)
_USER_ATTRIBUTES = ("user.id", "enduser.id", "langfuse.user.id", "ai.telemetry.metadata.userId")

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")
_WRAPPING_OPERATION = re.compile("agent|workflow|tool|chain|task|team|crew", re.IGNORECASE)
_VERCEL_WRAPPERS = ("ai.generateText", "ai.streamText", "ai.embedMany")
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR", "ERROR")
_SHORTEST_UNIQUE_ID = 20
_ID_IN_OUTPUT = re.compile(r'"id": ?"((?:msg_|resp_|chatcmpl-)\w{20,})"')


class OpenTelemetry(Shape):
    name = "opentelemetry"
    identifying_columns = (
        ("resourceSpans",),  # OTLP
        ("resource_spans",),
        ("batches.0.resource",),  # Tempo
        ("attributes", "name"),  # one span
        ("data.0.traceID",),  # a page of Jaeger's
        ("traceID", "spans"),  # a trace of Jaeger's
    )
    excluding_columns = ("usage", "prompt_tokens", "input_tokens")
    other_columns = (
        *("context", "traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id"),
        *("parent_id", "status", "startTimeUnixNano", "start_time", "batches", "data"),
        *("resource", "processes"),
    )
    accounts = Accounts(
        charged=("*{gen_ai.usage,llm.token_count,llm.usage,ai.usage,anthropic.usage}.*",)
    )

    def recognises(self, row: Object) -> bool:
        has_span_id = "context" in row or "spanId" in row or "span_id" in row
        return has_span_id or "attributes" not in row

    def calls(self, row: Object) -> Iterator[Call]:
        for span in spans_in(row):
            usage = _usage(span.attributes)
            if usage or _calls_a_model(span.attributes):
                yield _call(span, usage)


def _calls_a_model(attributes: Object) -> bool:
    return (
        attributes.get("gen_ai.operation.name") in _MODEL_OPERATIONS
        or attributes.get("openinference.span.kind") == "LLM"
    )


def _call(span: TraceSpan, usage: Object) -> Call:
    attributes = span.attributes
    call = read_exported(_request(attributes), _response(attributes))
    call.model = first_of(attributes, "gen_ai.request.model", "llm.model_name", "ai.model.id")
    call.answered_by = attributes.get("gen_ai.response.model")
    call.host = _host(attributes)
    call.time = first_of(span.fields, "startTimeUnixNano", "start_time_unix_nano", "start_time")
    call.service = first_of(attributes, *_SERVICE_TIER_ATTRIBUTES)
    call.project = span.project
    call.session = identifier_in(attributes, *_SESSION_ATTRIBUTES)
    call.user = identifier_in(attributes, *_USER_ATTRIBUTES)

    cost = usage.pop("cost", None)  # it is the tool's working, and not the provider's charge
    call.tool_cost = cost or first_of(attributes, "operation.cost", "llm.cost.total")
    providers_usage = object_in(attributes, "gen_ai.usage.raw")
    call.usage = providers_usage or usage or None

    status = object_in(span.fields, "status")
    if "error.type" in attributes or first_of(status, "code", "status_code") in _ERROR_CODES:
        fail(call)
    _set_duplicate_keys(call, span, usage)
    return call


def _set_duplicate_keys(call: Call, span: TraceSpan, usage: Object) -> None:
    """A span may repeat the usage of its child, and an agent's that of any call in its trace."""
    ids = object_in(span.fields, "context") | span.fields
    span_id = first_of(ids, "spanId", "span_id")
    if not span_id:
        return
    trace_id = first_of(ids, "traceId", "trace_id")
    parent_id = first_of(span.fields, "parentSpanId", "parent_span_id", "parent_id")
    trace_key = f"trace {trace_id}"
    parent_key = f"span {trace_id} {parent_id}"
    call.identity = f"span {trace_id} {span_id}"

    if _wraps_other_calls(call, span.attributes):
        call.is_sum = True
        call.covered_by = (call.identity, trace_key)
        call.covers = (parent_key,) if usage else ()
        return
    call.covered_by = (call.identity,)
    if usage:
        call.covers = (parent_key, trace_key)
        # Where a client library and an instrumentation each write a span, neither is the child.
        # They share the response's id, and the one with more figures counts.
        if response_id := _response_id(span.attributes):
            call.second_identity = f"span of {response_id}"
            call.rank = len(usage)


def _wraps_other_calls(call: Call, attributes: Object) -> bool:
    operation = attributes.get("gen_ai.operation.name")
    return (
        bool(_WRAPPING_OPERATION.search(str(operation)))
        or attributes.get("openinference.span.kind") in ("AGENT", "CHAIN")
        or attributes.get("ai.operationId") in _VERCEL_WRAPPERS
        or (operation is None and not call.model and not call.answered_by)
    )


def _response_id(attributes: Object) -> str | None:
    """Return the id if it is long enough to be unique. Some servers just number their replies."""
    if logged := first_of(attributes, "gen_ai.response.id", "ai.response.id"):
        return str(logged) if len(str(logged)) >= _SHORTEST_UNIQUE_ID else None
    match = _ID_IN_OUTPUT.search(str(attributes.get("output.value")))
    return match[1] if match else None


def _usage(attributes: Object) -> Object:
    usage: Object = {}
    for attribute, value in attributes.items():
        if not attribute.startswith(_USAGE_PREFIXES):
            continue
        prefix = next(filter(attribute.startswith, _USAGE_PREFIXES))
        name = attribute.removeprefix(prefix)
        if name.startswith(_IGNORED_USAGE):
            continue
        key = _USAGE_KEYS.get(name, name.removeprefix("details."))
        if name.startswith("details."):  # a detail only stands in for a figure that is missing
            usage.setdefault(key, value)
        else:
            usage[key] = value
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
    messages = objects_in(attributes, "gen_ai.input.messages")
    if not messages:
        return None
    if system := objects_in(attributes, "gen_ai.system_instructions"):
        messages = [{"role": "system", "parts": system}, *messages]
    return {
        "messages": messages,
        "tools": parsed_if_json(attributes.get("gen_ai.tool.definitions")),
    }


def _response(attributes: Object) -> Object | None:
    replies = objects_in(attributes, "gen_ai.output.messages")
    choices = [{"message": {"parts": reply.get("parts") or []}} for reply in replies]
    return {"choices": choices} if choices else None
