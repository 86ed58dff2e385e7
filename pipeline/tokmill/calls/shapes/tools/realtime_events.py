"""This module reads the events of a session with OpenAI's Realtime API, one to a row."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, identifier_in, object_in
from tokmill.calls.shape import MEMORY, Shape
from tokmill.calls.shapes.apis.openai_realtime import (
    TRANSCRIBED,
    transcriber_of,
    usage_of_transcription,
)

_STARTS_OF_TYPES = ("session.", "transcription_session.", "response.", "conversation.item.")
_DONE = "response.done"


class _RealtimeSession(NamedTuple):
    model: Any = None
    transcriber: Any = None
    id: str | None = None


class RealtimeEvents(Shape):
    name = "openai-realtime-events"
    identifying_columns = (("event_id", "type"),)
    other_columns = ("session", "response", "usage", "model", "timestamp")
    remembers = True
    accounts = Accounts(
        charged=("response.usage.*", "usage.*"),
        said_texts=(
            "{delta,text,transcript,session.instructions,response.instructions}",
            "{part,item,response.output}.{text,transcript,output}",
        ),
    )

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        """Most rows are pieces of audio or of text."""
        is_other = np.zeros(len(fields.batch), bool)
        for labels, rows in fields.by_labels(["type"], fields.has_any(["event_id"])):
            kind = str(labels.get("type"))
            is_other[rows] = kind.startswith(_STARTS_OF_TYPES) and kind not in (_DONE, TRANSCRIBED)
        return is_other

    def rows_to_remember(self, fields: Fields) -> np.ndarray:
        return fields.has_any(["session"])

    def recognises(self, row: Object) -> bool:
        return row["type"] in (_DONE, TRANSCRIBED)

    def remember(self, row: Object, memory: _RealtimeSession | None) -> _RealtimeSession | None:
        session = object_in(row, "session")
        if not session:
            return memory
        known = memory or _RealtimeSession()
        return _RealtimeSession(
            model=session.get("model") or known.model,
            transcriber=transcriber_of(session) or known.transcriber,
            id=identifier_in(session, "id") or known.id,
        )

    def calls(self, row: Object) -> Iterator[Call]:
        session = row[MEMORY] or _RealtimeSession()
        if row["type"] == TRANSCRIBED:
            usage = usage_of_transcription(row) or None
            call = Call(model=session.transcriber, usage=usage, is_exported=True)
        else:
            call = read_exported(None, {"type": _DONE, "response": row.get("response")})
            call.model = row.get("model") or session.model
            call.usage = call.usage or row.get("usage")
        call.session = session.id
        call.time = row.get("timestamp")
        yield call
