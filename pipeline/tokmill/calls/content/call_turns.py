"""This module reads the messages whose whole content is a tool call, or a list of calls.

ms-swift gives them the role `tool_call`, and LLaMA-Factory `function_call`.
"""

import re
from typing import Any

from tokmill.calls.content.shared_parts import SharedObject
from tokmill.calls.json_values import Object, expect, parsed_cell, present_fields

_NAMES_OF_ARGUMENTS = ("arguments", "parameters", "args", "input")
_OPENING_TAG = "<tool_call>"
_CLOSING_TAG = "</tool_call>"
_THOUGHT = re.compile(r"\s*<think>(.*?)</think>", re.DOTALL)
_REASONING = ("reasoning_content", "thinking", "reasoning")
# These are what a message says. Its other keys, such as masks, are about what it says.
_OWN_KEYS = ("role", "content", "tool_calls", "name", "reasoning_parts", *_REASONING)


class CallTurn(SharedObject):
    """This is such a message, once read. It continues any turn of the assistant's before it."""

    __slots__ = ()


def with_calls_read(message: Object, what: str) -> Object:
    """Return the assistant's message that makes these calls, with all the other keys."""
    message = message | {"role": "assistant"}
    if message.get("tool_calls") or message.get("function_call"):
        return message
    what = f"the call in {what}"
    value = message.pop("content", None)
    if value is None and "arguments" in message:
        value = {"name": message.pop("name", None), "arguments": message.pop("arguments")}
    values = _take_words_around_calls(value, message) if isinstance(value, str) else [value]
    calls: list[Object] = []
    for value in values:
        content = parsed_cell(value, what)
        items = content if isinstance(content, list) else [content]
        calls += (_call(item, what) for item in items)
    return message | {"tool_calls": calls}


def _take_words_around_calls(text: str, message: Object) -> list[str]:
    """Put any reasoning and other words in the message, and return the JSON of the calls."""
    if "reasoning_content" not in message and (thought := _THOUGHT.match(text)):
        message["reasoning_content"] = thought[1].strip("\n")
        text = text[thought.end() :]
    if _OPENING_TAG not in text or text.lstrip().startswith(("{", "[")):
        return [text]
    words, *pieces = text.split(_OPENING_TAG)
    calls = []
    for piece in pieces:
        call, _, words_after = piece.partition(_CLOSING_TAG)
        calls.append(call)
        words += words_after.rstrip()
    if words.strip():
        message["content"] = words.strip()
    return calls


def _call(item: Any, what: str) -> Object:
    call = present_fields(parsed_cell(item, what), what)
    if "function" in call:
        return call
    name = expect(call.pop("name", None), str, f"the name of {what}")
    arguments: Any = next((call.pop(key) for key in _NAMES_OF_ARGUMENTS if key in call), {})
    return call | {"type": "function", "function": {"name": name, "arguments": arguments}}


def with_call_turns_joined(messages: list[Object]) -> list[Object]:
    """Make one turn of an assistant's message and the calls that follow it."""
    turns: list[list[Object]] = []
    for message in messages:
        if turns and type(message) is CallTurn and _can_follow(message, turns[-1][0]):
            turns[-1].append(message)
        else:
            turns.append([message])
    return list(map(_joined, turns))


def _can_follow(calls: Object, first: Object) -> bool:
    """A turn has one place for reasoning and one for words, and both are before its calls."""
    if first["role"] != "assistant" or "function_call" in first or "function_call" in calls:
        return False
    return not any(calls.get(key) for key in _OWN_KEYS if key not in ("role", "tool_calls"))


def _joined(messages: list[Object]) -> Object:
    """Join messages. A key that is not the same in all moves to the parts and calls of its own."""
    first = messages[0]
    if len(messages) == 1:
        return dict(first) if type(first) is CallTurn else first
    other_keys = _other_keys(messages)
    common = other_keys[0]
    for keys in other_keys[1:]:
        common = {key: value for key, value in common.items() if keys.get(key) == value}

    turn = {key: first[key] for key in _OWN_KEYS if key in first} | common
    turn["tool_calls"] = []
    for message, keys in zip(messages, other_keys, strict=True):
        own = {key: value for key, value in keys.items() if key not in common}
        turn["tool_calls"] += (own | call for call in message.get("tool_calls", ()))
        if own and (content := message.get("content")):
            parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
            turn["content"] = [own | part for part in parts]
        if own and (thought := next(filter(None, map(message.get, _REASONING)), None)):
            parts = message.get("reasoning_parts", [{"text": thought}])
            turn["reasoning_parts"] = [own | part for part in parts]
    return turn


def _other_keys(messages: list[Object]) -> list[Object]:
    """Return each message's other keys. In ms-swift, the first call's mask holds for the rest."""
    all_keys = []
    of_first_call: Object | None = None
    for message in messages:
        keys = {key: value for key, value in message.items() if key not in _OWN_KEYS}
        if type(message) is CallTurn:
            if of_first_call is None:
                of_first_call = {key: keys[key] for key in ("loss", "loss_scale") if key in keys}
            keys = of_first_call | keys
        all_keys.append(keys)
    return all_keys
