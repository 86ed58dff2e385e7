"""This module reads, by column, the rows that have usage and no request.

Apart from its counts, all that matters in such a row is a few labels, such as its model. So one
Call, read in the usual way from a made-up row, stands for all the rows with equal labels.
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
from tokmill.calls.usage.keys import PROMPT_MEANINGS, key_of
from tokmill.inputs.cells.base import NO_COUNT

_LABELS = ("model", "service_tier", "provider", "object", "status", "status_code", *own_logs.URLS)
_RESPONSE_LABELS = ("model", "service_tier", "object")
# With usage and no request, nothing in these changes the bill.
_IGNORED = ("id", "choices", "system_fingerprint")
_MOST_KEYS = 100  # usage with more is read by row

TIMES = (*own_logs.TIMES, "response.created")


def read_usage_rows(
    fields: Fields,
    log: OwnLog,
    only: np.ndarray,
    figures: Figures,
    take: Callable[[Call, I64], None],
) -> None:
    """Give `take` each Call with its rows, and put the usage of those it charges in `figures`.

    A row that `take` is never given, or for which it raises ValueError, must be read by itself.
    """
    for usage in _usages_by_layout(fields, log, only):
        is_charged = np.zeros(len(only), bool)
        # Whether a row has choices decides its shape, so that is a label too.
        for has_choices in (False, True):
            is_chosen = usage.is_readable & (fields.has_any([usage.choices_field]) == has_choices)
            for labels, rows in fields.by_labels(usage.label_fields, is_chosen):
                example = labels | usage.example
                if has_choices:
                    example[usage.choices_field] = []
                with contextlib.suppress(ValueError):
                    (call,) = log.calls(_with_response_nested(example))
                    take(call, rows)
                    is_charged[rows] = call.outcome == "ok"
        usage.put(figures, is_charged)


def _usages_by_layout(fields: Fields, log: OwnLog, only: np.ndarray) -> list["_UsageObjects"]:
    """Split the rows that have nothing but usage and labels by where their usage stands."""
    usage_field = log.usage_column or "usage"
    allowed = {usage_field, "response", *_LABELS, *_IGNORED, *own_logs.COUNTS, *own_logs.COSTS}
    meaningful = (*log.sources, *log.deciding_columns, *own_logs.RESPONSE_FIELDS)
    only = only & ~fields.has_any(name for name in meaningful if name not in allowed)
    if not only.any():
        return []
    has_usage = fields.has_any([usage_field])
    has_response = fields.has_any(["response"])
    usages = [_UsageObjects(fields, usage_field, only & has_usage & ~has_response)]
    if not log.usage_column:
        has_neither = ~has_usage & ~has_response
        usages.append(_UsageInResponses(fields, "response.usage", only & has_response & ~has_usage))
        usages.append(_FlatUsage(fields, log.other_counts(fields), only & has_neither))
    return usages


class _UsageObjects:
    """This holds the usage of the rows that have it as an object in a column."""

    label_fields: tuple[str, ...] = _LABELS
    choices_field = "choices"

    def __init__(self, fields: Fields, field: str, only: np.ndarray) -> None:
        self._fields = fields
        self._field = field
        self.example: Object = {field: {"prompt_tokens": 1}}  # the usage of the made-up row
        # Both are by the path within the usage. The second marks the cells that are neither counts
        # nor objects, such as text and fractions.
        self._counts: dict[str, I64] = {}
        self._other_cells: dict[str, np.ndarray] = {}
        self.is_readable = only.copy()  # whether those two have all of a row's usage
        if only.any():
            self._find_counts()

        has_prompt = np.zeros(len(only), bool)
        for path, counts in self._counts.items():
            if key_of(path).meaning in PROMPT_MEANINGS:
                has_prompt |= counts >= 0
        self.is_readable &= has_prompt

    def put(self, figures: Figures, is_charged: np.ndarray) -> None:
        for path, counts in self._counts.items():
            rows = np.flatnonzero(is_charged & (counts >= 0))
            figures.put(path, rows, counts[rows])
        for path, is_other in self._other_cells.items():
            field = f"{self._field}.{path}"
            is_left = is_other & is_charged
            if key_of(path).is_label:
                for labels, rows in self._fields.by_labels([field], is_left):
                    figures.put_label(path, rows.tolist(), str(labels[field]))
                    is_left[rows] = False
            for row, cell in self._fields.batch.by_row(self._fields.path(field), is_left).items():
                figures.add(row, {path: cell})

    def _find_counts(self) -> None:
        if self._fields.has(self._field):
            self._find_counts_in(self._fields.path(self._field), prefix="")

    def _find_counts_in(self, column: str, prefix: str) -> np.ndarray:
        """Gather a column's fields at any depth, and return for each row whether it has any."""
        batch = self._fields.batch
        has_fields = np.zeros(len(batch), bool)
        for name in batch.fields(column):
            if len(self._counts) > _MOST_KEYS:
                self.is_readable[:] = False
                break
            inner_column = f"{column}.{name}"
            path = prefix + name
            is_present = batch.present(inner_column)
            has_fields |= is_present
            if path == ITERATIONS:
                self.is_readable &= ~is_present
            elif not key_of(path).is_harmless:
                self._counts[path] = batch.counts(inner_column)
                is_not_count = self._counts[path] < NO_COUNT
                if is_not_count.any():
                    is_object = self._find_counts_in(inner_column, f"{path}.")
                    self._other_cells[path] = is_not_count & ~is_object
        return has_fields


class _UsageInResponses(_UsageObjects):
    """This holds the usage of the rows that have it inside their `response`."""

    label_fields = (*_LABELS, *(f"response.{name}" for name in _RESPONSE_LABELS))
    choices_field = "response.choices"

    def _find_counts(self) -> None:
        super()._find_counts()
        if not self._counts:
            return
        # Any other field of a response may add to its bill.
        known = {"usage", "created", *_RESPONSE_LABELS, *_IGNORED}
        names = self._fields.batch.fields(self._fields.path("response"))
        others = (f"response.{name}" for name in names if name not in known)
        self.is_readable &= ~self._fields.has_any(others)


class _FlatUsage(_UsageObjects):
    """This holds the usage of the rows that have a column for each count."""

    def __init__(self, fields: Fields, other_counts: list[str], only: np.ndarray) -> None:
        self._names = (*own_logs.COUNTS, *other_counts)
        super().__init__(fields, "prompt_tokens", only)
        self.example = {"prompt_tokens": 1}

    def _find_counts(self) -> None:
        for name in filter(self._fields.has, self._names):
            self._counts[name] = self._fields.batch.counts(self._fields.path(name))
            self.is_readable &= self._counts[name] >= NO_COUNT


def _with_response_nested(flat: Object) -> Object:
    """Return a row in which fields such as `response.model` are inside `response`."""
    row: Object = {}
    for field, value in flat.items():
        if field.startswith("response."):
            row.setdefault("response", {})[field.removeprefix("response.")] = value
        else:
            row[field] = value
    return row
