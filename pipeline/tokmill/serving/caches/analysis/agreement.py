"""This module compares the predicted cached tokens with those that a log has."""

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.serving.caches.analysis.figures import OTHER_PROVIDER, Agreement
from tokmill.serving.caches.analysis.prompt_rates import PromptRates, total_dollars
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.serving.caches.hosted import CacheTokens

_TOLERANCE = 0.05  # A close prediction is off by at most this share of the logged tokens.


def agreement_of_hits(stream: Stream, cached_tokens: I64) -> Agreement | None:
    """Compare the cached tokens. Return None if no request has logged them."""
    is_compared = _is_compared(stream)
    if not is_compared.any():
        return None
    return _compare_hits(stream, cached_tokens, is_compared)


def agreement_of_hits_and_costs(
    stream: Stream, tokens: CacheTokens, rates: PromptRates
) -> Agreement | None:
    """Compare the cached tokens, and what the prompts cost with each if they have a price."""
    is_compared = _is_compared(stream)
    if not is_compared.any():
        return None
    agreement = _compare_hits(stream, tokens.read, is_compared)
    if rates.is_priced[is_compared].any():
        logged_tokens = CacheTokens(
            read=stream.numbers("logged_cached_tokens"),
            written=stream.numbers("logged_writes"),
            written_long=stream.numbers("logged_long_writes"),
        )
        agreement.predicted_cost_usd = total_dollars(rates.costs(tokens)[is_compared])
        agreement.logged_cost_usd = total_dollars(rates.costs(logged_tokens)[is_compared])
    return agreement


def _is_compared(stream: Stream) -> np.ndarray:
    """Say for each request whether it has logged cached tokens, from the cache that is replayed."""
    is_compared = columns.present(stream.column("logged_cached_tokens"))
    if is_compared.any():
        reasons = np.array(stream.column("reason").to_pylist(), object)
        is_compared &= reasons != OTHER_PROVIDER
    return is_compared


def _compare_hits(stream: Stream, cached_tokens: I64, is_compared: np.ndarray) -> Agreement:
    predicted = cached_tokens[is_compared]
    logged = stream.numbers("logged_cached_tokens")[is_compared]
    is_predicted_hit = predicted > 0
    is_logged_hit = logged > 0
    is_hit_in_both = is_predicted_hit & is_logged_hit
    is_close = abs(predicted - logged) <= _TOLERANCE * logged
    # If no earlier request has the prefix that was read, then what wrote it is not in the input.
    is_unseen = stream.reusable[is_compared] < (1 - _TOLERANCE) * logged
    return Agreement(
        requests=len(logged),
        predicted_tokens=int(predicted.sum()),
        logged_tokens=int(logged.sum()),
        logged_write_tokens=int(stream.numbers("logged_writes")[is_compared].sum()),
        both_miss=_count(~is_predicted_hit & ~is_logged_hit),
        both_hit=_count(is_hit_in_both),
        equal_hits=_count(is_hit_in_both & (predicted == logged)),
        close_hits=_count(is_hit_in_both & is_close),
        only_predicted=_count(is_predicted_hit & ~is_logged_hit),
        only_logged=_count(is_logged_hit & ~is_predicted_hit),
        unseen_hits=_count(is_unseen & ~is_hit_in_both),
    )


def _count(flags: np.ndarray) -> int:
    return int(flags.sum())
