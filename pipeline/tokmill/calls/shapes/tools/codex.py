"""Codex's session files, whose `token_count` events have running totals and name no model."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tokmill.calls.call import Call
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


class _Session(NamedTuple):
    model: Any = None
    provider: str = ""
    service: Any = None
    origin: Any = None  # the id of the session that its events were first written in
    is_fork: bool = False
    totals: Object | None = None
    id: str | None = None
    folder: str | None = None


class Codex(Shape):
    name = "codex"
    identifying_columns = (("payload", "type", "timestamp"),)
    remembers = True

    def recognises(self, row: Object) -> bool:
        return row["type"] in ("session_meta", "turn_context", "event_msg", "response_item")

    def remember(self, row: Object, memory: _Session | None) -> _Session | None:
        session, payload = memory or _Session(), object_in(row, "payload")
        if row.get("type") == "session_meta":  # a fork's own comes first, and then its parent's
            parent = payload.get("forked_from_id")
            return session._replace(
                provider=str(payload.get("model_provider") or session.provider),
                origin=parent or payload.get("id"),
                is_fork=session.is_fork or bool(parent),
                id=session.id or identifier_in(payload, "id"),
                folder=session.folder or identifier_in(payload, "cwd"),
            )
        if row.get("type") == "turn_context":
            return session._replace(
                model=payload.get("model") or session.model,
                folder=identifier_in(payload, "cwd") or session.folder,
            )
        if payload.get("type") == "thread_settings_applied":
            return session._replace(service=value_in(payload, "thread_settings", "service_tier"))
        totals = object_in(payload, "info", "total_token_usage")
        return session._replace(totals=totals) if totals else memory

    def calls(self, row: Object) -> Iterator[Call]:
        session: _Session = row[MEMORY] or _Session()
        payload = object_in(row, "payload")
        if payload.get("type") != "token_count":
            return
        info = object_in(payload, "info")
        if info and info.keys().isdisjoint(("total_token_usage", "last_token_usage")):
            raise ValueError(f"a token_count event has no token usage, but {shown(list(info))}")
        if "input_tokens" in payload:  # as the first versions wrote it
            info = {"last_token_usage": payload}
        totals = object_in(info, "total_token_usage")
        if totals and _counts(totals) == _counts(session.totals or {}):
            return
        usage = object_in(info, "last_token_usage") or _added(totals, session.totals or {})
        if not any(_counts(usage)):  # after a compaction, it has only a guess at the context
            return
        # A fork replays its parent's events, with their times or with new ones.
        place = _counts(totals or usage)
        yield Call(
            model=info.get("model") or session.model,
            host=session.provider,
            service=session.service,
            time=row["timestamp"],
            project=session.folder,
            session=session.id,
            usage=_usage(usage),
            identity=f"codex {row['timestamp']} {place}",
            second_identity=f"codex {session.origin} {place}"
            if session.origin and totals
            else None,
            rank=int(not session.is_fork),
            covers=(f"codex thread {session.origin}",) if session.origin else (),
            is_exported=True,
        )


class CodexExec(Shape):
    """What `codex exec --json` prints. Each turn ends with the sums of its whole thread so far."""

    name = "codex-exec"
    identifying_columns = (
        ("usage.cached_input_tokens", "type"),
        ("thread_id", "type"),
    )
    other_columns = ("usage", "model", "timestamp")
    remembers = True

    def recognises(self, row: Object) -> bool:
        return row["type"] in ("thread.started", "turn.completed")

    def remember(self, row: Object, memory: Any) -> Any:
        return row.get("thread_id", memory)

    def calls(self, row: Object) -> Iterator[Call]:
        if usage := object_in(row, "usage"):
            thread = row[MEMORY] and f"codex thread {row[MEMORY]}"
            yield Call(
                model=row.get("model"),
                time=row.get("timestamp"),
                session=identifier(row[MEMORY]),
                usage=_usage(usage),
                identity=thread,
                rank=int(min(sum(_counts(usage)), 2**53)),
                covered_by=(thread,) if thread else (),
                is_sum=True,
                is_exported=True,
            )


def _usage(usage: Object) -> Object:
    """Its input includes cache writes too, though Bedrock has their key for those beside it."""
    others = {name: n for name, n in usage.items() if name not in ("input_tokens", "total_tokens")}
    return others | {"prompt_tokens": usage.get("input_tokens")}


def _counts(usage: Object) -> list[float]:
    return [number_in(usage.get(name)) for name in _COUNTS]


def _added(totals: Object, before: Object) -> Object:
    added = {name: number_in(totals[name]) - number_in(before.get(name)) for name in totals}
    return totals if any(count < 0 for count in added.values()) else added  # they began anew
