"""This module reads Claude Code's transcripts, and the events that it and the Agent SDK print."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    first_of,
    identifier_in,
    number_in,
    object_in,
    value_in,
)
from tokmill.calls.shape import Shape

_SYNTHETIC_MODEL = "<synthetic>"  # the model of a message that Claude Code wrote itself
_SESSION_COLUMNS = ("sessionId", "session_id")
_HIGHEST_RANK = 2**31


class ClaudeCode(Shape):
    name = "claude-code"
    identifying_columns = (
        ("sessionId", "type"),  # a line of a transcript
        ("message.usage", "type"),  # a printed message
        ("modelUsage", "session_id"),  # the printed sums that end a run
        # A transcript may have nothing but these two kinds of line.
        ("leafUuid", "type"),
        ("isSnapshotUpdate", "type"),
    )
    excluding_columns = ("prompt_tokens", "input_tokens", "messages", "request", "response")
    other_columns = ("message", "data", "timestamp", "costUSD", "usage", "uuid", "cwd")
    accounts = Accounts(
        charged=("{,data.message.}message.usage.*", "modelUsage.*", "costUSD"),
        repeats=("usage.*", "total_cost_usd"),
    )

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        is_line = fields.has_any(["uuid", "leafUuid", "isSnapshotUpdate"])
        replies = ("message.usage", "message.model", "data.message.message.usage")
        may_have_call = fields.has_any([*replies, "modelUsage", "usage"])
        for name in filter(fields.has, ("message", "data")):  # a table has these as JSON text
            may_have_call |= fields.batch.is_text(name)
        return np.asarray(is_line & ~may_have_call)

    def recognises(self, row: Object) -> bool:
        if row.get("type") == "message_start":  # It is an event of the API's own stream.
            return False
        if "modelUsage" in row:
            return True
        is_line = "uuid" in row or "role" in object_in(row, "message") or "message.usage" in row
        return is_line and "usage" not in row

    def calls(self, row: Object) -> Iterator[Call]:
        # The sums that end a run count only where its messages are not in the input.
        for model, sums in object_in(row, "modelUsage").items():
            call = _call_of_sums(model, sums)
            call.total_of = _session_key(row)
            yield _with_caller(call, row)
        if message := _reply_in(row):
            call = _call_of_message(message)
            call.covers = (_session_key(row),)
            call.time = row.get("timestamp")
            call.tool_cost = row.get("costUSD")
            yield _with_caller(call, row)


def _session_key(row: Object) -> str:
    return f"claude-code session {first_of(row, *_SESSION_COLUMNS)}"


def _with_caller(call: Call, row: Object) -> Call:
    call.project = identifier_in(row, "cwd")
    call.session = identifier_in(row, *_SESSION_COLUMNS)
    return call


def _call_of_sums(model: str, sums: Any) -> Call:
    usage = {
        name: count
        for name, count in object_in(sums).items()
        if name.endswith(("Tokens", "Requests")) and name != "maxOutputTokens"
    }
    call = Call(model=model, usage=usage, is_sum=True, is_exported=True)
    call.tool_cost = value_in(sums, "costUSD")
    if usage.get("cacheCreationInputTokens"):
        call.reasons = ("cache writes of no known lifetime",)
    return call


def _reply_in(row: Object) -> Object:
    """Return the message of a line that a model wrote. For any other line it is empty."""
    # A `progress` line wraps a line of a subagent, whose own file may have it too.
    line = object_in(row, "data", "message") if row.get("type") == "progress" else row
    if line.get("type") != "assistant":
        return {}
    message = object_in(line, "message")
    return {} if message.get("model") == _SYNTHETIC_MODEL else message


def _call_of_message(message: Object) -> Call:
    call = read_exported(None, message)
    if message.get("id"):  # each block of a message has a line, with the usage so far
        call.identity = f"claude-code {message['id']}"
        call.rank = int(min(number_in(value_in(call.usage, "output_tokens")), _HIGHEST_RANK))
    return call
