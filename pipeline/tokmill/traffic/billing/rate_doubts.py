"""This module finds why the rates that a call is charged at may not be those that it had."""

from collections.abc import Iterator

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.fees import hidden_fee
from tokmill.calls.reasons import AtLeast, AtMost
from tokmill.prices import borrowing, conditions, pricing, regions
from tokmill.prices.price_list import OWN_PRICE, Price
from tokmill.traffic.billing.billable import Billable
from tokmill.traffic.billing.tariffs import Tariff
from tokmill.traffic.reasons import HOURLY_RATE_WITHOUT_TIME, Reasons

_MAY_HAVE_LONG_PROMPTS = AtLeast("sum of calls that may have had long-context rates")
_TAKEN_FOR_A_SUM = AtLeast("taken for a sum of calls, at the base rate")
_WITHOUT_LONG_CONTEXT_RATES = AtLeast("no rate for long prompts")
_MAY_BE_A_SUM = AtMost("long-context rates, for a row that may be a sum of calls")
_MAY_BE_OFF_PEAK = AtMost("peak rate, for a sum of calls that may be off-peak")

# Each of these says only that the log does not show which of the seller's rates applied. So it is
# settled if the log's own cost agrees with ours.
_OPEN_QUESTIONS = {
    _MAY_HAVE_LONG_PROMPTS,
    _TAKEN_FOR_A_SUM,
    _MAY_BE_A_SUM,
    regions.MAY_BE_GLOBAL,
    regions.MAY_BE_REGIONAL,
    borrowing.OF_ONE_HOST,
    borrowing.DISPUTED,
}


def is_borrowed_price(price: Price) -> bool:
    """Tell whether a price is known not to be the seller's own, for that model and region."""
    return price.is_assumed or not _OPEN_QUESTIONS.issuperset(price.doubts)


class RateDoubts:
    """This gathers the doubts about a batch's rates, as the bill goes through its tariffs."""

    def __init__(self, billable: Billable, usage: pricing.Usage) -> None:
        """`usage` goes by block."""
        self._billable = billable
        self._traits = billable.traits
        self._usage = usage
        self._reasons = Reasons()

    def examine(
        self, tariff: Tariff, price: Price, blocks: I64, costs: pricing.PricedCalls
    ) -> None:
        """Note the doubts about some blocks of usage, which have these costs."""
        owners = self._billable.blocks.owners[blocks]
        for reason, guessed in costs.guesses:
            self._reasons.add(reason, owners[guessed])
        for doubt in tariff.doubts_of(price):
            self._reasons.add(doubt, owners)
        if any(period.hours for period in price.periods):
            self._examine_hours(price, owners)

        indices = blocks[blocks < self._billable.size]  # These blocks are the calls' own.
        if threshold := min(_thresholds(price), default=None):
            self._examine_sums(tariff, price, indices)
            is_long = self._usage.contexts[indices] > threshold
            if is_long.any():
                self._examine_long_prompts(tariff, price, indices[is_long])
        elif threshold := conditions.unlisted_threshold(price.key):
            is_long = self._longest_prompts(price, indices) > threshold
            self._reasons.add(_WITHOUT_LONG_CONTEXT_RATES, indices[is_long])
        if price.key != OWN_PRICE:
            self._examine_fees(tariff, price, indices)

    def left(self, is_borne_out: np.ndarray) -> Iterator[tuple[str, I64]]:
        """Yield each doubt with its calls. `is_borne_out` marks those whose logged cost is ours."""
        for reason, indices in self._reasons:
            if reason in _OPEN_QUESTIONS:
                yield reason, indices[~is_borne_out[indices]]
            else:
                yield reason, indices

    def _examine_sums(self, tariff: Tariff, price: Price, indices: I64) -> None:
        """Mark the sums that would cost more if their calls were as long as they can have been."""
        sums = indices[self._traits.is_sum[indices]]
        usage = self._usage.taken(sums)
        as_long = usage._replace(contexts=self._longest_prompts(price, sums))
        doubtful = sums[pricing.change_in_cost(price, tariff.service, usage, as_long) > 0]

        is_taken_for_sum = self._traits.is_taken_for_sum[doubtful]
        self._reasons.add(_TAKEN_FOR_A_SUM, doubtful[is_taken_for_sum])
        self._reasons.add(_MAY_HAVE_LONG_PROMPTS, doubtful[~is_taken_for_sum])

    def _longest_prompts(self, price: Price, indices: I64) -> I64:
        """Return the length of each call's prompt. For a sum, it is the most that one can have."""
        prompts = self._usage.amounts["prompt"][indices]
        windows = conditions.longest_prompts(price.key, self._usage.times[indices])
        stated = self._billable.longest_prompts[indices]
        bounds = np.where(stated > 0, np.minimum(stated, windows), windows)
        return np.where(self._traits.is_sum[indices], np.minimum(prompts, bounds), prompts)

    def _examine_long_prompts(self, tariff: Tariff, price: Price, indices: I64) -> None:
        """Mark the rows that have long-context rates as one call, but look like many."""
        indices = indices[self._may_be_sum(price, indices)]
        usage = self._usage.taken(indices)
        as_short = usage._replace(contexts=np.zeros_like(usage.contexts))
        matters = pricing.change_in_cost(price, tariff.service, usage, as_short) < 0
        self._reasons.add(_MAY_BE_A_SUM, indices[matters])

    def _examine_hours(self, price: Price, indices: I64) -> None:
        """Mark the calls whose hour is not known. The table's rates by the hour are peak rates."""
        is_timed = self._billable.times.is_known[indices] & ~self._traits.is_sum[indices]
        untimed = indices[~is_timed | self._may_be_sum(price, indices)]

        is_peak = pricing.is_at_peak(price, self._usage.times[untimed])
        self._reasons.add(_MAY_BE_OFF_PEAK, untimed[is_peak])
        self._reasons.add(AtLeast(HOURLY_RATE_WITHOUT_TIME), untimed[~is_peak])

    def _examine_fees(self, tariff: Tariff, price: Price, indices: I64) -> None:
        if any("requests" in period.rates for period in price.periods):
            if price.key.startswith("perplexity/"):  # Its fee depends on how much is searched.
                self._reasons.add(AtMost("highest of the fees for a request"), indices)
            is_uncounted = ~self._traits.counts_requests[indices]
            uncounted_sums = indices[is_uncounted & self._traits.is_sum[indices]]
            self._reasons.add(AtLeast("sum that does not count its requests"), uncounted_sums)
        elif conditions.always_searches((tariff.model.name or "").lower()):
            searches = self._billable.added_up(self._usage.amounts["web_searches"])
            self._reasons.add(hidden_fee("web search"), indices[searches[indices] == 0])

    def _may_be_sum(self, price: Price, indices: I64) -> np.ndarray:
        """Say for each of these calls whether its row looks like a sum, without saying so."""
        is_bare_usage = self._traits.is_bare_usage[indices]
        if not is_bare_usage.any():
            return np.asarray(is_bare_usage)
        longest = conditions.longest_prompts(price.key, self._usage.times[indices])
        is_too_long = self._usage.contexts[indices] > longest
        return np.asarray(is_bare_usage & (is_too_long | self._traits.has_only_a_date[indices]))


def _thresholds(price: Price) -> Iterator[int]:
    """Yield each length of a prompt above which some rate is higher."""
    for period in price.periods:
        for steps in period.rates.values():
            for threshold, _ in steps[1:]:
                yield threshold
