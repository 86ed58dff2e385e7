"""The times that calls were logged with."""

import contextlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.json_values import shown
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.cells.base import NO_COUNT
from tokmill.inputs.timestamps import SECOND, Clock, Times, holds_times

# No call is older, so an earlier "time" is something else, such as a latency.
EARLIEST = 1_577_836_800 * SECOND  # 2020


def times_of(calls: Sequence[Call], clock: Clock) -> Times:
    """One that cannot be read is not known. Tools write UTC, even where they name no zone."""
    values, in_utc = np.zeros(len(calls), np.int64), Clock("UTC", clock.date_order)
    for index, call in enumerate(calls):
        if call.time is not None and not isinstance(call.time, dict | list | bool):
            with contextlib.suppress(ValueError):
                values[index] = (in_utc if call.is_exported else clock).parse(call.time)
    return Times(values * (values >= EARLIEST), values >= EARLIEST)


def why_unreadable(time: object, clock: Clock) -> str:
    """Of a logged time that is not known."""
    try:
        clock.parse(time if isinstance(time, str | int | float) else str(time))
    except ValueError as error:
        return f"the call's time is {shown(time)}, which {error}"
    return f"the call's time is {shown(time)}, which is before 2020"


def times_in(fields: Fields, names: Sequence[str], clock: Clock) -> Times:
    """By the column: what `times_of` gives for the first of these that each row has."""
    batch = fields.batch
    values, is_open = np.zeros(len(batch), np.int64), np.ones(len(batch), bool)
    for name in map(fields.path, filter(fields.has, names)):
        counts = batch.counts(name)  # which is quicker, where they are all whole numbers
        is_counts = (counts >= NO_COUNT).all() and not batch.is_text(name).any()
        column = columns.to_arrow(counts, counts >= 0) if is_counts else batch.column(name)
        if holds_times(column.type):
            aside = Batch(ArrowCells(pa.nulls(len(batch))))  # which takes the rejections
            aside.add_column(name, column)
            times = clock.times(aside, name)
            values = np.where(is_open, times.values, values)
            is_open &= ~times.is_known
            is_open[list(aside.rejections)] = False
    return Times(values * (values >= EARLIEST), values >= EARLIEST)
