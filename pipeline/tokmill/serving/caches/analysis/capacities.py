"""This module finds what vLLM or SGLang would serve of a stream, at each capacity."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from tokmill.serving.caches.analysis.figures import (
    CapacityFigures,
    HitsAtCapacity,
    SufficientCapacities,
)
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.serving.caches.outline import Paths
from tokmill.serving.caches.sglang import SglangCache
from tokmill.serving.caches.sized import SizedCache
from tokmill.serving.caches.vllm import VllmCache

_CACHES: dict[str, type[SizedCache]] = {"vllm": VllmCache, "sglang": SglangCache}
_SMALLEST_ON_CURVE = 1024
_LISTED_BY_DEFAULT = 6  # So many capacities are listed if none is asked for.


def sized_cache(stream: Stream, policy: str, block_size: int) -> SizedCache:
    """Return the cache of this engine, ready to replay the stream at any capacity."""
    return _CACHES[policy](_with_unseen_replies(stream), block_size)


def capacity_figures(stream: Stream, cache: SizedCache, asked: Sequence[int]) -> CapacityFigures:
    """Replay the capacities that were asked for, and a range of others."""
    prompt_tokens = int(stream.tokens.sum())
    unlimited_tokens = cache.total(None)

    def hits_at(capacity: int) -> HitsAtCapacity:
        cached_tokens = cache.total(capacity)
        hit_rate = cached_tokens / prompt_tokens if prompt_tokens else None
        return HitsAtCapacity(capacity=capacity, cached_tokens=cached_tokens, hit_rate=hit_rate)

    def capacity_for(percent: int) -> int:
        return cache.capacity_for(math.ceil(Fraction(percent, 100) * unlimited_tokens))

    powers_of_two = [_SMALLEST_ON_CURVE]
    while cache.total(powers_of_two[-1]) < unlimited_tokens:
        powers_of_two.append(2 * powers_of_two[-1])
    midpoints = [power * 3 // 2 for power in powers_of_two[:-1]]

    # The order matters: each search for a capacity starts from the totals that are known by then.
    curve = [hits_at(capacity) for capacity in sorted(powers_of_two + midpoints)]
    sufficient = SufficientCapacities(
        for_90_percent=capacity_for(90), for_99_percent=capacity_for(99)
    )
    listed = asked or powers_of_two[-_LISTED_BY_DEFAULT:]
    return CapacityFigures(
        block_size=cache.block_size,
        capacity=asked[0] if asked else None,
        capacities=[hits_at(capacity) for capacity in listed],
        unlimited_cached_tokens=unlimited_tokens,
        capacity_for=sufficient,
        curve=curve,
        longest_request=int(stream.paths.tokens[stream.paths.ends].max(initial=0)),
    )


def _with_unseen_replies(stream: Stream) -> Paths:
    """Add a node for each reply of which only the length is known, as in a trace.

    No other request has that node, so the reply takes up room and is never hit.
    """
    paths = stream.paths
    unseen_tokens = stream.numbers("unseen_tokens")
    requests = np.flatnonzero(unseen_tokens)
    prompt_nodes = paths.ends[requests]
    ends = paths.ends.copy()
    ends[requests] = len(paths.parents) + np.arange(len(requests))
    return replace(
        paths,
        parents=np.append(paths.parents, prompt_nodes),
        tokens=np.append(paths.tokens, paths.tokens[prompt_nodes] + unseen_tokens[requests]),
        ends=ends,
    )
