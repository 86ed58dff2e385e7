"""This module prices many calls to one model. It looks rates up for each period, not each call."""

from collections.abc import Iterator, Mapping
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.reasons import AtLeast, AtMost
from tokmill.prices import conditions
from tokmill.prices.listings import FREE
from tokmill.prices.price_list import BATCH, OWN_PRICE, SECONDS_PER_DAY, Period, Price, Rates, Steps

MOST_COST = 2**63 - 2**32  # about nine million dollars, which is what a 64-bit cost can hold


class CostKind(IntEnum):
    """A cost is broken down into these kinds. Each is a row of `PricedCalls.by_kind`."""

    INPUT = 0
    CACHE_READS = 1
    CACHE_WRITES = 2
    OUTPUT = 3
    REASONING = 4
    FEES = 5


KINDS = tuple(kind.name.lower() for kind in CostKind)


class _Unit(NamedTuple):
    """A unit is something that a call uses and is charged for, such as a prompt token."""

    kind: CostKind
    # A unit without a rate of its own is charged as the first of these that has one.
    charged_as: tuple[str, ...] = ()
    # If this is given, a missing rate makes the cost an estimate, whose reason names the unit so.
    label: str = ""
    direction: type[str] = AtLeast  # of that estimate


_UNITS = {
    "prompt": _Unit(CostKind.INPUT),
    "input_audio": _Unit(CostKind.INPUT, ("prompt",), "audio"),
    "input_image": _Unit(CostKind.INPUT, ("prompt",)),
    "input_video": _Unit(CostKind.INPUT, ("prompt",)),
    "pages": _Unit(CostKind.INPUT, label="pages"),
    "characters": _Unit(CostKind.INPUT, label="characters"),
    "reranks": _Unit(CostKind.INPUT, label="reranking"),
    "audio_ms": _Unit(CostKind.INPUT, label="seconds of audio"),
    "cache_read": _Unit(CostKind.CACHE_READS, ("prompt",), "cache reads", AtMost),
    "cache_read_audio": _Unit(
        CostKind.CACHE_READS, ("cache_read", "input_audio", "prompt"), "audio"
    ),
    "cache_read_image": _Unit(CostKind.CACHE_READS, ("cache_read", "input_image", "prompt")),
    "cache_read_video": _Unit(CostKind.CACHE_READS, ("cache_read", "input_video", "prompt")),
    "cache_write": _Unit(CostKind.CACHE_WRITES, ("prompt",), "cache writes"),
    "cache_write_1h": _Unit(
        CostKind.CACHE_WRITES, ("cache_write", "prompt"), "one-hour cache writes"
    ),
    "cache_write_12h": _Unit(
        CostKind.CACHE_WRITES, ("cache_write", "prompt"), "12-hour cache writes"
    ),
    "completion": _Unit(CostKind.OUTPUT),
    "output_audio": _Unit(CostKind.OUTPUT, ("completion",), "audio"),
    "output_image": _Unit(CostKind.OUTPUT, ("completion",), "generated images"),
    "output_video": _Unit(CostKind.OUTPUT, ("completion",), "generated video"),
    "citations": _Unit(CostKind.OUTPUT, ("completion",)),
    "reasoning": _Unit(CostKind.REASONING, ("completion",)),
    "web_searches": _Unit(CostKind.FEES, label="web searches"),
    "file_searches": _Unit(CostKind.FEES, label="file searches"),
    "requests": _Unit(CostKind.FEES),
}
UNITS = tuple(_UNITS)
# These units are the tokens within a prompt, or a completion, that may have their own rates.
INPUTS = {name for name, unit in _UNITS.items() if "prompt" in unit.charged_as}
_OUTPUTS = {name for name, unit in _UNITS.items() if "completion" in unit.charged_as}
# These are all the units that are tokens.
TOKENS = {"prompt", "completion"} | INPUTS | _OUTPUTS

# These providers have always charged half for a Batch, though the table lacks that for some models.
_HALF_PRICE_BATCHES = ("openai/", "azure/", "anthropic/", "google/", "aws/")
# These models make only images, so their rate for output is the rate for images.
_IMAGE_MODELS = "openai/gpt-image"


class Usage(NamedTuple):
    """Each array has an element for each call."""

    amounts: Mapping[str, I64]  # by unit; `prompt` and `completion` include the other tokens
    contexts: I64  # the tokens that decide whether long-context rates apply
    times: I64  # Unix seconds

    def taken(self, calls: I64) -> "Usage":
        """Return the usage of the calls at these rising indices."""
        if len(calls) == len(self.times):
            return self
        # Most units are used by no call, and then any of their zeros will do.
        amounts = {
            unit: amount[calls] if amount.any() else amount[: len(calls)]
            for unit, amount in self.amounts.items()
        }
        return Usage(amounts, self.contexts[calls], self.times[calls])


class PricedCalls(NamedTuple):
    by_kind: I64  # a row for each CostKind, and a column for each call
    is_known: np.ndarray  # for each call; where this is false, its costs mean nothing
    guesses: list[tuple[str, I64]]  # each reason for an estimate, and the calls that it holds for


def costs(price: Price, service: str, usage: Usage) -> PricedCalls:
    """Return what each call costs in a service tier. The standard tier's name is empty."""
    call_count = len(usage.times)
    priced = PricedCalls(
        by_kind=np.zeros((len(CostKind), call_count), np.int64),
        is_known=np.full(call_count, price.key == FREE),
        guesses=[],
    )
    for calls, has_peak_hours in _calls_with_equal_rates(price, usage.times):
        time = int(usage.times[calls[0]])
        periods = price.periods
        if not has_peak_hours:
            periods = [period for period in periods if not period.hours]
        if rates := _rates(price.key, periods, service, time):
            _charge(price, rates, usage.taken(calls), calls, priced)
        if any(period.hours and period.holds_at(time) for period in periods):
            has_later_rate = conditions.has_later_peak_rate(price.key, usage.times[calls])
            priced.guesses.append(("peak rate of a later day", calls[has_later_rate]))
    return priced


def change_in_cost(price: Price, service: str, usage: Usage, other: Usage) -> I64:
    """Return how much more each call would cost if it had another usage."""
    if not len(usage.times):
        return np.zeros(0, np.int64)
    change = costs(price, service, other).by_kind - costs(price, service, usage).by_kind
    return np.asarray(change.sum(axis=0))


def is_at_peak(price: Price, times: I64) -> np.ndarray:
    """Say for each time whether it has the rates of certain hours, which are the higher ones."""
    is_peak = np.zeros(len(times), bool)
    for calls, has_peak_hours in _calls_with_equal_rates(price, times):
        time = int(times[calls[0]])
        is_in_hours = any(period.hours and period.holds_at(time) for period in price.periods)
        is_peak[calls] = has_peak_hours and is_in_hours
    return is_peak


def _calls_with_equal_rates(price: Price, times: I64) -> Iterator[tuple[I64, bool]]:
    """Yield each group of calls that share their rates, and whether peak hours apply to it.

    Rates change only on a period's first day, and where its hours begin and end. A group's number
    combines the range of days, the range of hours, and whether the day has peak hours at all.
    """
    first_days = sorted(period.start for period in price.periods if period.start is not None)
    hour_bounds = sorted(
        bound % SECONDS_PER_DAY for period in price.periods for bound in period.hours or ()
    )
    has_peak_hours = conditions.has_peak_hours(price.key, times)

    groups = np.zeros(len(times), np.int64)
    if first_days:
        groups = np.searchsorted(first_days, times, "right")
    if hour_bounds:
        hour_ranges = np.searchsorted(hour_bounds, times % SECONDS_PER_DAY, "right")
        groups = groups * (len(hour_bounds) + 1) + hour_ranges
        groups *= 2
        groups[has_peak_hours] += 1

    for group in np.flatnonzero(np.bincount(groups)):
        calls = np.flatnonzero(groups == group)
        yield calls, bool(has_peak_hours[calls[0]])


def _standard_rates(periods: list[Period], time: int) -> Rates:
    """Return the rates of the last standard period that holds at a time, or else of the first."""
    standard = [period for period in periods if not period.service]
    for period in reversed(standard):
        if period.holds_at(time):
            return period.rates
    return standard[0].rates if standard else {}


def _rates(key: str, periods: list[Period], service: str, time: int) -> Rates | None:
    """Return the rates of a service tier at a time, or None if they are not known."""
    standard = _standard_rates(periods, time)
    if not service:
        return standard

    of_service = [period for period in periods if period.service == service]
    in_force = [period for period in of_service if period.holds_at(time)]
    if of_service and not in_force:
        # The table dates a tier's rates from when it first listed them, but the tier may be older.
        # So an earlier call gets the tier's first rates, if its standard rates are that day's too.
        earliest = min(of_service, key=lambda period: period.start or 0)
        if _standard_rates(periods, earliest.start or 0) == standard:
            in_force = [earliest]
    if in_force:
        rates = dict(standard)
        for period in reversed(in_force):  # Where several list a unit, the first wins.
            rates.update(period.rates)
        return rates

    if service == BATCH and key.startswith(_HALF_PRICE_BATCHES):
        halved_units = of_service[0].rates if of_service else TOKENS
        return {
            unit: _halved(steps) if unit in halved_units else steps
            for unit, steps in standard.items()
        }
    return None


def _halved(steps: Steps) -> Steps:
    return [(threshold, price // 2) for threshold, price in steps]


def _charge(price: Price, rates: Rates, usage: Usage, calls: I64, priced: PricedCalls) -> None:
    """Write the costs of some calls into `priced`. `usage` is that of these calls alone."""
    amounts = _separate_amounts(usage)
    if "requests" not in rates:  # Most models have no fee for a request, so that is no gap.
        amounts.pop("requests", None)

    has_priced_unit = np.zeros(len(calls), bool)
    has_unpriced_unit = np.zeros(len(calls), bool)
    has_unpriced_tokens = np.zeros(len(calls), bool)
    float_totals = np.zeros(len(calls))  # These show where the whole numbers have overflowed.
    for name, amount in amounts.items():
        unit = _UNITS[name]
        is_used = amount > 0
        if unit.label and not _has_exact_rate(price.key, name, rates):
            priced.guesses.append((unit.direction(f"no rate for {unit.label}"), calls[is_used]))
        steps = _steps_for(name, rates)
        if not steps:
            has_unpriced_unit |= is_used
            if name in TOKENS:
                has_unpriced_tokens |= is_used
            continue
        factor = price.share_paid
        if name in TOKENS:
            factor *= price.surcharge
        unit_prices = _unit_prices(steps, factor, usage.contexts)
        priced.by_kind[unit.kind, calls] += amount * unit_prices
        float_totals += amount.astype(np.float64) * unit_prices
        has_priced_unit |= is_used

    # A fee without a rate only makes a cost an estimate, unless the call used nothing else.
    has_only_unpriced_units = has_unpriced_unit & ~has_priced_unit
    fits = float_totals < MOST_COST
    priced.is_known[calls] = fits & ~has_unpriced_tokens & ~has_only_unpriced_units


def _separate_amounts(usage: Usage) -> dict[str, I64]:
    """Return the amounts in use, where `prompt` and `completion` no longer include the others."""
    amounts = {unit: amount for unit, amount in usage.amounts.items() if amount.any()}
    for whole, parts in (("prompt", INPUTS), ("completion", _OUTPUTS)):
        in_parts = sum(amounts[unit] for unit in parts if unit in amounts)
        amounts[whole] = usage.amounts[whole] - in_parts
    return amounts


def _has_exact_rate(key: str, unit: str, rates: Rates) -> bool:
    if unit == "cache_read" and key == OWN_PRICE:  # By default that is the price of input.
        return True
    if unit == "cache_write" and "claude" not in key:  # Few others charge more for a write.
        return True
    return unit in rates or (unit == "output_image" and key.startswith(_IMAGE_MODELS))


def _steps_for(unit: str, rates: Rates) -> Steps | None:
    """Return the steps of a unit, or else those of the first unit that it may be charged as."""
    for candidate in (unit, *_UNITS[unit].charged_as):
        if candidate in rates:
            return rates[candidate]
    return None


def _unit_prices(steps: Steps, factor: Fraction, contexts: I64) -> I64 | int:
    """Return the price of one unit for each call, or a single price if all calls share it."""
    prices = [round(price * factor) for _, price in steps]
    if len(steps) == 1:
        return prices[0]
    thresholds = [threshold for threshold, _ in steps]
    return np.array(prices)[np.searchsorted(thresholds, contexts) - 1]
