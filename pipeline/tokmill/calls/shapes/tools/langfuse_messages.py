"""Langfuse keeps a prompt's messages as each framework wrote them. This module evens them out."""

from typing import Any

from tokmill.calls.content.roles import CALL_ROLES, SPEAKERS
from tokmill.calls.json_values import Object, objects_in, value_in
from tokmill.calls.shapes.tools import langchain

_RESPONSES_ITEMS = (
    *("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"),
    "reasoning",
)
# A message that was an OpenTelemetry event still has the event's attributes among its keys.
_STARTS_OF_ATTRIBUTES = ("gen_ai.", "event.")


def request_of(items: list[Any]) -> Object | list[Object]:
    """Return the body or the messages for an observation whose input is a list."""
    if any(item.get("type") in _RESPONSES_ITEMS for item in objects_in(items)):
        return {"input": items}
    messages = []
    called_names: set[str] = set()
    for logged in langchain.messages_of(items):
        message = _evened(logged, called_names)
        for call in objects_in(message, "tool_calls"):
            called_names.add(str(value_in(call, "function", "name") or call.get("name")))
        messages.append(message)
    return messages


def _evened(message: Object, called_names: set[str]) -> Object:
    role = str(message["role"])
    if len(message) > 2:
        message = {key: value for key, value in message.items() if not _is_attribute(key)}
    # The handler for LangChain.js gives a result its tool's name as its role.
    if role in called_names and role not in SPEAKERS and role not in CALL_ROLES:
        return message | {"role": "tool", "name": role}
    # Koog gives the assistant's calls the role of their results.
    if role == "tool" and _is_list_of_calls(message.get("content")):
        return message | {"role": "assistant", "content": None, "tool_calls": message["content"]}
    return message


def _is_attribute(key: str) -> bool:
    return key.startswith(_STARTS_OF_ATTRIBUTES)


def _is_list_of_calls(content: Any) -> bool:
    if not (isinstance(content, list) and content):
        return False
    return all(value_in(item, "function", "arguments") is not None for item in content)
