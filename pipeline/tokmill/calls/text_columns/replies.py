"""This module finds the column that has a row's reply, and reads it with its reasoning."""

from collections.abc import Sequence

from tokmill.calls.content.conversations import REASONING, reasoning_of
from tokmill.calls.content.requests import text_of
from tokmill.calls.exchanges import response_body
from tokmill.calls.json_values import Object, is_given, parsed_if_cell
from tokmill.calls.shape import all_apis
from tokmill.calls.text_columns.cells import is_number, is_scalar, messages_in, turns

# A column of one of these names is a reply wherever it stands.
PLAIN_REPLIES = ("completion", "output", "response")
# Beside a fuller reply, the later ones have only its result, for a grader to check it against.
REPLIES = (*PLAIN_REPLIES, "generation", "solution", "answer", "target", "targets")
THOUGHTS = (*REASONING, "thought", "cot", "complex_cot")

_KEYS_OF_A_BODY = {"usage", "error", "body", "model", "object", "status_code"}
# A column named `reasoning` may only say whether, or how hard, the model was to think.
_SETTINGS = (
    *("on", "off", "true", "false", "yes", "no", "none", "auto"),
    *("minimal", "low", "medium", "high", "xhigh"),
)


def reply_column(row: Object, names: Sequence[str] = REPLIES) -> str:
    """Return the first of these columns that has a reply, or "" if there is none."""
    found = [name for name in names if name in row and _is_reply(row, name)]
    given = [name for name in found if is_given(row[name])]
    return next(iter(given or found), "")


def _is_reply(row: Object, name: str) -> bool:
    value = row[name]
    if name in ("completion", "output"):
        return True
    if name == "response":
        return not _may_be_body(row)
    if is_number(value):
        return "model" not in row  # In a log it is a count or a score.
    return is_scalar(value) or bool(messages_in(value, name))


def _may_be_body(row: Object) -> bool:
    """Tell whether a `response` is to be read as a provider's body or stream, and not as words."""
    if has_body(row, "response"):
        return True
    value = row["response"]
    if is_scalar(parsed_if_cell(value)) or messages_in(value, "response"):
        return False
    # JSON text may be a structured reply, or the body of an API that is not known.
    return "model" in row or not isinstance(value, str)


def has_body(row: Object, column: str) -> bool:
    """Tell whether a column has the response of some API."""
    if column not in ("response", "output") or column not in row:
        return False
    value = row[column]
    body = response_body(value)
    if not body or body == {"choices": [{"text": value}]}:
        return False
    if not _KEYS_OF_A_BODY.isdisjoint(body):
        return True
    return any(api.recognises_response(body) for api in all_apis())


def take_reply(row: Object, column: str) -> list[Object]:
    """Take a reply out of its row, with any reasoning that has a column of its own."""
    reply = turns(row.pop(column, None), column, "assistant")
    name = thought_column(row)
    if not (name and reply) or reply[0]["role"] != "assistant" or reasoning_of(reply[0]):
        return reply
    thought = row.pop(name)
    if thought.strip() in text_of(reply[0]):
        return reply
    return [reply[0] | {"reasoning_content": thought}, *reply[1:]]


def thought_column(row: Object) -> str:
    """Return the name of the first column that has reasoning, or "" if there is none."""
    for name in THOUGHTS:
        value = row.get(name)
        if isinstance(value, str) and value.strip().lower() not in ("", *_SETTINGS):
            return name
    return ""
