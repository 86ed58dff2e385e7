"""What a provider would serve of a stream, as it was sent and with well-placed breakpoints."""

import collections
from typing import Any

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.serving import id_lists
from tokmill.serving.caches import hosted
from tokmill.serving.caches.hosted import Breakpoints, CacheTokens
from tokmill.serving.caches.outline import outline_of, shares_of
from tokmill.serving.caches.providers import HOUR, MOST_WRITES, OPENAI_PREFIX_STEP, AnthropicRules
from tokmill.tasks.cache.costs import Rates, dollars
from tokmill.tasks.cache.reading.requests import PARTS
from tokmill.tasks.cache.stream import Stream

_ADVISED_LIVES = {"5m": AnthropicRules.USUAL_LIFE, "1h": HOUR}


def as_sent(stream: Stream, times: I64, *, has_long_writes: bool) -> CacheTokens:
    """A request has either breakpoints or a life for all of its prefixes."""
    values, offsets = id_lists.flattened(stream.column("breakpoints"))
    depths, *rest = columns.to_numpy(values).reshape(-1, 4).T.copy()
    requests = np.repeat(np.arange(len(stream)), np.diff(offsets) // 4)
    served = _at_breakpoints(stream, times, requests, depths, *rest)
    lives = stream.numbers("life")
    live = np.minimum(hosted.live_prefixes(stream.paths, times, lives), stream.reusable)
    is_hit = (lives > 0) & (live >= stream.numbers("shortest"))
    read = np.where(is_hit, live // OPENAI_PREFIX_STEP * OPENAI_PREFIX_STEP, served.read)
    return CacheTokens(read, served.written, served.written_long * has_long_writes)


def caches_by_blocks(stream: Stream, policy: str) -> np.ndarray:
    """By request, whether its entries can only end where a block of content does."""
    _, offsets = id_lists.flattened(stream.column("breakpoints"))
    return np.asarray((np.diff(offsets) > 0) | (policy == "anthropic"))


def advice(stream: Stream, rates: Rates) -> list[dict[str, Any]]:
    """For each life, what breakpoints would save that stand where later requests need them.

    A request reads at the end of the last block that it shares with a prompt that is still alive.
    It gets a breakpoint there, and so does the request that had that prefix before it.
    """
    shares = shares_of(stream.paths.parents, stream.paths.prompts)
    readers, figures = shares.requests(), []
    for name, life in _ADVISED_LIVES.items():
        live = np.flatnonzero(stream.times[readers] - stream.times[shares.earlier] < life)
        deepest = live[np.diff(readers[live], append=len(stream)) > 0]
        writers, depths = np.zeros((2, len(stream)), np.int64)
        writers[readers[deepest]] = shares.earlier[deepest]
        depths[readers[deepest]] = stream.outline.depths[shares.nodes[deepest]]
        whole, cut = stream.spans_around(depths, but="settings")
        # A prompt that is not made of blocks could be cut anywhere.
        depths, parts = np.where(whole.ends + cut.ends > 0, whole.ends, depths), whole.parts
        requests, marked = _at_most_four(writers, depths)
        zeros = np.zeros_like(requests)
        served = _at_breakpoints(stream, stream.times, requests, marked, zeros, zeros, zeros + life)
        after = collections.Counter[str]()
        for code in np.unique(parts[served.read > 0]).tolist():
            after[PARTS[code]] = int(served.read[parts == code].sum())
        cost = rates.costs(served)
        figures.append(
            {
                "ttl": name,
                "cached_tokens": int(served.read.sum()),
                "cache_write_tokens": int(served.written.sum()),
                "prompt_cost_usd": dollars(cost),
                "saved_usd": dollars(rates.without_cache - cost),
                "read_after": dict(after.most_common()),
            }
        )
    return figures


def _at_most_four(writers: I64, depths: I64) -> tuple[I64, I64]:
    """The requests and depths of all breakpoints: each one's own, and then the deepest."""
    readers = np.flatnonzero(depths)
    points = np.stack([np.append(readers, writers[readers]), np.tile(depths[readers], 2)])
    requests, marked = np.unique(points, axis=1)
    order = np.lexsort((-marked, marked != depths[requests], requests))
    is_kept = np.zeros(len(order), bool)
    is_kept[order] = np.arange(len(order)) - np.searchsorted(requests, requests) < MOST_WRITES
    return requests[is_kept], marked[is_kept]


def _at_breakpoints(
    stream: Stream, times: I64, requests: I64, depths: I64, *rest: I64
) -> CacheTokens:
    """`rest` are the positions, reaches and lives."""
    outline, nodes = outline_of(stream.tree, requests, depths)
    offsets = np.searchsorted(requests, np.arange(len(stream) + 1))
    read, written, written_long = hosted.at_breakpoints(
        outline.parents,
        stream.tokens_of(outline),
        Breakpoints(offsets, nodes, *rest),
        times,
        stream.numbers("shortest"),
        HOUR - 1,
    )
    # A prefix that was scaled as another prompt can seem longer than what starts with it.
    read = np.minimum(read, stream.reusable)
    written = np.minimum(written, stream.tokens - read)
    return CacheTokens(read, written, np.minimum(written_long, written))
