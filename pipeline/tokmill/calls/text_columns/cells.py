"""This module reads one cell of a training set, which has either text or messages."""

import re
from typing import Any

from tokmill.calls.content.conversations import read_messages
from tokmill.calls.json_values import Object, is_given, parsed_cell, parsed_if_cell, shown

_NUMBER = re.compile(r"\s*+[-+]?\d++(?:[.,_ ]\d{3})*(?:[.,]\d++)?[kKmM]?\s*")
# Text that starts so was meant to be a list of messages, even if it cannot be parsed.
_START_OF_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](?:role|from|content|value)["']\s*:""")
_SPEAKER = re.compile(r"""["'](?:role|from)\\?["']\s*:\s*\\?["'](?:user|human|assistant|gpt)""")


def messages_in(value: Any, name: str) -> list[Object] | None:
    """Read a cell that has a message or a list of them, perhaps as text, or return None."""
    content = parsed_if_cell(value)
    if isinstance(content, str):
        if not (_START_OF_MESSAGES.match(content) and _SPEAKER.search(content)):
            return None
        content = parsed_cell(content, name)  # which names the fault
    items = content if isinstance(content, list) else [content]
    first_item = parsed_if_cell(items[0]) if items else None
    if not isinstance(first_item, dict):
        return None
    if isinstance(value, str):
        # A reply may itself be JSON, so text must have both a speaker and what was said.
        is_openai = "role" in first_item and ("content" in first_item or "tool_calls" in first_item)
        is_message = is_openai or ("from" in first_item and "value" in first_item)
    else:
        is_message = "role" in first_item or "from" in first_item
    return read_messages(items) if is_message else None


def turns(value: Any, name: str, role: str) -> list[Object]:
    """Read a cell as messages. Plain text is one message of that role."""
    if value is None or value == []:
        return []
    return messages_in(value, name) or [{"role": role, "content": as_text(value, name)}]


def as_text(value: Any, name: str) -> str:
    """A number stands for its digits, since a table's reader may have taken an answer for one."""
    if isinstance(value, str):
        return value
    if not is_scalar(value):
        raise ValueError(f"{name} is neither text nor messages but {shown(value)}")
    return str(value) if is_given(value) else ""


def is_scalar(value: Any) -> bool:
    return type(value) in (str, int, float)


def is_number(value: Any) -> bool:
    """Tell whether a cell has a number, or the text of one, as in a CSV file."""
    if isinstance(value, str):
        return bool(_NUMBER.fullmatch(value))
    return type(value) in (int, float)
