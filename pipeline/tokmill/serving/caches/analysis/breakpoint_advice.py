"""This module finds what Anthropic's cache would save if breakpoints stood where they are needed.

A *reader* is a request that shares a prefix with an earlier prompt which is still alive. It gets a
breakpoint at the end of the last block that they share. So does that earlier request, its *writer*.
"""

import collections

import numpy as np

from tokmill.base.array_types import I64
from tokmill.serving.caches.analysis.figures import BreakpointAdvice, SpanPart
from tokmill.serving.caches.analysis.prompt_rates import PromptRates, total_dollars
from tokmill.serving.caches.analysis.provider_hits import StreamBreakpoints, at_breakpoints
from tokmill.serving.caches.analysis.spans import PARTS_BY_CODE
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.serving.caches.outline import Shares, shares_of
from tokmill.serving.caches.providers import HOUR, MOST_WRITES, AnthropicRules

_LIVES_BY_TTL = {"5m": AnthropicRules.USUAL_LIFE, "1h": HOUR}


def breakpoint_advice(stream: Stream, rates: PromptRates) -> list[BreakpointAdvice]:
    """Return the outcome of well-placed breakpoints, for each TTL that Anthropic offers."""
    shares = shares_of(stream.paths.parents, stream.paths.prompts)
    return [_advice_for(ttl, stream, shares, rates) for ttl in _LIVES_BY_TTL]


def _advice_for(ttl: str, stream: Stream, shares: Shares, rates: PromptRates) -> BreakpointAdvice:
    life = _LIVES_BY_TTL[ttl]
    writers, shared_depths = _longest_live_prefixes(stream, shares, life)
    last_whole_block, next_block = stream.spans_around(shared_depths, ignored=SpanPart.SETTINGS)
    # A prompt that is not made of blocks could be cut anywhere.
    has_blocks = (last_whole_block.ends > 0) | (next_block.ends > 0)
    read_depths = np.where(has_blocks, last_whole_block.ends, shared_depths)

    tokens = at_breakpoints(stream, stream.times, _breakpoints(writers, read_depths, life))
    costs = rates.costs(tokens)
    return BreakpointAdvice(
        ttl=ttl,
        cached_tokens=int(tokens.read.sum()),
        cache_write_tokens=int(tokens.written.sum()),
        prompt_cost_usd=total_dollars(costs),
        saved_usd=total_dollars(rates.without_cache - costs),
        read_after=_totals_by_part(tokens.read, last_whole_block.parts),
    )


def _longest_live_prefixes(stream: Stream, shares: Shares, life: int) -> tuple[I64, I64]:
    """Return each request's writer, and the depth that they share. Both are 0 if it has none."""
    owners = shares.requests()
    ages = stream.times[owners] - stream.times[shares.earlier]
    live_shares = np.flatnonzero(ages < life)
    # A request's shares go from the root down, so its last live one is the deepest.
    is_last_of_request = np.diff(owners[live_shares], append=len(stream)) > 0
    deepest_shares = live_shares[is_last_of_request]
    readers = owners[deepest_shares]

    writers = np.zeros(len(stream), np.int64)
    writers[readers] = shares.earlier[deepest_shares]
    depths = np.zeros(len(stream), np.int64)
    depths[readers] = stream.outline.depths[shares.nodes[deepest_shares]]
    return writers, depths


def _breakpoints(writers: I64, read_depths: I64, life: int) -> StreamBreakpoints:
    """Give each reader and its writer a breakpoint, as far as MOST_WRITES allows.

    A request with too many keeps the one that it reads at, and then the deepest.
    """
    readers = np.flatnonzero(read_depths)
    of_readers = np.stack([readers, read_depths[readers]])
    of_writers = np.stack([writers[readers], read_depths[readers]])
    requests, depths = np.unique(np.hstack([of_readers, of_writers]), axis=1)

    # The last key of `lexsort` decides first. So this only reorders each request's breakpoints.
    is_only_for_others = depths != read_depths[requests]
    by_priority = np.lexsort((-depths, is_only_for_others, requests))
    ranks_in_request = np.arange(len(requests)) - np.searchsorted(requests, requests)
    is_kept = np.zeros(len(requests), bool)
    is_kept[by_priority] = ranks_in_request < MOST_WRITES

    zeros = np.zeros(np.count_nonzero(is_kept), np.int64)
    return StreamBreakpoints(
        requests[is_kept], depths[is_kept], positions=zeros, reaches=zeros, lives=zeros + life
    )


def _totals_by_part(tokens: I64, part_codes: I64) -> dict[SpanPart, int]:
    """Add up the tokens of each part that has any, and put the largest total first."""
    totals: collections.Counter[SpanPart] = collections.Counter()
    for code in np.unique(part_codes[tokens > 0]).tolist():
        totals[PARTS_BY_CODE[code]] = int(tokens[part_codes == code].sum())
    return dict(totals.most_common())
