"""Times as people store them: Arrow's types, ISO 8601 text, or Unix seconds."""

import contextlib
import datetime as dt
import re

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import quoted
from tokmill.inputs.batch import Batch

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Years 1 to 3000. A later time is a count of milliseconds or finer, taken for seconds.
_EARLIEST, _LATEST = -62135596800, 32503680000
_NUMBER = re.compile(r"-?\d+(\.\d*)?(E[+-]?\d+)?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
_SPELT_MONTH = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y")


def holds_times(kind: pa.DataType) -> bool:
    checks = (pa.types.is_timestamp, pa.types.is_date, pa.types.is_integer, pa.types.is_floating)
    return columns.is_text(kind) or any(check(kind) for check in checks)


def parse_time(text: str) -> float:
    """Unix seconds. A time with no zone is UTC. ValueError says why it is not a time."""
    text = text.strip().upper()
    if _NUMBER.fullmatch(text) and not (len(text) == 8 and text.isdigit()):
        return float(text)
    if date := _YEAR_FIRST.match(text):
        text = f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}{text[date.end() :]}"
    try:
        time = dt.datetime.fromisoformat(text.removesuffix(" UTC").removesuffix(" GMT"))
    except ValueError:
        time = _with_spelt_month(text)
    return (time.replace(tzinfo=time.tzinfo or dt.UTC) - _EPOCH) // dt.timedelta(seconds=1)


def _with_spelt_month(text: str) -> dt.datetime:
    for layout in _SPELT_MONTH:
        with contextlib.suppress(ValueError):
            return dt.datetime.strptime(text.replace(",", ""), layout)
    if re.match(r"\d\d?[-/.]\d\d?[-/.]\d", text):
        raise ValueError("could be day first or month first; write it as 2026-01-31")
    raise ValueError("is not a time; write it as 2026-01-31T12:00:00Z, or as Unix seconds")


def unix_seconds(batch: Batch, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's time, rounded down, and whether it has one. Bad times reject their rows."""
    column = batch.column(name)
    kind, has_time = column.type, columns.present(column)
    if pa.types.is_timestamp(kind):
        seconds = columns.to_numpy(column) // _PER_SECOND[kind.unit]
    elif pa.types.is_date(kind):
        seconds = columns.to_numpy(column.cast(pa.date64())) // 1000
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind):
        seconds = columns.to_numpy(column)
        for index in np.flatnonzero(has_time & _looks_like_a_date(seconds)).tolist():
            has_time[index] = False
            batch.reject(
                index,
                f"{name} is {seconds[index]:.0f}, which could be a date or Unix seconds; "
                "write it as text, as in 2026-01-31",
            )
    else:
        seconds = _parse_column(batch, name, column)
        has_time = ~np.isnan(seconds)
    is_in_range = (seconds >= _EARLIEST) & (seconds < _LATEST)
    for index in np.flatnonzero(has_time & ~is_in_range).tolist():
        batch.reject(
            index,
            f"{name} is out of range ({seconds[index]:.0f} seconds); "
            "if it counts milliseconds, divide it by 1000",
        )
    has_time &= is_in_range
    return np.floor(np.where(has_time, seconds, 0)).astype(np.int64), has_time


def _looks_like_a_date(numbers: np.ndarray) -> np.ndarray:
    """As 20260131 and 202601 do. As seconds, these all fall in twelve days of 1970."""
    numbers = np.nan_to_num(numbers.astype(float))
    numbers = np.where(numbers < 10**6, numbers * 100 + 1, numbers)
    month, day = numbers // 100 % 100, numbers % 100
    is_date = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    return is_date & (numbers >= 2000_00_00) & (numbers < 2100_00_00)  # type: ignore[no-any-return]


def _parse_column(batch: Batch, name: str, column: pa.Array) -> np.ndarray:
    """NaN where a row has no time."""
    text = column if columns.is_text(column.type) else column.cast(pa.string())
    encoded = columns.plain_text(text).dictionary_encode(null_encoding="encode")
    seconds, faults = np.full(len(encoded.dictionary), np.nan), {}
    for code, value in enumerate(columns.text_rows(encoded.dictionary).rows()):
        if spelt := value.decode(errors="replace").strip():
            try:
                seconds[code] = parse_time(spelt)
            except ValueError as error:
                faults[code] = f"{name} is {quoted(spelt)}, which {error}"
    codes = columns.to_numpy(encoded.indices)
    for index in np.flatnonzero(np.isin(codes, list(faults))).tolist():
        batch.reject(index, faults[codes[index]])
    return seconds.take(codes)
