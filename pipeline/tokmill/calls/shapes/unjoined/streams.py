"""This module sorts the events of a file into streams."""

import hashlib
from typing import Any

from tokmill.calls.exchanges import read_exchange, response_body
from tokmill.calls.json_values import Object, compact, parsed_if_json
from tokmill.calls.shape import Api
from tokmill.calls.steps import ALL_CHOICES, Stage, Step

# This many streams may have finished before the first of them is taken to be closed.
_MOST_FINISHED_STREAMS = 1000
_KEY_BYTES = 8


class Stream:
    """A stream holds the events of one call, as far as its file has been read."""

    def __init__(self, api: Api, name: str | None, key: str) -> None:
        self.api = api
        self.name = name  # the id that its events have, if any
        self.key = key  # It is the same however much of the file has been written.
        self.columns: Object = {}  # what its rows have beside the events
        self.length = 0
        self.finished_at: int | None = None  # its length at the first final event
        self.has_closed = False  # by an event of its own
        self.may_be_whole = False  # Its one event may be a whole response that is abridged.
        self.is_in_doubt = False  # It may have been given another stream's usage.
        self._events: list[Object] = []
        self._finished_choices: set[int] = set()
        self._response: Object | None = None
        self._figures: set[str] | None = None

    def is_continued_by(self, event: Object, step: Step) -> bool:
        if step.stage is Stage.OPENS or (self.may_be_whole and event == self._events[0]):
            return False
        if step.has_output and not self._finished_choices.isdisjoint((step.choice, ALL_CHOICES)):
            return False
        return not self.api.starts_anew(event, self._events[-1])

    def add(self, event: Object, step: Step, columns: Object) -> None:
        self._events.append(event)
        self.columns = columns | self.columns
        self.length += 1
        self.may_be_whole = step.is_response and self.length == 1
        self.has_closed = step.stage is Stage.CLOSES
        if step.is_final():
            self._finished_choices.add(step.choice)
            self.finished_at = self.finished_at or self.length

    def close(self) -> None:
        """Join the events, which then need not be kept."""
        self.response()
        self._events = []

    def response(self) -> Object:
        """Return what the events add up to. No event may be added after this is asked for."""
        if self._response is None:
            is_lone_response = self.may_be_whole and self.api.recognises_response(self._events[0])
            self._response = self._events[0] if is_lone_response else response_body(self._events)
        return self._response

    def figures(self) -> set[str]:
        """Return the keys in the usage of the response."""
        if self._figures is None:
            usage = read_exchange(None, self.response()).usage
            self._figures = names_of_figures(usage)
        return self._figures


class Streams:
    """These are the streams of one file that may still go on.

    An event with an id belongs to the stream with that id. Any other belongs to the latest stream
    that is open. A row's *tag* is an id that stands beside its event, and narrows that choice.
    """

    def __init__(self) -> None:
        self._opened = 0
        # Each group has the open streams of an API and a tag, by their names, oldest first.
        self._groups: dict[tuple[str, str], dict[str | None, Stream]] = {}
        self._latest_tags: dict[str, str] = {}  # by API
        self._latest: dict[tuple[str, str], Stream] = {}  # the last that each group opened
        self._finished: dict[Stream, tuple[str, str]] = {}  # with their groups, oldest first

    def continued_by(self, api: Api, event: Object, step: Step, tag: str) -> Stream | None:
        """Return the stream that an event goes on with, if there is one."""
        group = self._groups.get(self._group_of(api, tag), {})
        if step.stream_id:
            stream = group.get(str(step.stream_id))
        else:
            stream = next(reversed(group.values()), None)
        return stream if stream and stream.is_continued_by(event, step) else None

    def open(self, api: Api, event: Object, step: Step, tag: str, file: Any) -> Stream:
        """Begin a stream. The first events of two files can be alike unless they have ids."""
        name = str(step.stream_id) if step.stream_id else None
        origin = [self._opened, tag or name or file, event]
        digest = hashlib.blake2b(compact(origin).encode(errors="replace"), digest_size=_KEY_BYTES)
        stream = Stream(api, name, f"s {digest.hexdigest()}")
        self._opened += 1

        self._latest_tags[api.name] = tag
        group_key = (api.name, tag)
        if earlier := self._groups.get(group_key, {}).get(name):
            self._close(earlier, group_key)
        self._groups.setdefault(group_key, {})[name] = stream
        self._latest[group_key] = stream
        return stream

    def add(self, stream: Stream, event: Object, step: Step, tag: str, columns: Object) -> None:
        stream.add(event, step, columns)
        if not step.is_final():
            return
        group_key = self._group_of(stream.api, tag)
        if not step.stream_id and stream is not self._latest.get(group_key):
            stream.is_in_doubt = True
        self._finished[stream] = group_key
        if step.stage is Stage.CLOSES:
            self._close(stream, group_key)
        elif len(self._finished) > _MOST_FINISHED_STREAMS:
            self._close(*next(iter(self._finished.items())))

    def _group_of(self, api: Api, tag: str) -> tuple[str, str]:
        """A log may tag only the first event of each stream."""
        return api.name, tag or self._latest_tags.get(api.name, "")

    def _close(self, stream: Stream, group_key: tuple[str, str]) -> None:
        stream.close()
        self._finished.pop(stream, None)
        group = self._groups[group_key]
        del group[stream.name]
        if not group:
            del self._groups[group_key]
            del self._latest[group_key]


def names_of_figures(value: Any) -> set[str]:
    """Return the keys, at any depth, under which some usage has a value that is not empty."""
    value = parsed_if_json(value)
    names: set[str] = set()
    if isinstance(value, list):
        names.update(*map(names_of_figures, value))
    elif isinstance(value, dict):
        for name, item in value.items():
            if isinstance(item, dict | list):
                names |= names_of_figures(item)
            elif item:
                names.add(name)
    return names
