"""This module reads a column of times: of Arrow's own types, of text, or of counts from 1970.

A time is a whole number of microseconds since 1970 in UTC. What a value means never depends on
the values around it.
"""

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
_NUMPY_UNITS = {"hour": "h", "day": "D", "week": "D", "month": "M"}  # a week is named from a day
_QUARTER_HOUR = 900 * SECOND  # clocks change only at a whole number of these


class Times(NamedTuple):
    """These are the times of a batch's rows."""

    values: I64  # 0 where there is none
    is_known: np.ndarray


def holds_times(kind: pa.DataType) -> bool:
    """Say whether a column of this type can be read as times."""
    checks = (pa.types.is_timestamp, pa.types.is_date, pa.types.is_integer, pa.types.is_floating)
    return columns.is_text(kind) or any(check(kind) for check in checks)


def _zone_named(name: str) -> dt.tzinfo | None:
    """Return a zone, or None for UTC, which needs no table of zones."""
    if name == "UTC":
        return None
    import zoneinfo

    return zoneinfo.ZoneInfo(name)


class Clock:
    """A clock reads times, and names their periods, in one zone."""

    def __init__(self, zone: str = "UTC", date_order: str | None = None) -> None:
        self._zone = _zone_named(zone)
        self.date_order = date_order

    def parse(self, value: object) -> int:
        """Read text, a number or a datetime. A ValueError completes the sentence "..., which"."""
        time = spellings.parse(value, self.date_order)
        if isinstance(time, int):
            return time
        offset = None
        if time.tzinfo:
            offset = time.utcoffset()
        elif self._zone:
            offset = self._zone.utcoffset(time)
        since_epoch = time.replace(tzinfo=None) - _EPOCH
        if offset:
            since_epoch -= offset
        return since_epoch // _MICROSECOND

    def times(self, batch: Batch, name: str) -> Times:
        """Read a column as times. A bad time rejects its row."""
        column = batch.column(name)
        kind = column.type
        faults: dict[int, str] = {}
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            values, is_known = self._from_arrow(column, faults)
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
            values, is_known = self._from_numbers(column, faults)
        else:
            values, is_known = self._from_text(column, batch.is_text(name), faults)
        for index, fault in faults.items():
            batch.reject(index, f"{name} {fault}")
            is_known[index] = False
        return Times(np.where(is_known, values, 0), is_known)

    def of_iso_8601(self, texts: list[str]) -> I64 | None:
        """Do what `parse` does for all these texts at once, or return None if that cannot be."""
        try:
            timestamps = _all_as_iso_8601(columns.to_arrow_strings(texts))
        except UnicodeEncodeError:
            return None
        return None if timestamps is None else self._from_arrow(timestamps, {}).values

    def periods(self, times: Times, period: str) -> pa.Array:
        """Name each time's hour, day, week or month.

        The names sort in time: 2026-03-01T23, 2026-03-01, 2026-W09, 2026-03.
        """
        local = times.values + self._offsets(times.values, is_local=False)
        rounded = local.view("datetime64[us]").astype(f"datetime64[{_NUMPY_UNITS[period]}]")
        distinct, codes = np.unique(rounded, return_inverse=True)
        if period == "week":
            # A zone can move a time out of the years that Python's dates hold.
            days = np.clip(distinct, np.datetime64("0001-01-01"), np.datetime64("9999-12-31"))
            weeks = [day.isocalendar() for day in days.tolist()]
            names = [f"{week.year:04}-W{week.week:02}" for week in weeks]
        else:
            names = np.datetime_as_string(distinct).tolist()
        return columns.to_arrow_strings(names).take(columns.to_arrow(codes, times.is_known))

    def period_of(self, time: int, period: str) -> str:
        times = Times(np.array([time]), np.ones(1, bool))
        return str(self.periods(times, period)[0])

    def _offsets(self, times: I64, *, is_local: bool) -> I64 | int:
        """Return how far the zone's clocks are ahead of UTC at each time.

        With `is_local`, the times are what those clocks show, and are not in UTC.
        """
        zone = self._zone
        if not zone:
            return 0
        # Python's datetimes must still hold these once they are moved to the zone.
        in_range = np.clip(times, spellings.EARLIEST * SECOND + DAY, spellings.LATEST * SECOND)
        quarters, codes = np.unique(in_range // _QUARTER_HOUR, return_inverse=True)
        offsets = []
        for quarter in quarters.tolist():
            moment = _EPOCH + quarter * _QUARTER_HOUR * _MICROSECOND
            if not is_local:
                moment = moment.replace(tzinfo=dt.UTC).astimezone(zone)
            offset = zone.utcoffset(moment) or dt.timedelta()
            offsets.append(offset // _MICROSECOND)
        return np.array(offsets, np.int64)[codes]

    # Each of these reads one kind of column, and adds its bad cells to `faults`, by index.

    def _from_arrow(self, column: pa.Array, faults: dict[int, str]) -> Times:
        if pa.types.is_date(column.type):
            counts = columns.to_numpy(column.cast(pa.date64()))
            per_second = _PER_SECOND["ms"]
            is_local = True
        else:
            counts = columns.to_numpy(column)
            per_second = _PER_SECOND[column.type.unit]
            is_local = not column.type.tz
        is_known = columns.present(column)
        seconds, rest = np.divmod(counts, per_second)
        is_outside = (seconds < spellings.EARLIEST) | (seconds > spellings.LATEST)
        for index in np.flatnonzero(is_known & is_outside).tolist():
            faults[index] = f"is out of range ({seconds[index]} seconds)"
        values = np.where(is_outside, 0, seconds) * SECOND + rest * SECOND // per_second
        if is_local:
            values = values - self._offsets(values, is_local=True)
        return Times(values, is_known)

    def _from_numbers(self, column: pa.Array, faults: dict[int, str]) -> Times:
        numbers = columns.to_numpy(column)
        is_known = columns.present(column) & ~np.isnan(numbers)
        values, is_recent = spellings.recent_counts(numbers)
        for index in np.flatnonzero(is_known & ~is_recent).tolist():
            number = numbers[index].item()
            try:
                values[index] = self.parse(number)
            except ValueError as error:
                faults[index] = f"is {quoted(number)}, which {error}"
        return Times(values, is_known)

    def _from_text(self, column: pa.Array, is_text: np.ndarray, faults: dict[int, str]) -> Times:
        """JSON's numbers come as text where other rows have text. `is_text` tells them apart."""
        if not columns.is_text(column.type):
            column = column.cast(pa.string())
        text = columns.plain_text(column)
        if is_text.sum() == len(text) - text.null_count:
            timestamps = _all_as_iso_8601(text)
            if timestamps is not None:
                return self._from_arrow(timestamps, faults)

        values = np.zeros(len(text), np.int64)
        is_known = np.zeros(len(text), bool)
        parsed: dict[object, int] = {}  # so that a value that repeats is parsed once
        for index, row in enumerate(columns.text_rows(text).rows()):
            cell = row.decode(errors="replace").strip()
            if not cell:
                continue
            value = cell if is_text[index] else spellings.as_number(cell)
            if value not in parsed:
                try:
                    parsed[value] = self.parse(value)
                except ValueError as error:
                    faults[index] = f"is {quoted(value)}, which {error}"
                    continue
            values[index] = parsed[value]
            is_known[index] = True
        return Times(values, is_known)


def _all_as_iso_8601(text: pa.Array) -> pa.Array | None:
    """Let Arrow read the text, or return None if it cannot.

    Arrow reads ISO 8601 as Python does. But every cell must be ISO 8601, and either all of them
    must have a zone or none.
    """
    first_cell = text.drop_null()[:1]
    if not len(first_cell):
        return None
    for kind in (pa.timestamp("ns", "UTC"), pa.timestamp("ns")):
        try:
            first_cell.cast(kind)  # a cast that fails is slow, so it is tried on one cell first
            return text.cast(kind)
        except pa.ArrowException:
            continue
    return None
