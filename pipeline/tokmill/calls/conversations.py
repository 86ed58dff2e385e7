"""Conversations as datasets store them, read into OpenAI-style messages."""

from typing import Any

from tokmill.calls.json_values import (
    Object,
    expect,
    parsed,
    parsed_or,
    present_fields,
    shown,
    without_nulls,
)

# ShareGPT's speakers, and those that its descendants added for tools.
SPEAKERS = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "assistant"), "assistant"),
    **dict.fromkeys(("observation", "function_response", "tool"), "tool"),
    "system": "system",
    "function_call": "assistant",
}


def read_conversation(value: Any) -> list[Object]:
    """The messages of a `messages` or a ShareGPT value, which may be JSON text.

    Null fields are dropped. ValueError names what is wrong.
    """
    try:
        return read_messages(without_nulls(value))
    except RecursionError:
        raise ValueError("the conversation is nested too deeply") from None


def read_messages(value: Any) -> list[Object]:
    """As `read_conversation`, but a null among a call's arguments is a value, and stays."""
    listed = expect(parsed(value, "the conversation"), list, "the conversation")
    return [read_message(item, f"message {number}") for number, item in enumerate(listed, 1)]


def read_message(item: Any, what: str) -> Object:
    message = present_fields(parsed(item, what), what)
    if "role" not in message and "from" in message:
        message = _from_sharegpt(message, what)
    message["role"] = expect(message.get("role"), str, f"the role of {what}").strip().lower()
    if not message["role"]:
        raise ValueError(f"the role of {what} is empty")
    content = message.get("content", "")
    if isinstance(content, list):
        message["content"] = [_part(part, f"a part of {what}") for part in content]
    else:
        expect(content, str, f"the content of {what}")
    if "tool_calls" in message:
        calls = parsed_or(message["tool_calls"], f"tool_calls of {what}", [])
        calls = expect(calls, list, f"tool_calls of {what}")
        message["tool_calls"] = [_call(call, f"a tool call of {what}") for call in calls]
    return message


def reasoning_of(message: Object) -> Any:
    """An assistant's reasoning, under any of the names that servers give it; or None."""
    values = map(message.get, ("reasoning_content", "thinking", "reasoning"))
    return next((value for value in values if value is not None), None)


def _part(part: Any, what: str) -> Object:
    return {"type": "text", "text": part} if isinstance(part, str) else present_fields(part, what)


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
