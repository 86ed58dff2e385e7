"""Training sets that spread a conversation over columns, and what their layouts share."""

from typing import Any

from tokmill.calls.content.conversations import read_messages
from tokmill.calls.json_values import Object, held_by, is_given, parsed_or, shown

# What the others call a prompt, in Alpaca's layout: the task, what it is about, and earlier turns.
INSTRUCTION = ("instruction", "input", "context", "history")


def listed(value: Any) -> list[Object] | None:
    """The messages of a cell that has one or a list of them, perhaps as JSON text. A reply may be
    any other JSON, so text must spell out both a speaker and words.
    """
    items = held if isinstance(held := held_by(value), list) else [held]
    first = held_by(items[0]) if items else None
    keys = first.keys() if isinstance(first, dict) else set[str]()
    if isinstance(value, str):
        is_said = ("role" in keys and keys & {"content", "tool_calls"}) or {"from", "value"} <= keys
    else:
        is_said = keys & {"role", "from"}
    return read_messages(items) if is_said else None


def turns(row: Object, name: str, role: str) -> list[Object]:
    """A cell as messages. Text is one message of that role."""
    if (value := row.get(name)) is None or value == []:
        return []
    return listed(value) or [{"role": role, "content": text_in(value, name)}]


def text_in(value: Any, name: str) -> str:
    """A number is its digits, since a table's reader may have taken an answer for one."""
    if isinstance(value, str):
        return value
    if type(value) not in (int, float):
        raise ValueError(f"{name} is neither text nor messages but {shown(value)}")
    return str(value) if is_given(value) else ""


def instructed(row: Object) -> list[Object]:
    """The turns of `history`, and then the user's: the instruction, a newline and the input."""
    messages, history = list[Object](), parsed_or(row.get("history"), "history", [])
    if not isinstance(history, list) or any(
        not isinstance(p, list) or len(p) != 2 for p in history
    ):
        raise ValueError(f"history is not a list of [question, answer] pairs but {shown(history)}")
    for pair in history:
        said = zip(("user", "assistant"), pair, strict=True)
        messages += ({"role": role, "content": text_in(text, "history")} for role, text in said)
    texts = (text_in(row[name], name) for name in INSTRUCTION[:3] if name in row)
    return [*messages, {"role": "user", "content": "\n".join(filter(None, texts))}]


def unlearnt(messages: list[Object]) -> list[Object]:
    """With OpenAI's mark on the assistant's turns that they are not to be trained on."""
    return [m | {"weight": 0} if m["role"] == "assistant" else m for m in messages]
