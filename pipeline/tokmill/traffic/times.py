"""This module reads when the calls of a batch were made."""

from typing import Any

import numpy as np

from tokmill.calls.by_column.usage_rows import TIMES
from tokmill.calls.json_values import first_of
from tokmill.calls.times import times_in, times_of, why_unreadable
from tokmill.inputs.timestamps import Clock, Times
from tokmill.traffic.calls import Calls
from tokmill.traffic.reasons import UNREADABLE_TIME, Reasons


def call_times(calls: Calls, clock: Clock, time_column: str | None = None) -> Times:
    """Return each call's time: that in `time_column`, or else the one that it was logged with."""
    batch = calls.batch
    logged = np.zeros(len(calls), np.int64)
    if calls.is_by_column.any():
        in_columns = times_in(calls.reader.fields(batch), TIMES, clock).values
        logged[: len(batch)] = np.where(calls.is_by_column, in_columns, 0)
    logged[list(calls.records)] = times_of(list(calls.records.values()), clock).values
    is_logged = logged != 0
    if not time_column:
        return Times(logged, is_logged)

    given = clock.times(batch, time_column)
    is_given = given.is_known[calls.rows]
    values = np.where(is_given, given.values[calls.rows], logged)
    return Times(values, is_given | is_logged)


def or_else_from_column(calls: Calls, times: Times, clock: Clock, column: str) -> Times:
    """Give each call that has no time that of its row in this column, if it can be read."""
    if times.is_known.all():
        return times
    given = times_in(calls.reader.fields(calls.batch.aside()), [column], clock)
    values = np.where(times.is_known, times.values, given.values[calls.rows])
    return Times(values, times.is_known | given.is_known[calls.rows])


def reject_unreadable_times(calls: Calls, times: Times, clock: Clock) -> None:
    """Reject the calls whose logged time cannot be read.

    Such a call would be in no period, and so under no period's budget.
    """
    is_undated = ~times.is_known
    as_logged: dict[int, Any] = {}  # by index
    is_wanted = calls.is_by_column & is_undated[: len(calls.batch)]
    for row, cells in calls.reader.fields(calls.batch).rows(TIMES, is_wanted).items():
        as_logged[row] = first_of(cells, *TIMES)
    for index, call in calls.records.items():
        if is_undated[index] and not call.is_stand_in:
            as_logged[index] = call.time
    for index, time in as_logged.items():
        if time:
            calls.reject(index, why_unreadable(time, clock))


def mark_unreadable_times(calls: Calls, times: Times, reasons: Reasons) -> None:
    """Mark a cost as an estimate if a tool logged a time for it that cannot be read.

    Prices depend on the day. The user's own log is spared, since there a column with the name of
    a time may hold something else.
    """
    for index, call in calls.answered():
        if call.is_exported and call.time and not (times.is_known[index] or call.is_stand_in):
            reasons.add_to_one(index, [UNREADABLE_TIME])
