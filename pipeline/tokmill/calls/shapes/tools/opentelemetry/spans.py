"""This module makes a call of a span, by the conventions of whichever library wrote it."""

import re
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exported
from tokmill.calls.json_values import (
    Object,
    dollars_in,
    first_of,
    identifier_in,
    is_true,
    object_in,
    objects_in,
    parsed_if_json,
    value_in,
)
from tokmill.calls.reasons import AtLeast
from tokmill.calls.shapes.tools.opentelemetry import repeats
from tokmill.calls.shapes.tools.opentelemetry.gaps import mark_gaps
from tokmill.calls.shapes.tools.opentelemetry.records import Record
from tokmill.calls.shapes.tools.opentelemetry.responses import usage_block
from tokmill.calls.shapes.tools.opentelemetry.span_usage import librarys_usage, read_usage

# Each of these has the cost as the library worked it out.
COSTS = (
    *("gen_ai.usage.cost", "operation.cost", "llm.cost.total", "litellm.cost.total"),
    *("gen_ai.cost.total_cost", "llm.response.cost", "gen_ai.usage.total_cost", "cost_usd"),
)
COSTS_IN_OBJECTS = (
    ("mlflow.llm.cost", "total_cost"),
    ("langfuse.observation.cost_details", "total"),
    ("hidden_params", "response_cost"),
)

_ASKED_MODELS = (
    *("gen_ai.request.model", "llm.model_name", "ai.model.id", "embedding.model_name"),
    *("langfuse.observation.model.name", "mlflow.llm.model", "langsmith.metadata.ls_model_name"),
)
_ANSWERING_MODELS = ("gen_ai.response.model", "llm.response.model_name")
_SERVED_TIERS = (
    *("openai.response.service_tier", "gen_ai.openai.response.service_tier"),
    *("anthropic.response.service_tier", "gen_ai.response.service_tier"),
)
_ASKED_TIERS = ("openai.request.service_tier", "gen_ai.openai.request.service_tier")
_SESSIONS = (
    *("gen_ai.conversation.id", "session.id", "langfuse.session.id"),
    *("ai.telemetry.metadata.sessionId", "conversation.id"),
)
_USERS = ("user.id", "enduser.id", "langfuse.user.id", "ai.telemetry.metadata.userId")

_PROVIDERS = (
    *("langsmith.metadata.ls_provider", "gen_ai.provider.name", "gen_ai.system"),
    *("llm.provider", "mlflow.llm.provider"),
)
# These name themselves where the provider should be.
_FRAMEWORKS = re.compile(
    r"strands|langchain|gcp\.vertex\.agent|pydantic|autogen|crewai|llama.?index|microsoft\.|unknown"
)
_CLOUD_HOSTS = re.compile(r"googleapis\.com|\.amazonaws\.com|\.api\.aws|\.azure\.com")

# Each library has its own attribute for what a span does.
_KINDS = (
    *("gen_ai.operation.name", "openinference.span.kind", "ai.operationId"),
    *("langfuse.observation.type", "mlflow.spanType", "langsmith.span.kind"),
)
_CALLING_KIND = re.compile(
    r"chat|text_completion|generate_content|embeddings?|llm|generation|chat_model"
    r"|ai\.\w+\.do(generate|stream|embed)"
)
_WRAPPING_KIND = re.compile(
    r".*(agent|workflow|tool|chain|task|team|crew).*|ai\.(generatetext|streamtext|embedmany)"
)
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR", "ERROR")


def call_of_span(span: Record) -> Call | None:
    """Return the span's call, or None if it has no usage and did not call a model."""
    attributes = span.attributes
    kinds = [str(attributes[name]).lower() for name in _KINDS if attributes.get(name)]
    calls_a_model = any(map(_CALLING_KIND.fullmatch, kinds))
    wraps_calls = any(map(_WRAPPING_KIND.fullmatch, kinds))

    call = Call(is_exported=True)
    copy = librarys_usage(call, attributes)
    should_have_usage = calls_a_model and not wraps_calls and not _only_opens_a_stream(span)
    block = usage_block(attributes)
    if not (copy or block or should_have_usage or _tool_cost(attributes)):
        return None

    describe(call, span)
    names_model = bool(call.model or call.answered_by)
    names_operation = "gen_ai.operation.name" in attributes or span.name.startswith("anthropic.")
    if wraps_calls or not (names_model or names_operation or calls_a_model):
        # What else a wrapper keeps of a response is only that of its last call.
        call.model = call.model or attributes.get("model_name")  # as Pydantic AI has it
        call.usage = copy or block or None
        mark_gaps(call, span, has_own_usage=False)
        repeats.key_total(call, span)
    else:
        has_own_usage = read_usage(call, attributes, copy)
        mark_gaps(call, span, has_own_usage=has_own_usage)
        repeats.key_call(call, span, has_own_usage=has_own_usage)

    if "vertex" in call.host.lower() and "claude" in str(call.model):
        call.reasons += (AtLeast("endpoint that may be global or regional"),)
    if _has_failed(span):
        fail(call)
    if is_true(attributes.get("litellm.cache_hit")):
        call.outcome = "cached"
    return call


def call_of_search(span: Record, parent: Record | None) -> Call | None:
    """Return the fee of a search by Anthropic's API. Only the span's parent names the model."""
    if _has_failed(span):
        return None
    call = Call(usage={"web_search_requests": 1}, is_exported=True)
    describe(call, span)
    call.model = first_of(parent.attributes, *_ASKED_MODELS) if parent else None
    call.identity = repeats.span_key(span, span.span_id())
    return call


def describe(call: Call, record: Record) -> None:
    """Fill in all that the attributes of a span or an event say of a call, but its usage."""
    attributes = record.attributes
    request = _request(attributes)
    response = _response(attributes)
    if request or response:
        exchange = read_exported(request, response)
        call.api = exchange.api
        call.body = exchange.body
        call.response = exchange.response
    call.model = first_of(attributes, *_ASKED_MODELS, "model")
    call.answered_by = first_of(attributes, *_ANSWERING_MODELS)
    call.host = _host(attributes)
    call.time = attributes.get("event.timestamp") or record.time()
    call.service = _service_tier(attributes) or call.service
    call.tool_cost = _tool_cost(attributes)
    call.project = record.project
    call.session = identifier_in(attributes, *_SESSIONS)
    call.user = identifier_in(attributes, *_USERS)


def _only_opens_a_stream(span: Record) -> bool:
    """Logfire ends a stream's span before its first event, and logs the usage in another."""
    is_logfires = "logfire.msg_template" in span.attributes and "request_data" in span.attributes
    is_opening = span.attributes.get("logfire.span_type") == "span" and not _has_failed(span)
    return is_logfires and is_opening and "gen_ai.response.id" not in span.attributes


def _service_tier(attributes: Object) -> Any:
    """OpenLIT writes the default as a response's tier wherever it has not looked for one."""
    asked = first_of(attributes, *_ASKED_TIERS)
    served = first_of(attributes, *_SERVED_TIERS)
    if served == "default" and attributes.get("telemetry.sdk.name") == "openlit":
        return asked
    return served or asked


def _has_failed(span: Record) -> bool:
    code = first_of(object_in(span.fields, "status"), "code", "status_code")
    return bool(span.attributes.get("error.type")) or code in _ERROR_CODES


def _tool_cost(attributes: Object) -> Any:
    """Return the first cost that is not zero, which a library writes for a model it lacks."""
    costs = [attributes[name] for name in COSTS if name in attributes]
    costs += [value_in(attributes, *path) for path in COSTS_IN_OBJECTS if path[0] in attributes]
    return next(filter(dollars_in, costs), None)


def _host(attributes: Object) -> str:
    names = (str(attributes[name]) for name in _PROVIDERS if attributes.get(name))
    provider = next((name for name in names if not _FRAMEWORKS.match(name.lower())), "")
    if vercels := attributes.get("ai.model.provider"):  # such as openai.chat, or amazon-bedrock
        provider = str(vercels).partition(".")[0]
    address = str(first_of(attributes, "server.address", "gen_ai.openai.api_base") or "")
    # OpenAI's client is used for many providers, and names itself. A cloud's host has its region.
    is_vague = not provider or provider.lower().startswith("openai")
    if address and (is_vague or _CLOUD_HOSTS.search(address)):
        return address if "://" in address else f"https://{address}/"
    return provider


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
