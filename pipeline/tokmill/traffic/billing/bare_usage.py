"""A row of *bare usage* is the user's own, and has only counts. It shows no number of calls.

So it may be a sum without saying so. A request, a response or a tool's record is of one call.
"""

import re

import numpy as np

from tokmill.calls import own_logs
from tokmill.calls.times import times_in
from tokmill.inputs.timestamps import DAY, SECOND, Clock, Times
from tokmill.traffic.billing.counted_calls import CountedCalls

_PERIOD_COLUMN = re.compile(r"(?i)(.*[_ ])?(date|day|week|month|period)([_ ](utc|start))?")
_QUARTER_HOUR = 15 * 60 * SECOND  # Midnight is a multiple of this in every time zone.


def is_in_own_table(counted: CountedCalls) -> np.ndarray:
    """Say for each call whether it is from a row of the user's own table of usage."""
    return counted.calls.per_call(lambda route: route.shape == own_logs.USAGE_TABLE)


def has_only_a_date(counted: CountedCalls, is_bare_usage: np.ndarray) -> np.ndarray:
    """Say for each call whether it is bare usage whose date has no time of day.

    The date is the call's time, or else in a column such as `day` that no option has named.
    """
    if not is_bare_usage.any():
        return is_bare_usage
    calls = counted.calls
    times = counted.times
    is_date = _is_midnight(times, counted.clock)
    if (is_bare_usage & ~times.is_known).any():
        fields = calls.reader.fields(calls.batch.aside())
        for name in filter(_PERIOD_COLUMN.fullmatch, calls.batch.names()):
            in_column = times_in(fields, [name], counted.clock)
            # A week, such as 2026-W09, is not read as a time.
            is_period = _is_midnight(in_column, counted.clock) | ~in_column.is_known
            is_period &= fields.has_any([name])
            is_date |= is_period[calls.rows] & ~times.is_known
    return np.asarray(is_date & is_bare_usage)


def _is_midnight(times: Times, clock: Clock) -> np.ndarray:
    """Say for each time whether it starts a day, in UTC or in the zone of --timezone."""
    is_midnight = np.zeros(len(times.values), bool)
    candidates = np.flatnonzero(times.is_known & (times.values % _QUARTER_HOUR == 0))
    if len(candidates):
        values, of_candidates = np.unique_inverse(times.values[candidates])
        is_known = np.ones(len(values), bool)
        days = clock.periods(Times(values, is_known), "day")
        days_before = clock.periods(Times(values - 1, is_known), "day")
        starts_day = np.not_equal(days.to_pylist(), days_before.to_pylist())
        is_midnight[candidates] = (starts_day | (values % DAY == 0))[of_candidates]
    return is_midnight
