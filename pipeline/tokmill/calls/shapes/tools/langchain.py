"""LangChain's messages, as `model_dump` or `dumpd` gives them. A reply carries its usage."""

from collections.abc import Iterator
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.json_values import Object, first_of, object_in, objects_in
from tokmill.calls.shape import Shape

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_SERVICES = ("priority", "flex")


class LangChain(Shape):
    name = "langchain"
    identifying_columns = (
        ("response_metadata", "type"),
        ("usage_metadata.input_tokens",),
        ("lc", "kwargs"),
        ("data.response_metadata", "type"),
    )
    other_columns = ("content", "tool_calls", "usage_metadata", "data", "id", "model")

    def calls(self, row: Object) -> Iterator[Call]:
        message = fields_of(row)
        call = read_exported(None, response_of(message))
        call.model = row.get("model")
        describe(call, message)
        if call.usage:
            yield call


def fields_of(message: Object) -> Object:
    """Without the wrapper that `dumpd` or `messages_to_dict` puts around them."""
    return object_in(message, "kwargs") or object_in(message, "data") or message


def describe(call: Call, message: Object) -> None:
    """Fill in what a reply says of its call."""
    about = object_in(message, "response_metadata")
    call.answered_by = first_of(about, "model_name", "model", "model_id") or call.answered_by
    call.host = call.host or str(about.get("model_provider") or "")
    call.service = about.get("service_tier") or call.service
    call.usage = usage_of(call, object_in(message, "usage_metadata")) or call.usage
    call.usage = call.usage or first_of(about, "token_usage", "usage")


def usage_of(call: Call, usage: Object) -> Object:
    """Its `input_tokens` includes the cache, even for Claude."""
    names = ("input_token_details", "output_token_details")
    return usage | {n: with_service(call, object_in(usage, n), ("",)) for n in names if n in usage}


def with_service(call: Call, details: Object, starts: tuple[str, ...]) -> Object:
    """LangChain tells of a service tier by a count of its own, which repeats the others."""
    tiers = {start + service: service for start in starts for service in _SERVICES}
    call.service = next((tiers[name] for name in details if name in tiers), call.service)
    return {name: count for name, count in details.items() if name not in tiers}


def messages_of(listed: Any) -> list[Object]:
    """In OpenAI's shape, from that or from LangChain's. A prompt may be the one item of a list."""
    if isinstance(listed, list) and len(listed) == 1 and isinstance(listed[0], list):
        listed = listed[0]
    return [one if "role" in one else _message(fields_of(one)) for one in objects_in(listed)]


def response_of(message: Object) -> Object | None:
    return {"choices": [{"message": _message(message)}]} if "content" in message else None


def _message(fields: Object) -> Object:
    kind = str(fields.get("type"))
    message = {name: fields.get(name) for name in ("content", "name", "tool_call_id")}
    message["role"] = _ROLES.get(kind, kind)
    if calls := objects_in(fields, "tool_calls"):
        message["tool_calls"] = [_tool_call(call) for call in calls]
    return message


def _tool_call(call: Object) -> Object:
    function = {"name": call.get("name"), "arguments": call.get("args", {})}
    return {"id": call.get("id"), "type": "function", "function": function}
