"""The replay of a run's stream, as reduced metrics and as the figures of its summary."""

import collections
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import I64
from tokmill.bpe.encoding import Encoding
from tokmill.runner.job import Reduced
from tokmill.tasks.cache import CacheOptions, agreement, hosted, misses, self_hosted
from tokmill.tasks.cache.breakers import Breakers
from tokmill.tasks.cache.costs import Rates, money
from tokmill.tasks.cache.stream import Stream


class _Replay(NamedTuple):
    cached: I64
    breakers: Breakers
    miss_causes: dict[str, I64]
    figures: dict[str, Any]
    metrics: dict[str, pa.Array]
    break_costs: I64 | None = None


def replayed(stream: Stream, options: CacheOptions, encoding: Encoding) -> Reduced:
    replay = (_hosted if options.is_hosted else _self_hosted)(stream, options)
    cached, breakers = replay.cached, replay.breakers
    reasons = collections.Counter(stream.column("reason").drop_null().to_pylist())
    figures = {
        "policy": options.policy,
        "partitions": len(np.unique(stream.tree.partitions)),
        "untimed_requests": int(stream.untimed.sum()),
        "unordered_requests": int(stream.unordered.sum()),
        "estimate_reasons": dict(reasons.most_common()),
        "misses": misses.by_cause(stream, cached, breakers, replay.miss_causes),
        "breakers": breakers.ranked(replay.break_costs, encoding, with_excerpts=options.excerpts),
    }
    metrics = {
        "reusable_tokens": stream.by_row(stream.reusable),
        "cached_tokens": stream.by_row(cached),
        "uncached_tokens": stream.by_row(stream.tokens - cached),
        "lost_tokens": stream.by_row(breakers.lost),
        "broken_by": breakers.causes(),
    }
    return Reduced(figures | replay.figures, metrics | replay.metrics)


def _self_hosted(stream: Stream, options: CacheOptions) -> _Replay:
    cached, unlimited, figures = self_hosted.replay(stream, options)
    figures["agreement"] = agreement.compared(stream, cached)
    causes = {"evicted": unlimited - cached}
    return _Replay(cached, Breakers(stream, cached, None), causes, figures, {})


def _hosted(stream: Stream, options: CacheOptions) -> _Replay:
    is_anthropic, rates = options.policy == "anthropic", Rates(stream.column, stream.tokens)
    served, timeless = (
        hosted.as_sent(stream, times, has_long_writes=is_anthropic)
        for times in (stream.times, 0 * stream.times)
    )
    cached, costs = served.read, rates.costs(served)
    by_blocks = hosted.caches_by_blocks(stream, options.policy)
    breakers = Breakers(stream, cached, by_blocks)
    figures = {
        "capacities": [],
        "breakpoints": hosted.advice(stream, rates) if is_anthropic else [],
        "agreement": agreement.compared(stream, cached, rates, costs),
    }
    metrics = {
        "cache_write_tokens": stream.by_row(served.written),
        "prompt_cost_usd": money(stream.by_row(costs, rates.is_priced)),
        "saved_usd": money(stream.by_row(rates.without_cache - costs, rates.is_priced)),
    }
    # A prefix that would still be too short to cache costs nothing.
    is_long = stream.reusable + breakers.lost_after >= stream.numbers("shortest")
    losses = np.maximum(rates.saved_by_reading(breakers.lost * is_long, served), 0)
    causes = misses.of_provider(stream, timeless.read - cached, by_blocks)
    return _Replay(
        cached, breakers, causes, figures, metrics, np.where(rates.is_priced, losses, -1)
    )
