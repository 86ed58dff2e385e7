"""What vLLM or SGLang would serve of a stream, by capacity."""

from dataclasses import replace
from typing import Any

import numpy as np

from tokmill.base.array_types import I64
from tokmill.serving.caches.outline import Paths
from tokmill.serving.caches.sglang import SglangCache
from tokmill.serving.caches.sized import SizedCache
from tokmill.serving.caches.vllm import VllmCache
from tokmill.tasks.cache import BLOCK_SIZES, CacheOptions
from tokmill.tasks.cache.stream import Stream

_CACHES: dict[str, type[SizedCache]] = {"vllm": VllmCache, "sglang": SglangCache}
_PERCENTS = (90, 99)
_SMALLEST = 1024  # on the curve
_LISTED = 6  # capacities, if none is given


def replay(stream: Stream, options: CacheOptions) -> tuple[I64, I64, dict[str, Any]]:
    """Each request's cached tokens at the first capacity and with no limit, and the figures."""
    block_size = options.block_size or BLOCK_SIZES[options.policy]
    cache = _CACHES[options.policy](_with_unseen_replies(stream), block_size)
    first, unlimited = next(iter(options.capacity), None), cache.cached_tokens(None)
    whole, ceiling = int(stream.tokens.sum()), int(unlimited.sum())

    def at(capacity: int) -> dict[str, Any]:
        cached = cache.total(capacity)
        rate = cached / whole if whole else None
        return {"capacity": capacity, "cached_tokens": cached, "hit_rate": rate}

    powers = [_SMALLEST]
    while cache.total(powers[-1]) < ceiling:
        powers.append(2 * powers[-1])
    curve = list(map(at, sorted({*powers, *(power * 3 // 2 for power in powers[:-1])})))
    enough = {f"{n}%": cache.capacity_for(-(-ceiling * n // 100)) for n in _PERCENTS}
    figures = {
        "block_size": block_size,
        "capacity": first,
        "capacities": list(map(at, options.capacity or powers[-_LISTED:])),
        "unlimited_cached_tokens": ceiling,
        "capacity_for": enough,
        "curve": curve,
        "longest_request": int(stream.paths.tokens[stream.paths.ends].max(initial=0)),
    }
    return cache.cached_tokens(first), unlimited, figures


def _with_unseen_replies(stream: Stream) -> Paths:
    """A trace has only the length of a reply. It takes up room, and is never hit."""
    paths, unseen = stream.paths, stream.numbers("unseen_tokens")
    requests, ends = np.flatnonzero(unseen), paths.ends.copy()
    ends[requests] = len(paths.parents) + np.arange(len(requests))
    above = paths.ends[requests]
    return replace(
        paths,
        parents=np.append(paths.parents, above),
        tokens=np.append(paths.tokens, paths.tokens[above] + unseen[requests]),
        ends=ends,
    )
