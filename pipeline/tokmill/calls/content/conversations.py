"""This module reads any API's or dataset's messages into the form of Chat Completions."""

from typing import Any

from tokmill.calls.content.parts import SortedParts
from tokmill.calls.content.shared_parts import CachingReader, SharedObject
from tokmill.calls.json_values import Object, expect, parsed, parsed_or, present_fields, shown

# This has the role of each of ShareGPT's speakers, and of those that later sets added for tools.
SPEAKERS = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "assistant"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "tool"), "tool"),
    "system": "system",
    "function_call": "assistant",
}
REASONING = ("reasoning_content", "thinking", "reasoning")
# A shorter conversation is seldom an agent's, and is read faster than it is remembered.
LONG_CONVERSATION = 8

_ROLE_ALIASES = {"human": "user", "model": "assistant", "ai": "assistant", "gpt": "assistant"}
# A message with no content must have one of these, or else nothing that could be its text.
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio", *REASONING)
_NOT_TEXT = {"role", "name", "id", "type", "status", "tool_call_id", "channel", "timestamp"}


def read_messages(value: Any) -> list[Object]:
    """Read a list of OpenAI's or ShareGPT's messages, or its JSON text."""
    items = expect(parsed(value, "the conversation"), list, "the conversation")
    is_shared = bool(items) and type(items[0]) is SharedObject
    # A conversation that ends with a reply is not a request that the next one will repeat.
    if is_shared or (len(items) >= LONG_CONVERSATION and not _is_reply(items[-1])):
        return _cached_messages.read_all(items, "message")
    messages: list[Object] = []
    for number, item in enumerate(items, 1):
        messages += read_message(item, f"message {number}")
    return messages


def _is_reply(item: Any) -> bool:
    return type(item) is dict and item.get("role", item.get("from")) in ("assistant", "gpt")


def as_shared(messages: list[Object]) -> list[Object]:
    return list(map(SharedObject, messages))


_cached_messages = CachingReader(lambda item, what: as_shared(read_message(item, what)))


def read_reply(message: Object) -> Object:
    """Read a response's message, which may lack its role and its content."""
    return read_message({"content": ""} | message | {"role": "assistant"}, "the reply")[-1]


def read_message(item: Any, what: str) -> list[Object]:
    """Read one message. Each tool result among its parts becomes a message of its own before it."""
    has_only_text = isinstance(item, dict) and len(item) == 2 and type(item.get("content")) is str
    if has_only_text and item.get("role") in ("user", "assistant", "system"):
        return [item]

    message = present_fields(parsed(item, what), what)
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message, what)
    role = expect(message.get("role"), str, f"the role of {what}").strip().lower()
    if not role:
        raise ValueError(f"the role of {what} is empty")
    message["role"] = _ROLE_ALIASES.get(role, role)
    if "tool_calls" in message:
        message["tool_calls"] = _tool_calls(message["tool_calls"], what)
    if "parts" in message and not message.get("content"):  # as Gemini and OpenTelemetry have it
        message["content"] = message.pop("parts")
    if "images" in message:  # as Ollama has them
        _move_images_to_content(message)

    content = message.get("content")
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
    for item in expect(parsed_or(value, list_name, []), list, list_name):
        call = present_fields(item, call_name)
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
    if parts.calls:  # some libraries list a call both ways
        message["tool_calls"] = message.get("tool_calls") or parts.calls
    if parts.thoughts:
        message["reasoning_content"] = "\n".join(parts.thoughts)
    has_only_results = parts.results and not (parts.content or parts.calls)
    return parts.results if has_only_results else [*parts.results, message]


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


def _from_sharegpt(turn: Object, what: str) -> Object:
    speaker = expect(turn.pop("from"), str, f"the speaker of {what}").strip().lower()
    if speaker not in SPEAKERS:
        raise ValueError(f"{what} is from {shown(speaker)}, not from human, gpt, system or tool")
    if speaker == "function_call":
        turn["tool_calls"] = _sharegpt_calls(turn.pop("value", None), f"the call in {what}")
    elif "value" in turn:
        turn["content"] = turn.pop("value")
    elif "tool_calls" not in turn:
        raise ValueError(f"the value of {what} is missing")
    return {"role": SPEAKERS[speaker], **turn}


def _sharegpt_calls(value: Any, what: str) -> list[Object]:
    """Read one call or a list of calls, or the JSON text of either."""
    value = parsed(value, what)
    items = value if isinstance(value, list) else [value]
    calls = []
    for item in items:
        call = expect(item, dict, what)
        function = {"name": call.get("name"), "arguments": call.get("arguments", {})}
        calls.append({"type": "function", "function": function})
    return calls
