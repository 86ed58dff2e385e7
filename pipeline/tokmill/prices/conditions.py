"""What providers' price pages say, and the published table has no way to."""

import datetime as dt
import re
from fractions import Fraction

import numpy as np

from tokmill.base.array_types import I64

_REGIONAL = Fraction(11, 10)
_CLAUDE_4_5_ON = r"claude-[a-z]+-(4-[5-9]|[5-9]).*"
_CLAUDE_4_6_ON = r"claude-[a-z]+-(4-[6-9]|[5-9]).*"
# The models that cost a tenth more where they are kept in one region, by how a call shows that.
_BY_INFERENCE_GEO = re.compile(rf"anthropic/{_CLAUDE_4_6_ON}")
_BY_URL = {
    r"https://(eu|us)\.api\.openai\.com": r"openai/gpt-(5\.[4-9]|[6-9]|realtime-2\.1).*",
    r"https://[^/]*googleapis\.com/.*/locations/(?!global/)|https://(?!global)[^/]+-aiplatform\.": (
        rf"(google|anthropic)/({_CLAUDE_4_5_ON}|gemini-(3\.1-flash-(lite|image)|3\.[5-9]|[4-9]).*)"
    ),
}

_DEEPSEEK_V4 = ("deepseek/deepseek-v4", "deepseek/deepseek-flash")
_BEIJING = 8 * 3600
_DAY = 86400


def _midnight(day: str) -> int:
    return int(dt.datetime.fromisoformat(day).replace(tzinfo=dt.UTC).timestamp())


_PEAKS_BEGAN, _WEEKENDS_BEGAN, _FLASH_WAS_REPLACED = map(
    _midnight, ("2026-08-17", "2026-08-23", "2026-09-10")
)


def surcharge(key: str, url: str, inference_geo: str) -> Fraction:
    """What the rates for tokens are multiplied by."""
    is_regional = inference_geo == "us" and _BY_INFERENCE_GEO.fullmatch(key)
    by_url = (re.match(at, url) and re.fullmatch(models, key) for at, models in _BY_URL.items())
    return _REGIONAL if is_regional or any(by_url) else Fraction(1)


def has_peak_hours(key: str, times: I64) -> np.ndarray:
    """Whether the rates by hour hold on the day of each time. DeepSeek's rest at weekends."""
    if not key.startswith(_DEEPSEEK_V4):
        return np.ones(len(times), bool)
    is_weekend = ((times + _BEIJING) // _DAY + 3) % 7 >= 5  # 1970 began on a Thursday
    return np.asarray((times >= _PEAKS_BEGAN) & ~(is_weekend & (times >= _WEEKENDS_BEGAN)))


def has_later_peak_rate(key: str, times: I64) -> np.ndarray:
    """Where the table's peak rate is that of a later day."""
    return (times < _FLASH_WAS_REPLACED) & (key == "deepseek/deepseek-v4-flash")
