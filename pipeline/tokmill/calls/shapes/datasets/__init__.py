"""These files read training sets that spread a conversation over columns.

This one has what their layouts share.
"""

from typing import Any

from tokmill.calls.content.conversations import read_messages
from tokmill.calls.json_values import Object, is_given, parsed_if_json, parsed_or, shown

# Alpaca's layout has a prompt in these columns: the task, what it is about, and earlier turns.
_TASK_COLUMNS = ("instruction", "input", "context")
INSTRUCTION_COLUMNS = (*_TASK_COLUMNS, "history")


def messages_in(value: Any) -> list[Object] | None:
    """Read a cell that has a message or a list of them, perhaps as JSON text, or return None."""
    content = parsed_if_json(value)
    items = content if isinstance(content, list) else [content]
    first_item = parsed_if_json(items[0]) if items else None
    if not isinstance(first_item, dict):
        return None
    if isinstance(value, str):
        # A reply may itself be JSON, so text must have both a speaker and what was said.
        is_openai = "role" in first_item and ("content" in first_item or "tool_calls" in first_item)
        is_message = is_openai or ("from" in first_item and "value" in first_item)
    else:
        is_message = "role" in first_item or "from" in first_item
    return read_messages(items) if is_message else None


def turns(row: Object, name: str, role: str) -> list[Object]:
    """Read a cell as messages. Plain text is one message of that role."""
    value = row.get(name)
    if value is None or value == []:
        return []
    return messages_in(value) or [{"role": role, "content": _as_text(value, name)}]


def instruction_prompt(row: Object) -> list[Object]:
    """Return the turns of `history`, and then the user's: the instruction, a newline, the input."""
    messages = _history(row)
    texts = [_as_text(row[name], name) for name in _TASK_COLUMNS if name in row]
    return [*messages, {"role": "user", "content": "\n".join(filter(None, texts))}]


def not_trained_on(messages: list[Object]) -> list[Object]:
    """Give the assistant's turns a `weight` of 0, which is OpenAI's mark for no training."""
    return [
        message | {"weight": 0} if message["role"] == "assistant" else message
        for message in messages
    ]


def _history(row: Object) -> list[Object]:
    history = parsed_or(row.get("history"), "history", [])
    if not (isinstance(history, list) and all(map(_is_pair, history))):
        raise ValueError(f"history is not a list of [question, answer] pairs but {shown(history)}")
    messages = []
    for question, answer in history:
        messages.append({"role": "user", "content": _as_text(question, "history")})
        messages.append({"role": "assistant", "content": _as_text(answer, "history")})
    return messages


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2


def _as_text(value: Any, name: str) -> str:
    """A number stands for its digits, since a table's reader may have taken an answer for one."""
    if isinstance(value, str):
        return value
    if type(value) not in (int, float):
        raise ValueError(f"{name} is neither text nor messages but {shown(value)}")
    return str(value) if is_given(value) else ""
