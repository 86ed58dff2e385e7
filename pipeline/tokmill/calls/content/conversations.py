"""Conversations as datasets and APIs spell them, read into OpenAI-style messages."""

from typing import Any

from tokmill.calls.content.parts import Parts
from tokmill.calls.content.shared_parts import Repeats, SharedObject
from tokmill.calls.json_values import Object, expect, parsed, parsed_or, present_fields, shown

# ShareGPT's speakers, and those that its descendants added for tools.
SPEAKERS = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "assistant"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "tool"), "tool"),
    "system": "system",
    "function_call": "assistant",
}
_ROLES = {"human": "user", **dict.fromkeys(("model", "ai", "gpt"), "assistant")}
# A shorter conversation is seldom an agent's, and is read faster than it is remembered.
LONG_CONVERSATION = 8
REASONING = ("reasoning_content", "thinking", "reasoning")
# A message with no content must have one of these, or else nothing that could be its text.
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio", *REASONING)
_NOT_TEXT = {"role", "name", "id", "type", "status", "tool_call_id", "channel", "timestamp"}


def read_messages(value: Any) -> list[Object]:
    """The messages of a `messages` or a ShareGPT value, which may be JSON text.

    ValueError names what is wrong.
    """
    listed = expect(parsed(value, "the conversation"), list, "the conversation")
    is_shared = bool(listed) and type(listed[0]) is SharedObject
    if is_shared or (len(listed) >= LONG_CONVERSATION and not _is_reply(listed[-1])):
        return _repeated.read_all(listed, "message")
    return [one for n, item in enumerate(listed, 1) for one in read_message(item, f"message {n}")]


def _is_reply(item: Any) -> bool:
    """A conversation that ends with one is not a request that the next will repeat."""
    return type(item) is dict and item.get("role", item.get("from")) in ("assistant", "gpt")


def shared(messages: list[Object]) -> list[Object]:
    return list(map(SharedObject, messages))


_repeated = Repeats(lambda item, what: shared(read_message(item, what)))


def read_reply(message: Object) -> Object:
    return read_message({"content": ""} | message | {"role": "assistant"}, "the reply")[-1]


def read_message(item: Any, what: str) -> list[Object]:
    """Each tool result among its parts becomes a message of its own, before it."""
    is_text = isinstance(item, dict) and len(item) == 2 and type(item.get("content")) is str
    if is_text and item.get("role") in ("user", "assistant", "system"):
        return [item]
    message = present_fields(parsed(item, what), what)
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message, what)
    role = expect(message.get("role"), str, f"the role of {what}").strip().lower()
    if not role:
        raise ValueError(f"the role of {what} is empty")
    message["role"] = _ROLES.get(role, role)
    if "tool_calls" in message:
        calls = parsed_or(message["tool_calls"], f"tool_calls of {what}", [])
        calls = expect(calls, list, f"tool_calls of {what}")
        message["tool_calls"] = [_call(call, f"a tool call of {what}") for call in calls]
    if "parts" in message and not message.get("content"):
        message["content"] = message.pop("parts")
    if isinstance(images := message.get("images"), list) and images:  # as Ollama has them
        said = message.get("content") or []
        listed = [{"type": "image", "image": image} for image in message.pop("images")]
        message["content"] = [*(said if isinstance(said, list) else [said]), *listed]
    if isinstance(content := message.get("content"), list):
        return _with_parts_sorted(message, Parts(content, what))
    if content is not None:
        expect(content, str, f"the content of {what}")
    elif not any(map(message.get, _IN_PLACE_OF_CONTENT)):
        for key, value in message.items():
            if key not in _NOT_TEXT and value and isinstance(value, str | list | dict):
                raise ValueError(f"{what} has no content, and its key {shown(key)} is not known")
    return [message]


def _with_parts_sorted(message: Object, parts: Parts) -> list[Object]:
    message["content"] = parts.content
    if parts.calls:  # some libraries list a call both ways
        message["tool_calls"] = message.get("tool_calls") or parts.calls
    if parts.thoughts:
        message["reasoning_content"] = "\n".join(parts.thoughts)
    is_only_results = parts.results and not (parts.content or parts.calls)
    return parts.results if is_only_results else [*parts.results, message]


def reasoning_of(message: Object) -> Any:
    """An assistant's reasoning, under any of the names that servers give it; or None."""
    values = map(message.get, REASONING)
    return next((value for value in values if value is not None), None)


def _call(item: Any, what: str) -> Object:
    call = present_fields(item, what)
    if "function" in call:
        call["function"] = present_fields(call["function"], f"the function of {what}")
    return call


def _from_sharegpt(turn: Object, what: str) -> Object:
    speaker = expect(turn.pop("from"), str, f"the speaker of {what}").strip().lower()
    if speaker not in SPEAKERS:
        raise ValueError(f"{what} is from {shown(speaker)}, not from human, gpt, system or tool")
    if speaker == "function_call":
        calls = parsed(turn.pop("value", None), f"the call in {what}")
        turn["tool_calls"] = [
            _sharegpt_call(expect(call, dict, f"the call in {what}"))
            for call in (calls if isinstance(calls, list) else [calls])
        ]
    elif "value" in turn:
        turn["content"] = turn.pop("value")
    elif "tool_calls" not in turn:
        raise ValueError(f"the value of {what} is missing")
    return {"role": SPEAKERS[speaker], **turn}


def _sharegpt_call(call: Object) -> Object:
    function = {"name": call.get("name"), "arguments": call.get("arguments", {})}
    return {"type": "function", "function": function}
