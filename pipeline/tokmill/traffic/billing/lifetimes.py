"""A sum may not say how long its cache writes last. The cost that is logged with it can show it."""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.reasons import UNKNOWN_LIFETIME
from tokmill.prices import pricing
from tokmill.prices.price_book import PriceBook, is_users_price
from tokmill.prices.price_list import SCALE, Price
from tokmill.traffic.billing.tariffs import Tariffs
from tokmill.traffic.usage import CallUsage

_SHORT = "cache_write"
_LONG = "cache_write_1h"


def settle_lifetimes(
    charged: pricing.Usage, usage: CallUsage, tariffs: Tariffs, book: PriceBook
) -> None:
    """Charge as many writes for an hour as it takes to reach the logged cost, if some number does.

    This changes `charged`. A sum that it settles loses its reason in `usage`.
    """
    doubtful = usage.reasons.calls_with(UNKNOWN_LIFETIME)
    if not doubtful:
        return
    is_doubtful = np.zeros(len(usage.tool_costs), bool)
    is_doubtful[doubtful] = True
    for tariff, indices in tariffs.groups(is_doubtful & (usage.tool_costs > 0)):
        price = tariff.price_in(book)
        # The tool knows neither the user's own price, nor the model that --model puts in.
        if not price or is_users_price(price) or tariff.model.is_replaced:
            continue
        of_sums = charged.taken(indices)
        writes = of_sums.amounts[_SHORT]
        least = _costs(price, tariff.service, of_sums, lengthened=np.zeros_like(writes))
        most = _costs(price, tariff.service, of_sums, lengthened=writes)
        share = (usage.tool_costs[indices] * 10.0**SCALE - least) / np.maximum(most - least, 1)
        long_writes = np.rint(share * writes)

        fits = (long_writes >= 0) & (long_writes <= writes)
        settled = indices[fits]
        charged.amounts[_SHORT][settled] -= long_writes[fits].astype(np.int64)
        charged.amounts[_LONG][settled] += long_writes[fits].astype(np.int64)
        usage.reasons.remove(UNKNOWN_LIFETIME, settled)


def _costs(price: Price, service: str, usage: pricing.Usage, lengthened: I64) -> I64:
    """Price the usage as if so many more of its writes lasted for an hour."""
    amounts = dict(usage.amounts)
    amounts[_SHORT] = amounts[_SHORT] - lengthened
    amounts[_LONG] = amounts[_LONG] + lengthened
    priced = pricing.costs(price, service, usage._replace(amounts=amounts))
    return np.asarray(priced.by_kind.sum(axis=0))
