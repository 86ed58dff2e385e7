"""What prompts cost. Replies cost the same with and without a cache, and are left out.

Money is in the price list's units. A request's rates are looked up with its shard, as what its
whole prompt would cost at each of them, so the replay needs only arithmetic.
"""

import hashlib
import json
from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.timestamps import SECOND
from tokmill.prices import pricing
from tokmill.prices.price_book import PriceBook
from tokmill.prices.price_list import SCALE
from tokmill.serving.caches.hosted import CacheTokens
from tokmill.traffic.billing.money import MONEY
from tokmill.traffic.billing.tariffs import Tariff

UNITS = ("prompt", "cache_read", "cache_write", "cache_write_1h")
RATE_COLUMNS = tuple(f"{unit}_cost" for unit in UNITS)


def edition(book: PriceBook) -> str:
    """It changes with the rates, and not with the day."""
    stored_book = book.open(None)
    rates = json.dumps([stored_book["entries"], stored_book["discounts"]])
    return hashlib.sha256(rates.encode()).hexdigest()[:16]


def whole_costs(
    book: PriceBook, tariffs: list[Tariff], tokens: I64, times: I64
) -> dict[str, pa.Array]:
    """Price each whole prompt at each of UNITS. A time of 0 stands for the book's own day."""
    costs = np.zeros((len(UNITS), len(tokens)), np.int64)
    is_priced = np.zeros(len(tokens), bool)
    by_tariff: dict[Tariff, list[int]] = {}
    for request, tariff in enumerate(tariffs):
        by_tariff.setdefault(tariff, []).append(request)
    seconds = np.where(times > 0, times // SECOND, book.midnight())
    for tariff, requests in by_tariff.items():
        if tariff.model.name and (price := tariff.price_in(book)):
            is_priced[requests], sizes = True, tokens[requests]
            for by_request, unit in zip(costs, UNITS, strict=True):
                amounts = {"prompt": sizes, "completion": 0 * sizes, "requests": 0 * sizes}
                usage = pricing.Usage(amounts | {unit: sizes}, sizes, seconds[requests])
                found = pricing.costs(price, tariff.service, usage)
                by_request[requests] = found.by_kind.sum(axis=0)
                is_priced[requests] &= found.is_known
    arrays = (columns.to_arrow(by_request * is_priced, is_priced) for by_request in costs)
    return dict(zip(RATE_COLUMNS, arrays, strict=True))


class Rates:
    """By request. One that is not priced costs nothing."""

    def __init__(self, column: Callable[[str], pa.Array], tokens: I64) -> None:
        self.is_priced = columns.present(column(RATE_COLUMNS[0]))
        wholes = [columns.to_numpy(column(name)) * self.is_priced for name in RATE_COLUMNS]
        self.without_cache = wholes[0]
        self._read, self._write, self._long_write = (
            (whole - self.without_cache) / np.maximum(tokens, 1) for whole in wholes[1:]
        )

    def costs(self, served: CacheTokens) -> I64:
        read, written, written_long = served
        more = read * self._read + (written - written_long) * self._write
        more += written_long * self._long_write
        return np.asarray(self.without_cache + np.rint(more).astype(np.int64))

    def saved_by_reading(self, tokens: I64, served: CacheTokens) -> I64:
        """Had these been read too, and not written or sent in full."""
        written, long = (np.maximum(some - tokens, 0) for some in served[1:])
        return self.costs(served) - self.costs(CacheTokens(served.read + tokens, written, long))


def money(amounts: pa.Array) -> pa.Array:
    return amounts.cast(pa.decimal128(38, 0)).view(MONEY)


def dollars(amounts: I64) -> float:
    """Their sum, which 64 bits might not hold."""
    return float(Decimal(sum(amounts.tolist())).scaleb(-SCALE))
