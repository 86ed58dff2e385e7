"""`--since` and `--until` take times such as `yesterday` and `7d`, which move with the present.

This is imported for `--help`, so it imports nothing heavy.
"""

import datetime as dt
import re

_DAYS_BACK = {"today": 0, "yesterday": 1}
_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(h|hours?|d|days?|w|weeks?)(?: ago)?")
_HOURS_BY_UNIT = {"h": 1, "d": 24, "w": 7 * 24}
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_MOST_HOURS = 1000 * 365 * 24  # A longer span would leave the calendar.


def is_relative(text: str) -> bool:
    word = text.strip().lower()
    return word in _DAYS_BACK or bool(_SPAN.fullmatch(word))


def resolved(text: str, now: int, zone_name: str) -> str:
    """Return what a relative time stands for, as ISO 8601. `now` is in microseconds."""
    import zoneinfo

    word = text.strip().lower()
    present = _EPOCH + dt.timedelta(microseconds=now)
    if span := _SPAN.fullmatch(word):
        hours = float(span[1]) * _HOURS_BY_UNIT[span[2][0]]
        return (present - dt.timedelta(hours=min(hours, _MOST_HOURS))).isoformat()
    zone = zoneinfo.ZoneInfo(zone_name)
    day = present.astimezone(zone).date() - dt.timedelta(days=_DAYS_BACK[word])
    return dt.datetime.combine(day, dt.time(), zone).isoformat()
