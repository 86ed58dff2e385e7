"""The cost of many requests to one model, with a look-up for each period and not for each row."""

from collections.abc import Mapping

import numpy as np

from tokmill.base.columns import I64
from tokmill.prices.price_list import Period, Rates, Steps

UNPRICED = -1

# An amount with no price of its own is charged as this one.
_CHARGED_AS = {
    "cache_read": "prompt",
    "cache_write": "prompt",
    "cache_write_1h": "cache_write",
    "input_audio": "prompt",
    "output_audio": "completion",
}
# These have always charged half for a Batch, though the table lacks it for older models.
_HALF_PRICE_BATCHES = ("openai/", "azure/", "anthropic/", "google/")


def costs(
    key: str, periods: list[Period], service: str, times: I64, amounts: Mapping[str, I64]
) -> I64:
    """`amounts` has the fields of `Usage`. A cost that is not known is UNPRICED."""
    starts = sorted(period.start for period in periods if period.start is not None)
    hours = sorted(hour % 86400 for period in periods for hour in period.hours or ())
    stretches = np.searchsorted(starts, times, "right") * (len(hours) + 1)
    stretches += np.searchsorted(hours, times % 86400, "right")
    result = np.full(len(times), UNPRICED, np.int64)
    for stretch in np.flatnonzero(np.bincount(stretches)):
        rows = np.flatnonzero(stretches == stretch)
        if rates := _rates(key, periods, service, int(times[rows[0]])):
            result[rows] = _charge(rates, {name: all_[rows] for name, all_ in amounts.items()})
    return result


def _standard_rates(periods: list[Period], time: int) -> Rates:
    standard = [period for period in periods if not period.service]
    holding = standard[:1] + [period for period in standard if period.holds_at(time)]
    return holding[-1].rates if holding else {}


def _rates(key: str, periods: list[Period], service: str, time: int) -> Rates | None:
    standard = _standard_rates(periods, time)
    if not service:
        return standard
    offers = [period for period in periods if period.service == service]
    holding = [offer for offer in offers if offer.holds_at(time)]
    if offers and not holding:
        # The table dates a service's rates from when it first listed them. They are taken to go
        # back as far as the standard rates of that day do.
        first = min(offers, key=lambda offer: offer.start or 0)
        holding = [first] * (_standard_rates(periods, first.start or 0) == standard)
    if holding:
        return standard | {unit: s for offer in holding[::-1] for unit, s in offer.rates.items()}
    if service == "batch" and key.startswith(_HALF_PRICE_BATCHES):
        halved = offers[0].rates if offers else ("prompt", "completion", *_CHARGED_AS)
        return {
            unit: [(above, price // 2) for above, price in steps] if unit in halved else steps
            for unit, steps in standard.items()
        }
    return None


def _charge(rates: Rates, amounts: dict[str, I64]) -> I64:
    prompts = amounts["prompt"]
    inputs = ("cache_read", "cache_write", "cache_write_1h", "input_audio")
    apart = amounts | {
        "prompt": prompts - sum(amounts[unit] for unit in inputs),
        "completion": amounts["completion"] - amounts["output_audio"],
        "requests": np.full(len(prompts), "requests" in rates, np.int64),
    }
    total, is_unknown = np.zeros(len(prompts), np.int64), np.zeros(len(prompts), bool)
    for unit, amount in apart.items():
        if steps := _steps(rates, unit):
            thresholds, prices = np.array(steps, np.int64).T
            total += amount * prices[np.searchsorted(thresholds, prompts) - 1]
        else:
            is_unknown |= amount > 0
    return np.where(is_unknown, UNPRICED, total)


def _steps(rates: Rates, unit: str) -> Steps | None:
    if unit in rates or unit not in _CHARGED_AS:
        return rates.get(unit)
    return _steps(rates, _CHARGED_AS[unit])
