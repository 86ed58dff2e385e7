"""This module reads Codex's session files, and what `codex exec --json` prints."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tokmill.calls.call import HIGHEST_RANK, Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    identifier,
    identifier_in,
    number_in,
    object_in,
    shown,
    value_in,
)
from tokmill.calls.shape import MEMORY, Shape

_COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens", "reasoning_output_tokens")


class _CodexSession(NamedTuple):
    id: str | None = None
    folder: str | None = None
    model: Any = None
    provider: str = ""
    service: Any = None
    origin: Any = None  # the id of the session that its events were first written in
    is_fork: bool = False
    totals: Object | None = None  # the latest running totals


class Codex(Shape):
    """A session's `token_count` events have running totals. Earlier rows name their model."""

    name = "codex"
    identifying_columns = (("payload", "type", "timestamp"),)
    remembers = True
    accounts = Accounts(
        charged=("payload.info.last_token_usage.*", "payload.*_tokens"),
        harmless=("payload.info.total_token_usage.*",),
    )

    def recognises(self, row: Object) -> bool:
        return row["type"] in ("session_meta", "turn_context", "event_msg", "response_item")

    def remember(self, row: Object, memory: _CodexSession | None) -> _CodexSession | None:
        session = memory or _CodexSession()
        payload = object_in(row, "payload")
        if row.get("type") == "session_meta":  # a fork's own comes first, and then its parent's
            parent = payload.get("forked_from_id")
            return session._replace(
                id=session.id or identifier_in(payload, "id"),
                folder=session.folder or identifier_in(payload, "cwd"),
                provider=str(payload.get("model_provider") or session.provider),
                origin=parent or payload.get("id"),
                is_fork=session.is_fork or bool(parent),
            )
        if row.get("type") == "turn_context":
            return session._replace(
                model=payload.get("model") or session.model,
                folder=identifier_in(payload, "cwd") or session.folder,
            )
        if payload.get("type") == "thread_settings_applied":
            return session._replace(service=value_in(payload, "thread_settings", "service_tier"))
        if totals := object_in(payload, "info", "total_token_usage"):
            return session._replace(totals=totals)
        return memory

    def repeats_other_rows(self, row: Object) -> bool:
        return bool(value_in(row, "payload", "type") == "token_count")

    def calls(self, row: Object) -> Iterator[Call]:
        payload = object_in(row, "payload")
        if payload.get("type") != "token_count":
            return
        session: _CodexSession = row[MEMORY] or _CodexSession()
        info = _info_of(payload)
        totals = object_in(info, "total_token_usage")
        earlier_totals = session.totals or {}
        if totals and _counts(totals) == _counts(earlier_totals):
            return
        usage = object_in(info, "last_token_usage") or _growth(totals, earlier_totals)
        if not any(_counts(usage)):  # after a compaction, it has only a guess at the context
            return
        call = Call(
            model=info.get("model") or session.model,
            host=session.provider,
            service=session.service,
            time=row["timestamp"],
            project=session.folder,
            session=session.id,
            usage=_as_openai_usage(usage),
            is_exported=True,
        )
        # A fork replays its parent's events, with their times or with new ones. Either way the
        # counts show the repeat, and the parent's event is the one that counts.
        counts = _counts(totals or usage)
        call.identity = f"codex {row['timestamp']} {counts}"
        call.rank = 0 if session.is_fork else 1
        if session.origin:
            call.covers = (_thread_key(session.origin),)
            if totals:
                call.second_identity = f"codex {session.origin} {counts}"
        yield call


class CodexExec(Shape):
    """Each turn that `codex exec --json` prints ends with the sums of its whole thread so far."""

    name = "codex-exec"
    identifying_columns = (
        ("usage.cached_input_tokens", "type"),
        ("thread_id", "type"),
    )
    other_columns = ("usage", "model", "timestamp")
    remembers = True
    accounts = Accounts(charged=("usage.*",))

    def recognises(self, row: Object) -> bool:
        return row["type"] in ("thread.started", "turn.completed")

    def remember(self, row: Object, memory: Any) -> Any:
        return row.get("thread_id", memory)

    def calls(self, row: Object) -> Iterator[Call]:
        usage = object_in(row, "usage")
        if not usage:
            return
        thread = row[MEMORY]
        call = Call(
            model=row.get("model"),
            time=row.get("timestamp"),
            session=identifier(thread),
            usage=_as_openai_usage(usage),
            rank=int(min(sum(_counts(usage)), HIGHEST_RANK)),
            is_sum=True,
            is_exported=True,
        )
        # Only a thread's largest sums count, and only if its session file is not in the input.
        if thread:
            call.identity = _thread_key(thread)
            call.covered_by = (call.identity,)
        yield call


def _thread_key(thread: Any) -> str:
    return f"codex thread {thread}"


def _info_of(payload: Object) -> Object:
    """Return the part of a `token_count` event that has its usage."""
    info = object_in(payload, "info")
    if info and "total_token_usage" not in info and "last_token_usage" not in info:
        raise ValueError(
            "a token_count event has no token usage: expected total_token_usage or "
            f"last_token_usage in its info, but found the keys {shown(list(info))}"
        )
    if "input_tokens" in payload:  # as the first versions wrote it
        return {"last_token_usage": payload}
    return info


def _as_openai_usage(usage: Object) -> Object:
    """Rename the input to `prompt_tokens`, which always includes the cache.

    Codex's input includes its cache writes, but their key is one that Bedrock has for writes that
    stand beside the input.
    """
    left_out = ("input_tokens", "total_tokens")
    others = {name: count for name, count in usage.items() if name not in left_out}
    return others | {"prompt_tokens": usage.get("input_tokens")}


def _counts(usage: Object) -> list[float]:
    return [number_in(usage.get(name)) for name in _COUNTS]


def _growth(totals: Object, earlier: Object) -> Object:
    """Return what was added to the running totals. If any has fallen, they began anew."""
    growth = {name: number_in(totals[name]) - number_in(earlier.get(name)) for name in totals}
    return totals if any(count < 0 for count in growth.values()) else growth
