"""This module gives a session's calls the keys by which replayed history counts once.

A *thread* is a session. A *fork* starts with a copy of its parent's lines, often under new times,
and so may a subagent. A record of usage names its response, so its copies are plain to see. A
`token_count` event names nothing, so its copies are known by the running totals that they reach:

- Where a fork has replayed the headers of all its ancestors, it knows the first of them, its
  *root*. Equal totals under one root are then one call.
- Where it has not, its calls are copies of any calls in the input that have the same totals.

Unrelated sessions can have equal totals after one short call. So neither rule lets a call be
displaced that is known to be its thread's own.
"""

from datetime import datetime
from typing import Any, NamedTuple

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, identifier, identifier_in, object_in, value_in
from tokmill.calls.shapes.tools.codex.counts import Counts

_OWN_RANK = 1
_QUICKEST_CALL = 1  # in seconds; a subagent's usage that comes sooner has been copied
_UUID_LENGTH = 36
_TIME_IN_A_UUID = 13  # The first characters of version 7 are the time, and the version follows.
_END_OF_AN_ID = 16  # This much is enough to tell the ids of threads or of responses apart.


class Thread(NamedTuple):
    """This says where the lines of a session's file come from, as far as it has been read."""

    id: str | None = None
    started: float = 0  # in Unix seconds
    ancestors: tuple[str, ...] = ()  # as far as they are known, from its parent on
    knows_root: bool = True
    spawned_by: str | None = None  # a parent whose history it may or may not have
    inherits_totals: bool = False  # its running totals may start from another file's
    may_be_replaying: bool = False

    @classmethod
    def of_header(cls, header: Object, time: Any) -> "Thread":
        parent = identifier_in(header, "forked_from_id")
        subagent = value_in(header, "source", "subagent")
        spawned_by = identifier_in(header, "parent_thread_id") or identifier(
            value_in(subagent, "thread_spawn", "parent_thread_id")
        )
        thread = cls(
            id=identifier_in(header, "id"),
            started=_seconds(time),
            spawned_by=spawned_by,
            inherits_totals=bool(subagent or spawned_by or header.get("history_base")),
        )
        return thread._descending_from(parent) if parent else thread

    def after_header(self, header: Object) -> "Thread":
        """Take in the header of an ancestor, which is the first of that one's replayed lines."""
        ancestor = identifier_in(header, "id")
        if not ancestor or ancestor == self.id:
            return self
        thread = self._descending_from(ancestor)
        if parent := identifier_in(header, "forked_from_id"):
            return thread._descending_from(parent)
        return thread._replace(knows_root=True)

    def _descending_from(self, ancestor: str) -> "Thread":
        if ancestor in self.ancestors:
            return self
        return self._replace(
            ancestors=(*self.ancestors[:1], ancestor),  # Those between do not matter.
            knows_root=False,
            spawned_by=None,
            inherits_totals=True,
            may_be_replaying=True,
        )

    def after_line_of(self, owner: str | None) -> "Thread":
        """Take in a line that names the thread which first wrote it."""
        if not (owner and self.id and self.inherits_totals):
            return self
        if owner == self.id:
            return self._replace(spawned_by=None, may_be_replaying=False)
        thread = self if self.ancestors else self._descending_from(owner)
        return thread._replace(may_be_replaying=True)

    def after_turn(self, turn: str | None) -> "Thread":
        """A turn keeps its id when it is copied, and newer ids say when they were made."""
        turn_began = _time_in(turn)
        thread_began = _time_in(self.id)
        if not (turn_began and thread_began) or turn_began == thread_began:
            return self
        if turn_began > thread_began:
            return self.after_line_of(self.id)
        return self.after_line_of(self.spawned_by or next(iter(self.ancestors), None))

    def after_usage_at(self, time: Any) -> "Thread":
        """Decide at a subagent's first usage whether it started with its parent's history."""
        if not self.spawned_by:
            return self
        is_copied = _seconds(time) - self.started < _QUICKEST_CALL
        return self.after_line_of(self.spawned_by if is_copied else self.id)

    def key_event(self, call: Call, logged: Counts, reached: Counts, part: str = "") -> None:
        """Give its keys to a call that only a `token_count` event shows.

        `logged` is the event's totals, or else its usage. `reached` is the totals after the call.
        `part` tells apart the calls of one event.
        """
        call.identity = f"codex {call.time} {_spelt(logged)}{part}"
        self._key_any_call(call)
        anywhere = totals_key(reached) + part
        call.second_identity = self._family_key(reached, part)
        if not self.may_be_replaying:
            call.covers += (anywhere,)
            if self.ancestors:  # Its own forks will replay the call under the root's key.
                call.covers += (self._root_key(reached, part),)
        elif self.knows_root:
            call.covers += (anywhere,)
            call.covered_by = (self._root_key(reached, part),)
        else:
            call.identity = anywhere
            call.covered_by = (anywhere,)

    def key_record(self, call: Call, record: Object, reached: Counts) -> None:
        """Give its keys to the call of a record. A subagent replays its event without it."""
        usage = Counts.of(object_in(record, "usage"))
        owner = identifier_in(record, "thread_id") or self._root() or ""
        response = identifier_in(record, "response_id") or str(call.time)
        # A server that is not OpenAI's may give every response the same id.
        ids = f"{owner[-_END_OF_AN_ID:]} {response[-_END_OF_AN_ID:]}"
        call.identity = f"cx {ids} {usage.input_tokens:.0f} {usage.output_tokens:.0f}"
        self._key_any_call(call)
        call.covers += (totals_key(reached), self._root_key(reached))
        if self.may_be_replaying:  # A ledger may have the parent's call under this key alone.
            call.second_identity = self._family_key(reached)

    def _key_any_call(self, call: Call) -> None:
        # Of the copies of a call, that of the oldest fork is most likely the first.
        call.rank = -int(self.started) if self.may_be_replaying else _OWN_RANK
        if self.id:
            call.covers = (fork_key(self.id) if self.inherits_totals else thread_key(self.id),)

    def _root(self) -> str | None:
        return self.ancestors[-1] if self.ancestors else self.id

    def _root_key(self, reached: Counts, part: str = "") -> str:
        return f"{totals_key(reached)}{part} {(self._root() or '')[-_END_OF_AN_ID:]}"

    def _family_key(self, reached: Counts, part: str = "") -> str | None:
        first_writer = self._root() if self.may_be_replaying else self.id
        return first_writer and f"codex {first_writer} {_spelt(reached)}{part}"


def thread_key(thread: str) -> str:
    """Return the key that the calls of a thread cover, if its totals are theirs alone."""
    return f"codex thread {thread}"


def fork_key(thread: str) -> str:
    """Return the key that the calls of a thread cover, if its totals may include inherited ones."""
    return f"codex fork {thread}"


def totals_key(reached: Counts) -> str:
    """Return the key that a call covers if its thread has these totals after it."""
    cached = reached.cached_input_tokens
    return f"cx {reached.input_tokens:.0f} {cached:.0f} {reached.output_tokens:.0f}"


def _spelt(counts: Counts) -> str:
    """Spell counts as the keys in ledgers have them, which is without the cache writes."""
    return str(list(counts[:-1]))


def _time_in(uuid: str | None) -> str | None:
    """Return the time in a UUID of version 7, as text that sorts."""
    if uuid and len(uuid) == _UUID_LENGTH and uuid.startswith("-7", _TIME_IN_A_UUID):
        return uuid[:_TIME_IN_A_UUID]
    return None


def _seconds(time: Any) -> float:
    try:
        return datetime.fromisoformat(str(time)).timestamp()
    except (ValueError, OverflowError):
        return 0
