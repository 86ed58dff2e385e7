"""This module reads the times that calls were logged with."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.json_values import shown
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.cells.base import NO_COUNT
from tokmill.inputs.timestamps import SECOND, Clock, Times, holds_times

# No call is older, so an earlier "time" is something else, such as a latency.
EARLIEST = 1_577_836_800 * SECOND  # the start of 2020


def times_of(calls: Sequence[Call], clock: Clock) -> Times:
    """Return each call's time. One that cannot be read is not known."""
    utc_clock = Clock("UTC", clock.date_order)  # tools write UTC, even where they name no zone
    is_exported = np.array([call.is_exported for call in calls], bool)
    values = np.zeros(len(calls), np.int64)
    values[is_exported] = _parsed([call.time for call in calls if call.is_exported], utc_clock)
    values[~is_exported] = _parsed([call.time for call in calls if not call.is_exported], clock)
    return _plausible_times(values)


def _parsed(times: list[Any], clock: Clock) -> I64:
    """Return each time's microseconds, or 0 if it cannot be read."""
    values = np.zeros(len(times), np.int64)
    is_text = np.array([type(time) is str for time in times], bool)
    of_texts = clock.of_iso_8601(list(itertools.compress(times, is_text.tolist())))
    is_left = np.ones(len(times), bool)
    if of_texts is not None:
        values[is_text] = of_texts
        is_left = ~is_text
    for index in np.flatnonzero(is_left).tolist():
        time = times[index]
        if time is not None and not isinstance(time, dict | list | bool):
            with contextlib.suppress(ValueError):
                values[index] = clock.parse(time)
    return values


def why_unreadable(time: object, clock: Clock) -> str:
    """Return the fault of a logged time that `times_of` left unknown."""
    try:
        clock.parse(time if isinstance(time, str | int | float) else str(time))
    except ValueError as error:
        return f"the call's time is {shown(time)}, which {error}"
    return f"the call's time is {shown(time)}, which is before 2020"


def times_in(fields: Fields, names: Sequence[str], clock: Clock) -> Times:
    """Return what `times_of` would, by column, from the first of these fields that a row has."""
    size = len(fields.batch)
    values = np.zeros(size, np.int64)
    needs_time = np.ones(size, bool)
    for name in filter(fields.has, names):
        path = fields.path(name)
        column = _time_column(fields.batch, path)
        if not holds_times(column.type):
            continue
        # An unreadable time does not make a bad row, so another batch takes the rejections.
        scratch = Batch(ArrowCells(pa.nulls(size)))
        scratch.add_column(path, column)
        times = clock.times(scratch, path)
        values = np.where(needs_time, times.values, values)
        needs_time &= ~times.is_known
        needs_time[list(scratch.rejections)] = False
    return _plausible_times(values)


def _time_column(batch: Batch, path: str) -> pa.Array:
    """Return a column. Where it is all whole numbers, it is quicker to read them as counts."""
    counts = batch.counts(path)
    if (counts >= NO_COUNT).all() and not batch.is_text(path).any():
        return columns.to_arrow(counts, counts >= 0)
    return batch.column(path)


def _plausible_times(values: I64) -> Times:
    is_known = values >= EARLIEST
    return Times(np.where(is_known, values, 0), is_known)
