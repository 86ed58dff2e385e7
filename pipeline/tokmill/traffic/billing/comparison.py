"""This module counts the calls of a batch again, and prices them, as if on another model."""

import contextlib
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.usage import UNKNOWN
from tokmill.prices import pricing
from tokmill.prices.price_book import PriceBook
from tokmill.prices.price_list import BATCH, STANDARD
from tokmill.traffic.billing.billable import Billable
from tokmill.traffic.billing.billed_models import BilledModel
from tokmill.traffic.billing.catalog import CatalogModel
from tokmill.traffic.billing.counted_calls import CountedCalls
from tokmill.traffic.billing.counts import NO_LIMIT, TokenCounts
from tokmill.traffic.billing.quotes import Quotes
from tokmill.traffic.billing.tariffs import Tariff


class Recounts(NamedTuple):
    """These are our counts of some calls on another model. Output folders store these names."""

    is_counted: np.ndarray
    is_estimate: np.ndarray
    prompt: I64
    completion: I64

    @classmethod
    def none(cls, calls: int) -> "Recounts":
        no_tokens = np.zeros(calls, np.int64)
        return cls(np.zeros(calls, bool), np.zeros(calls, bool), no_tokens, no_tokens)


class OnModel(NamedTuple):
    """This is what some calls have on another model. Its quotes go by call."""

    recounts: Recounts
    quotes: Quotes


class ComparedCalls(NamedTuple):
    """These arrays have what each call adds to the totals of the same names."""

    calls: np.ndarray
    prompt_tokens: I64
    completion_tokens: I64
    cost_usd: I64
    estimated: np.ndarray
    unpriced_rows: np.ndarray
    over_context: np.ndarray


class _ComparedCosts(NamedTuple):
    amounts: I64
    is_known: np.ndarray
    is_guessed: np.ndarray


def recounted(model: CatalogModel, counted: CountedCalls) -> Recounts:
    counts = TokenCounts(len(counted.calls))
    unlimited = model._replace(prompt_limit=None)  # This saves the search for turns to drop.
    lacks_logged_reply = counted.usage.amounts.completion == UNKNOWN
    for index, call in counted.calls.records.items():
        with contextlib.suppress(ValueError):  # The call then keeps its tokens, as an estimate.
            counts.count(index, call, unlimited, with_response=lacks_logged_reply[index])
    return Recounts(
        is_counted=counts.is_counted,
        is_estimate=counts.reasons.mask(len(counted.calls)),
        prompt=np.maximum(counts.prompt, 0),
        completion=np.maximum(counts.completion, 0),
    )


def quotes_on(model: CatalogModel, billable: Billable, own: Quotes, book: PriceBook) -> Quotes:
    """Price each call on this model. A Batch stays one, and any other tier becomes standard."""
    is_batch = billable.own(own.per_block(lambda quote: quote.tariff.service == BATCH))
    quotes = Quotes.none(billable.size)
    for service, has_service in ((STANDARD, ~is_batch), (BATCH, is_batch)):
        tariff = Tariff(BilledModel(model.name), service)
        calls = np.flatnonzero(has_service & ~billable.traits.is_free)
        quotes.look_up(tariff, calls, billable.times, book, book.midnight())
    return quotes


def compared(
    model: CatalogModel, billable: Billable, own_counts: I64, on_model: OnModel
) -> ComparedCalls:
    """Price the calls as if they had gone to this model. `own_counts` are of their prompts.

    A logged reply keeps its length, and the prompt keeps its cached share. Both would really
    differ, so every call whose usage was logged is an estimate.
    """
    traits = billable.traits
    recounts, quotes = on_model
    usage = _usage_on_model(billable, own_counts, on_model)

    is_charged = ~traits.is_free
    has_tokens = (billable.own(billable.blocks.has_amounts) | recounts.is_counted) & is_charged
    costs = _costs(quotes, usage, has_tokens)
    lacks_exact_count = recounts.is_estimate | ~recounts.is_counted
    is_estimate = lacks_exact_count | traits.is_logged | traits.has_logged_reply | costs.is_guessed
    is_too_long = usage.contexts > (model.prompt_limit or NO_LIMIT)
    return ComparedCalls(
        calls=is_charged,
        prompt_tokens=np.where(has_tokens, usage.amounts["prompt"], 0),
        completion_tokens=np.where(has_tokens, usage.amounts["completion"], 0),
        cost_usd=np.where(costs.is_known, costs.amounts, 0),
        estimated=is_estimate & has_tokens,
        unpriced_rows=is_charged & ~costs.is_known,
        over_context=has_tokens & ~traits.is_sum & is_too_long,
    )


def _usage_on_model(billable: Billable, own_counts: I64, on_model: OnModel) -> pricing.Usage:
    """Return each call's usage on the other model, with its further blocks added in."""
    traits = billable.traits
    blocks = billable.blocks
    recounts, quotes = on_model
    amounts = {unit: billable.added_up(amount) for unit, amount in blocks.amounts.items()}

    old_prompt = amounts["prompt"]
    in_further_blocks = old_prompt - billable.own(blocks.amounts["prompt"])
    # A count that misses something, such as a file, still tells how the two tokenizers differ. So
    # there the logged tokens are scaled by the ratio of the two counts.
    ratio = np.where(own_counts > 0, recounts.prompt / np.maximum(own_counts, 1), 1)
    prompt = np.select(
        [~recounts.is_counted, recounts.is_estimate & traits.is_logged],
        [old_prompt, np.rint(old_prompt * ratio).astype(np.int64)],
        default=recounts.prompt + in_further_blocks,
    )
    growth = prompt / np.maximum(old_prompt, 1)
    for unit in pricing.INPUTS & amounts.keys():
        amounts[unit] = (amounts[unit] * growth).astype(np.int64)
    amounts["prompt"] = prompt

    is_reply_counted = recounts.is_counted & ~traits.has_logged_reply & ~traits.has_lone_total
    amounts["completion"] = np.where(is_reply_counted, recounts.completion, amounts["completion"])

    contexts = np.where(traits.is_sum, billable.own(blocks.contexts), prompt - in_further_blocks)
    return pricing.Usage(amounts, contexts, quotes.seconds(billable.times))


def _costs(quotes: Quotes, usage: pricing.Usage, only: np.ndarray) -> _ComparedCosts:
    """Price the calls that `only` marks."""
    size = len(only)
    found = _ComparedCosts(np.zeros(size, np.int64), np.zeros(size, bool), np.zeros(size, bool))
    for (tariff, price, *_), indices in quotes.groups(only):
        if not price:
            continue
        costs = pricing.costs(price, tariff.service, usage.taken(indices))
        found.amounts[indices] = costs.by_kind.sum(axis=0)
        found.is_known[indices] = costs.is_known
        found.is_guessed[indices] = price.is_assumed or bool(price.doubts)
        for _, guessed in costs.guesses:
            found.is_guessed[indices[guessed]] = True
    return found
