"""This module reads Qwen Code's chats and records of usage, and the events that it prints."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, identifier_in, object_in
from tokmill.calls.reasons import AtLeast
from tokmill.calls.shape import MEMORY, Shape
from tokmill.calls.shapes.agents.gemini_cli import FIGURES_OF_A_RUN, sums_by_model
from tokmill.calls.shapes.agents.records import (
    OWN_LOG_COLUMNS,
    SEVERAL_MODELS,
    renamed,
    sum_of,
    unique_id,
)

_PROMPT = "promptTokenCount"  # It includes the cache, whichever API was called.
_OUTPUT = "candidatesTokenCount"
_CACHED = "cachedContentTokenCount"
_THOUGHTS = "thoughtsTokenCount"
_TOOL_PROMPT = "toolUsePromptTokenCount"
_TOTAL = "totalTokenCount"

_COUNTS_OF_AN_EVENT = {
    "input_token_count": _PROMPT,
    "output_token_count": _OUTPUT,
    "cached_content_token_count": _CACHED,
    "thoughts_token_count": _THOUGHTS,
    "tool_token_count": _TOOL_PROMPT,
    "total_token_count": _TOTAL,
}
_COUNTS_OF_A_RECORD = {
    "inputTokens": _PROMPT,
    "outputTokens": _OUTPUT,
    "cachedTokens": _CACHED,
    "thoughtsTokens": _THOUGHTS,
    "totalTokens": _TOTAL,
}
_PRINTED_COUNTS = {
    "input_tokens": _PROMPT,
    "output_tokens": _OUTPUT,
    "cache_read_input_tokens": _CACHED,
    "total_tokens": _TOTAL,
}
# The other ways to sign in, such as `openai`, name only an API, which any seller may serve.
_SELLERS = {"qwen-oauth": "qwen-oauth", "gemini": "google", "vertex-ai": "google"}


def _any_of(counts: dict[str, str]) -> str:
    return "{" + ",".join(counts) + "}"


class QwenCode(Shape):
    """A chat has an event of telemetry for each call, and repeats most of them in its replies.

    Only the events have the calls of subagents. A fork copies records with their `uuid`.
    """

    name = "qwen-code"
    identifying_columns = (
        ("usageMetadata", "sessionId", "uuid"),
        ("systemPayload", "sessionId"),
        ("toolCallResult", "sessionId"),
        ("model", "sessionId", "uuid", "message.parts"),
        ("localMonth", "authType", "sessionId"),  # a call in usage/
        ("models", "project", "startTime", "sessionId"),  # a session in usage_record.jsonl
        ("parentSessionId", "agentId", "agentType"),  # what is noted of a subagent
    )
    excluding_columns = (*OWN_LOG_COLUMNS, "messages", "usage")
    other_columns = ("id", "type", "timestamp", "cwd", "forkedFrom", *_COUNTS_OF_A_RECORD)
    accounts = Accounts(
        charged=(
            "usageMetadata.*",
            "systemPayload.uiEvent." + _any_of(_COUNTS_OF_AN_EVENT),
            "{,models.*.}" + _any_of(_COUNTS_OF_A_RECORD),
        ),
        harmless=(
            "systemPayload.info.{originalTokenCount,newTokenCount}",  # the sizes of the context
            # These sum up a subagent or a goal, whose calls have their own events.
            "stats.{totalTokens,outputTokens}",
            "systemPayload.snapshot.goal.tokensUsed",
            "toolCallResult.resultDisplay.{tokenCount,executionSummary.estimatedCost}",
            "toolCallResult.resultDisplay.executionSummary.{input,output,thought,cached,total}Tokens",
        ),
        said=(
            "systemPayload.{compressedHistory,outputHistoryItems}",
            "systemPayload.uiEvent.{function_args,response_text}",
            "toolCallResult.responseParts",
        ),
        said_texts=("toolCallResult.resultDisplay", "toolCallResult.resultDisplay.*"),
    )

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        signs = ("usageMetadata", "model", "models", "systemPayload.uiEvent.model")
        return ~fields.has_any(signs)

    def calls(self, row: Object) -> Iterator[Call]:
        session = identifier_in(row, "sessionId")
        for model, sums in object_in(row, "models").items():
            counts = renamed(object_in(sums), _COUNTS_OF_A_RECORD | {"totalLatencyMs": None})
            if total := _total(_call(model, counts, session)):
                total.project = identifier_in(row, "project")
                total.time = row.get("timestamp")
                yield total
        if call := _call_of_record(row, session):
            call.project = identifier_in(row, "cwd")
            call.time = row.get("timestamp")
            if record_id := unique_id(row.get("uuid") or row.get("id"), session):
                call.identity = f"qwen {record_id}"
                call.rank = 0 if "forkedFrom" in row else 2
            yield call


def _call_of_record(row: Object, session: str | None) -> Call | None:
    if event := object_in(row, "systemPayload", "uiEvent"):
        return _call_of_event(event, session)
    if "localMonth" in row:
        counts = {name: row[key] for key, name in _COUNTS_OF_A_RECORD.items() if key in row}
        return _signed_in(_copy_of_event(row.get("model"), counts, session), row.get("authType"))
    if "usageMetadata" in row or row.get("type") == "assistant":
        return _copy_of_event(row.get("model"), object_in(row, "usageMetadata"), session)
    return None


def _call_of_event(event: Object, session: str | None) -> Call | None:
    counts = {name: event[key] for key, name in _COUNTS_OF_AN_EVENT.items() if key in event}
    kind = str(event.get("event.name")).rpartition(".")[2]
    if not (counts or kind in ("api_response", "api_error")):
        return None
    call = _call(event.get("model"), counts, session)
    if kind == "api_error" and not call.usage:
        call.outcome = "failed"
        return call
    call.covers = (_session_key(call), _call_key(call))
    return _signed_in(call, event.get("auth_type"))


def _copy_of_event(model: Any, counts: Object, session: str | None) -> Call:
    """Return a call that counts only if its event of telemetry is not in the input."""
    call = _call(model, counts, session)
    call.covers = (_session_key(call),)
    call.covered_by = (_call_key(call),)
    return call


def _call(model: Any, counts: Object, session: str | None) -> Call:
    call = Call(model=model, session=session, is_exported=True)
    if not sum_of(counts, _PROMPT, _OUTPUT, _TOTAL):  # The provider reported no usage.
        return call
    # Gemini's thoughts are beside the output, and those of other APIs are inside it.
    if sum_of(counts, _TOTAL) <= sum_of(counts, _PROMPT, _TOOL_PROMPT, _OUTPUT):
        counts = renamed(counts, {_THOUGHTS: "output_reasoning_tokens"})
    call.usage = counts
    return call


def _signed_in(call: Call, auth_type: Any) -> Call:
    call.host = _SELLERS.get(str(auth_type), "")
    if auth_type == "anthropic":
        call.reasons = (AtLeast("cache writes that are logged as plain input"),)
    return call


def _total(call: Call) -> Call | None:
    """Make a call a session's running total for its model, of which the largest counts."""
    if not call.usage:
        return None
    call.is_sum = True
    call.total_of = _session_key(call)
    call.identity = f"qwen {call.session} {call.model}"
    call.rank = sum_of(call.usage, _PROMPT, _OUTPUT)
    return call


def _session_key(call: Call) -> str:
    return f"qwen session {call.session}"


def _call_key(call: Call) -> str:
    """The records of one call share no id, so they are matched by their counts."""
    counts = call.usage or {}
    return f"qwen {call.session} {sum_of(counts, _PROMPT)} {sum_of(counts, _OUTPUT)}"


class _Run(NamedTuple):
    folder: str | None = None
    model: Any = None


class QwenCodeRun(Shape):
    """`--output-format json` and `stream-json` print events like those of Claude Code.

    Their usage has Anthropic's names, but the input includes the cache.
    """

    name = "qwen-code-run"
    identifying_columns = (
        ("qwen_code_version", "session_id"),
        ("session_id", "type", "message.usage"),
        ("num_turns", "session_id", "type", "usage"),
        ("permission_denials", "session_id", "type", "usage"),
    )
    # Claude Code's events have these.
    excluding_columns = (*OWN_LOG_COLUMNS, "modelUsage", "total_cost_usd")
    other_columns = ("uuid", "message.id", "message.model", "cwd", "model", "stats")
    remembers = True
    accounts = Accounts(
        charged=("{,message.}usage." + _any_of(_PRINTED_COUNTS), FIGURES_OF_A_RUN),
        said=("permission_denials", "structured_result"),
        said_texts=("result",),
    )

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        is_candidate = super().candidate_rows(fields)
        if is_candidate.any():
            writes = (
                "usage.cache_creation_input_tokens",
                "message.usage.cache_creation_input_tokens",
            )
            is_candidate &= ~fields.has_any(writes)
        return is_candidate

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        return ~fields.has_any(["usage", "message.usage"])

    def rows_to_remember(self, fields: Fields) -> np.ndarray:
        return fields.has_any(["qwen_code_version"])

    def recognises(self, row: Object) -> bool:
        """Other agents print such events too, so a row needs a sign if its run's start is lost."""
        if row[MEMORY]:
            return True
        if "message.usage" in row:
            return "uuid" in row and row["uuid"] == row.get("message.id")
        return "permission_denials" in row and "total_tokens" in object_in(row, "usage")

    def remember(self, row: Object, memory: _Run | None) -> _Run | None:
        if "qwen_code_version" in row:
            return _Run(identifier_in(row, "cwd"), row.get("model"))
        return memory

    def calls(self, row: Object) -> Iterator[Call]:
        run: _Run = row[MEMORY] or _Run()
        for call in _printed_calls(row, run):
            if call and call.usage:  # Of the messages of one reply, only the last has its usage.
                call.project = run.folder
                yield call


def _printed_calls(row: Object, run: _Run) -> Iterator[Call | None]:
    session = identifier_in(row, "session_id")
    if "message.usage" in row:
        counts = renamed(object_in(row, "message.usage"), _PRINTED_COUNTS)
        call = _copy_of_event(row.get("message.model"), counts, session)
        call.identity = _call_key(call)
        yield call
    elif sums := list(sums_by_model(object_in(row, "stats"))):
        for call in sums:
            yield _total(_call(call.model, call.usage, session))
    else:
        call = _call(run.model, renamed(object_in(row, "usage"), _PRINTED_COUNTS), session)
        call.reasons = (SEVERAL_MODELS,)
        yield _total(call)
