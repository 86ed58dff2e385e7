"""This module reads Claude Code's spans and events, which each log the same requests."""

from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exported
from tokmill.calls.json_values import Object, first_of, identifier_in, object_in
from tokmill.calls.reasons import UNKNOWN_LIFETIME
from tokmill.calls.shapes.tools.opentelemetry.copied_usage import (
    read_copy,
    with_cache_beside,
)
from tokmill.calls.shapes.tools.opentelemetry.records import Record
from tokmill.calls.shapes.tools.opentelemetry.repeats import service_key, span_key, trace_key
from tokmill.calls.shapes.tools.opentelemetry.spans import describe
from tokmill.calls.usage.blocks import Block

REQUEST_SPAN = "claude_code.llm_request"
# Of a request's records, a body has the cache's lifetimes, an event the cost, and a span neither.
_RANKS = {"api_response_body": 2, "api_request": 1}


def kind_of(event: Record) -> str:
    """Return an event's name without the prefix that some versions give it."""
    return event.name.removeprefix("claude_code.")


def call_of_span(span: Record) -> Call:
    call = _call_of_request(span)
    if span.span_id():
        call.identity = span_key(span, span.span_id())
        call.covers += (trace_key(span),) if call.usage else ()
    if not call.second_identity:
        call.covered_by = (_key_of_counts(call),)
    if str(span.attributes.get("success")).lower() == "false":
        fail(call)
    if Block(call.usage).cache_write and not call.tool_cost:
        call.reasons += (UNKNOWN_LIFETIME,)  # Claude Code often writes for an hour
    return call


def call_of_request_event(event: Record) -> Call:
    call = _call_of_request(event)
    if not call.second_identity:
        call.identity = _key_of_event(call, event)
        call.covers += (_key_of_counts(call),)
    return call


def call_of_error_event(event: Record) -> Call:
    call = _call_of_request(event)
    call.identity = _key_of_event(call, event)
    fail(call)
    return call


def call_of_body_event(event: Record) -> Call | None:
    """Return the call of a logged response, unless it is cut or cannot be tied to its request."""
    response = object_in(event.attributes, "body")
    if not (object_in(response, "usage") and event.attributes.get("request_id")):
        return None
    call = read_exported(None, response)
    call.model = event.attributes.get("model")
    call.time = event.attributes.get("event.timestamp") or event.time()
    call.project = event.project
    _read_caller_and_keys(call, event)
    return call


def call_of_subagent_event(event: Record) -> Call:
    """A subagent's end has the size of its last request, which stands for all if none is logged."""
    call = Call(is_exported=True)
    describe(call, event)
    call.usage = read_copy(call, event.attributes) or None
    call.identity = _key_of_event(call, event)
    call.covered_by = (metrics_key(event.attributes),)
    return call


def metrics_key(attributes: Object) -> str:
    """Return the key of the metrics that sum a request. They may be told to omit the session."""
    return f"cc {first_of(attributes, 'session.id', 'user.id')}"


def user_of(attributes: Object) -> str | None:
    """`user.id` only names an installation, unless a gateway has set it."""
    return identifier_in(attributes, "user.email", "user.account_uuid", "user.id")


def _call_of_request(record: Record) -> Call:
    call = Call(is_exported=True)
    describe(call, record)
    call.host = ""  # it always names Anthropic, and only the model's id shows a cloud
    call.usage = with_cache_beside(read_copy(call, record.attributes)) or None
    if call.usage and record.attributes.get("speed") == "fast":
        call.usage["speed"] = "fast"
    _read_caller_and_keys(call, record)
    return call


def _read_caller_and_keys(call: Call, record: Record) -> None:
    attributes = record.attributes
    call.session = identifier_in(attributes, "session.id")
    call.user = user_of(attributes)
    if not call.usage:
        return
    if request_id := identifier_in(attributes, "request_id", "client_request_id"):
        # A gateway may give many requests one id, so the counts are a part of the key.
        call.second_identity = f"{request_id} {_counts(call)}"
    call.rank = _RANKS.get(kind_of(record), 0)
    of_user = metrics_key({"user.id": attributes.get("user.id")})
    call.covers = tuple(dict.fromkeys([metrics_key(attributes), of_user, service_key(record)]))


def _key_of_event(call: Call, event: Record) -> str | None:
    if not call.time:
        return None
    return f"cc {call.session} {call.time} {event.attributes.get('event.sequence')} {_counts(call)}"


def _key_of_counts(call: Call) -> str:
    """A cloud gives no id for a request. Then only its counts tie its span to its event."""
    return f"cc {call.session} {_counts(call)}"


def _counts(call: Call) -> str:
    usage = Block(call.usage)
    return f"{usage.prompt:.0f} {usage.completion:.0f} {usage.cached:.0f}"
