"""This module tells at a glance that a template has written all of an ordinary conversation.

That spares tracing it, which takes a second run of the template. Each of its texts must stand in
the output, in order. A short text might stand there by chance. So the glance only gives the
conversation's *form*, and a made-up conversation of that form must come out whole when traced.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from tokmill.calls.content.requests import SYSTEM_ROLES, Request
from tokmill.calls.content.shared_parts import derived
from tokmill.calls.json_values import Object, compact, parsed_if_json
from tokmill.prompts.marks import DOCUMENTS, THOUGHT

# Longer conversations with tools seldom share a form, so each is quicker to trace by itself.
_MOST_MESSAGES_WITH_TOOLS = 32
_KEYS_BY_ROLE = {
    "assistant": {"role", "content", THOUGHT, "tool_calls"},
    "tool": {"role", "content", "tool_call_id", "name"},
}
_KEYS_OF_CALL = {"id", "type", "function"}
_KEYS_OF_FUNCTION = {"name", "arguments"}
_NO_KEYWORDS = "{}"
_MADE_UP_TEXT = "?"
_MADE_UP_ID = "a1b2c3d4e"
_MADE_UP_NAME = "tool_0"


class _MessageForm(NamedTuple):
    role: str
    has_text: bool
    has_reasoning: bool
    calls: int


class Form(NamedTuple):
    messages: tuple[str | _MessageForm, ...]  # One with only a role and a text has just its role.
    tools: int = 0
    keywords: str = _NO_KEYWORDS  # as JSON

    def made_up(self) -> Request:
        return Request(
            list(map(_made_up_message, self.messages)),
            tools=list(map(_made_up_tool, range(self.tools))),
            template_keywords=json.loads(self.keywords),
        )


def form_if_written(conversation: Request, text: str) -> Form | None:
    """Return a conversation's form, if it has only the usual keys and all its texts are there."""
    keywords = conversation.template_keywords
    if DOCUMENTS in keywords or (conversation.tools and not _has_tools(text, conversation)):
        return None
    forms: list[str | _MessageForm] = []
    position = 0
    for message in conversation.messages:
        role = message["role"]
        content = message.get("content")
        if len(message) > 2 or type(content) is not str:
            form = _form_of(message)
            if form is None:
                return None
            forms.append(form)
            for words in _texts_of(message):
                position = _end_of(words, text, position)
        elif role in SYSTEM_ROLES:  # Some templates move such a message.
            forms.append(role)
            if _end_of(content, text, 0) > len(text):
                return None
        else:
            forms.append(role)
            position = _end_of(content, text, position)
    if position > len(text):
        return None
    return Form(
        tuple(forms), len(conversation.tools), compact(keywords) if keywords else _NO_KEYWORDS
    )


def _end_of(words: str, text: str, position: int) -> int:
    """Return where some words next end, as they are or in JSON. Else go past the text's end."""
    words = words.strip()
    start = text.find(words, position)
    if start < 0:
        words = compact(words)[1:-1]
        start = text.find(words, position)
    return start + len(words) if start >= 0 else len(text) + 1


def _form_of(message: Object) -> _MessageForm | None:
    if not message.keys() <= _KEYS_BY_ROLE.get(message["role"], set()):
        return None
    content = message.get("content", "")
    reasoning = message.get(THOUGHT, "")
    if type(content) is not str or type(reasoning) is not str:
        return None
    calls = message.get("tool_calls", ())
    for call in calls:
        function = call.get("function")
        if not (function and call.keys() <= _KEYS_OF_CALL and function.keys() <= _KEYS_OF_FUNCTION):
            return None
    return _MessageForm(message["role"], bool(content), bool(reasoning), len(calls))


def _texts_of(message: Object) -> Iterator[str]:
    yield message.get(THOUGHT, "")
    yield message.get("content", "")
    for call in message.get("tool_calls", ()):
        function = call["function"]
        yield function["name"]
        yield from _keys_and_texts(parsed_if_json(function.get("arguments")))


def _keys_and_texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _keys_and_texts(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield str(key)
            yield from _keys_and_texts(item)


def _has_tools(text: str, conversation: Request) -> bool:
    tools = conversation.tools
    if len(conversation.messages) > _MOST_MESSAGES_WITH_TOOLS:
        return False
    position = 0
    for words in derived(tools, _texts_of_tools, _texts_of_tools):
        position = _end_of(words, text, position)
    return position <= len(text) and all(tool.get("type") == "function" for tool in tools)


def _texts_of_tools(tools: list[Object]) -> list[str]:
    return [words for tool in tools for words in _names_and_descriptions(tool.get("function"))]


def _names_and_descriptions(schema: Any) -> Iterator[str]:
    if isinstance(schema, list):
        for item in schema:
            yield from _names_and_descriptions(item)
    elif isinstance(schema, dict):
        for key, value in schema.items():
            if key in ("name", "description") and isinstance(value, str):
                yield value
            elif key == "properties" and isinstance(value, dict):
                for name, inner_schema in value.items():
                    yield str(name)
                    yield from _names_and_descriptions(inner_schema)
            else:
                yield from _names_and_descriptions(value)


def _made_up_message(form: str | _MessageForm) -> Object:
    if isinstance(form, str):
        return {"role": form, "content": _MADE_UP_TEXT}
    message: Object = {"role": form.role, "content": _MADE_UP_TEXT if form.has_text else ""}
    if form.has_reasoning:
        message[THOUGHT] = _MADE_UP_TEXT
    if form.calls:
        function = {"name": _MADE_UP_NAME, "arguments": {"key": _MADE_UP_TEXT}}
        call = {"id": _MADE_UP_ID, "type": "function", "function": function}
        message["tool_calls"] = [call] * form.calls
    if form.role == "tool":
        message["tool_call_id"] = _MADE_UP_ID
    return message


def _made_up_tool(number: int) -> Object:
    properties = {"key": {"type": "string", "description": _MADE_UP_TEXT}}
    function = {
        "name": f"tool_{number}",
        "description": _MADE_UP_TEXT,
        "parameters": {"type": "object", "properties": properties},
    }
    return {"type": "function", "function": function}
