"""This module finds, by column, the rows that may be events of a stream."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tokmill.base import columns
from tokmill.calls.by_column.fields import Fields
from tokmill.calls.own_logs import COSTS, PROMPT_COUNTS
from tokmill.calls.shape import SOURCES, all_apis
from tokmill.calls.steps import EventSign
from tokmill.calls.streams import CONVERSE_EVENTS
from tokmill.inputs.batch import Batch, Origin
from tokmill.inputs.cells.arrow import TextCells

WRAPPERS = ("data", "event", "chunk")  # An event is the row itself, or is in one of these columns,
RESPONSE = "response"  # or is in this one, where a log of whole responses has those.

# A row with one of these is a whole call, a Batch's result, or a line of an agent's log.
EXCLUDING_COLUMNS = (*SOURCES, "custom_id", "uuid", "payload")
_BESIDE_A_WHOLE_RESPONSE = ("usage", "input", *PROMPT_COUNTS, *COSTS)

_SIGNS_OF_CARRIERS = (
    EventSign(("chunk.bytes",)),  # Bedrock's base64
    EventSign(("event", "data"), starts_of_type=CONVERSE_EVENTS[:-1]),
    EventSign(("event", "data.usage.inputTokens"), starts_of_type=CONVERSE_EVENTS[-1:]),
)


class _Found(NamedTuple):
    is_sure: np.ndarray
    is_doubtful: np.ndarray

    @classmethod
    def nothing(cls, size: int) -> "_Found":
        return cls(np.zeros(size, bool), np.zeros(size, bool))

    def put(self, rows: np.ndarray, of_those_rows: "_Found") -> None:
        self.is_sure[rows] |= of_those_rows.is_sure
        self.is_doubtful[rows] |= of_those_rows.is_doubtful


def signs() -> list[EventSign]:
    return [sign for api in all_apis() for sign in api.event_signs]


def event_rows(batch: Batch, names: tuple[str, ...]) -> np.ndarray:
    """Say for each row whether it may be an event. `names` has the columns that show it."""
    whole, indices = batch.before_choosing()
    is_sure, is_doubtful = _found_in(whole)
    if not is_doubtful.any():
        return np.asarray(is_sure[indices])
    for origin, span in whole.by_origin():
        if not is_doubtful[span].any() or is_sure[span].any():
            continue
        has_earlier_rows = whole.rows[span.start] > 0
        if not (has_earlier_rows and _has_events(origin, names)):
            is_doubtful[span] = False
    return np.asarray((is_sure | is_doubtful)[indices])


def _has_events(origin: Origin, names: tuple[str, ...]) -> bool:
    """Tell whether any row of a file is surely an event. A pipe cannot be searched."""
    if origin.is_stream:
        return False
    if _has_events not in origin.notes:
        batches = origin.whole_file(names)
        origin.notes[_has_events] = any(_found_in(batch).is_sure.any() for batch in batches)
    return bool(origin.notes[_has_events])


def _found_in(batch: Batch) -> _Found:
    found = _Found.nothing(len(batch))
    batch = batch.aside()
    is_allowed = ~Fields(batch).has_any(EXCLUDING_COLUMNS)
    if is_allowed.any():
        found.put(is_allowed, _found_in_any_column(Fields(batch.where(is_allowed))))
    return found


def _found_in_any_column(fields: Fields) -> _Found:
    found = _Found.nothing(len(fields.batch))
    _find(found, fields, np.ones(len(fields.batch), bool), [*signs(), *_SIGNS_OF_CARRIERS])
    for wrapper in filter(fields.has, (*WRAPPERS, RESPONSE)):
        has_wrapper = fields.has_any([wrapper])
        is_text = fields.batch.is_text(wrapper)
        if wrapper == RESPONSE:
            has_wrapper &= ~fields.has_any(_BESIDE_A_WHOLE_RESPONSE)
        else:
            _find_in_text(found, fields.batch, wrapper, has_wrapper & is_text)
        _find(found, fields, has_wrapper & ~is_text, signs(), prefix=f"{wrapper}.")
    return found


def _find_in_text(found: _Found, batch: Batch, wrapper: str, only: np.ndarray) -> None:
    if not only.any():
        return
    texts = batch.where(only).text(wrapper)
    is_object = pc.starts_with(texts, "{").fill_null(False)
    rows = np.flatnonzero(only)[columns.to_numpy(is_object)]
    if not len(rows):
        return
    inner = _Found.nothing(len(rows))
    objects = Fields(Batch(TextCells(texts.filter(is_object), wrapper)))
    _find(inner, objects, np.ones(len(rows), bool), signs())
    found.put(rows, inner)


def _find(
    found: _Found, fields: Fields, only: np.ndarray, wanted: list[EventSign], prefix: str = ""
) -> None:
    """Mark the rows in which the object at `prefix` has one of these signs."""
    if not only.any():
        return
    rows_by_type: dict[str, list[tuple[str, np.ndarray]]] = {}  # by the column of the type
    for sign in wanted:
        needed = [prefix + name for name in sign.has]
        if not all(map(fields.has, needed)):
            continue
        has_sign = only.copy()
        if sign.starts_of_type:
            column = needed[0]
            if column not in rows_by_type:
                groups = fields.by_labels([column], only)
                rows_by_type[column] = [(str(labels.get(column)), rows) for labels, rows in groups]
            has_sign[:] = False
            for kind, rows in rows_by_type[column]:
                has_sign[rows] = kind.startswith(sign.starts_of_type)
        if has_sign.any():
            has_sign &= fields.has_all(needed)
            has_sign &= ~fields.has_any(prefix + name for name in sign.lacks)
            marks = found.is_doubtful if sign.is_doubtful else found.is_sure
            marks |= has_sign
