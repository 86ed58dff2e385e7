"""The replay of a run's stream, as late metrics and as the figures of its summary."""

import collections
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.bpe.encoding import Encoding
from tokmill.runner.job import Reduced
from tokmill.serving.caches.hosted import Served
from tokmill.tasks.cache import CacheOptions, hosted, self_hosted
from tokmill.tasks.cache.breakers import Breakers
from tokmill.tasks.cache.costs import Rates, dollars, money
from tokmill.tasks.cache.stream import Stream

OTHER_PROVIDER = "another provider's model"
_CLOSE = 0.05  # a prediction's error, as a share of the logged tokens


def replayed(stream: Stream, options: CacheOptions, encoding: Encoding) -> Reduced:
    reasons = collections.Counter(stream.column("reason").drop_null().to_pylist())
    figures: dict[str, Any] = {
        "policy": options.policy,
        "partitions": len(np.unique(stream.tree.partitions)),
        "new_tokens": int((stream.tokens - stream.reusable).sum()),
        "untimed_requests": int(stream.untimed.sum()),
        "unordered_requests": int(stream.unordered.sum()),
        "estimate_reasons": dict(reasons.most_common()),
        "capacities": [],
    }
    metrics, rates, costs = dict[str, pa.Array](), None, None
    if options.is_hosted:
        is_anthropic = options.policy == "anthropic"
        rates = Rates(stream.column, stream.tokens)
        served = hosted.as_sent(stream, stream.times, has_long_writes=is_anthropic)
        cached, costs = served.read, rates.costs(served)
        timeless = hosted.as_sent(stream, 0 * stream.times, has_long_writes=is_anthropic)
        figures["expired_tokens"] = int(np.maximum(timeless.read - cached, 0).sum())
        figures["breakpoints"] = hosted.advice(stream, rates) if is_anthropic else []
        metrics["cache_write_tokens"] = stream.by_row(served.written)
        for name, amounts in ("prompt_cost_usd", costs), ("saved_usd", rates.without_cache - costs):
            metrics[name] = money(stream.by_row(amounts, rates.is_priced))
    else:
        cached, by_capacity = self_hosted.replay(stream, options)
        figures |= by_capacity
    breakers = Breakers(stream, holds_replies=not options.is_hosted)
    figures["breakers"] = breakers.ranked(rates, encoding, with_excerpts=options.excerpts)
    figures["agreement"] = _agreement(stream, cached, rates, costs)
    metrics |= {
        "reusable_tokens": stream.by_row(stream.reusable),
        "cached_tokens": stream.by_row(cached),
        "uncached_tokens": stream.by_row(stream.tokens - cached),
        "lost_tokens": stream.by_row(breakers.lost),
        "broken_by": breakers.causes(),
    }
    return Reduced(figures, metrics)


def _agreement(
    stream: Stream, cached: columns.I64, rates: Rates | None, costs: columns.I64 | None
) -> dict[str, Any] | None:
    """Of the requests whose usage has their cached tokens."""
    is_own = [reason != OTHER_PROVIDER for reason in stream.column("reason").to_pylist()]
    is_logged = columns.present(stream.column("logged_cached_tokens")) & np.array(is_own, bool)
    if not is_logged.any():
        return None
    names = ("logged_cached_tokens", "logged_writes", "logged_long_writes")
    as_logged = Served(*map(stream.numbers, names))
    predicted, logged = cached[is_logged], as_logged.read[is_logged]
    is_hit = (predicted > 0) & (logged > 0)
    figures: dict[str, Any] = {
        "requests": len(logged),
        "predicted_tokens": int(predicted.sum()),
        "logged_tokens": int(logged.sum()),
        "both_miss": int(((predicted == 0) & (logged == 0)).sum()),
        "both_hit": int(is_hit.sum()),
        "equal_hits": int((is_hit & (predicted == logged)).sum()),
        "close_hits": int((is_hit & (abs(predicted - logged) <= _CLOSE * logged)).sum()),
        "only_predicted": int(((predicted > 0) & ~is_hit).sum()),
        "only_logged": int(((logged > 0) & ~is_hit).sum()),
    }
    if rates and costs is not None and rates.is_priced[is_logged].any():
        figures["predicted_cost_usd"] = dollars(costs[is_logged])
        figures["logged_cost_usd"] = dollars(rates.costs(as_logged)[is_logged])
    return figures
