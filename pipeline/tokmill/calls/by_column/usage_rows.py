"""The rows that have usage and no request. Their figures are read by the column. All else about
them is in a few labels, so one Call, read in the usual way, stands for all rows with equal labels.
"""

import contextlib
from collections.abc import Callable

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls import own_logs
from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.json_values import Object
from tokmill.calls.own_logs import OwnLog
from tokmill.calls.usage import Figures
from tokmill.calls.usage.figures import ITERATIONS
from tokmill.calls.usage.keys import key_of
from tokmill.inputs.cells.base import NO_COUNT

_LABELS = ("model", "service_tier", "provider", "object", "status", "status_code", *own_logs.URLS)
_RESPONSE_LABELS = ("model", "service_tier", "object")
# With usage and no request, nothing in these changes the bill.
_IGNORED = ("id", "choices", "system_fingerprint")
_MOST_KEYS = 100

TIMES = (*own_logs.TIMES, "response.created")


def read_usage_rows(
    fields: Fields,
    log: OwnLog,
    only: np.ndarray,
    figures: Figures,
    take: Callable[[Call, I64], None],
) -> None:
    """Gives `take` each Call with its rows, and `figures` the usage of those that are charged. If
    `take` raises ValueError, or is never given a row, that row is left to be read by itself.
    """
    usage = log.usage_column or "usage"
    allowed = {usage, "response", *_LABELS, *_IGNORED, *own_logs.COUNTS, *own_logs.COSTS}
    others = (*log.sources, *log.deciding_columns, *own_logs.RESPONSE_FIELDS)
    if not (only := only & ~fields.has_any(name for name in others if name not in allowed)).any():
        return
    has_usage, has_response = fields.has_any([usage]), fields.has_any(["response"])
    homes = [_Usage(fields, usage, only & has_usage & ~has_response)]
    if not log.usage_column:
        homes.append(_InResponse(fields, "response.usage", only & has_response & ~has_usage))
        homes.append(_Flat(fields, log.other_counts(fields), only & ~has_usage & ~has_response))
    for home in homes:
        is_charged = np.zeros(len(only), bool)
        for is_chat in (False, True):
            chosen = home.is_whole & (fields.has_any([home.choices]) == is_chat)
            for labels, rows in fields.by_labels(home.labels, chosen):
                with contextlib.suppress(ValueError):
                    (call,) = log.calls(
                        _nested(labels | home.example | ({home.choices: []} if is_chat else {}))
                    )
                    take(call, rows)
                    is_charged[rows] = call.outcome == "ok"
        home.put(figures, is_charged)


class _Usage:
    """Usage that is an object."""

    labels: tuple[str, ...] = _LABELS
    choices = "choices"

    def __init__(self, fields: Fields, field: str, only: np.ndarray) -> None:
        self._fields, self._field = fields, field
        self.example: Object = {field: {"prompt_tokens": 1}}
        self._counts: dict[str, I64] = {}
        self._others: dict[str, np.ndarray] = {}  # the cells that are neither counts nor objects
        self.is_whole = only.copy()  # whether all of a row's usage is among those
        if only.any():
            self._find()
        prompts = [
            n >= 0
            for path, n in self._counts.items()
            if key_of(path).meaning in ("prompt", "input")
        ]
        self.is_whole &= np.any(prompts, axis=0)

    def put(self, figures: Figures, is_charged: np.ndarray) -> None:
        for path, counts in self._counts.items():
            rows = np.flatnonzero(is_charged & (counts >= 0))
            figures.put(path, rows, counts[rows])
        for path, is_other in self._others.items():
            field, is_left = f"{self._field}.{path}", is_other & is_charged
            for labels, rows in self._fields.by_labels([field], is_left & key_of(path).is_label):
                figures.put_label(path, rows.tolist(), str(labels[field]))
                is_left[rows] = False
            for row, cell in self._fields.batch.by_row(self._fields.path(field), is_left).items():
                figures.add(row, {path: cell})

    def _find(self) -> None:
        if self._fields.has(self._field):
            self._find_in(self._fields.path(self._field), "")

    def _find_in(self, column: str, start: str) -> np.ndarray:
        """Gives the rows in which that column has any field."""
        batch = self._fields.batch
        has_fields = np.zeros(len(batch), bool)
        for name in batch.fields(column):
            inner, path = f"{column}.{name}", start + name
            if len(self._counts) > _MOST_KEYS:
                self.is_whole[:] = False
                break
            has_fields |= (is_present := batch.present(inner))
            if path == ITERATIONS:
                self.is_whole &= ~is_present
            elif not key_of(path).is_harmless:
                self._counts[path] = counts = batch.counts(inner)
                if (is_other := counts < NO_COUNT).any():
                    self._others[path] = is_other & ~self._find_in(inner, f"{path}.")
        return has_fields


class _InResponse(_Usage):
    labels = (*_LABELS, *(f"response.{name}" for name in _RESPONSE_LABELS))
    choices = "response.choices"

    def _find(self) -> None:
        super()._find()
        known = {"usage", "created", *_RESPONSE_LABELS, *_IGNORED}
        names = self._fields.batch.fields(self._fields.path("response")) if self._counts else ()
        self.is_whole &= ~self._fields.has_any(f"response.{n}" for n in names if n not in known)


class _Flat(_Usage):
    """Usage that is columns of the row."""

    def __init__(self, fields: Fields, other_counts: list[str], only: np.ndarray) -> None:
        self._names = (*own_logs.COUNTS, *other_counts)
        super().__init__(fields, "prompt_tokens", only)
        self.example = {"prompt_tokens": 1}

    def _find(self) -> None:
        for name in filter(self._fields.has, self._names):
            self._counts[name] = counts = self._fields.batch.counts(self._fields.path(name))
            self.is_whole &= counts >= NO_COUNT


def _nested(flat: Object) -> Object:
    row: Object = {}
    for field, value in flat.items():
        if field.startswith("response."):
            row.setdefault("response", {})[field.removeprefix("response.")] = value
        else:
            row[field] = value
    return row
