"""This module reads the columns that add to a request in another column of their row."""

from typing import Any

from tokmill.calls.content.conversations import read_message
from tokmill.calls.content.gemini_bodies import system_content
from tokmill.calls.json_values import Object, is_given, is_list, parsed_cell, parsed_if_cell
from tokmill.calls.text_columns import replies
from tokmill.calls.text_columns.cells import is_number, is_scalar, messages_in

SYSTEMS = (
    *("system", "system_prompt", "system_message", "System"),
    *("system_instruction", "systemInstruction"),
)
OTHER_TOOLS = ("available_tools", "tool_definitions", "tool_schemas", "function_definitions")
# The trainers give a `solution` beside messages to the reward function, so it is not among these.
REPLIES = (*replies.PLAIN_REPLIES, "answer")
MESSAGE_LISTS = ("messages", "conversations", "conversation")
# These are never read, but may have text that belongs in the messages.
UNREAD_COLUMNS = ("history", "objects")


def with_reply_placed(row: Object, source: str) -> Object:
    """Return the row with a reply from a column of its own where a log would have it.

    That is at the end of a list of messages, or else in `response`.
    """
    if "choices" in row and "usage" in row:  # The row is itself a response.
        return row
    names = ("response",) if is_given(row.get("response")) else REPLIES
    column = replies.reply_column(row, names)
    if not column or not is_given(row[column]):
        return row
    value = row[column]
    if is_number(value) and "model" in row:  # In a log it is a count.
        return row
    if replies.has_body(row, column):
        return row if "usage" in row else row | {"response": value}
    if source == "input" or not is_list(row[source]):
        return row | {"response": value} if isinstance(value, str) else row
    is_logged_text = column == "response" and is_scalar(parsed_if_cell(value))
    if is_logged_text and isinstance(value, str) and not replies.thought_column(row):
        return row
    items = parsed_cell(row[source], "the conversation")
    has_reply = is_scalar(value) or messages_in(value, column)
    if not has_reply or role_at(items, -1) in ("assistant", ""):
        return row
    row = dict(row)
    row[source] = [*items, *replies.take_reply(row, column)]
    return row


def under_usual_names(fields: Object) -> Object:
    """Return the system prompt and the tools that stand under other names, where a row has any."""
    found = {}
    if system := next(filter(None, map(fields.get, SYSTEMS)), None):
        found["system"] = system_content(system)
    if not fields.get("tools") and (names := tool_columns(fields)):
        found["tools"] = fields[names[0]]
    return found


def tool_columns(fields: Object) -> list[str]:
    """A list that has only the tools' names defines none."""
    names = []
    for name in OTHER_TOOLS:
        items = parsed_if_cell(fields.get(name))
        if isinstance(items, list) and items and isinstance(parsed_if_cell(items[0]), dict):
            names.append(name)
    return names


def role_at(items: Any, index: int) -> str:
    """Return the role of a list's first or last message, or "" if that cannot be read."""
    if not (isinstance(items, list) and items):
        return ""
    try:
        return str(read_message(items[index], "a message")[index]["role"])
    except ValueError:
        return ""
