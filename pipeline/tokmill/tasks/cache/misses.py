"""Why each token that is not served misses. The causes add up to the uncached tokens."""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.tasks.cache.breakers import Breakers
from tokmill.tasks.cache.stream import Stream


def by_cause(
    stream: Stream, cached: I64, breakers: Breakers, own: dict[str, I64]
) -> dict[str, int]:
    """`own` has the most that each of the policy's causes explains. The first to apply counts."""
    new = stream.tokens - stream.reusable - breakers.lost_after
    left, totals = stream.tokens - cached, {}
    for cause, most in {"broken": breakers.lost, "new": new, **own, "rounded": left}.items():
        tokens = np.clip(most, 0, left)
        left, totals[cause] = left - tokens, int(tokens.sum())
    return totals


def of_provider(stream: Stream, expired: I64, by_blocks: np.ndarray) -> dict[str, I64]:
    shared = stream.paths.tokens[stream.shared_with_prompts()]
    return {
        "expired": expired,
        "reply": stream.reusable - shared,
        "no_cache": stream.tokens * ~(by_blocks | (stream.numbers("life") > 0)),
        "too_short": stream.tokens * (shared < stream.numbers("shortest")),
        "no_breakpoint": stream.tokens * by_blocks,
    }
