"""This module reads Codex's session files."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, first_of, identifier_in, object_in
from tokmill.calls.reasons import AtLeast, AtMost
from tokmill.calls.shape import MEMORY, Shape
from tokmill.calls.shapes.apis.openai_responses import hidden_fee_of
from tokmill.calls.shapes.tools.codex.counts import KEYS, Counts, as_openai_usage
from tokmill.calls.shapes.tools.codex.meter import Meter, Source, Spend
from tokmill.calls.shapes.tools.codex.threads import Thread, totals_key

# A line's *kind* is its `type`, or for an event or an item that of its payload.
_ENVELOPES = ("event_msg", "response_item")
_KINDS_WITH_USAGE = ("token_count", "token_usage_record", "compacted")
_KINDS_WITH_FEES = ("web_search_call", "image_generation_call")
_KINDS_WITH_SETTINGS = ("session_meta", "turn_context", "thread_settings_applied")
_KINDS_THAT_MATTER = (*_KINDS_WITH_USAGE, *_KINDS_WITH_FEES, *_KINDS_WITH_SETTINGS)
_TYPES = (*_ENVELOPES, "session_meta", "turn_context", "token_usage_record", "compacted")

_RECORDS = "payload{,.latest_token_usage_record}"
_UNLOGGED_COMPACTION = AtLeast("compaction whose usage is not logged")
_EARLIER_CALLS = AtMost("running total at the start of a file, which may be another session's")


class _Settings(NamedTuple):
    model: Any = None
    provider: str = ""
    service: Any = None
    folder: str | None = None


class _Session(NamedTuple):
    """This is what the lines so far say of the next call."""

    thread: Thread = Thread()
    settings: _Settings = _Settings()
    meter: Meter = Meter()
    last_record: Object | None = None
    last_totals: Any = None  # as they were logged; half of all events only repeat them
    reasons: tuple[str, ...] = ()  # of the spend that no usage shows, since the last call


class Codex(Shape):
    """A session's lines have usage and running totals. Earlier lines name their model."""

    name = "codex"
    identifying_columns = (("payload", "type", "timestamp"),)
    remembers = True
    accounts = Accounts(
        charged=(f"payload.{{,info.last_token_usage.}}{KEYS}", f"{_RECORDS}.usage.{KEYS}"),
        running_totals=(
            f"payload.info.total_token_usage.{KEYS}",
            f"{_RECORDS}.{{turn,thread}}_token_usage.{KEYS}",
        ),
        harmless=(
            "payload.goal.{tokensUsed,tokens_used}",  # a sum of the calls made for a goal
            "payload.context.used_tokens",  # the size of the context
        ),
        said=(
            "payload.{replacement_history,guardian_history,invocation,dynamic_tools}",
            "payload.{final_output_json_schema,result.Ok,item.result,item.changes,changes}",
        ),
        said_texts=(
            "payload.{,item.}{input,output,stdout,stderr,aggregated_output,formatted_output}",
            "payload.{,item.}{message,text,command,prompt,query,result,last_agent_message}",
            "payload.{output,summary,base_instructions,content_items,item.content_items}.text",
            "payload.{instructions,user_instructions,developer_instructions,goal.objective}",
            "payload.{status,statuses.*,agent_statuses.status,item.agents_states.*}.completed",
            "payload.{action.command,parsed_cmd.cmd,item.parsed_cmd.cmd,item.summary_text}",
        ),
    )

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        return _other_lines(fields, _KINDS_WITH_USAGE)

    def rows_to_remember(self, fields: Fields) -> np.ndarray:
        return ~_other_lines(fields, _KINDS_THAT_MATTER)

    def recognises(self, row: Object) -> bool:
        return row["type"] in _TYPES

    def remember(self, row: Object, memory: _Session | None) -> _Session | None:
        session = memory or _Session()
        kind, payload = _kind_and_payload(row)
        if kind in _KINDS_WITH_USAGE:
            return _after_usage(session, kind, payload, row["timestamp"])[0]
        if kind == "session_meta":
            return _after_header(session, payload, row["timestamp"])
        if kind == "turn_context":
            return _after_turn_context(session, payload)
        if kind == "thread_settings_applied":
            return _after_settings(session, payload)
        if kind in _KINDS_WITH_FEES and (fee := hidden_fee_of(payload)):
            return _with_reason(session, fee)
        return memory

    def repeats_other_rows(self, row: Object) -> bool:
        kind, payload = _kind_and_payload(row)
        if kind != "token_count":
            return kind in _KINDS_WITH_USAGE
        return _info_of(payload) is not None

    def calls(self, row: Object) -> Iterator[Call]:
        kind, payload = _kind_and_payload(row)
        if kind not in _KINDS_WITH_USAGE:
            return
        time = row["timestamp"]
        before: _Session = row[MEMORY] or _Session()
        session, spends = _after_usage(before, kind, payload, time)
        info = _info_of(payload) if kind == "token_count" else {}
        if info is None:  # It is unpriced.
            yield _call_in(session, time, usage={})
            return
        for spend in spends:
            call = _call_in(session, time, spend.usage)
            call.model = info.get("model") or payload.get("model") or call.model
            if spend.source is Source.RECORD:
                session.thread.key_record(call, session.last_record or {}, spend.reached)
                if kind == "compacted":  # The record's own line has the right time.
                    call.rank -= 1
            elif spend.source is Source.EVENT:
                logged = object_in(info, "total_token_usage") or spend.usage
                session.thread.key_event(call, Counts.of(logged), spend.reached)
            else:
                session.thread.key_event(call, spend.reached, spend.reached, part=" rest")
                # Those calls may be elsewhere in the input, and then the last of them covers this.
                call.covered_by += (totals_key(spend.reached),)
                call.is_sum = True
            if spend is spends[0]:
                call.reasons = before.reasons
            if call.is_sum and before.meter.is_unused():
                call.reasons += (_EARLIER_CALLS,)
            yield call


def _other_lines(fields: Fields, kinds: tuple[str, ...]) -> np.ndarray:
    """Say for each row whether it is surely Codex's, and of none of these kinds."""
    is_other = np.zeros(len(fields.batch), bool)
    has_payload = fields.has_any(["payload"])
    for labels, rows in fields.by_labels(["type", "payload.type"], has_payload):
        kind = labels.get("type")
        if kind in _ENVELOPES:
            # Where the payload is JSON text, its type has no column.
            is_other[rows] = labels.get("payload.type") not in (*kinds, None)
        elif kind in _TYPES:
            is_other[rows] = kind not in kinds
    return is_other


def _kind_and_payload(row: Object) -> tuple[Any, Object]:
    payload = object_in(row, "payload")
    kind = payload.get("type") if row["type"] in _ENVELOPES else row["type"]
    return kind, payload


def _info_of(event: Object) -> Object | None:
    """Return the part of a `token_count` event that has its usage, or None if it is not known."""
    if "input_tokens" in event:  # as the first versions wrote it
        return {"last_token_usage": {name: event[name] for name in event if "tokens" in name}}
    info = object_in(event, "info")
    if info and "total_token_usage" not in info and "last_token_usage" not in info:
        return None
    return info


def _call_in(session: _Session, time: Any, usage: Object) -> Call:
    settings = session.settings
    return Call(
        model=settings.model,
        host=settings.provider,
        service=settings.service,
        time=time,
        project=settings.folder,
        session=session.thread.id,
        usage=as_openai_usage(usage) or None,
        is_exported=True,
    )


# Each of these functions returns the session as it is after a line.


def _after_header(session: _Session, header: Object, time: Any) -> _Session:
    """A fork's own header comes first, and those of its ancestors come before any usage."""
    thread = session.thread
    if thread.id and session.meter.is_unused():
        return session._replace(thread=thread.after_header(header))
    if thread.id and identifier_in(header, "id") in (thread.id, *thread.ancestors):
        return session
    settings = _Settings(
        model=header.get("model"),
        provider=str(header.get("model_provider") or ""),
        folder=identifier_in(header, "cwd"),
    )
    return _Session(Thread.of_header(header, time), settings)


def _after_turn_context(session: _Session, context: Object) -> _Session:
    return session._replace(
        thread=session.thread.after_turn(identifier_in(context, "turn_id")),
        settings=_with_model_and_folder(session.settings, context),
        meter=session.meter._replace(unrecorded=None),
    )


def _after_settings(session: _Session, event: Object) -> _Session:
    applied = object_in(event, "thread_settings")
    settings = _with_model_and_folder(session.settings, applied)
    provider = str(applied.get("model_provider_id") or settings.provider)
    return session._replace(
        thread=session.thread.after_line_of(identifier_in(event, "thread_id")),
        settings=settings._replace(provider=provider, service=applied.get("service_tier")),
    )


def _with_model_and_folder(settings: _Settings, fields: Object) -> _Settings:
    return settings._replace(
        model=fields.get("model") or settings.model,
        folder=identifier_in(fields, "cwd") or settings.folder,
    )


def _with_reason(session: _Session, reason: str) -> _Session:
    if reason in session.reasons:
        return session
    return session._replace(reasons=(*session.reasons, reason))


def _after_usage(
    session: _Session, kind: str, payload: Object, time: Any
) -> tuple[_Session, list[Spend]]:
    """Return what the line adds to the spend too."""
    if kind == "token_usage_record":
        return _after_record(session, payload)
    if kind == "compacted":
        return _after_compaction(session, payload)
    info = _info_of(payload)
    stated = info.get("total_token_usage") if info else None
    if not info or (stated and stated == session.last_totals):
        return session, []
    thread = session.thread.after_usage_at(time)
    meter, spends = session.meter.after_event(info, inherits_totals=thread.inherits_totals)
    reasons = () if spends else session.reasons
    return _Session(thread, session.settings, meter, session.last_record, stated, reasons), spends


def _after_record(session: _Session, record: Object) -> tuple[_Session, list[Spend]]:
    if record == session.last_record and record.get("response_id"):
        return session, []
    meter, spends = session.meter.after_record(record)
    thread = session.thread.after_line_of(identifier_in(record, "thread_id"))
    return _Session(thread, session.settings, meter, last_record=record), spends


def _after_compaction(session: _Session, compaction: Object) -> tuple[_Session, list[Spend]]:
    """A compaction has a copy of the latest record, which may be all that is left of that."""
    # Without a summary it was made at the server, whose usage older versions do not log.
    is_logged = first_of(compaction, "message", "compaction_response_id")
    if not (is_logged or session.meter.last_recorded or session.meter.is_unused()):
        session = _with_reason(session, _UNLOGGED_COMPACTION)
    record = object_in(compaction, "latest_token_usage_record")
    known = session.last_record or {}
    if record and record.get("response_id") != known.get("response_id"):
        return _after_record(session, record)
    return session._replace(meter=session.meter.after_compaction()), []
