"""This module looks up each request's rates, in the form that `PromptRates` reads."""

import collections
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.timestamps import SECOND
from tokmill.prices import pricing
from tokmill.prices.price_book import PriceBook
from tokmill.prices.price_list import Price
from tokmill.serving.caches.analysis.prompt_rates import COST_COLUMNS
from tokmill.traffic.billing.tariffs import Tariff


def whole_prompt_costs(
    book: PriceBook, tariffs: list[Tariff], tokens: I64, times: I64
) -> dict[str, pa.Array]:
    """Return the COST_COLUMNS, which are null for a request that lacks one of their rates.

    The times are in microseconds, and 0 stands for the book's own day.
    """
    costs = {unit: np.zeros(len(tokens), np.int64) for unit in COST_COLUMNS}
    is_priced = np.zeros(len(tokens), bool)
    seconds = _seconds(book, times)
    for tariff, price, requests in prices_of(book, tariffs, times):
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


def prices_of(
    book: PriceBook, tariffs: list[Tariff], times: I64
) -> Iterator[tuple[Tariff, Price, I64]]:
    """Yield each price that any request has, after its tariff and before those requests."""
    requests_by_tariff = collections.defaultdict(list)
    for request, tariff in enumerate(tariffs):
        requests_by_tariff[tariff].append(request)
    seconds = _seconds(book, times)
    for tariff, listed in requests_by_tariff.items():
        requests = np.array(listed)
        for price, indices in tariff.prices_in(book, seconds[requests]):
            if price:
                yield tariff, price, requests[indices]


def _seconds(book: PriceBook, times: I64) -> I64:
    return np.where(times > 0, times // SECOND, book.midnight())


def _usage_of_prompts(unit: str, tokens: I64, seconds: I64) -> pricing.Usage:
    """Return the usage of prompts whose tokens are all of this unit, with no reply and no fee."""
    zeros = np.zeros_like(tokens)
    amounts = {"prompt": tokens, "completion": zeros, "requests": zeros}
    amounts[unit] = tokens
    return pricing.Usage(amounts, contexts=tokens, times=seconds)
