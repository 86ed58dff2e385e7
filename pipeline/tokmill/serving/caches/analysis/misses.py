"""This module says why each uncached token misses. The causes add up to the uncached tokens."""

from collections.abc import Mapping

import numpy as np

from tokmill.base.array_types import I64
from tokmill.serving.caches.analysis.breaks import Breaks
from tokmill.serving.caches.analysis.figures import MissCause
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.serving.caches.outline import ROOT, shares_of

# For each cause, this has the most tokens of each request that the cause could explain.
PossibleMisses = Mapping[MissCause, I64]


def misses_by_cause(
    stream: Stream, cached_tokens: I64, breaks: Breaks, of_policy: PossibleMisses
) -> dict[MissCause, int]:
    """Count the uncached tokens by cause. A token counts for the first cause that fits."""
    unexplained = stream.tokens - cached_tokens
    possible_misses = {
        MissCause.BROKEN: breaks.lost,
        MissCause.NEW: stream.tokens - stream.reusable - breaks.lost_after,
        **of_policy,
        MissCause.ROUNDED: stream.tokens,  # It takes all that is left.
    }
    totals = {}
    for cause, most_tokens in possible_misses.items():
        explained = np.clip(most_tokens, 0, unexplained)
        totals[cause] = int(explained.sum())
        unexplained -= explained
    return totals


def possible_misses_at_provider(
    stream: Stream, expired_tokens: I64, needs_breakpoints: np.ndarray
) -> PossibleMisses:
    """Return the causes that only a hosted cache has."""
    shared_tokens = _tokens_shared_with_prompts(stream)
    has_cache = needs_breakpoints | (stream.numbers("life") > 0)
    is_too_short = shared_tokens < stream.numbers("shortest")
    return {
        MissCause.EXPIRED: expired_tokens,
        MissCause.REPLY: stream.reusable - shared_tokens,
        MissCause.NO_CACHE: np.where(has_cache, 0, stream.tokens),
        MissCause.TOO_SHORT: np.where(is_too_short, stream.tokens, 0),
        MissCause.NO_BREAKPOINT: np.where(needs_breakpoints, stream.tokens, 0),
    }


def _tokens_shared_with_prompts(stream: Stream) -> I64:
    """Return each request's longest prefix that an earlier prompt has, without its reply."""
    shares = shares_of(stream.paths.parents, stream.paths.prompts)
    return stream.paths.tokens[shares.of_deepest(shares.nodes, default=ROOT)]
