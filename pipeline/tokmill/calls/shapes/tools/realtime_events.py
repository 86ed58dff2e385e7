"""This module reads the events of a session with OpenAI's Realtime API, one to a row."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, identifier_in, object_in
from tokmill.calls.shape import MEMORY, Shape


class _RealtimeSession(NamedTuple):
    model: Any = None
    id: str | None = None


class RealtimeEvents(Shape):
    name = "openai-realtime-events"
    identifying_columns = (("event_id", "type"),)
    other_columns = ("session", "response", "model", "timestamp")
    remembers = True
    accounts = Accounts(responses=("response",))

    def recognises(self, row: Object) -> bool:
        return str(row["type"]).startswith(("session.", "response."))

    def remember(self, row: Object, memory: _RealtimeSession | None) -> _RealtimeSession | None:
        session = object_in(row, "session")
        if not session:
            return memory
        known = memory or _RealtimeSession()
        return _RealtimeSession(
            model=session.get("model") or known.model, id=identifier_in(session, "id") or known.id
        )

    def calls(self, row: Object) -> Iterator[Call]:
        if row["type"] == "response.done":
            call = read_exported(None, {"type": row["type"], "response": row.get("response")})
            session = row[MEMORY] or _RealtimeSession()
            call.model = row.get("model") or session.model
            call.session = session.id
            call.time = row.get("timestamp")
            yield call
