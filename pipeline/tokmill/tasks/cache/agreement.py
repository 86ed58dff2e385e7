"""The predicted cached tokens against the logged ones."""

from typing import Any

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.serving.caches.hosted import CacheTokens
from tokmill.tasks.cache.costs import Rates, dollars
from tokmill.tasks.cache.reading.hosting import OTHER_PROVIDER
from tokmill.tasks.cache.stream import Stream

_CLOSE = 0.05  # a prediction's error, as a share of the logged tokens


def compared(
    stream: Stream, cached: I64, rates: Rates | None = None, costs: I64 | None = None
) -> dict[str, Any] | None:
    """Of the requests whose usage has their cached tokens."""
    is_logged = columns.present(stream.column("logged_cached_tokens"))
    if is_logged.any():
        is_logged &= np.array(stream.column("reason").to_pylist(), object) != OTHER_PROVIDER
    if not is_logged.any():
        return None
    names = ("logged_cached_tokens", "logged_writes", "logged_long_writes")
    as_logged = CacheTokens(*map(stream.numbers, names))
    predicted, logged = cached[is_logged], as_logged.read[is_logged]
    is_hit = (predicted > 0) & (logged > 0)
    # No earlier request has that prefix, so what wrote it is not in the input before it.
    is_unseen = ~is_hit & (stream.reusable[is_logged] < (1 - _CLOSE) * logged)
    figures: dict[str, Any] = {
        "requests": len(logged),
        "predicted_tokens": int(predicted.sum()),
        "logged_tokens": int(logged.sum()),
        "logged_write_tokens": int(as_logged.written[is_logged].sum()),
        "both_miss": int(((predicted == 0) & (logged == 0)).sum()),
        "both_hit": int(is_hit.sum()),
        "equal_hits": int((is_hit & (predicted == logged)).sum()),
        "close_hits": int((is_hit & (abs(predicted - logged) <= _CLOSE * logged)).sum()),
        "only_predicted": int(((predicted > 0) & ~is_hit).sum()),
        "only_logged": int(((logged > 0) & ~is_hit).sum()),
        "unseen_hits": int(is_unseen.sum()),
    }
    if rates and costs is not None and rates.is_priced[is_logged].any():
        figures["predicted_cost_usd"] = dollars(costs[is_logged])
        figures["logged_cost_usd"] = dollars(rates.costs(as_logged)[is_logged])
    return figures
