"""This module reads OpenCode's JSON: its storage, its exports, and the events that it prints."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    count_in,
    identifier_in,
    number_in,
    object_in,
    objects_in,
    value_in,
)
from tokmill.calls.shape import NEIGHBOUR, Shape
from tokmill.calls.shapes.agents.records import (
    OWN_LOG_COLUMNS,
    mark_unfinished,
    renamed,
    sum_of,
    unique_id,
)

# OpenCode changed what its counts include on about these days, in milliseconds since 1970.
_CACHE_LEFT_THE_INPUT = 1_762_992_000_000  # 2025-11-13
_REASONING_LEFT_THE_OUTPUT = 1_775_001_600_000  # 2026-04-01
# Before then, the counts were as the providers gave them.
_CACHE_WAS_BESIDE = re.compile("anthropic|bedrock")
_REASONING_WAS_BESIDE = re.compile("google|xai")
# Where OpenCode charged some tokens twice, its cost is dropped if these sellers' rates will do.
_LISTED_SELLERS = ("openai", "azure", "deepseek", "google", "google-vertex", "openrouter")

_COUNTS = {"reasoning": "output_reasoning_tokens", **dict.fromkeys(["input", "output", "cache"])}
_CACHE_COUNTS = {"read": "cached_tokens", "write": "cache_write_tokens"}

_ID = re.compile(r"[\w-]+")
_TIME_IN_AN_ID = re.compile(r"msg_([0-9a-f]{9})")  # the last 36 bits of its milliseconds
_MOST_MILLISECONDS_TO_SAVE = 2000

_MESSAGES = "{,info.,messages.info.,properties.info.}"  # A session stands at these paths too.
_PARTS = "{,part.,parts.,messages.parts.,properties.part.}"


class OpenCode(Shape):
    """A call is a *step* of a message, and ends with a part of the type `step-finish`.

    The message names the model, and repeats the tokens of its last step. A fork copies messages
    and parts under new ids, but with their times.
    """

    name = "opencode"
    identifying_columns = (
        ("sessionID", "role"),  # a message
        ("modelID", "providerID", "tokens"),
        ("sessionID", "messageID", "type"),  # a part
        ("projectID", "directory", "id"),  # a session
        ("additions", "deletions", "file"),  # a file that a session has changed
        ("sessionID", "part"),  # an event of `opencode run`
        ("info.projectID", "messages"),  # an export
        ("info.sessionID", "parts"),  # a message as the server gives it
        ("properties.info.time", "type"),  # an event of the server
        ("properties.part.sessionID", "type"),
    )
    excluding_columns = (*OWN_LOG_COLUMNS, "usage")
    other_columns = (
        *("info", "properties", "time", "timestamp", "path"),
        *("cost", "error", "finish"),
    )
    reads_neighbours = True
    accounts = Accounts(
        charged=tuple(
            place + "{cost,tokens.input,tokens.output,tokens.reasoning,tokens.total,"
            "tokens.cache.read,tokens.cache.write}"
            for place in (_MESSAGES, _PARTS)
        ),
        said=(
            _PARTS + "state.{input,output,raw,error,attachments}",
            _MESSAGES + "{system,structured,summary.diffs,revert.diff}",
        ),
        said_texts=(_PARTS + "{text,prompt,source.*,state.metadata.*}", "{before,after,patch}"),
    )

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        is_candidate = super().candidate_rows(fields)
        if is_candidate.any():  # Of our rows, only an export has `messages`.
            is_candidate &= fields.has_any(["info"]) | ~fields.has_any(["messages"])
        return is_candidate

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        signs = ("tokens", "cost", "part.tokens", "part.cost", "modelID")
        return ~fields.has_any([*signs, "info", "properties"])

    def calls(self, row: Object) -> Iterator[Call]:
        is_event = "properties" in row
        holder = object_in(row, "properties") if is_event else row
        if part := object_in(holder, "part"):
            yield from _calls_of_steps([part], {}, row.get("timestamp"))
            return
        record = object_in(holder, "info") or row
        if "projectID" in record:
            yield from _total_of_session(record)
            for message in objects_in(row, "messages"):
                yield from _calls_of_message(
                    object_in(message, "info"), objects_in(message, "parts")
                )
        elif "messageID" in record:
            yield from _calls_of_steps([record], _stored_message_of(row))
        # The server announces a message before it has begun, and again when it has ended.
        elif not is_event or _size(record) or value_in(record, "time", "completed"):
            yield from _calls_of_message(record, objects_in(row, "parts"))


def _stored_message_of(part: Object) -> Object:
    """Return the message of a part that is a file of the storage, or else an empty one."""
    session_id = part.get("sessionID")
    message_id = part.get("messageID")
    if not (_ID.fullmatch(str(session_id)) and _ID.fullmatch(str(message_id))):
        return {}
    # A part is in part/MESSAGE/, or in part/SESSION/MESSAGE/ in early versions.
    for storage in ("../..", "../../.."):
        text = part[NEIGHBOUR](f"{storage}/message/{session_id}/{message_id}.json")
        if message := object_in(text):
            return message
    return {}


def _calls_of_message(message: Object, parts: list[Object]) -> Iterator[Call]:
    steps = list(_calls_of_steps(parts, message))
    yield from steps
    if _size(message):
        call = _call_of(message, message)
        if all(call.identity != step.identity for step in steps):
            yield call
    elif not steps and message.get("role") == "assistant":
        yield from _call_without_tokens(message, parts)


def _call_without_tokens(message: Object, parts: list[Object]) -> Iterator[Call]:
    """A message with none of these ends is OpenCode's own, such as that of a shell command."""
    call = _call_of(message, message)
    error = value_in(message, "error", "name")
    has_ended = error or value_in(message, "time", "completed")
    if error == "MessageAbortedError" or not has_ended:
        mark_unfinished(call, [part.get("text") for part in parts])
    elif error:
        call.outcome = "failed"
    elif message.get("finish") in ("stop", "length") or not call.usage or call.tool_cost:
        call.usage = None  # The provider reported none.
    else:
        return
    yield call


def _calls_of_steps(parts: list[Object], message: Object, time: Any = None) -> Iterator[Call]:
    """The message is empty if it is not at hand. Its own copy of a step then outranks the part."""
    for part in parts:
        if not (_size(part) or number_in(part.get("cost"))):
            continue
        ids = {"id": part.get("messageID"), "sessionID": part.get("sessionID")}
        call = _call_of(part, message or ids, time)
        if message:  # The message's own cost is that of all its steps.
            call.rank += 1
        yield call


def _call_of(step: Object, message: Object, time: Any = None) -> Call:
    """Return the call whose tokens and cost are in `step`, which may be the message itself."""
    created = value_in(message, "time", "created")
    completed = value_in(message, "time", "completed")
    call = Call(
        model=message.get("modelID"),
        host=identifier_in(message, "providerID") or "",
        time=created or time,
        project=identifier_in(object_in(message, "path"), "cwd"),
        session=identifier_in(message, "sessionID"),
        tool_cost=step.get("cost"),
        is_exported=True,
    )
    _read_tokens(call, object_in(step, "tokens"))
    if message_id := unique_id(message.get("id"), call.session):
        call.identity = f"opencode {message_id} {_size(step)}"
    if completed:
        call.second_identity = f"opencode {created} {completed} {_size(step)}"
    if call.session:
        call.covers = (_session_key(call.session),)
    call.rank = _rank(message)
    return call


def _rank(message: Object) -> int:
    """Rank the copies of a message, with room between them for a step and for a failure."""
    if "modelID" not in message:
        return 0
    if not value_in(message, "time", "completed"):
        return 4
    return 8 if _is_in_a_fork(message) else 12


def _is_in_a_fork(message: Object) -> bool:
    """Tell whether a message's id was made later than the message."""
    in_id = _TIME_IN_AN_ID.match(str(message.get("id")))
    if not in_id:
        return False
    created = sum_of(object_in(message, "time"), "created")
    return abs(int(in_id[1], 16) - created % 2**36) > _MOST_MILLISECONDS_TO_SAVE


def _size(record: Object) -> int:
    """Return a sum of a record's tokens, which differs between the steps of a message."""
    tokens = object_in(record, "tokens")
    cached = sum_of(object_in(tokens, "cache"), *_CACHE_COUNTS)
    return sum_of(tokens, "input", "output", "reasoning") + cached


def _read_tokens(call: Call, tokens: Object) -> None:
    """Give a call its usage. Its time and its host decide what the counts include."""
    if not tokens:
        return
    cache = object_in(tokens, "cache")
    prompt = count_in(tokens, "input")
    cached = count_in(cache, "read") + count_in(cache, "write")
    output = count_in(tokens, "output")
    reasoning = count_in(tokens, "reasoning")
    total = count_in(tokens, "total")

    is_cache_inside = not total and 0 < cached <= prompt and _had_cache_inside(call, cache)
    if not is_cache_inside:
        prompt += cached
    if total:
        is_reasoning_inside = reasoning > 0 and total == prompt + output
    else:
        is_reasoning_inside = 0 < reasoning <= output and _had_reasoning_inside(call)
    if not is_reasoning_inside:
        output += reasoning

    call.usage = renamed(tokens, _COUNTS) | renamed(cache, _CACHE_COUNTS)
    call.usage |= {"prompt_tokens": prompt, "completion_tokens": output}
    if (is_cache_inside or is_reasoning_inside) and call.host in _LISTED_SELLERS:
        call.tool_cost = None


def _had_cache_inside(call: Call, cache: Object) -> bool:
    is_early = 0 < number_in(call.time) < _CACHE_LEFT_THE_INPUT
    return is_early and not (cache.get("write") or _CACHE_WAS_BESIDE.search(call.host))


def _had_reasoning_inside(call: Call) -> bool:
    is_early = 0 < number_in(call.time) < _REASONING_LEFT_THE_OUTPUT
    return is_early and not _REASONING_WAS_BESIDE.search(call.host)


def _total_of_session(session: Object) -> Iterator[Call]:
    """Later versions keep a running total in the session, over all its models."""
    if not (_size(session) or number_in(session.get("cost"))):
        return
    call = Call(
        time=value_in(session, "time", "created"),
        project=identifier_in(session, "directory"),
        session=identifier_in(session, "id"),
        tool_cost=session.get("cost"),
        is_sum=True,
        is_exported=True,
    )
    _read_tokens(call, object_in(session, "tokens"))
    call.total_of = _session_key(call.session)
    call.identity = call.total_of
    call.rank = _size(session)
    yield call


def _session_key(session_id: str | None) -> str:
    return f"opencode {session_id}"
