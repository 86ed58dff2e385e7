"""This module makes calls of log events: those of coding agents, and of the GenAI conventions."""

from tokmill.calls.call import Call
from tokmill.calls.json_values import compact, identifier_in
from tokmill.calls.reasons import AtMost
from tokmill.calls.shapes.tools.opentelemetry import claude_code, repeats
from tokmill.calls.shapes.tools.opentelemetry.copied_usage import read_copy
from tokmill.calls.shapes.tools.opentelemetry.records import Record
from tokmill.calls.shapes.tools.opentelemetry.spans import call_of_span, describe

_OF_CLAUDE_CODE = {
    "api_request": claude_code.call_of_request_event,
    "api_error": claude_code.call_of_error_event,
    "api_response_body": claude_code.call_of_body_event,
    "subagent_completed": claude_code.call_of_subagent_event,
}
_CODEX_RESPONSES = ("codex.sse_event", "codex.websocket_event")
_GEMINI_RESPONSES = ("gemini_cli.api_response", "qwen-code.api_response")
_OF_PYDANTICS_CACHE = "pydantic_ai.cache."
_OF_THE_CONVENTIONS = "gen_ai.client.inference.operation.details"


def call_of_event(event: Record) -> Call | None:
    if read := _OF_CLAUDE_CODE.get(claude_code.kind_of(event)):
        return read(event)
    if event.name in _CODEX_RESPONSES or event.name in _GEMINI_RESPONSES:
        return _call_of_agents_response(event)
    return call_of_other_event(event)


def call_of_other_event(event: Record) -> Call | None:
    """Read an event as a span is read. It counts only if its trace has no span of a call."""
    if event.name.startswith(_OF_PYDANTICS_CACHE):  # it only comments on its span's prompt
        return None
    call = call_of_span(event._replace(fields={"start_time": event.time()}))
    if not (call and (call.usage or call.tool_cost)):
        return None
    call.identity = _identity(call, event)
    call.second_identity = repeats.response_key(event.attributes)
    call.rank = 0
    if event.trace_id():
        call.covered_by = (repeats.trace_key(event),)
    defer_to_agents_events(call)
    if event.name != _OF_THE_CONVENTIONS:
        call.reasons += (AtMost("event of an unknown kind, which may repeat a call"),)
    return call


def defer_to_agents_events(call: Call) -> None:
    """Gemini CLI also logs each response by the conventions, with fewer figures."""
    if call.session:
        call.covered_by += (_session_key(call),)


def _call_of_agents_response(event: Record) -> Call | None:
    attributes = event.attributes
    call = Call(is_exported=True)
    usage = read_copy(call, attributes)
    if event.name in _CODEX_RESPONSES:
        # Codex logs every event of a stream, and the end of each twice: once with its usage.
        if not usage:
            return None
        if "tool_use_prompt_token_count" in usage:  # it has its total under this name
            usage["total_tokens"] = usage.pop("tool_use_prompt_token_count")
    describe(call, event)
    call.usage = usage or None
    call.service = attributes.get("service_tier")
    call.user = identifier_in(attributes, "user.email", "user.account_id") or call.user
    call.identity = _identity(call, event)
    call.covers = (_session_key(call), repeats.service_key(event))
    if event.trace_id():
        call.covers += (repeats.trace_key(event),)
    return call


def _identity(call: Call, event: Record) -> str | None:
    """An event has no id, so one that was exported twice is known by its time and its figures."""
    if not call.time:
        return None
    figures = sorted(map(compact, (call.usage or {}).values()))
    return f"event {call.session or event.span_id()} {call.time} {' '.join(figures)}"


def _session_key(call: Call) -> str:
    return f"events {call.session}"
