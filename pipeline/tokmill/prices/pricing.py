"""The cost of many calls to one model, with a look-up for each period and not for each call."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.prices import conditions
from tokmill.prices.listings import FREE
from tokmill.prices.price_list import Period, Price, Rates, Steps

KINDS = ("input", "cache_reads", "cache_writes", "output", "reasoning", "fees")
MOST_COST = 2**63 - 2**32  # about nine million dollars


class _Unit(NamedTuple):
    kind: str
    charged_as: tuple[str, ...] = ()  # the first of these that has a rate, if it has none itself
    guess: str = ""  # what it is called, if that is only a guess


_UNITS = {
    "prompt": _Unit("input"),
    "input_audio": _Unit("input", ("prompt",), "audio"),
    "input_image": _Unit("input", ("prompt",)),
    "input_video": _Unit("input", ("prompt",)),
    "pages": _Unit("input", guess="pages"),
    "characters": _Unit("input", guess="characters"),
    "reranks": _Unit("input", guess="reranking"),
    "audio_ms": _Unit("input", guess="seconds of audio"),
    "cache_read": _Unit("cache_reads", ("prompt",)),
    "cache_read_audio": _Unit("cache_reads", ("cache_read", "input_audio", "prompt"), "audio"),
    "cache_read_image": _Unit("cache_reads", ("cache_read", "input_image", "prompt")),
    "cache_read_video": _Unit("cache_reads", ("cache_read", "input_video", "prompt")),
    "cache_write": _Unit("cache_writes", ("prompt",)),
    "cache_write_1h": _Unit("cache_writes", ("cache_write", "prompt"), "one-hour cache writes"),
    "cache_write_12h": _Unit("cache_writes", ("cache_write", "prompt"), "12-hour cache writes"),
    "completion": _Unit("output"),
    "output_audio": _Unit("output", ("completion",), "audio"),
    "output_image": _Unit("output", ("completion",), "generated images"),
    "output_video": _Unit("output", ("completion",), "generated video"),
    "citations": _Unit("output", ("completion",)),
    "reasoning": _Unit("reasoning", ("completion",)),
    "web_searches": _Unit("fees", guess="web searches"),
    "file_searches": _Unit("fees", guess="file searches"),
    "requests": _Unit("fees"),
}
TOKENS = {name for name, unit in _UNITS.items() if unit.charged_as} | {"prompt", "completion"}
INPUTS = {name for name, unit in _UNITS.items() if "prompt" in unit.charged_as}
_OUTPUTS = {name for name, unit in _UNITS.items() if "completion" in unit.charged_as}
# These have always charged half for a Batch, though the table lacks it for some models.
_HALF_PRICE_BATCHES = ("openai/", "azure/", "anthropic/", "google/", "aws/")
_ONLY_DRAWS = "openai/gpt-image"  # so its rate for output is the one for images


class Usage(NamedTuple):
    """Arrays by call."""

    amounts: Mapping[str, I64]  # by unit. `prompt` and `completion` include the other tokens
    contexts: I64  # the tokens that choose a long-context tier
    times: I64  # Unix seconds

    def taken(self, calls: I64) -> "Usage":
        if len(calls) == len(self.times):
            return self
        amounts = {unit: amount[calls] for unit, amount in self.amounts.items()}
        return Usage(amounts, self.contexts[calls], self.times[calls])


class Costs(NamedTuple):
    by_kind: I64  # a row for each of KINDS, and a column for each call
    is_known: np.ndarray
    guesses: list[tuple[str, I64]]  # why the costs of these calls are estimates


def costs(price: Price, service: str, usage: Usage) -> Costs:
    size = len(usage.times)
    found = Costs(np.zeros((len(KINDS), size), np.int64), np.full(size, price.key == FREE), [])
    for calls, has_peaks in _calls_with_equal_rates(price, usage.times):
        time = int(usage.times[calls[0]])
        periods = [period for period in price.periods if has_peaks or not period.hours]
        if rates := _rates(price.key, periods, service, time):
            _charge(price, rates, usage.taken(calls), calls, found)
        if any(period.hours and period.holds_at(time) for period in periods):
            is_later = conditions.has_later_peak_rate(price.key, usage.times[calls])
            found.guesses.append(("peak rate of a later day", calls[is_later]))
    return found


def _calls_with_equal_rates(price: Price, times: I64) -> Iterator[tuple[I64, bool]]:
    """Rates change only on a period's first day, and at the ends of its hours."""
    starts = sorted(period.start for period in price.periods if period.start is not None)
    hours = sorted(hour % 86400 for period in price.periods for hour in period.hours or ())
    groups = np.searchsorted(starts, times, "right") * (len(hours) + 1) if starts else times * 0
    has_peaks = conditions.has_peak_hours(price.key, times)
    if hours:
        groups = 2 * (groups + np.searchsorted(hours, times % 86400, "right")) + has_peaks
    for group in np.flatnonzero(np.bincount(groups)):
        calls = np.flatnonzero(groups == group)
        yield calls, bool(has_peaks[calls[0]])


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
        halved = offers[0].rates if offers else TOKENS
        return {
            unit: [(above, price // 2) for above, price in steps] if unit in halved else steps
            for unit, steps in standard.items()
        }
    return None


def _charge(price: Price, rates: Rates, usage: Usage, calls: I64, found: Costs) -> None:
    amounts = {unit: amount for unit, amount in usage.amounts.items() if amount.any()}
    for whole, parts in (("prompt", INPUTS), ("completion", _OUTPUTS)):
        amounts[whole] = usage.amounts[whole] - sum(
            amounts[unit] for unit in parts & amounts.keys()
        )
    if "requests" not in rates:
        amounts.pop("requests", None)
    is_known, has_part = np.ones(len(calls), bool), np.zeros(len(calls), bool)
    lacks_part, rough_total = has_part.copy(), np.zeros(len(calls))
    for name, amount in amounts.items():
        unit, is_used = _UNITS[name], amount > 0
        steps = next((rates[one] for one in (name, *unit.charged_as) if one in rates), None)
        is_usual = name == "output_image" and price.key.startswith(_ONLY_DRAWS)
        if unit.guess and name not in rates and not is_usual:
            found.guesses.append((f"no rate for {unit.guess}", calls[is_used]))
        if steps:
            factor = price.discounted * (price.surcharge if name in TOKENS else 1)
            each = _price_of_one(steps, factor, usage.contexts)
            found.by_kind[KINDS.index(unit.kind), calls] += amount * each
            rough_total += amount * np.float64(1) * each
            has_part |= is_used
        else:
            is_known &= ~is_used | (name not in TOKENS)
            lacks_part |= is_used
    found.is_known[calls] = is_known & (has_part | ~lacks_part) & (rough_total < MOST_COST)


def _price_of_one(steps: Steps, factor: Fraction, contexts: I64) -> I64 | int:
    prices = [round(price * factor) for _, price in steps]
    if len(steps) == 1:
        return prices[0]
    return np.array(prices)[np.searchsorted([above for above, _ in steps], contexts) - 1]
