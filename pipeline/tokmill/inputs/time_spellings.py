"""The ways in which one time is written. Each ValueError completes "..., which"."""

import contextlib
import datetime as dt
import re
from decimal import Decimal

import numpy as np

from tokmill.base.array_types import I64

EARLIEST, LATEST = -62135596800, 253402300799  # the years 1 to 9999, in seconds

_LAST_COUNTED_SECOND = 32503680000  # the year 3000
# A count of a finer unit is a time if it falls from 1980 to 2200. No count does in two units.
_FIRST_PLAUSIBLE, _LAST_PLAUSIBLE = 315532800, 7258118400
_FIRST_SERIAL_DAY, _LAST_SERIAL_DAY = 29221, 73051  # 1980 and 2100, as spreadsheets count days
_FINER_UNITS = (10**3, 10**6, 10**9)
_NUMBER = re.compile(r"-?\d{1,30}(\.\d*)?(E[+-]?\d{1,3})?", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?:,? +(?:AT +)?|T)(\d\d?):(\d\d)(:\d\d(?:[.,]\d+)?)? *(?:([AP])\.?M\.?)?"
    r" *(?:UTC|GMT)? *(Z|[+-]\d\d(?::?\d\d)?)?(?: UTC)?$"
)
_ZERO_OFFSET = re.compile(r"(UTC|GMT)$")
_THREE_NUMBERS = re.compile(r"(\d{1,4})[-/.] ?(\d\d?)[-/.] ?(\d{1,4})\.?")
_MONTHS = "JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER"
_WEEKDAY = re.compile(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? +")
_NOT_A_TIME = "is not a time; write it as 2026-01-31T12:00:00Z, or as Unix seconds"


def parse(value: object, date_order: str | None) -> dt.datetime | int:
    """A time that may lack its zone, or microseconds since 1970."""
    if isinstance(value, dt.date):
        return value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
    if type(value) in (int, float, Decimal):
        return _of_count(Decimal(str(value)))
    if not isinstance(value, str) or len(value) > 100:
        raise ValueError(_NOT_A_TIME)
    text = value.strip().upper()
    if _NUMBER.fullmatch(text) and not (len(text) == 8 and text.isdigit()):
        if _FIRST_SERIAL_DAY <= Decimal(text) <= _LAST_SERIAL_DAY:
            raise ValueError(
                "could be a spreadsheet's number of a day or Unix seconds; format it as a date"
            )
        return _of_count(Decimal(text))
    with contextlib.suppress(ValueError):
        return dt.datetime.fromisoformat(text)
    return _of_words(_WEEKDAY.sub("", text), date_order)


def as_number(text: str) -> object:
    if not _NUMBER.fullmatch(text):
        return text
    return int(text) if text.isdecimal() else float(text)


def plain_counts(numbers: np.ndarray) -> tuple[I64, np.ndarray]:
    """What `parse` gives for recent times, and which numbers are such times."""
    values, is_plain = np.zeros(len(numbers), np.int64), np.zeros(len(numbers), bool)
    for unit in (1, *_FINER_UNITS):
        rows = np.flatnonzero((numbers >= 1e9 * unit) & (numbers < 2e9 * unit))
        whole = numbers[rows].astype(np.int64)
        if unit > 10**6:
            values[rows] = whole // (unit // 10**6)
        else:
            fraction = np.minimum(
                np.rint((numbers[rows] - whole) * (10**6 // unit)), 10**6 // unit - 1
            )
            values[rows] = whole * (10**6 // unit) + fraction.astype(np.int64)
        is_plain[rows] = True
    return values, is_plain


def _of_count(count: Decimal) -> dt.datetime | int:
    if count.is_finite():
        if compact := _compact(count):
            if count < _LAST_COUNTED_SECOND:
                raise ValueError(
                    "could be a date or Unix seconds; write it as text, as in 2026-01-31"
                )
            return compact
        if EARLIEST <= count < _LAST_COUNTED_SECOND:
            return int((count * 10**6).to_integral_value("ROUND_FLOOR"))
        for unit in _FINER_UNITS:
            if _FIRST_PLAUSIBLE * unit <= count < _LAST_PLAUSIBLE * unit:
                return int(count * 10**6 / unit)
    raise ValueError("is out of range, whether it counts seconds, milliseconds or a finer unit")


def _compact(count: Decimal) -> dt.datetime | None:
    """What digits such as 202601, 20260131 and 2026013112 spell, in this century."""
    digits = str(int(count)) if 0 < count < 10**14 and not count % 1 else ""
    if digits.startswith("20") and len(digits) in (6, 8, 10, 12, 14):
        pairs = [int(digits[at : at + 2]) for at in range(4, len(digits), 2)]
        month, day, hour, minute, second = pairs + [1, 1, 0, 0, 0][len(pairs) :]
        with contextlib.suppress(ValueError):
            return dt.datetime(int(digits[:4]), month, day, hour, minute, second)
    return None


def _of_words(text: str, date_order: str | None) -> dt.datetime:
    clock = ""
    if found := _CLOCK.search(text):
        hour, minute, second, half, zone = found.groups("")
        hours = int(hour) % 12 + 12 * (half == "P") if half and int(hour) <= 12 else int(hour)
        zone = zone or "Z" * bool(_ZERO_OFFSET.search(text))
        text, clock = text[: found.start()], f"T{hours:02}:{minute}{second}{zone}"
    elif _ZERO_OFFSET.search(text):
        text, clock = text[:-3].strip(), "T00Z"
    numbers = _THREE_NUMBERS.fullmatch(text)
    year, month, day = _of_numbers(numbers, date_order) if numbers else _of_named_month(text)
    try:
        return dt.datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}{clock}")
    except ValueError:
        order = f" in the order {date_order}" if date_order and numbers else ""
        raise ValueError(f"is not a day and a time that exist{order}") from None


def _of_numbers(numbers: re.Match[str], date_order: str | None) -> tuple[int, int, int]:
    first, second, last = map(int, numbers.groups())
    if len(numbers[1]) == 4:
        return first, second, last
    if len(numbers[3]) not in (2, 4):
        raise ValueError(_NOT_A_TIME)
    if not date_order:
        if len(numbers[3]) == 2 or (first != second and max(first, second) <= 12):
            raise ValueError(
                "could be day first or month first; say which with --date-order dmy or mdy"
            )
        date_order = "dmy" if first > 12 else "mdy"
    year = _full_year(numbers[3])
    return (year, second, first) if date_order == "dmy" else (year, first, second)


def _of_named_month(text: str) -> tuple[int, int, int]:
    words, numbers = re.findall(r"[A-Z]{3,}", text), re.findall(r"\d+", text)
    months = [n for n, name in enumerate(_MONTHS.split(), 1) if words and name.startswith(words[0])]
    if len(words) != 1 or not months or len(numbers) != 2:
        raise ValueError(_NOT_A_TIME)
    day, year = sorted(numbers, key=len) if len(numbers[0]) == 4 else numbers
    if len(year) not in (2, 4):
        raise ValueError(_NOT_A_TIME)
    return _full_year(year), months[0], int(day)


def _full_year(digits: str) -> int:
    """Two digits are taken as POSIX takes them."""
    return int(digits) + (0 if len(digits) == 4 else 1900 if digits >= "69" else 2000)
