"""This module joins the items of the Responses API into the turns that a chat template takes."""

import itertools
from dataclasses import replace

from tokmill.calls.content.conversations import REASONING, reasoning_of
from tokmill.calls.content.requests import Request, parts_of
from tokmill.calls.json_values import Object

_KEYS_OF_ITEM = ("role", "type", "id", "content", "tool_calls", "reasoning_parts", *REASONING)


def with_items_joined(conversation: Request) -> Request:
    """Make one message of each of the assistant's turns, as a chat template expects.

    The Responses API has a separate item for each tool call of a turn.
    """
    messages: list[Object] = []
    for role, run in itertools.groupby(conversation.messages, lambda message: message["role"]):
        items = list(run)
        if role == "assistant" and len(items) > 1:
            messages.append(_joined_reply(items))
        else:
            messages += items
    return replace(conversation, messages=messages)


def _joined_reply(items: list[Object]) -> Object:
    parts: list[Object] = []
    tool_calls: list[Object] = []
    thoughts: list[Object] = []
    for item in items:
        # An item's other keys, such as a mask, are about what that item says.
        others = {key: value for key, value in item.items() if key not in _KEYS_OF_ITEM}
        parts += (others | part for part in parts_of(item))
        tool_calls += (others | tool_call for tool_call in item.get("tool_calls", ()))
        if thought := reasoning_of(item):
            if thoughts:
                thoughts[-1]["text"] += "\n"
            own_thoughts = item.get("reasoning_parts", [{"text": str(thought)}])
            thoughts += (others | part for part in own_thoughts)
    reply: Object = {"role": "assistant", "content": parts, "tool_calls": tool_calls}
    if thoughts:
        reply["reasoning_content"] = "".join(part["text"] for part in thoughts)
        reply["reasoning_parts"] = thoughts
    return reply
