"""The calls of a batch, counted again and priced on another model."""

import contextlib

import numpy as np

from tokmill.calls.by_column.groups import groups_of
from tokmill.calls.usage import UNKNOWN
from tokmill.prices import pricing
from tokmill.prices.price_book import PriceBook
from tokmill.tasks.chat.bill import Bill
from tokmill.tasks.chat.catalog import Model
from tokmill.tasks.chat.counts import NO_LIMIT, Counts
from tokmill.tasks.chat.rows import Rows


def on_model(model: Model, rows: Rows, bill: Bill, book: PriceBook) -> dict[str, np.ndarray]:
    """The totals' share of each place. The reply and the cached share of the prompt are taken to
    stay as they were, which makes an estimate of every call whose usage was logged.
    """
    size, counts = rows.size, _counts(model, rows)
    amounts = {unit: rows.added_up(amount) for unit, amount in bill.usage.amounts.items()}
    was, is_counted = amounts["prompt"], counts.prompt != UNKNOWN
    is_rough = counts.reasons.mask(size)
    # A count that misses something, such as a file, still tells how the two tokenizers differ.
    ratio = np.where(rows.counts.prompt > 0, counts.prompt / np.maximum(rows.counts.prompt, 1), 1)
    scaled = np.rint(was * ratio).astype(np.int64)
    is_recounted = is_counted & ~(is_rough & bill.is_logged)
    beside = was - bill.usage.amounts["prompt"][:size]
    prompt = np.where(is_recounted, counts.prompt + beside, np.where(is_counted, scaled, was))
    for unit in pricing.INPUTS & amounts.keys():
        amounts[unit] = (amounts[unit] * (prompt / np.maximum(was, 1))).astype(np.int64)
    has_logged_reply = rows.usages.completion[:size] != UNKNOWN
    is_reply_counted = is_counted & ~has_logged_reply & (rows.usages.lone_totals[:size] == UNKNOWN)
    completion = np.where(is_reply_counted, counts.completion, amounts["completion"])

    is_charged = ~rows.is_free
    has_tokens = (bill.has_amounts[:size] | is_counted) & is_charged
    contexts = np.where(bill.is_sum, bill.usage.contexts[:size], prompt - beside)
    amounts |= {"prompt": prompt, "completion": completion}
    usage = pricing.Usage(amounts, contexts, bill.usage.times[:size])
    costs, is_priced = np.zeros(size, np.int64), np.zeros(size, bool)
    is_estimate = is_rough | ~is_counted | bill.is_logged | has_logged_reply
    if price := book.price(model.name):
        is_estimate |= price.is_assumed
        for places in groups_of(bill.is_batch * 1, has_tokens):
            found = pricing.costs(
                price, "batch" * bool(bill.is_batch[places[0]]), usage.taken(places)
            )
            costs[places], is_priced[places] = found.by_kind.sum(axis=0), found.is_known
            for _, some in found.guesses:
                is_estimate[places[some]] = True
    return {
        "calls": is_charged,
        "prompt_tokens": prompt * has_tokens,
        "completion_tokens": completion * has_tokens,
        "cost_usd": costs * is_priced,
        "estimated": is_estimate & has_tokens,
        "unpriced_rows": ~is_priced & is_charged,
        "over_context": has_tokens & ~bill.is_sum & (contexts > (model.prompt_limit or NO_LIMIT)),
    }


def _counts(model: Model, rows: Rows) -> Counts:
    counts, unlimited = Counts(rows.size), model._replace(prompt_limit=None)
    for place, call in zip(rows.places, rows.calls, strict=True):
        with contextlib.suppress(ValueError):  # then it keeps its tokens, as an estimate
            is_unlogged = rows.usages.completion[place] == UNKNOWN
            counts.count(place, call, unlimited, with_replies=is_unlogged)
    return counts
