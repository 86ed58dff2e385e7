"""This module makes one call of the rows that have the events of one stream.

The call stands at the stream's last row. What seems to be the last may not be, where a batch ends
or a log is still growing. So the call of a longer stream has keys that displace that of a shorter.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokmill.calls import own_logs
from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, first_of, identifier_in, object_in
from tokmill.calls.shape import COLUMN, MEMORY, Api, Shape, all_apis
from tokmill.calls.shapes.unjoined import event_rows
from tokmill.calls.shapes.unjoined.event_rows import RESPONSE, WRAPPERS
from tokmill.calls.shapes.unjoined.streams import Stream, Streams, names_of_figures
from tokmill.calls.steps import Stage, Step
from tokmill.calls.streams import unwrapped

_TAGS = ("request_id", "requestId", "stream_id", "streamId", "trace_id", "session_id")
_BESIDE_AN_EVENT = ("model", "provider", "service_tier", "status_code", *own_logs.URLS)
_FIRST_FIELDS = ("type", "choices", "candidates", "done", "messageStart", "event_type", "bytes")
_FILE = "_file"
_NOT_OF_AN_EVENT = (_FILE, MEMORY, COLUMN)
_MOST_EVENTS_AFTER_THE_FINISH = 16  # that displace the calls of a shorter stream
_OVERLAP = "streams that overlap, and have no ids"

_OWN_LOG = own_logs.OwnLog(column=None, usage_column=None, api=None)


class _Event(NamedTuple):
    api: Api
    fields: Object
    step: Step
    wrapper: str | None


class _Place(NamedTuple):
    """This is what is remembered of a row. Only `streams` is known of one that is no event."""

    streams: Streams
    stream: Stream | None = None
    length: int = 0  # of the stream, up to this row
    figures: frozenset[str] = frozenset()  # the keys in the row's usage


class StreamEvents(Shape):
    name = "stream-events"
    # `candidate_rows` looks for more. These let a file in if its events have no other usage.
    identifying_columns = (
        *(("choices",), ("candidates",), ("done", "model"), ("event_type",), ("messageStart",)),
        *(("type", "delta"), ("type", "message"), ("type", "response"), ("event", "data")),
        *((f"{wrapper}.{name}",) for wrapper in WRAPPERS for name in _FIRST_FIELDS),
    )
    excluding_columns = event_rows.EXCLUDING_COLUMNS
    remembers = True
    looks_ahead = True
    accounts = Accounts(responses=("", *WRAPPERS, RESPONSE))

    def columns(self) -> tuple[str, ...]:
        of_events = (name for api in all_apis() for name in api.event_fields)
        beside = (*_BESIDE_AN_EVENT, *_TAGS, *own_logs.ANY_TIMES, "error", "event_id", _FILE)
        return tuple(dict.fromkeys([*of_events, *WRAPPERS, RESPONSE, *beside]))

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        return event_rows.event_rows(fields.batch, (*self.columns(), *self.excluding_columns))

    def remember(self, row: Object, memory: _Place | None) -> _Place:
        streams = memory.streams if memory else Streams()
        no_event = memory if memory and not memory.stream else _Place(streams)
        event = _event_in(row)
        if not event:
            return no_event
        api, fields, step, wrapper = event
        tag = identifier_in(row, *_TAGS) or ""
        stream = streams.continued_by(api, fields, step, tag)
        if not stream:
            if step.stage is Stage.CLOSES and not api.response_of_stream([fields]):
                return no_event  # It says nothing but that a stream has ended.
            if step.is_response and step.is_final() and wrapper not in WRAPPERS:
                return no_event  # It is a whole response, in a log of the user's own.
            stream = streams.open(api, fields, step, tag, row.get(_FILE))
        streams.add(stream, fields, step, tag, _columns_beside(row))
        return _Place(streams, stream, stream.length, frozenset(names_of_figures(step.usage)))

    def recognises(self, row: Object) -> bool:
        return row[MEMORY] is not None and row[MEMORY].stream is not None

    def repeats_other_rows(self, row: Object) -> bool:
        """The last usage replaces the earlier ones, unless those have keys that it lacks."""
        place: _Place = row[MEMORY]
        return place.stream is not None and place.figures <= place.stream.figures()

    def calls(self, row: Object) -> Iterator[Call]:
        place: _Place = row[MEMORY]
        stream = place.stream
        if not stream or place.length < stream.length:
            return
        call = _OWN_LOG.call_beside(stream.columns, stream.response())
        call.keeps_shape = stream.may_be_whole and stream.finished_at is None
        call.is_exported = True  # A stream may name no model.
        if stream.is_in_doubt:
            call.reasons += (_OVERLAP,)
        _set_duplicate_keys(call, stream)
        yield call


@functools.cache
def _apis_with_events() -> list[Api]:
    """Return them with the commonest first, since each row is put to them in turn."""
    apis = [api for api in all_apis() if api.event_signs]
    return sorted(apis, key=lambda api: not api.name.startswith("openai"))


def _event_in(row: Object) -> _Event | None:
    """Find the event in a row, which may be wrapped."""
    outer = {name: value for name, value in row.items() if name not in _NOT_OF_AN_EVENT}
    inner = unwrapped(outer)
    readings = [(None if inner is outer else WRAPPERS[0], inner)]
    readings += [(name, object_in(row, name)) for name in (*WRAPPERS, RESPONSE) if name in row]
    for wrapper, fields in readings:
        for api in _apis_with_events():
            if step := api.step_of(fields):
                return _Event(api, fields, step, wrapper)
    return None


def _columns_beside(row: Object) -> Object:
    columns = {name: row[name] for name in _BESIDE_AN_EVENT if name in row}
    if time := first_of(row, *own_logs.ANY_TIMES):
        columns[own_logs.TIMES[0]] = time
    return columns


def _set_duplicate_keys(call: Call, stream: Stream) -> None:
    """A finished stream has no identity, since a mock's streams may be alike in all their rows."""
    if stream.finished_at is None:
        call.identity = stream.key
        call.rank = stream.length
        call.covered_by = (stream.key,)
        return
    shorter = range(stream.finished_at, stream.length)[-_MOST_EVENTS_AFTER_THE_FINISH:]
    call.covers = (stream.key, *(f"{stream.key} {length}" for length in shorter))
    if not stream.has_closed:
        call.covered_by = (f"{stream.key} {stream.length}",)
