"""The events of a session with OpenAI's Realtime API, one to a row."""

from collections.abc import Iterator
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.json_values import Object, value_in
from tokmill.calls.shape import MEMORY, Shape


class RealtimeEvents(Shape):
    name = "openai-realtime-events"
    signs = ("event_id", "type")
    columns = ("session", "response", "model", "timestamp")
    remembers = True

    def recognises(self, row: Object) -> bool:
        return str(row["type"]).startswith(("session.", "response."))

    def remember(self, row: Object, memory: Any) -> Any:
        return value_in(row, "session", "model") or memory

    def calls(self, row: Object) -> Iterator[Call]:
        if row["type"] == "response.done":
            call = read_exported(None, {"type": row["type"], "response": row.get("response")})
            call.model, call.time = row.get("model") or row[MEMORY], row.get("timestamp")
            yield call
