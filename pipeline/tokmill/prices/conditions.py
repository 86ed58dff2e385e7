"""Providers' price pages state these conditions, which the published table cannot express."""

import datetime as dt
import re

import numpy as np

from tokmill.base.array_types import I64
from tokmill.prices.price_list import SECONDS_PER_DAY
from tokmill.prices.published import published_window

# These models search the web for every request, and the table's rates leave that fee out.
_ALWAYS_SEARCHING = re.compile(r"-search-(preview|api)|deep-research|sonar|[-:]online$")
# These took longer prompts than their window, at higher rates, for as long as that was in beta.
_WITH_LONG_CONTEXT_BETA = re.compile(r"claude-(4-sonnet|sonnet-4([-.][05]|-2025|$))")
_WINDOW_OF_THE_BETA = 1_000_000
_WINDOW_WITHOUT_THE_BETA = 200_000
# These have higher rates for long prompts wherever they are sold.
_GPT_WITH_LONG_CONTEXT = re.compile(r"gpt-(5\.[4-9]|6)(?!.*(mini|nano|image))")
_GPT_THRESHOLD = 272_000
_NO_WINDOW = 2**62

_DEEPSEEK_V4 = ("deepseek/deepseek-v4", "deepseek/deepseek-flash")
_BEIJING_OFFSET = 8 * 3600
# Weekdays count from Monday, which is 0. 1970 began on a Thursday.
_THURSDAY = 3
_SATURDAY = 5


def _midnight(day: str) -> int:
    return int(dt.datetime.fromisoformat(day).replace(tzinfo=dt.UTC).timestamp())


_LONG_CONTEXT_BETA_ENDED = _midnight("2026-04-30")
_PEAK_HOURS_BEGAN = _midnight("2026-08-17")
_OFF_PEAK_WEEKENDS_BEGAN = _midnight("2026-08-23")
_FLASH_WAS_REPLACED = _midnight("2026-09-10")


def always_searches(name: str) -> bool:
    """Tell whether each call of a model has a fee for searching. The name is in lower case."""
    return bool(_ALWAYS_SEARCHING.search(name))


def unlisted_threshold(key: str) -> int | None:
    """Return the length above which a model's prompts cost more, for an entry that omits that."""
    if _WITH_LONG_CONTEXT_BETA.search(key):
        return _WINDOW_WITHOUT_THE_BETA
    return _GPT_THRESHOLD if _GPT_WITH_LONG_CONTEXT.search(key) else None


def longest_prompts(key: str, times: I64) -> I64:
    """Return for each time a length that no single prompt of the model could exceed."""
    if _WITH_LONG_CONTEXT_BETA.search(key):
        is_in_beta = times < _LONG_CONTEXT_BETA_ENDED
        return np.where(is_in_beta, _WINDOW_OF_THE_BETA, _WINDOW_WITHOUT_THE_BETA)
    return np.full(len(times), published_window(key) or _NO_WINDOW)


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
