"""This module reads pi's sessions, and the events that it prints in its JSON and RPC modes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    count_in,
    first_of,
    identifier_in,
    object_in,
    objects_in,
)
from tokmill.calls.reasons import AtLeast
from tokmill.calls.shape import MEMORY, Shape
from tokmill.calls.shapes.agents.records import (
    OWN_LOG_COLUMNS,
    mark_unfinished,
    renamed,
    rows_of_types,
    rows_where,
    sum_of,
)
from tokmill.calls.shapes.reports import usage_of_charge

# Other tools have rows of these types too, so a row must also have one of the type's columns.
_SIGNS_BY_TYPES = {
    ("session",): ("cwd",),
    ("model_change",): ("modelId",),
    ("compaction",): ("tokensBefore",),
    ("branch_summary",): ("fromId",),
    ("usage",): ("usage.cacheRead",),
    ("entry_appended",): ("entry",),
    ("compaction_end", "auto_compaction_end"): ("result.tokensBefore",),
    ("message", "message_start", "message_end", "turn_end"): (
        *("message.usage.cacheRead", "message.usage.cost.total"),
        *("message.stopReason", "message.timestamp"),
    ),
    ("message_update",): ("assistantMessageEvent",),
    ("agent_end",): ("messages",),
    ("tool_execution_start", "tool_execution_update", "tool_execution_end"): ("toolCallId",),
    ("response",): ("success",),
}
_SUMMARIES = ("compaction", "branch_summary")
_REPEATING_EVENTS = ("message_update", "tool_execution_update", "tool_execution_end")
_UNFINISHED = ("aborted", "error", "pending")  # reasons for which a message stopped
_WRITTEN = ("text", "thinking", "arguments")  # A block of a reply has one of these.

_PROMPT_COUNTS = ("input", "cacheRead", "cacheWrite")
_COUNTS = {
    "output": "completion_tokens",
    "cacheRead": "cached_tokens",
    "cacheWrite": "cache_write_tokens",
    "cacheWrite1h": "cache_write_1h_tokens",
    "reasoning": "output_reasoning_tokens",
    "imageOutput": "output_image_tokens",
    "totalTokens": "total_tokens",
    "input": None,
    "cost": None,
}
_FIGURES = (
    "usage.{input,output,cacheRead,cacheWrite,cacheWrite1h,reasoning,imageOutput,totalTokens}",
    "usage.cost.{input,output,cacheRead,cacheWrite,total}",
)
_RECORDS = "{,entry.,result.,data.,data.entries.}"
_MESSAGES = "{message.,messages.,data.messages.,data.entries.message.}"
_PARTIAL_MESSAGES = "{assistantMessageEvent.partial.,partialResult.}"


class _Session(NamedTuple):
    id: str | None = None
    folder: str | None = None
    start: str = ""
    model: Any = None  # the latest that was chosen or that answered
    provider: Any = None


class Pi(Shape):
    """A session is a tree of entries, and every branch of it has been paid for.

    A fork copies its parent's entries, and the events repeat each message several times. All the
    copies of a message have the time at which its request began.
    """

    name = "pi"
    identifying_columns = (
        ("cwd", "id", "type"),
        ("message.role", "type"),
        ("assistantMessageEvent", "type"),
        ("command", "success", "type"),
    )
    # Claude Code's rows have one of the last three.
    excluding_columns = (*OWN_LOG_COLUMNS, "uuid", "sessionId", "session_id")
    other_columns = (
        *(
            "timestamp",
            "message",
            "messages",
            "entry",
            "result",
            "data",
            "_file",
            "fromId",
            "toolCallId",
        ),
        *("provider", "model", "modelId", "usage", "tokensBefore", "fromHook"),
    )
    remembers = True
    accounts = Accounts(
        charged=tuple(place + figure for place in (_RECORDS, _MESSAGES) for figure in _FIGURES),
        repeats=tuple(_PARTIAL_MESSAGES + figure for figure in _FIGURES),
        harmless=(
            _RECORDS + "{tokensBefore,estimatedTokensAfter}",  # the sizes of the context
            _MESSAGES + "tokensBefore",
            # The RPC mode gives a model's rates under the name `cost`.
            "data.{,model.,models.}cost.{,tiers.}{input,output,cacheRead,cacheWrite}",
            "data.{,model.,models.}cost.tiers.inputTokensAbove",
        ),
        said_texts=(
            _RECORDS + "summary",
            _MESSAGES + "{output,summary,errorMessage,details.*}",
            "{result,partialResult}.details.*",
            "assistantMessageEvent.delta",
            "data.text",
        ),
    )

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        is_candidate = np.zeros(len(fields.batch), bool)
        may_be_ours = fields.has_any(["type"]) & ~fields.has_any(self.excluding_columns)
        for labels, rows in fields.by_labels(["type"], may_be_ours):
            for types, signs in _SIGNS_BY_TYPES.items():
                if labels["type"] in types:
                    is_candidate[rows] = fields.has_any(signs)[rows]
        return is_candidate

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        has_usage = fields.has_any(["usage", "message.usage", "result.usage"])
        has_usage |= fields.has_any(["partialResult.usage"])
        is_from_others = rows_where(fields, "message.role", "assistant".__ne__, ~has_usage)
        types = ("session", "model_change", "tool_execution_start", *_REPEATING_EVENTS)
        return np.asarray(is_from_others | rows_of_types(fields, *types, only=~has_usage))

    def rows_to_remember(self, fields: Fields) -> np.ndarray:
        is_reply = rows_of_types(fields, "message", "message_end") & fields.has_any(
            ["message.model"]
        )
        return np.asarray(is_reply | rows_of_types(fields, "session", "model_change"))

    def repeats_other_rows(self, row: Object) -> bool:
        return row["type"] in _REPEATING_EVENTS

    def remember(self, row: Object, memory: _Session | None) -> _Session | None:
        session = memory or _Session()
        if row["type"] == "session":
            session = _Session(
                id=identifier_in(row, "id"),
                folder=identifier_in(row, "cwd"),
                start=str(row.get("timestamp", "")),
            )
        message = object_in(row, "message")
        if model := row.get("modelId") or message.get("model"):
            provider = row.get("provider") or message.get("provider")
            session = session._replace(model=model, provider=provider)
        return memory if session == memory else session

    def calls(self, row: Object) -> Iterator[Call]:
        if row["type"] in _REPEATING_EVENTS:
            return
        session: _Session = row[MEMORY] or _Session()
        for entry in _entries_in(row):
            call = _call_of_entry(entry, session)
            if not call:
                continue
            call.project = session.folder
            call.session = session.id
            if str(entry.get("timestamp", session.start)) >= session.start:
                call.rank += 1  # An entry that is older than its session is a fork's copy.
            if row["type"] != "message" and "message" in entry and call.time:
                # The first event of a message lacks the counts that are in its identity.
                call.second_identity = f"pi {session.id or row.get('_file')} {call.time}"
            yield call


def _entries_in(row: Object) -> list[Object]:
    """Return what a row holds as the entries of a session."""
    if row["type"] in ("compaction_end", "auto_compaction_end"):
        return [object_in(row, "result") | {"type": "compaction"}]
    if row.get("command") == "compact" and row.get("success"):
        return [object_in(row, "data") | {"type": "compaction"}]
    if row["type"] == "entry_appended":
        return [object_in(row, "entry")]
    if messages := objects_in(row, "messages") or objects_in(row, "data", "messages"):
        return [{"message": message} for message in messages]
    return objects_in(row, "data", "entries") or [row]


def _call_of_entry(entry: Object, session: _Session) -> Call | None:
    message = object_in(entry, "message")
    if message.get("role") == "assistant":
        return _call_of_reply(message, entry)
    if message.get("usage"):  # A tool has called a model, and does not say which.
        call = _call_of(message, entry)
        call.time = entry.get("timestamp")  # The results of several tools may share their own.
        return call
    if entry.get("type") in _SUMMARIES:
        return _call_of_summary(entry, session)
    return _call_of(entry, entry) if entry.get("usage") else None


def _call_of(record: Object, entry: Object) -> Call:
    """Return the call of a message or of an entry that has `usage`."""
    counts = object_in(record, "usage")
    call = Call(
        model=record.get("model"),
        answered_by=record.get("responseModel"),
        host=identifier_in(record, "provider") or "",
        time=record.get("timestamp") or entry.get("timestamp"),
        is_exported=True,
    )
    if counts:
        call.usage = renamed(counts, _COUNTS)
        if "input" in counts:
            call.usage["prompt_tokens"] = _prompt_tokens(counts)
        cost = object_in(counts, "cost")
        if cost.get("totalFromProvider") is True:
            call.usage |= usage_of_charge(cost.get("total"))
        else:
            call.tool_cost = cost.get("total")
    if call.time:
        # Agents that run side by side may begin a request in the same millisecond.
        own_id = identifier_in(record, "responseId", "toolCallId") or ""
        if record is entry or "timestamp" not in record:
            own_id = identifier_in(entry, "id") or own_id
        call.identity = f"pi {call.time} {_sizes(counts)} {own_id[-8:]}"
    return call


def _sizes(counts: Object) -> str:
    return f"{sum_of(counts, *_PROMPT_COUNTS)} {sum_of(counts, 'output')}"


def _prompt_tokens(counts: Object) -> float:
    """The cache is beside the input, unless the total shows that a version left it inside."""
    fresh = count_in(counts, "input")
    cached = count_in(counts, "cacheRead") + count_in(counts, "cacheWrite")
    total_lacks_cache = count_in(counts, "totalTokens") == fresh + count_in(counts, "output")
    return fresh if total_lacks_cache and fresh >= cached else fresh + cached


def _call_of_reply(message: Object, entry: Object) -> Call | None:
    call = _call_of(message, entry)
    stop_reason = message.get("stopReason")
    has_tokens = sum_of(object_in(message, "usage"), *_PROMPT_COUNTS, "output") > 0
    if entry.get("type") == "message_start":
        mark_unfinished(call, ())
        call.rank = -4  # Any later copy outranks it, even that of a failed call.
    elif stop_reason == "error" and not (has_tokens or message.get("content")):
        call.outcome = "failed"
    elif stop_reason in _UNFINISHED:
        blocks = objects_in(message, "content")
        mark_unfinished(call, [first_of(block, *_WRITTEN) for block in blocks])
    elif stop_reason == "deferred" and not has_tokens:
        return None  # The reply is fetched later, as a message of its own.
    elif not has_tokens:
        call.usage = None  # The provider reported none.
    return call


def _call_of_summary(entry: Object, session: _Session) -> Call | None:
    """A summary is written by the session's model, unless an extension has supplied it."""
    if entry.get("fromHook"):
        return _call_of(entry, entry) if entry.get("usage") else None
    call = _call_of(entry, entry)
    call.model = session.model
    call.host = str(session.provider or "")
    if not entry.get("usage"):
        call.usage = {"prompt_tokens": 0, "completion_tokens": 0}
        call.reasons = (AtLeast("summary whose usage is not logged"),)
    if "tokensBefore" in entry:  # The event of a compaction has neither a time nor an id.
        sizes = _sizes(object_in(entry, "usage"))
        call.second_identity = f"pi compaction {sum_of(entry, 'tokensBefore')} {sizes}"
    return call
