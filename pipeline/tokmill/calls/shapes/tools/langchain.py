"""This module reads LangChain's messages, as `model_dump` or `dumpd` gives them.

A reply carries its usage. LangSmith's and Langfuse's records hold such messages too.
"""

from collections.abc import Iterator
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, first_of, object_in, objects_in
from tokmill.calls.shape import Shape

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_SERVICE_TIERS = ("priority", "flex")


class LangChain(Shape):
    name = "langchain"
    identifying_columns = (
        ("response_metadata", "type"),
        ("usage_metadata.input_tokens",),
        ("lc", "kwargs"),  # from `dumpd`
        ("data.response_metadata", "type"),  # from `messages_to_dict`
    )
    other_columns = ("content", "tool_calls", "usage_metadata", "data", "id", "model")
    accounts = Accounts(
        charged=("*usage_metadata.*",), repeats=("*response_metadata.{usage,token_usage}.*",)
    )

    def calls(self, row: Object) -> Iterator[Call]:
        message = fields_of(row)
        call = read_exported(None, response_of(message))
        call.model = row.get("model")
        describe(call, message)
        if call.usage:
            yield call


def fields_of(message: Object) -> Object:
    """Return a message's fields, without the wrapper that `dumpd` or `messages_to_dict` adds."""
    return object_in(message, "kwargs") or object_in(message, "data") or message


def describe(call: Call, message: Object) -> None:
    """Fill in what a reply says of its call."""
    metadata = object_in(message, "response_metadata")
    call.answered_by = first_of(metadata, "model_name", "model", "model_id") or call.answered_by
    call.host = call.host or str(metadata.get("model_provider") or "")
    call.service = metadata.get("service_tier") or call.service
    usage = read_usage(call, object_in(message, "usage_metadata"))
    call.usage = usage or call.usage or first_of(metadata, "token_usage", "usage")


def read_usage(call: Call, usage: Object) -> Object:
    """Return LangChain's usage, and set the call's service tier from it.

    Its `input_tokens` includes the cache, even for Claude.
    """
    usage = dict(usage)
    for name in ("input_token_details", "output_token_details"):
        if name in usage:
            usage[name] = take_service_tier(call, object_in(usage, name))
    return usage


def take_service_tier(call: Call, counts: Object, prefixes: tuple[str, ...] = ("",)) -> Object:
    """Set the call's service tier if a count is named for one, and return the other counts.

    LangChain tells of a tier by such a count, which repeats the others.
    """
    tiers = {prefix + tier: tier for prefix in prefixes for tier in _SERVICE_TIERS}
    call.service = next((tiers[name] for name in counts if name in tiers), call.service)
    return {name: count for name, count in counts.items() if name not in tiers}


def messages_of(value: Any) -> list[Object]:
    """Return a list of LangChain's or OpenAI's messages in OpenAI's form."""
    is_batch_of_one = isinstance(value, list) and len(value) == 1 and isinstance(value[0], list)
    items = objects_in(value[0] if is_batch_of_one else value)
    return [item if "role" in item else _as_openai_message(fields_of(item)) for item in items]


def response_of(message: Object) -> Object | None:
    """Return a reply as a response of Chat Completions, or None if it has no content."""
    if "content" not in message:
        return None
    return {"choices": [{"message": _as_openai_message(message)}]}


def _as_openai_message(fields: Object) -> Object:
    kind = str(fields.get("type"))
    message = {name: fields.get(name) for name in ("content", "name", "tool_call_id")}
    message["role"] = _ROLES.get(kind, kind)
    if calls := objects_in(fields, "tool_calls"):
        message["tool_calls"] = [_as_openai_tool_call(call) for call in calls]
    return message


def _as_openai_tool_call(call: Object) -> Object:
    function = {"name": call.get("name"), "arguments": call.get("args", {})}
    return {"id": call.get("id"), "type": "function", "function": function}
