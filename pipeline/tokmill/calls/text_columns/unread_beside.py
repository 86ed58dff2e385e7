"""This module finds text beside a row's request that belongs in its conversation, and is not."""

import contextlib
import re
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_message
from tokmill.calls.content.requests import SYSTEM_ROLES, documents_in, text_of
from tokmill.calls.json_values import Object, is_list, parsed_if_cell
from tokmill.calls.text_columns import beside
from tokmill.calls.text_columns.cells import is_number
from tokmill.calls.text_columns.replies import has_body
from tokmill.calls.text_columns.unread import fault_of, is_among, unread_column

# A row with none of these, other than its source, has nothing to look for.
_COLUMNS = {
    *(*beside.SYSTEMS, *beside.REPLIES, *beside.MESSAGE_LISTS, *beside.UNREAD_COLUMNS),
    *(*beside.OTHER_TOOLS, "tools", "documents"),
}
_PLACEHOLDER = re.compile("<ref-object>|<bbox>")  # in ms-swift's sets for grounding


def unread_beside(call: Call, row: Object, source: str) -> str | None:
    """Say which column has text that the call lacks, if any has. `row` is as the file has it."""
    has_system = "system" in (call.body or ())
    if not has_system and not (row.keys() & _COLUMNS) - {source}:
        return None
    with contextlib.suppress(ValueError):  # Whoever reads the messages reports their fault.
        if not call.is_conversation:
            return _beside_body(call, row)
        items = parsed_if_cell(row[source])
        return (
            _unread_system(call, row, items)
            or _unread_turns(call, row, source)
            or _unread_settings(call, row, items)
            or (None if source == "prompt" else _unread_reply(call, row, items))
        )
    return None


def _messages(call: Call) -> list[Object]:
    conversation = call.conversation()
    return conversation.messages if conversation else []


def _beside_body(call: Call, row: Object) -> str | None:
    """A body is all that was sent. But a log may have kept its system prompt or tools apart."""
    body = call.body or {}
    has_two = body.get("system") and beside.role_at(body.get("messages"), 0) in SYSTEM_ROLES
    if has_two and not is_among(_system_text(body), _messages(call)):
        return "the request has a system prompt in system, and another as its first message"
    systems = [name for name in beside.SYSTEMS if _has_sentence(row.get(name))]
    if systems and (name := unread_column(row, systems, _messages(call))):
        return fault_of(name, "has text that is not in the request")
    if documents_in(row.get("tools")) and not body.get("tools"):
        return fault_of("tools", "has tools that are not in the request")
    return None


def _system_text(body: Object) -> str:
    return text_of(read_message({"role": "system", "content": body["system"]}, "the system")[-1])


def _unread_system(call: Call, row: Object, items: Any) -> str | None:
    names = [name for name in beside.SYSTEMS if row.get(name)]
    if names and beside.role_at(items, 0) not in SYSTEM_ROLES:
        used = row[names[0]]  # It has become the system message.
        names = [name for name in names if row[name] != used]
    if names and (name := unread_column(row, names, _messages(call))):
        return fault_of(name, "differs from the conversation's system message")
    return None


def _unread_turns(call: Call, row: Object, source: str) -> str | None:
    if is_list(row.get("history")) and not is_among(row["history"], _messages(call)):
        return fault_of("history", "has turns that the messages lack")
    if source not in beside.MESSAGE_LISTS:
        return None
    others = [name for name in beside.MESSAGE_LISTS if name != source and is_list(row.get(name))]
    if others and (name := unread_column(row, others, _messages(call))):
        return fault_of(name, f"has another conversation than {source}")
    return None


def _unread_settings(call: Call, row: Object, items: Any) -> str | None:
    if "objects" in row and _PLACEHOLDER.search(str(items)):
        return fault_of("objects", "has the texts for <ref-object> and <bbox>")
    if _has_sentence(row.get("documents")) and not documents_in(row["documents"]):
        return fault_of("documents", "is not a list of objects, each with a title and a text")
    for name in beside.tool_columns(row):
        if parsed_if_cell(row[name]) != parsed_if_cell((call.body or {}).get("tools")):
            return fault_of(name, "differs from the row's other tools")
    return None


def _has_sentence(value: Any) -> bool:
    """A text with no space in it is taken for a name or an id."""
    items = parsed_if_cell(value)
    texts = items if isinstance(items, list) else [items]
    return any(isinstance(text, str) and " " in text for text in texts)


def _unread_reply(call: Call, row: Object, items: Any) -> str | None:
    """Beside messages that have their own reply, the trainers pass over these columns too."""
    names = [name for name in beside.REPLIES if row.get(name) and not is_number(row[name])]
    if not names or call.outcome != "ok" or beside.role_at(items, -1) == "assistant":
        return None
    if any(has_body(row, name) for name in names):
        return None
    messages = _messages(call)
    has_reply = bool(messages) and messages[-1]["role"] == "assistant"
    if not has_reply and not is_among(row[names[0]], messages):
        return fault_of(names[0], "is neither text, nor messages, nor a known API's response")
    # An `answer` beside a fuller reply is for a grader.
    name = unread_column(row, [name for name in names if name != "answer"], messages)
    return fault_of(name, "has a second reply") if name else None
