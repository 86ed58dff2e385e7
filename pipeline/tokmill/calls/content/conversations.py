"""This module reads any API's or dataset's messages into the form of Chat Completions."""

import json
from collections import Counter
from typing import Any

from tokmill.calls.content.call_turns import CallTurn, with_call_turns_joined, with_calls_read
from tokmill.calls.content.parts import SortedParts
from tokmill.calls.content.roles import CALL_ROLES, SPEAKERS
from tokmill.calls.content.shared_parts import CachingReader, SharedObject
from tokmill.calls.json_values import Object, expect, parsed_cell, present_fields, shown

REASONING = ("reasoning_content", "thinking", "reasoning")
TOOL_KEYS = ("tools", "functions")  # A message may define tools under these, as GLM-4's do.
# A shorter conversation is seldom an agent's, and is read faster than it is remembered.
LONG_CONVERSATION = 8

# An item with no role may have a question and its answer, as ms-swift's and XTuner's do.
_QUESTION_KEYS = ("human", "user", "input", "query", "question", "prompt")
_ANSWER_KEYS = ("assistant", "gpt", "bot", "output", "response", "answer")
_PART_KEYS = {
    *("type", "text", "json", "image", "document", "video", "audio", "cachePoint", "toolResult"),
    *("functionResponse", "function_response", "inlineData", "inline_data"),
    *("fileData", "file_data"),
}
# A message with no content must have one of these, or else nothing that could be its text.
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio", *REASONING, *TOOL_KEYS)
_NOT_TEXT = {"role", "name", "id", "type", "status", "tool_call_id", "channel", "timestamp"}


def read_messages(value: Any) -> list[Object]:
    """Read a list of OpenAI's or ShareGPT's messages, or the text of such a list."""
    items = expect(parsed_cell(value, "the conversation"), list, "the conversation")
    is_shared = bool(items) and type(items[0]) is SharedObject
    # A conversation that ends with a reply is not a request that the next one will repeat.
    if is_shared or (len(items) >= LONG_CONVERSATION and not _is_reply(items[-1])):
        messages = _cached_messages.read_all(items, "message")
    elif all(map(_is_plain, items)):
        return list(items)
    else:
        messages = []
        for number, item in enumerate(items, 1):
            messages += read_message(item, f"message {number}")
    return with_call_turns_joined(messages) if CallTurn in map(type, messages) else messages


def _is_plain(item: Any) -> bool:
    """Tell whether an item has only a usual role and a text, and so needs no reading."""
    has_only_text = isinstance(item, dict) and len(item) == 2 and type(item.get("content")) is str
    return has_only_text and item.get("role") in ("user", "assistant", "system")


def _is_reply(item: Any) -> bool:
    return type(item) is dict and item.get("role", item.get("from")) in ("assistant", "gpt")


def as_shared(messages: list[Object]) -> list[Object]:
    return [item if type(item) is CallTurn else SharedObject(item) for item in messages]


_cached_messages = CachingReader(lambda item, what: as_shared(read_message(item, what)))


def read_reply(message: Object) -> Object:
    """Read a response's message, which may lack its role and its content."""
    return read_message({"content": ""} | message | {"role": "assistant"}, "the reply")[-1]


def read_message(item: Any, what: str) -> list[Object]:
    """Read one message. Each tool result among its parts becomes a message of its own before it."""
    if _is_plain(item):
        return [item]

    message = present_fields(parsed_cell(item, what), what)
    _rename_role_and_content(message, what)
    if "role" not in message and (messages := _messages_of_pair(message, what)):
        return messages
    role = expect(message.get("role"), str, f"the role of {what}").strip().lower()
    if not role:
        raise ValueError(f"the role of {what} is empty")
    if role in CALL_ROLES:
        return list(map(CallTurn, read_message(with_calls_read(message, what), what)))
    message["role"] = SPEAKERS.get(role, role)
    if "tool_calls" in message:
        message["tool_calls"] = _tool_calls(message["tool_calls"], what)
    if "parts" in message and not message.get("content"):  # as Gemini and OpenTelemetry have it
        message["content"] = message.pop("parts")
    if "images" in message:  # as Ollama has them
        _move_images_to_content(message)

    content = message.get("content")
    if message["role"] == "tool" and _is_definition(content):  # as Langfuse logs LangChain's tools
        return [{"role": "system", "tools": [content]}]
    if message["role"] == "tool" and _is_data(content):  # ms-swift and templates write it so
        return [message | {"content": json.dumps(content, ensure_ascii=False, default=str)}]
    if isinstance(content, list):
        return _with_parts_sorted(message, SortedParts(content, what))
    if content is None:
        _check_has_no_text(message, what)
    else:
        expect(content, str, f"the content of {what}")
    return [message]


def reasoning_of(message: Object) -> Any:
    """Return an assistant's reasoning, under any of the names that servers give it, or None."""
    for name in REASONING:
        if message.get(name) is not None:
            return message[name]
    return None


def _tool_calls(value: Any, what: str) -> list[Object]:
    list_name = f"tool_calls of {what}"
    call_name = f"a tool call of {what}"
    calls = []
    for item in expect(parsed_cell(value, list_name, []), list, list_name):
        call = present_fields(parsed_cell(item, call_name), call_name)
        if "function" in call:
            call["function"] = present_fields(call["function"], f"the function of {call_name}")
        calls.append(call)
    return calls


def _move_images_to_content(message: Object) -> None:
    if not (isinstance(message["images"], list) and message["images"]):
        return
    content = message.get("content") or []
    parts = content if isinstance(content, list) else [content]
    images = [{"type": "image", "image": image} for image in message.pop("images")]
    message["content"] = [*parts, *images]


def _with_parts_sorted(message: Object, parts: SortedParts) -> list[Object]:
    message["content"] = parts.content
    if parts.calls:
        listed = message.get("tool_calls", [])
        message["tool_calls"] = listed + _calls_not_among(parts.calls, listed)
    if parts.thoughts:
        thoughts = "\n".join(parts.thoughts)
        stated = message.get("reasoning_content")
        if not isinstance(stated, str | None):
            raise ValueError(
                "a message has reasoning both in reasoning_content and among its parts"
            )
        is_repeat = not stated or stated in (thoughts, "".join(parts.thoughts))
        message["reasoning_content"] = thoughts if is_repeat else f"{stated}\n{thoughts}"
    if parts.thought_parts:
        message["reasoning_parts"] = parts.thought_parts
    if not parts.results or any(map(message.get, ("content", *_IN_PLACE_OF_CONTENT))):
        return [*parts.results, message]
    # Nothing is left of the message but its other keys, which are about its results.
    return [message | result for result in parts.results]


def _calls_not_among(calls: list[Object], listed: list[Object]) -> list[Object]:
    """Some libraries have each call both in `tool_calls` and among the parts."""
    names = Counter(str(call.get("function", call).get("name")) for call in listed)
    others = []
    for call in calls:
        name = str(call["function"]["name"])
        names[name] -= 1
        if names[name] < 0:
            others.append(call)
    return others


def _check_has_no_text(message: Object, what: str) -> None:
    """Refuse a message with no content whose text may be under a key that is not known."""
    if any(map(message.get, _IN_PLACE_OF_CONTENT)):
        return
    for key, value in message.items():
        if key not in _NOT_TEXT and value and isinstance(value, str | list | dict):
            raise ValueError(
                f"{what} has no content, and its key {shown(key)} is not known. "
                "If that holds its text, rename it to content"
            )


def _rename_role_and_content(message: Object, what: str) -> None:
    """Give ShareGPT's `from` and `value` the names that Chat Completions has for them."""
    if "value" in message:
        value = message.pop("value")
        if not message.get("content"):
            message["content"] = value
        elif value and value != message["content"]:
            raise ValueError(f"{what} has both content and value, and they differ. Remove one")
    if "role" in message or "from" not in message:
        return
    speaker = expect(message.pop("from"), str, f"the speaker of {what}").strip().lower()
    if speaker not in SPEAKERS and speaker not in CALL_ROLES:
        raise ValueError(f"{what} is from {shown(speaker)}, not from human, gpt, system or tool")
    if message.keys().isdisjoint(("content", "tool_calls", *TOOL_KEYS)):
        raise ValueError(f"the value of {what} is missing")
    message["role"] = speaker


def _messages_of_pair(pair: Object, what: str) -> list[Object]:
    """Read an item that has both a question and its answer, or return nothing for another item."""
    question_key = next((key for key in _QUESTION_KEYS if key in pair), None)
    answer_key = next((key for key in _ANSWER_KEYS if key in pair), None)
    if not (question_key and answer_key):
        return []
    messages = []
    if system := pair.pop("system", None):
        messages += read_message({"role": "system", "content": system}, what)
    messages += read_message({"role": "user", "content": pair.pop(question_key)}, what)
    reply = {"role": "assistant", "content": pair.pop(answer_key)}
    return messages + read_message(pair | reply, what)


def _is_definition(content: Any) -> bool:
    return isinstance(content, dict) and content.keys() == {"type", "function"}


def _is_data(content: Any) -> bool:
    """Tell whether a tool's result is a value of its own, and neither text nor a list of parts."""
    if not isinstance(content, list):
        return content is not None and not isinstance(content, str | bytes)
    return bool(content) and not any(map(_is_part, content))


def _is_part(item: Any) -> bool:
    return isinstance(item, str) or (isinstance(item, dict) and not _PART_KEYS.isdisjoint(item))
