"""This module looks up each request's rates, in the form that `PromptRates` reads."""

import collections
import hashlib
import json

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.timestamps import SECOND
from tokmill.prices import pricing
from tokmill.prices.price_book import PriceBook
from tokmill.serving.caches.analysis.prompt_rates import COST_COLUMNS
from tokmill.traffic.billing.tariffs import Tariff


def rates_fingerprint(book: PriceBook) -> str:
    """Return a hash that changes with the rates. Unlike the book's edition, it ignores the day."""
    stored_book = book.open(None)
    rates = json.dumps([stored_book["entries"], stored_book["discounts"]])
    return hashlib.sha256(rates.encode()).hexdigest()[:16]


def whole_prompt_costs(
    book: PriceBook, tariffs: list[Tariff], tokens: I64, times: I64
) -> dict[str, pa.Array]:
    """Return the COST_COLUMNS, which are null for a request that lacks one of their rates.

    The times are in microseconds, and 0 stands for the book's own day.
    """
    costs = {unit: np.zeros(len(tokens), np.int64) for unit in COST_COLUMNS}
    is_priced = np.zeros(len(tokens), bool)
    seconds = np.where(times > 0, times // SECOND, book.midnight())
    for tariff, requests in _requests_by_tariff(tariffs).items():
        price = tariff.price_in(book) if tariff.model.name else None
        if not price:
            continue
        is_priced[requests] = True
        for unit in COST_COLUMNS:
            usage = _usage_of_prompts(unit, tokens[requests], seconds[requests])
            priced = pricing.costs(price, tariff.service, usage)
            costs[unit][requests] = priced.by_kind.sum(axis=0)
            is_priced[requests] &= priced.is_known
    return {
        name: columns.to_arrow(np.where(is_priced, costs[unit], 0), is_priced)
        for unit, name in COST_COLUMNS.items()
    }


def _requests_by_tariff(tariffs: list[Tariff]) -> dict[Tariff, I64]:
    requests_by_tariff = collections.defaultdict(list)
    for request, tariff in enumerate(tariffs):
        requests_by_tariff[tariff].append(request)
    return {tariff: np.array(requests) for tariff, requests in requests_by_tariff.items()}


def _usage_of_prompts(unit: str, tokens: I64, seconds: I64) -> pricing.Usage:
    """Return the usage of prompts whose tokens are all of this unit, with no reply and no fee."""
    zeros = np.zeros_like(tokens)
    amounts = {"prompt": tokens, "completion": zeros, "requests": zeros}
    amounts[unit] = tokens
    return pricing.Usage(amounts, contexts=tokens, times=seconds)
