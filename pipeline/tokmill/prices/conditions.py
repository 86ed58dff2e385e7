"""Providers' price pages state these conditions, which the published table cannot express."""

import datetime as dt
import re
from fractions import Fraction

import numpy as np

from tokmill.base.array_types import I64
from tokmill.prices.price_list import SECONDS_PER_DAY

# Some models cost a tenth more where their traffic is kept in one region.
_REGIONAL_SURCHARGE = Fraction(11, 10)
_CLAUDE_FROM_4_5 = r"claude-[a-z]+-(4-[5-9]|[5-9]).*"
_CLAUDE_FROM_4_6 = r"claude-[a-z]+-(4-[6-9]|[5-9]).*"
_GEMINI_WITH_SURCHARGE = r"gemini-(3\.1-flash-(lite|image)|3\.[5-9]|[4-9]).*"
_REGIONAL_OPENAI_URL = r"https://(eu|us)\.api\.openai\.com"
_REGIONAL_VERTEX_URL = (
    r"https://[^/]*googleapis\.com/.*/locations/(?!global/)|https://(?!global)[^/]+-aiplatform\."
)
# A call shows its region by its `inference_geo` or by its URL. These patterns match price keys.
_SURCHARGED_BY_INFERENCE_GEO = re.compile(rf"anthropic/{_CLAUDE_FROM_4_6}")
_SURCHARGED_BY_URL = {
    _REGIONAL_OPENAI_URL: r"openai/gpt-(5\.[4-9]|[6-9]|realtime-2\.1).*",
    _REGIONAL_VERTEX_URL: rf"(google|anthropic)/({_CLAUDE_FROM_4_5}|{_GEMINI_WITH_SURCHARGE})",
}

_DEEPSEEK_V4 = ("deepseek/deepseek-v4", "deepseek/deepseek-flash")
_BEIJING_OFFSET = 8 * 3600
# Weekdays count from Monday, which is 0. 1970 began on a Thursday.
_THURSDAY = 3
_SATURDAY = 5


def _midnight(day: str) -> int:
    return int(dt.datetime.fromisoformat(day).replace(tzinfo=dt.UTC).timestamp())


_PEAK_HOURS_BEGAN = _midnight("2026-08-17")
_OFF_PEAK_WEEKENDS_BEGAN = _midnight("2026-08-23")
_FLASH_WAS_REPLACED = _midnight("2026-09-10")


def surcharge(key: str, url: str, inference_geo: str) -> Fraction:
    """Return the factor by which a call's region multiplies the rates for tokens."""
    if inference_geo == "us" and _SURCHARGED_BY_INFERENCE_GEO.fullmatch(key):
        return _REGIONAL_SURCHARGE
    for url_pattern, key_pattern in _SURCHARGED_BY_URL.items():
        if re.match(url_pattern, url) and re.fullmatch(key_pattern, key):
            return _REGIONAL_SURCHARGE
    return Fraction(1)


def has_peak_hours(key: str, times: I64) -> np.ndarray:
    """Tell for each time whether the table's hourly rates apply on its day.

    They always do, except for DeepSeek V4. Its peak hours began on a known day, and were later
    dropped for weekends in Beijing.
    """
    if not key.startswith(_DEEPSEEK_V4):
        return np.ones(len(times), bool)
    days_in_beijing = (times + _BEIJING_OFFSET) // SECONDS_PER_DAY
    weekdays = (days_in_beijing + _THURSDAY) % 7
    is_off_peak_weekend = (weekdays >= _SATURDAY) & (times >= _OFF_PEAK_WEEKENDS_BEGAN)
    return np.asarray((times >= _PEAK_HOURS_BEGAN) & ~is_off_peak_weekend)


def has_later_peak_rate(key: str, times: I64) -> np.ndarray:
    """Tell for each time whether the table's peak rate only came into force after it."""
    if key != "deepseek/deepseek-v4-flash":
        return np.zeros(len(times), bool)
    return times < _FLASH_WAS_REPLACED
