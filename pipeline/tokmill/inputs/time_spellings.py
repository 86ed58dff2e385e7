"""This module reads one time, in any of the ways that people write it.

The message of each ValueError completes the sentence "COLUMN is VALUE, which ...".
"""

import contextlib
import datetime as dt
import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64

# These are in seconds from 1970.
EARLIEST = -62135596800  # the start of the year 1
LATEST = 253402300799  # the end of the year 9999
_YEAR_1980 = 315532800
_YEAR_2200 = 7258118400
_YEAR_3000 = 32503680000
_YEAR_2001 = 1e9
_YEAR_2033 = 2e9

_MICROSECONDS = 10**6  # in a second
_FINER_UNITS = (10**3, 10**6, 10**9)  # the milliseconds, microseconds and nanoseconds in a second

# These are 1980 and 2100, as spreadsheets count days.
_FIRST_SPREADSHEET_DAY = 29221
_LAST_SPREADSHEET_DAY = 73051

_LONGEST_TEXT = 100
_MONTHS = (
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE"),
    *("JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
)
_NUMBER = re.compile(r"-?\d{1,30}(\.\d*)?(E[+-]?\d{1,3})?", re.IGNORECASE)
# These four are matched against text in upper case.
_TIME_OF_DAY = re.compile(
    r"(?:,? +(?:AT +)?|T)"  # what stands between the date and the time
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?P<second>:\d\d(?:[.,]\d+)?)?"
    r" *(?:(?P<half_of_day>[AP])\.?M\.?)?"
    r" *(?:UTC|GMT)? *(?P<zone>Z|[+-]\d\d(?::?\d\d)?)?(?: UTC)?$"
)
_ENDS_IN_UTC = re.compile(r"(UTC|GMT)$")
_DATE_IN_NUMBERS = re.compile(r"(\d{1,4})[-/.] ?(\d\d?)[-/.] ?(\d{1,4})\.?")
_WEEKDAY = re.compile(r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? +")

_NOT_A_TIME = "is not a time; write it as 2026-01-31T12:00:00Z, or as Unix seconds"


class _Date(NamedTuple):
    """This is a date as it was written, which may not exist."""

    year: int
    month: int
    day: int


def parse(value: object, date_order: str | None) -> dt.datetime | int:
    """Return a datetime, which may lack its zone, or else microseconds from 1970."""
    if isinstance(value, dt.datetime):
        return value
    if isinstance(value, dt.date):
        return dt.datetime.combine(value, dt.time())
    if type(value) in (int, float, Decimal):
        return _from_count(Decimal(str(value)))
    if not isinstance(value, str) or len(value) > _LONGEST_TEXT:
        raise ValueError(_NOT_A_TIME)

    text = value.strip().upper()
    is_iso_date = len(text) == 8 and text.isdigit()  # such as 20260131
    if _NUMBER.fullmatch(text) and not is_iso_date:
        if _FIRST_SPREADSHEET_DAY <= Decimal(text) <= _LAST_SPREADSHEET_DAY:
            raise ValueError(
                "could be a spreadsheet's number of a day or Unix seconds; format it as a date"
            )
        return _from_count(Decimal(text))
    with contextlib.suppress(ValueError):
        return dt.datetime.fromisoformat(text)
    return _from_free_text(_WEEKDAY.sub("", text), date_order)


def as_number(text: str) -> object:
    """Return the number that a text spells, or else the text itself."""
    if not _NUMBER.fullmatch(text):
        return text
    return int(text) if text.isdecimal() else float(text)


def recent_counts(numbers: np.ndarray) -> tuple[I64, np.ndarray]:
    """Do what `parse` does for all the numbers that are times from 2001 to 2033, at once.

    Return their microseconds, and which of the numbers are such times.
    """
    microseconds = np.zeros(len(numbers), np.int64)
    is_recent = np.zeros(len(numbers), bool)
    for per_second in (1, *_FINER_UNITS):
        is_in_unit = (numbers >= _YEAR_2001 * per_second) & (numbers < _YEAR_2033 * per_second)
        rows = np.flatnonzero(is_in_unit)
        microseconds[rows] = _to_microseconds(numbers[rows], per_second)
        is_recent[rows] = True
    return microseconds, is_recent


def _to_microseconds(counts: np.ndarray, per_second: int) -> I64:
    whole = counts.astype(np.int64)
    if per_second > _MICROSECONDS:
        return whole // (per_second // _MICROSECONDS)
    per_count = _MICROSECONDS // per_second
    # A fraction is rounded, but never up into the next whole count.
    fraction = np.minimum(np.rint((counts - whole) * per_count), per_count - 1)
    return np.asarray(whole * per_count + fraction.astype(np.int64))


def _from_count(count: Decimal) -> dt.datetime | int:
    """Read a count from 1970, whose size tells its unit, or digits that spell a date."""
    if count.is_finite():
        if date := _date_in_digits(count):
            if count < _YEAR_3000:
                raise ValueError(
                    "could be a date or Unix seconds; write it as text, as in 2026-01-31"
                )
            return date
        if EARLIEST <= count < _YEAR_3000:
            return int((count * _MICROSECONDS).to_integral_value("ROUND_FLOOR"))
        # No count falls between these two years in more than one unit.
        for per_second in _FINER_UNITS:
            if _YEAR_1980 * per_second <= count < _YEAR_2200 * per_second:
                return int(count * _MICROSECONDS / per_second)
    raise ValueError("is out of range, whether it counts seconds, milliseconds or a finer unit")


def _date_in_digits(count: Decimal) -> dt.datetime | None:
    """Return the time that digits such as 202601 or 2026013112 spell in this century, if any."""
    if not 0 < count < 10**14 or count % 1:
        return None
    digits = str(int(count))
    if not digits.startswith("20") or len(digits) not in (6, 8, 10, 12, 14):
        return None
    given = [int(digits[at : at + 2]) for at in range(4, len(digits), 2)]
    defaults = [1, 1, 0, 0, 0]
    month, day, hour, minute, second = given + defaults[len(given) :]
    try:
        return dt.datetime(int(digits[:4]), month, day, hour, minute, second)
    except ValueError:
        return None


def _from_free_text(text: str, date_order: str | None) -> dt.datetime:
    """Read text that is not ISO 8601, by writing it again as text that is."""
    date_text, iso_time = _split_off_time(text)
    numbers = _DATE_IN_NUMBERS.fullmatch(date_text)
    date = _date_of_numbers(numbers, date_order) if numbers else _date_with_named_month(date_text)
    try:
        return dt.datetime.fromisoformat(f"{date.year:04}-{date.month:02}-{date.day:02}{iso_time}")
    except ValueError:
        order = f" in the order {date_order}" if date_order and numbers else ""
        raise ValueError(f"is not a day and a time that exist{order}") from None


def _split_off_time(text: str) -> tuple[str, str]:
    """Return the date as it is written, and the time and zone as ISO 8601 writes them after it."""
    ends_in_utc = _ENDS_IN_UTC.search(text)
    match = _TIME_OF_DAY.search(text)
    if not match:
        if ends_in_utc:
            return text[: ends_in_utc.start()].strip(), "T00Z"
        return text, ""
    hour_text, minute, second, half_of_day, zone = match.groups("")
    hour = int(hour_text)
    if half_of_day and hour <= 12:
        hour %= 12  # 12:30 AM is 00:30
        if half_of_day == "P":
            hour += 12
    if ends_in_utc and not zone:
        zone = "Z"
    return text[: match.start()], f"T{hour:02}:{minute}{second}{zone}"


def _date_of_numbers(numbers: re.Match[str], date_order: str | None) -> _Date:
    """Read a date such as 2026/3/14 or 14.03.2026, and refuse one that has two readings."""
    first_digits, _, last_digits = numbers.groups()
    first, second, last = map(int, numbers.groups())
    if len(first_digits) == 4:
        return _Date(first, second, last)
    if len(last_digits) not in (2, 4):
        raise ValueError(_NOT_A_TIME)
    if not date_order:
        either_is_the_month = first != second and max(first, second) <= 12
        if either_is_the_month or len(last_digits) == 2:
            raise ValueError(
                "could be day first or month first; say which with --date-order dmy or mdy"
            )
        date_order = "dmy" if first > 12 else "mdy"
    year = _full_year(last_digits)
    if date_order == "dmy":
        return _Date(year, month=second, day=first)
    return _Date(year, month=first, day=second)


def _date_with_named_month(text: str) -> _Date:
    """Read a date such as 14 MAR 2026, MARCH 14, 2026 or 2026-MAR-14."""
    words = re.findall(r"[A-Z]{3,}", text)
    numbers = re.findall(r"\d+", text)
    if len(words) != 1 or len(numbers) != 2:
        raise ValueError(_NOT_A_TIME)
    months = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(words[0])]
    is_year_first = len(numbers[0]) == 4 and len(numbers[1]) < 4
    if is_year_first:
        year, day = numbers
    else:
        day, year = numbers
    if not months or len(year) not in (2, 4):
        raise ValueError(_NOT_A_TIME)
    return _Date(_full_year(year), months[0], int(day))


def _full_year(digits: str) -> int:
    """Return a year. Two digits stand for one from 1969 to 2068, as in POSIX."""
    if len(digits) == 4:
        return int(digits)
    century = 1900 if digits >= "69" else 2000
    return century + int(digits)
