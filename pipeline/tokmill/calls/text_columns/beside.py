"""This module reads the columns that add to a request in another column of their row."""

import contextlib
import re
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_message
from tokmill.calls.content.requests import SYSTEM_ROLES, documents_in, read_request
from tokmill.calls.json_values import Object, is_given, is_list, parsed_cell, parsed_if_cell
from tokmill.calls.text_columns import replies
from tokmill.calls.text_columns.cells import is_number, is_scalar, messages_in
from tokmill.calls.text_columns.unread import fault_of, unread_column

SYSTEMS = ("system", "system_prompt", "system_message", "system_instruction")
OTHER_TOOLS = ("available_tools", "tool_definitions", "tool_schemas", "function_definitions")
# The trainers give a `solution` beside messages to the reward function, so it is not among these.
REPLIES = (*replies.PLAIN_REPLIES, "answer")
MESSAGE_LISTS = ("messages", "conversations", "conversation")
# These are never read, but may have text that belongs in the messages.
UNREAD_COLUMNS = ("history", "objects")

_PLACEHOLDER = re.compile("<ref-object>|<bbox>")  # in ms-swift's sets for grounding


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
    if not has_reply or _role_at(items, -1) in ("assistant", ""):
        return row
    row = dict(row)
    row[source] = [*items, *replies.take_reply(row, column)]
    return row


def under_usual_names(fields: Object) -> Object:
    """Return the system prompt and the tools that stand under other names, where a row has any."""
    found = {}
    if system := next(filter(None, map(fields.get, SYSTEMS)), None):
        found["system"] = system
    if not fields.get("tools") and (names := _tool_columns(fields)):
        found["tools"] = fields[names[0]]
    return found


def _tool_columns(fields: Object) -> list[str]:
    """A list that has only the tools' names defines none."""
    names = []
    for name in OTHER_TOOLS:
        items = parsed_if_cell(fields.get(name))
        if isinstance(items, list) and items and isinstance(parsed_if_cell(items[0]), dict):
            names.append(name)
    return names


def unread_beside(call: Call, row: Object, source: str) -> str | None:
    """Say which column beside a list of messages has text that the call lacks, if any has."""
    with contextlib.suppress(ValueError):  # Whoever reads the messages reports their fault.
        return _unread_beside(call, row, source)
    return None


def _unread_beside(call: Call, row: Object, source: str) -> str | None:
    assert call.body is not None
    items = call.body["messages"]
    systems = [name for name in SYSTEMS if row.get(name)]
    if systems and _role_at(items, 0) not in SYSTEM_ROLES:
        del systems[0]  # That one has become the system message.
    others = [name for name in MESSAGE_LISTS if name != source and is_list(row.get(name))]
    if systems or others or "history" in row:
        messages = read_request(call.body).messages
        if name := unread_column(row, systems, messages):
            return fault_of(name, "differs from the conversation's system message")
        if source in MESSAGE_LISTS and (name := unread_column(row, others, messages)):
            return fault_of(name, f"has another conversation than {source}")
        if is_list(row.get("history")) and unread_column(row, ["history"], messages):
            return fault_of("history", "has turns that the messages lack")
    if "objects" in row and _PLACEHOLDER.search(str(items)):
        return fault_of("objects", "has the texts for <ref-object> and <bbox>")
    if _has_unread_documents(row.get("documents")):
        return fault_of("documents", "is not a list of objects, each with a title and a text")
    for name in _tool_columns(row):
        if parsed_if_cell(row[name]) != parsed_if_cell(call.body.get("tools")):
            return fault_of(name, "differs from the row's other tools")
    return None if source == "prompt" else _unread_reply(call, row, items)


def _has_unread_documents(value: Any) -> bool:
    """A word with no space in it is taken for a document's name or id."""
    if not value or documents_in(value):
        return False
    items = parsed_if_cell(value)
    texts = items if isinstance(items, list) else [items]
    return any(isinstance(text, str) and " " in text for text in texts)


def _unread_reply(call: Call, row: Object, items: list[Any]) -> str | None:
    names = [name for name in REPLIES if row.get(name) and not is_number(row[name])]
    if not names or call.outcome != "ok" or _role_at(items, -1) == "assistant":
        return None
    if call.replies() or any(replies.has_body(row, name) for name in names):
        return None
    return fault_of(names[0], "is neither text, nor messages, nor a response that is understood")


def _role_at(items: Any, index: int) -> str:
    """Return the role of a list's first or last message, or "" if that cannot be read."""
    if not (isinstance(items, list) and items):
        return ""
    try:
        return str(read_message(items[index], "a message")[index]["role"])
    except ValueError:
        return ""
