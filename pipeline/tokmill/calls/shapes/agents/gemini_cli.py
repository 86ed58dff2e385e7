"""This module reads Gemini CLI's recorded sessions, and the sums that it prints after a run."""

import functools
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, identifier_in, object_in, objects_in
from tokmill.calls.reasons import EARLIER_MODEL, AtLeast
from tokmill.calls.shape import MEMORY, NEIGHBOUR, Shape
from tokmill.calls.shapes.agents.records import (
    OWN_LOG_COLUMNS,
    SEVERAL_MODELS,
    renamed,
    rows_of_types,
    sum_of,
    unique_id,
)

_SELLER = "google"
_REPLY = "gemini"  # the type of a message that a model wrote
_OTHER_MESSAGES = ("user", "info", "error", "warning")
_OTHER_EVENTS = ("tool_use", "tool_result")
_TIME_IN_AN_ID = re.compile(r"[-_](\d{13})[-_]")  # of a tool call, in milliseconds

# Each of the three layouts has its own names for the counts of Gemini's API.
_COMMON_COUNTS = {
    "cached": "cachedContentTokenCount",
    "thoughts": "thoughtsTokenCount",
    "tool": "toolUsePromptTokenCount",
    "total": "totalTokenCount",
}
_COUNTS_OF_A_MESSAGE = _COMMON_COUNTS | {
    "input": "promptTokenCount",
    "output": "candidatesTokenCount",
}
# In the sums, `input` is the prompt less its cached part.
_COUNTS_OF_A_RUN = _COMMON_COUNTS | {
    "prompt": "promptTokenCount",
    "candidates": "candidatesTokenCount",
    "input": None,
}
# A stream leaves the thoughts out, but its total has them.
_COUNTS_OF_A_STREAM = {
    "input_tokens": "promptTokenCount",
    "output_tokens": "candidatesTokenCount",
    "cached": "cachedContentTokenCount",
    "total_tokens": "totalTokenCount",
    **dict.fromkeys(["input", "duration_ms", "tool_calls", "models"]),
}
FIGURES_OF_A_RUN = "stats.models.*.tokens.{input,prompt,candidates,total,cached,thoughts,tool}"


class _Session(NamedTuple):
    id: str | None = None
    folder: str | None = None
    folder_hash: str | None = None
    start: str = ""
    model: Any = None  # the latest that was named


class GeminiCli(Shape):
    """A recording is one object with its `messages`, or else a header and a line for each change.

    A message is written anew whenever it changes, and again when the whole history is set. One
    that is later rewound has still been paid for.
    """

    name = "gemini-cli"
    identifying_columns = (
        ("projectHash", "sessionId"),
        ("$set",),
        ("$rewindTo",),
        ("content", "id", "type", "timestamp"),
        ("tokens", "type"),
        ("clientHistory", "toolCall"),  # a checkpoint, which has what the terminal showed
    )
    excluding_columns = (*OWN_LOG_COLUMNS, "usage")
    other_columns = ("messages", "startTime", "model", "thoughts", "toolCalls")
    reads_neighbours = True
    remembers = True
    accounts = Accounts(
        charged=("{,messages.,$set.messages.}tokens.{input,output,cached,thoughts,tool,total}",),
        said=(
            "{,messages.,$set.messages.}{displayContent,thoughts}",
            "{,messages.,$set.messages.}toolCalls.{description,resultDisplay}",
            "history",
        ),
    )

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        is_candidate = super().candidate_rows(fields)
        if not is_candidate.any():
            return is_candidate
        is_message = rows_of_types(fields, _REPLY, *_OTHER_MESSAGES, only=is_candidate)
        is_message &= ~fields.has_any(["messages"])
        return np.asarray(is_message | (is_candidate & ~fields.has_any(["type"])))

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        has_messages = fields.has_any(["messages", "$set.messages"])
        return np.asarray(~has_messages & ~rows_of_types(fields, _REPLY))

    def rows_to_remember(self, fields: Fields) -> np.ndarray:
        return fields.has_any(["projectHash", "model"])

    def remember(self, row: Object, memory: _Session | None) -> _Session | None:
        if "projectHash" in row:
            return _session_of(row)
        session = memory or _Session()
        if row.get("model", session.model) != session.model:
            return session._replace(model=row["model"])
        return memory

    def calls(self, row: Object) -> Iterator[Call]:
        session = _session_of(row) if "projectHash" in row else row[MEMORY] or _Session()
        session = session._replace(folder=_folder_of(row[NEIGHBOUR]))
        latest_model = session.model
        for message in objects_in(row, "messages") or objects_in(row, "$set", "messages") or [row]:
            latest_model = message.get("model") or latest_model
            if _is_call(message):
                yield _call_of_message(message, session, latest_model)


def _session_of(header: Object) -> _Session:
    return _Session(
        id=identifier_in(header, "sessionId"),
        folder_hash=identifier_in(header, "projectHash"),
        start=str(header.get("startTime", "")),
    )


@functools.lru_cache(maxsize=64)  # The rows of a file share its `neighbour`.
def _folder_of(neighbour: Callable[[str], bytes]) -> str | None:
    """Return the working folder, which later versions note beside the folder `chats`."""
    text = neighbour("../.project_root") or neighbour("../../.project_root")  # a subagent's
    return text.decode(errors="replace").strip() or None


def _is_call(message: Object) -> bool:
    """A message with no model is the CLI's own. One with only tool calls continues another."""
    if message.get("tokens"):
        return True
    has_reply = message.get("content") or message.get("thoughts")
    return bool(message.get("type") == _REPLY and message.get("model") and has_reply)


def _call_of_message(message: Object, session: _Session, latest_model: Any) -> Call:
    tokens = object_in(message, "tokens")
    call = Call(
        model=latest_model,
        host=_SELLER,
        time=message.get("timestamp"),
        project=session.folder or session.folder_hash,
        session=session.id,
        usage=renamed(tokens, _COUNTS_OF_A_MESSAGE) or None,
        is_exported=True,
    )
    if not message.get("model"):  # An empty reply is recorded without its model.
        call.reasons = (EARLIER_MODEL,)
    if _holds_later_calls(message):
        call.reasons += (AtLeast("message of several calls, with the usage of one"),)
    if message_id := unique_id(message.get("id"), session.id):
        call.identity = f"gemini {message_id}"
        call.rank = 4 * sum_of(tokens, "input", "output", "thoughts")
        if str(call.time) >= session.start:  # It was not imported from another session.
            call.rank += 2
        if session.folder:  # An upgrade copies a project's files, and notes its folder there.
            call.rank += 1
    if session.id:
        call.covers = (_session_key(session.id),)
    return call


def _holds_later_calls(message: Object) -> bool:
    """Tell whether a message's last tool was asked for after its first had run.

    Early versions add a reply that has only tool calls to the message before, and lose its usage.
    """
    tool_calls = objects_in(message, "toolCalls")
    if len(tool_calls) < 2:
        return False
    asked = _TIME_IN_AN_ID.search(str(tool_calls[-1].get("id")))
    try:
        first_run = datetime.fromisoformat(str(tool_calls[0].get("timestamp")))
    except ValueError:
        return False
    return bool(asked and first_run.tzinfo and int(asked[1]) > first_run.timestamp() * 1000)


def _session_key(session_id: str) -> str:
    return f"gemini session {session_id}"


class GeminiCliRun(Shape):
    """`--output-format json` and `stream-json` end with the run's sums for each model.

    Those have the calls that a recording leaves out too, such as the ones that choose a model.
    """

    name = "gemini-cli-run"
    identifying_columns = (
        ("stats.models",),
        ("stats.total_tokens", "status", "type"),
        ("session_id", "model", "type", "timestamp"),  # the first event of a stream
        ("tool_id", "type", "timestamp"),
    )
    # Qwen Code prints the same sums beside its `usage`.
    excluding_columns = ("usage", "request", "messages", "prompt_tokens", "input_tokens")
    other_columns = ("stats",)
    remembers = True
    accounts = Accounts(
        charged=(
            FIGURES_OF_A_RUN,
            "stats.{,models.*.}{input_tokens,output_tokens,total_tokens,cached,input}",
        ),
        said=("parameters",),
        said_texts=("response", "output"),
    )

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        is_candidate = super().candidate_rows(fields)
        if not is_candidate.any():
            return is_candidate
        is_event = rows_of_types(fields, "init", "result", *_OTHER_EVENTS, only=is_candidate)
        return np.asarray(is_event | (is_candidate & ~fields.has_any(["type"])))

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        return ~fields.has_any(["stats"])

    def rows_to_remember(self, fields: Fields) -> np.ndarray:
        return fields.has_any(["model"])

    def remember(self, row: Object, memory: _Session | None) -> _Session | None:
        if row.get("type") == "init":
            return _Session(id=identifier_in(row, "session_id"), model=row.get("model"))
        return memory

    def calls(self, row: Object) -> Iterator[Call]:
        session: _Session = row[MEMORY] or _Session()
        for call in _sums_in(row, session.model):
            tokens = sum_of(call.usage, "promptTokenCount", "totalTokenCount")
            if call.usage and not tokens:  # Every request to this model failed.
                continue
            call.host = _SELLER
            call.time = row.get("timestamp")
            call.session = identifier_in(row, "session_id") or session.id
            if call.session:
                # A run that resumes a session starts its sums anew, and has a longer prompt.
                call.total_of = _session_key(call.session)
                call.identity = f"gemini {call.session} {call.model} {tokens}"
            yield call


def _sums_in(row: Object, first_model: Any) -> Iterator[Call]:
    stats = object_in(row, "stats")
    if "type" not in row:
        yield from sums_by_model(stats)
    elif "models" in stats:
        for model, counts in object_in(stats, "models").items():
            yield _sum(model, renamed(object_in(counts), _COUNTS_OF_A_STREAM))
    else:
        call = _sum(first_model, renamed(stats, _COUNTS_OF_A_STREAM))
        call.reasons = (SEVERAL_MODELS,)
        yield call


def sums_by_model(stats: Object) -> Iterator[Call]:
    """Yield the sums in the `stats` that `--output-format json` prints."""
    for model, metrics in object_in(stats, "models").items():
        usage = renamed(object_in(metrics, "tokens"), _COUNTS_OF_A_RUN)
        requests = sum_of(object_in(metrics, "api"), "totalRequests")
        if usage and requests:
            usage["requests"] = requests
        yield _sum(model, usage)


def _sum(model: Any, usage: Object) -> Call:
    return Call(model=model, usage=usage, is_sum=True, is_exported=True)
