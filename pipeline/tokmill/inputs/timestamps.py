"""Times as people store them: Arrow's types, text, or a count from 1970.

A time is a whole number of microseconds since 1970 in UTC. What a value means never depends on
the values around it.
"""

import contextlib
import datetime as dt
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import quoted
from tokmill.inputs import time_spellings as spellings
from tokmill.inputs.batch import Batch

SECOND = 10**6
DAY = 86400 * SECOND

_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNITS = {"hour": "h", "day": "D", "week": "D", "month": "M"}
_QUARTER_HOUR = 900 * SECOND  # clocks change only at a whole number of these


class Times(NamedTuple):
    values: I64  # 0 where there is none
    is_known: np.ndarray


def holds_times(kind: pa.DataType) -> bool:
    checks = (pa.types.is_timestamp, pa.types.is_date, pa.types.is_integer, pa.types.is_floating)
    return columns.is_text(kind) or any(check(kind) for check in checks)


def _zone_named(name: str) -> dt.tzinfo | None:
    """None for UTC, which needs no table of zones."""
    if name == "UTC":
        return None
    import zoneinfo

    return zoneinfo.ZoneInfo(name)


class Clock:
    """Reads times, and names their periods, in one zone."""

    def __init__(self, zone: str = "UTC", date_order: str | None = None) -> None:
        self._zone = _zone_named(zone)
        self.date_order = date_order

    def parse(self, value: object) -> int:
        """Of text, a number or a datetime. A ValueError completes "..., which"."""
        time = spellings.parse(value, self.date_order)
        if isinstance(time, int):
            return time
        offset = time.utcoffset() if time.tzinfo else self._zone and self._zone.utcoffset(time)
        return (time.replace(tzinfo=None) - _EPOCH - (offset or dt.timedelta())) // _MICROSECOND

    def times(self, batch: Batch, name: str) -> Times:
        """Bad times reject their rows."""
        column = batch.column(name)
        kind, faults = column.type, dict[int, str]()
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            times = self._of_arrow(column, faults)
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
            times = self._of_numbers(column, faults)
        else:
            times = self._of_text(column, batch.is_text(name), faults)
        for index, fault in faults.items():
            batch.reject(index, f"{name} {fault}")
            times.is_known[index] = False
        return Times(times.values * times.is_known, times.is_known)

    def periods(self, times: Times, period: str) -> pa.Array:
        """Named so that they sort in time: 2026-03-01T23, 2026-03-01, 2026-W09, 2026-03."""
        local = (times.values + self._offsets(times.values, is_local=False)).view("datetime64[us]")
        distinct, codes = np.unique(
            local.astype(f"datetime64[{_UNITS[period]}]"), return_inverse=True
        )
        names = np.datetime_as_string(distinct).tolist()
        if period == "week":
            days = np.clip(distinct, np.datetime64("0001-01-01"), np.datetime64("9999-12-31"))
            names = ["{:04}-W{:02}".format(*day.isocalendar()) for day in days.tolist()]
        return columns.to_arrow_strings(names).take(columns.to_arrow(codes, times.is_known))

    def period_of(self, time: int, period: str) -> str:
        return str(self.periods(Times(np.array([time]), np.ones(1, bool)), period)[0])

    def _offsets(self, times: I64, *, is_local: bool) -> I64 | int:
        """How far the zone's clocks are ahead of UTC."""
        if not (zone := self._zone):
            return 0
        inside = np.clip(times, (spellings.EARLIEST + 86400) * SECOND, spellings.LATEST * SECOND)
        quarters, codes = np.unique(inside // _QUARTER_HOUR, return_inverse=True)
        moments = (_EPOCH + int(quarter) * _QUARTER_HOUR * _MICROSECOND for quarter in quarters)
        if not is_local:
            moments = (moment.replace(tzinfo=dt.UTC).astimezone(zone) for moment in moments)
        offsets = [(zone.utcoffset(moment) or dt.timedelta()) // _MICROSECOND for moment in moments]
        return np.array(offsets, np.int64)[codes]

    def _of_arrow(self, column: pa.Array, faults: dict[int, str]) -> Times:
        is_date = pa.types.is_date(column.type)
        counts = columns.to_numpy(column.cast(pa.date64()) if is_date else column)
        per_second, is_known = (
            _PER_SECOND["ms" if is_date else column.type.unit],
            columns.present(column),
        )
        seconds, rest = np.divmod(counts, per_second)
        is_outside = (seconds < spellings.EARLIEST) | (seconds > spellings.LATEST)
        for index in np.flatnonzero(is_known & is_outside).tolist():
            faults[index] = f"is out of range ({seconds[index]} seconds)"
        values = np.where(is_outside, 0, seconds) * SECOND + rest * SECOND // per_second
        if is_date or not column.type.tz:
            values = values - self._offsets(values, is_local=True)
        return Times(values, is_known)

    def _of_numbers(self, column: pa.Array, faults: dict[int, str]) -> Times:
        numbers = columns.to_numpy(column)
        is_known = columns.present(column) & (numbers == numbers)
        values, is_plain = spellings.plain_counts(numbers)
        for index in np.flatnonzero(is_known & ~is_plain).tolist():
            values[index] = self._one(numbers[index].item(), index, faults)
        return Times(values, is_known)

    def _of_text(self, column: pa.Array, is_text: np.ndarray, faults: dict[int, str]) -> Times:
        """JSON's numbers come as text where other rows have text: `is_text` tells them apart."""
        text = columns.plain_text(column if columns.is_text(column.type) else column.cast("string"))
        # Arrow reads ISO 8601 as Python does, but takes all or nothing.
        for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
            with contextlib.suppress(pa.ArrowException):
                if is_text.sum() == len(text) - text.null_count and _first_is(text, kind):
                    return self._of_arrow(text.cast(kind), faults)
        values, is_known = np.zeros(len(text), np.int64), np.zeros(len(text), bool)
        known: dict[object, int] = {}
        for index, row in enumerate(columns.text_rows(text).rows()):
            if spelt := row.decode(errors="replace").strip():
                key = spelt if is_text[index] else spellings.as_number(spelt)
                if key not in known:
                    known[key] = self._one(key, index, faults)
                values[index], is_known[index] = known[key], True
                if index in faults:
                    del known[key]
        return Times(values, is_known)

    def _one(self, value: object, index: int, faults: dict[int, str]) -> int:
        try:
            return self.parse(value)
        except ValueError as error:
            faults[index] = f"is {quoted(value)}, which {error}"
            return 0


def _first_is(text: pa.Array, kind: pa.DataType) -> bool:
    """A cast that fails is slow, so it is tried on one value first. It raises if that fails."""
    return bool(len(text.drop_null()[:1].cast(kind)))
