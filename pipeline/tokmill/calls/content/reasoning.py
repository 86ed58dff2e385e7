"""This module moves readable reasoning to `reasoning_content`, which is where templates look.

Only training needs that. A server gives its model such reasoning in its own way, or not at all.
"""

from dataclasses import replace
from typing import Any

from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.masks import may_be_mask
from tokmill.calls.content.requests import Request
from tokmill.calls.json_values import Object, objects_in

# OpenRouter has the first of these lists, and LiteLLM the others.
LISTS_OF_BLOCKS = ("reasoning_details", "thinking_blocks", "reasoning_items")
_KEYS_OF_FULL_TEXT = ("text", "thinking", "reasoning", "content")
_KEYS_OF_SUMMARY = ("summary",)
_BETWEEN_THOUGHTS = "\n\n"


def with_readable_reasoning(conversation: Request) -> Request:
    """Return the conversation with the reasoning of each reply as one text."""
    if not any(map(_may_have_blocks, conversation.messages)):
        return conversation
    return replace(conversation, messages=list(map(_with_blocks_read, conversation.messages)))


def _may_have_blocks(message: Object) -> bool:
    if message["role"] != "assistant":
        return False
    return type(message.get("content")) is list or not message.keys().isdisjoint(LISTS_OF_BLOCKS)


def _with_blocks_read(message: Object) -> Object:
    if not _may_have_blocks(message):
        return message
    stated = reasoning_of(message) or ""
    if not isinstance(stated, str):
        return message

    thoughts = [] if stated else _thoughts_in_lists(message)
    content = message.get("content")
    if isinstance(content, list):
        other_parts = []
        for part in content:
            found = _thoughts_in([part]) if part.get("type") == "reasoning" else []
            thoughts += found
            if not found:
                other_parts.append(part)
        message = message | {"content": other_parts}
    thoughts = [thought for thought in thoughts if thought["text"] not in stated]
    if not thoughts:
        return message

    if stated:
        thoughts = [*message.get("reasoning_parts", [{"text": stated}]), *thoughts]
    for position, thought in enumerate(thoughts[1:], 1):
        thoughts[position] = thought | {"text": _BETWEEN_THOUGHTS + thought["text"]}
    message = message | {"reasoning_content": "".join(thought["text"] for thought in thoughts)}
    if any(len(thought) > 1 for thought in thoughts):
        message["reasoning_parts"] = thoughts
    return message


def _thoughts_in_lists(message: Object) -> list[Object]:
    """Read the first list that has any text, since the others are copies of it."""
    for key in LISTS_OF_BLOCKS:
        if thoughts := _thoughts_in(objects_in(message, key)):
            return thoughts
    return []


def _thoughts_in(blocks: list[Object]) -> list[Object]:
    """Return each text with the masks of its block. Summaries count only if there is no other."""
    return _thoughts_under(_KEYS_OF_FULL_TEXT, blocks) or _thoughts_under(_KEYS_OF_SUMMARY, blocks)


def _thoughts_under(keys: tuple[str, ...], blocks: list[Object]) -> list[Object]:
    thoughts: list[Object] = []
    last_place = None
    for block in blocks:
        masks = {key: value for key, value in block.items() if may_be_mask(key)}
        value = next(filter(None, map(block.get, keys)), None)
        for text in _texts_in(value):
            # A stream gives one block in many pieces, which all have its index.
            place = (block.get("index"), masks)
            if place == last_place and "index" in block and isinstance(value, str):
                thoughts[-1]["text"] += text
            else:
                thoughts.append(masks | {"text": text})
            last_place = place
    return thoughts


def _texts_in(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    texts = (item.get("text") if isinstance(item, dict) else item for item in items)
    return [text for text in texts if text and isinstance(text, str)]
