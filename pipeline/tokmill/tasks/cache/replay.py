"""This module replays a run's stream by its options, and gathers the metrics and the figures."""

import collections
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.bpe.encoding import Encoding
from tokmill.runner.job import Reduced
from tokmill.serving.caches.analysis import provider_hits
from tokmill.serving.caches.analysis.agreement import agreement_of_hits, agreement_of_hits_and_costs
from tokmill.serving.caches.analysis.breakers import BreakCosts, largest_breakers
from tokmill.serving.caches.analysis.breakpoint_advice import breakpoint_advice
from tokmill.serving.caches.analysis.breaks import (
    CAUSES_BY_CODE,
    Breaks,
    find_breaks,
    with_spoiled_blocks,
)
from tokmill.serving.caches.analysis.capacities import capacity_figures, sized_cache
from tokmill.serving.caches.analysis.figures import Agreement, CapacityFigures, MissCause
from tokmill.serving.caches.analysis.misses import (
    PossibleMisses,
    misses_by_cause,
    possible_misses_at_provider,
)
from tokmill.serving.caches.analysis.prompt_rates import PromptRates
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.serving.caches.hosted import CacheTokens
from tokmill.tasks.cache import DEFAULT_BLOCK_SIZES, CacheOptions
from tokmill.tasks.cache.summary import HostedFigures, ReplayFigures
from tokmill.traffic.billing.money import MONEY


class _PolicyOutcome(NamedTuple):
    """This is the part of a replay that differs between self-hosted and hosted caches."""

    cached_tokens: I64
    breaks: Breaks
    break_costs: BreakCosts | None
    possible_misses: PossibleMisses
    agreement: Agreement | None
    figures: CapacityFigures | HostedFigures
    metrics: dict[str, pa.Array]


def replay(stream: Stream, options: CacheOptions, encoding: Encoding) -> Reduced:
    """Return the reduced metrics, with `ReplayFigures` and the policy's own figures as one dict."""
    if options.is_hosted:
        outcome = _replay_hosted(stream, options)
    else:
        outcome = _replay_self_hosted(stream, options)
    cached_tokens = outcome.cached_tokens
    breaks = outcome.breaks

    reasons = collections.Counter(stream.column("reason").drop_null().to_pylist())
    figures = ReplayFigures(
        policy=options.policy,
        partitions=len(np.unique(stream.tree.partitions)),
        untimed_requests=int(stream.is_untimed.sum()),
        unordered_requests=int(stream.is_out_of_order.sum()),
        estimate_reasons=dict(reasons.most_common()),
        misses=misses_by_cause(stream, cached_tokens, breaks, outcome.possible_misses),
        breakers=largest_breakers(
            stream, breaks, outcome.break_costs, encoding, with_excerpts=options.excerpts
        ),
        agreement=outcome.agreement,
    )
    cause_codes = stream.by_row(breaks.causes, is_known=breaks.lost > 0)
    metrics = {
        "reusable_tokens": stream.by_row(stream.reusable),
        "cached_tokens": stream.by_row(cached_tokens),
        "uncached_tokens": stream.by_row(stream.tokens - cached_tokens),
        "lost_tokens": stream.by_row(breaks.lost),
        "broken_by": columns.to_arrow_strings(list(CAUSES_BY_CODE)).take(cause_codes),
    }
    all_figures = msgspec.to_builtins(figures) | msgspec.to_builtins(outcome.figures)
    return Reduced(all_figures, metrics | outcome.metrics)


def _replay_self_hosted(stream: Stream, options: CacheOptions) -> _PolicyOutcome:
    block_size = options.block_size or DEFAULT_BLOCK_SIZES[options.policy]
    cache = sized_cache(stream, options.policy, block_size)
    figures = capacity_figures(stream, cache, options.capacity)
    cached_tokens = cache.cached_tokens(figures.capacity)
    evicted_tokens = cache.cached_tokens(None) - cached_tokens
    del cache  # Its arrays are freed before the search for breaks makes its index.
    return _PolicyOutcome(
        cached_tokens=cached_tokens,
        breaks=find_breaks(stream, caches_replies=True),
        break_costs=None,
        possible_misses={MissCause.EVICTED: evicted_tokens},
        agreement=agreement_of_hits(stream, cached_tokens),
        figures=figures,
        metrics={},
    )


def _replay_hosted(stream: Stream, options: CacheOptions) -> _PolicyOutcome:
    is_anthropic = options.policy == "anthropic"
    tokens = provider_hits.as_sent(stream, stream.times, has_long_writes=is_anthropic)
    # If all requests came at the same instant, nothing would expire.
    same_times = np.zeros_like(stream.times)
    without_expiry = provider_hits.as_sent(stream, same_times, has_long_writes=is_anthropic)
    expired_tokens = without_expiry.read - tokens.read

    needs_breakpoints = provider_hits.has_breakpoints(stream) | is_anthropic
    breaks = find_breaks(stream, caches_replies=False)
    breaks = with_spoiled_blocks(breaks, stream, tokens.read, needs_breakpoints)

    rates = PromptRates(stream)
    costs = rates.costs(tokens)
    advice = breakpoint_advice(stream, rates) if is_anthropic else []
    return _PolicyOutcome(
        cached_tokens=tokens.read,
        breaks=breaks,
        break_costs=_break_costs(stream, breaks, tokens, rates),
        possible_misses=possible_misses_at_provider(stream, expired_tokens, needs_breakpoints),
        agreement=agreement_of_hits_and_costs(stream, tokens, rates),
        figures=HostedFigures(breakpoints=advice),
        metrics={
            "cache_write_tokens": stream.by_row(tokens.written),
            "prompt_cost_usd": _as_money(stream.by_row(costs, rates.is_priced)),
            "saved_usd": _as_money(stream.by_row(rates.without_cache - costs, rates.is_priced)),
        },
    )


def _break_costs(
    stream: Stream, breaks: Breaks, tokens: CacheTokens, rates: PromptRates
) -> BreakCosts:
    # A break costs nothing if the prefix would be too short to cache even without it.
    is_long_enough = stream.reusable + breaks.lost_after >= stream.numbers("shortest")
    recoverable_tokens = np.where(is_long_enough, breaks.lost, 0)
    savings = rates.saved_by_reading(recoverable_tokens, tokens)
    return BreakCosts(np.maximum(savings, 0), rates.is_priced)


def _as_money(amounts: pa.Array) -> pa.Array:
    """Take a column of the price list's units for the unscaled values of decimals."""
    return amounts.cast(pa.decimal128(MONEY.precision, 0)).view(MONEY)
