"""This module works out what prompts cost, in the price list's units.

Replies cost the same with and without a cache, and are left out. A request's rates are looked up
when it is read, and stored as what its whole prompt would cost at each of them. So the replay needs
only arithmetic.
"""

from decimal import Decimal

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.prices.price_list import SCALE
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.serving.caches.hosted import CacheTokens

# For each unit of the price list, this column has the cost of a whole prompt at that unit's rate.
COST_COLUMNS = {
    "prompt": "prompt_cost",
    "cache_read": "cache_read_cost",
    "cache_write": "cache_write_cost",
    "cache_write_1h": "cache_write_1h_cost",
}


class PromptRates:
    """All arrays go by request. A request that has no price costs nothing."""

    def __init__(self, stream: Stream) -> None:
        self.is_priced = columns.present(stream.column(COST_COLUMNS["prompt"]))
        self.without_cache = stream.numbers(COST_COLUMNS["prompt"])

        def extra_per_token(unit: str) -> np.ndarray:
            """Return how much more a token costs at this rate. For a read, that is negative."""
            extra = stream.numbers(COST_COLUMNS[unit]) - self.without_cache
            return np.asarray(extra / np.maximum(stream.tokens, 1))

        self._read_extra = extra_per_token("cache_read")
        self._write_extra = extra_per_token("cache_write")
        self._long_write_extra = extra_per_token("cache_write_1h")

    def costs(self, tokens: CacheTokens) -> I64:
        """Return the cost of each prompt, if so many of its tokens are read and written."""
        written_short = tokens.written - tokens.written_long
        extra = tokens.read * self._read_extra + written_short * self._write_extra
        extra += tokens.written_long * self._long_write_extra
        return np.asarray(self.without_cache + np.rint(extra).astype(np.int64))

    def saved_by_reading(self, more_tokens: I64, tokens: CacheTokens) -> I64:
        """Return what it would save to read more tokens, instead of writing or sending them."""
        with_more_read = CacheTokens(
            read=tokens.read + more_tokens,
            written=np.maximum(tokens.written - more_tokens, 0),
            written_long=np.maximum(tokens.written_long - more_tokens, 0),
        )
        return self.costs(tokens) - self.costs(with_more_read)


def total_dollars(amounts: I64) -> float:
    total = sum(amounts.tolist())  # 64 bits might not hold it.
    return float(Decimal(total).scaleb(-SCALE))
