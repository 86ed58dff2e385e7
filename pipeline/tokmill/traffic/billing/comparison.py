"""This module counts the calls of a batch again, and prices them, as if on another model."""

import contextlib
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.usage import UNKNOWN
from tokmill.prices import pricing
from tokmill.prices.price_book import PriceBook
from tokmill.prices.price_list import BATCH, STANDARD
from tokmill.traffic.billing.bill import Bill
from tokmill.traffic.billing.catalog import CatalogModel
from tokmill.traffic.billing.counted_calls import CountedCalls
from tokmill.traffic.billing.counts import NO_LIMIT, TokenCounts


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


def on_model(
    model: CatalogModel, counted: CountedCalls, bill: Bill, book: PriceBook
) -> ComparedCalls:
    """Count and price the calls as if they had gone to this model.

    A logged reply keeps its length, and the prompt keeps its cached share. Both would really
    differ, so every call whose usage was logged is an estimate.
    """
    usage = counted.usage
    charges = bill.charges
    recounts = _recounted(model, counted)
    has_logged_reply = usage.own(usage.amounts.completion) != UNKNOWN
    new_usage = _usage_on_model(counted, bill, recounts, has_logged_reply)

    is_charged = ~counted.calls.is_free
    has_tokens = (usage.own(charges.is_known) | recounts.is_counted) & is_charged
    costs = _costs(model, book, new_usage, has_tokens, bill.tariffs.is_batch)
    lacks_exact_count = recounts.reasons.mask(len(counted.calls)) | ~recounts.is_counted
    is_estimate = lacks_exact_count | charges.is_logged | has_logged_reply | costs.is_guessed
    is_too_long = new_usage.contexts > (model.prompt_limit or NO_LIMIT)
    return ComparedCalls(
        calls=is_charged,
        prompt_tokens=np.where(has_tokens, new_usage.amounts["prompt"], 0),
        completion_tokens=np.where(has_tokens, new_usage.amounts["completion"], 0),
        cost_usd=np.where(costs.is_known, costs.amounts, 0),
        estimated=is_estimate & has_tokens,
        unpriced_rows=is_charged & ~costs.is_known,
        over_context=has_tokens & ~charges.is_sum & is_too_long,
    )


def _recounted(model: CatalogModel, counted: CountedCalls) -> TokenCounts:
    counts = TokenCounts(len(counted.calls))
    unlimited = model._replace(prompt_limit=None)  # This saves the search for turns to drop.
    lacks_logged_reply = counted.usage.amounts.completion == UNKNOWN
    for index, call in counted.calls.records.items():
        with contextlib.suppress(ValueError):  # The call then keeps its tokens, as an estimate.
            counts.count(index, call, unlimited, with_response=lacks_logged_reply[index])
    return counts


def _usage_on_model(
    counted: CountedCalls, bill: Bill, recounts: TokenCounts, has_logged_reply: np.ndarray
) -> pricing.Usage:
    """Return each call's usage on the other model, with its further blocks added in."""
    usage = counted.usage
    charged = bill.charges.usage
    amounts = {unit: usage.added_up(amount) for unit, amount in charged.amounts.items()}

    old_prompt = amounts["prompt"]
    in_further_blocks = old_prompt - usage.own(charged.amounts["prompt"])
    prompt = _prompt_on_model(counted, bill, recounts, old_prompt, in_further_blocks)
    growth = prompt / np.maximum(old_prompt, 1)
    for unit in pricing.INPUTS & amounts.keys():
        amounts[unit] = (amounts[unit] * growth).astype(np.int64)
    amounts["prompt"] = prompt

    has_logged_total = usage.own(usage.amounts.lone_totals) != UNKNOWN
    is_reply_counted = recounts.is_counted & ~has_logged_reply & ~has_logged_total
    amounts["completion"] = np.where(is_reply_counted, recounts.completion, amounts["completion"])

    is_sum = bill.charges.is_sum
    contexts = np.where(is_sum, usage.own(charged.contexts), prompt - in_further_blocks)
    return pricing.Usage(amounts, contexts, usage.own(charged.times))


def _prompt_on_model(
    counted: CountedCalls,
    bill: Bill,
    recounts: TokenCounts,
    old_prompt: I64,
    in_further_blocks: I64,
) -> I64:
    """Return each call's new count, or its old tokens if it could not be counted again.

    A count that misses something, such as a file, still tells how the two tokenizers differ. So
    there the logged tokens are scaled by the ratio of the two counts.
    """
    old_count = counted.counts.prompt
    ratio = np.where(old_count > 0, recounts.prompt / np.maximum(old_count, 1), 1)
    scaled = np.rint(old_prompt * ratio).astype(np.int64)
    is_scaled = recounts.reasons.mask(len(old_prompt)) & bill.charges.is_logged
    return np.select(
        [~recounts.is_counted, is_scaled],
        [old_prompt, scaled],
        default=recounts.prompt + in_further_blocks,
    )


def _costs(
    model: CatalogModel,
    book: PriceBook,
    usage: pricing.Usage,
    only: np.ndarray,
    is_batch: np.ndarray,
) -> _ComparedCosts:
    """Price the calls that `only` marks. A Batch stays one, and any other tier becomes standard."""
    size = len(only)
    found = _ComparedCosts(np.zeros(size, np.int64), np.zeros(size, bool), np.zeros(size, bool))
    price = book.price(model.name)
    if not price:
        return found
    found.is_guessed[:] = price.is_assumed or bool(price.doubts)
    for service, has_service in ((STANDARD, ~is_batch), (BATCH, is_batch)):
        indices = np.flatnonzero(only & has_service)
        if not len(indices):
            continue
        costs = pricing.costs(price, service, usage.taken(indices))
        found.amounts[indices] = costs.by_kind.sum(axis=0)
        found.is_known[indices] = costs.is_known
        for _, guessed in costs.guesses:
            found.is_guessed[indices[guessed]] = True
    return found
