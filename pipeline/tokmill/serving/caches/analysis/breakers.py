"""This module groups the breaks that have one cause, and ranks the groups by what they lose."""

from typing import NamedTuple

import numpy as np
from msgspec import UNSET

from tokmill.base.array_types import I64
from tokmill.bpe.encoding import Encoding
from tokmill.prompts.renderer import NO_MESSAGE
from tokmill.serving.caches.analysis.breaks import CAUSES_BY_CODE, Breaks
from tokmill.serving.caches.analysis.excerpts import excerpt_of, looks_like
from tokmill.serving.caches.analysis.figures import Breaker, SpanPart
from tokmill.serving.caches.analysis.prompt_rates import total_dollars
from tokmill.serving.caches.analysis.spans import PART_CODES, PARTS_BY_CODE
from tokmill.serving.caches.analysis.stream import Stream

_MOST_LISTED = 20

# These parts mostly come from a template. Breaks in them have one cause only if they are about
# equally far into the part: each within so many ids of the next.
_TEMPLATED_PARTS = [PART_CODES[SpanPart.PROMPT], PART_CODES[SpanPart.SYSTEM]]
_NEAR_IDS = 16


class BreakCosts(NamedTuple):
    """These arrays say what each request's break costs, in the price list's units."""

    amounts: I64  # 0 if the request has no price
    is_priced: np.ndarray


def largest_breakers(
    stream: Stream,
    breaks: Breaks,
    costs: BreakCosts | None,
    encoding: Encoding,
    *,
    with_excerpts: bool,
) -> list[Breaker]:
    """Return the breakers that cost the most, or if they have no costs, that lose most tokens."""

    def loss_of(requests: I64) -> tuple[int, int]:
        cost = costs.amounts[requests].sum() if costs else 0
        return cost, breaks.lost[requests].sum()

    groups = sorted(_groups_by_cause(breaks), key=loss_of, reverse=True)
    breakers = [_breaker(group, stream, breaks, costs, encoding) for group in groups[:_MOST_LISTED]]
    if not with_excerpts:
        for breaker in breakers:
            breaker.excerpt = UNSET
    return breakers


def _groups_by_cause(breaks: Breaks) -> list[I64]:
    """Return the requests of each breaker, in the order of how far into its span each break is."""
    requests = np.flatnonzero(breaks.lost)
    if len(requests) == 0:
        return []
    requests = requests[np.lexsort((breaks.offsets_in_span[requests], breaks.causes[requests]))]

    # These compare each request but the first with the one before it.
    has_other_cause = np.diff(breaks.causes[requests]) != 0
    is_far = np.diff(breaks.offsets_in_span[requests]) > _NEAR_IDS
    is_templated = np.isin(breaks.parts[requests[1:]], _TEMPLATED_PARTS)
    group_starts = np.flatnonzero(has_other_cause | (is_templated & is_far)) + 1
    return np.split(requests, group_starts)


def _breaker(
    requests: I64, stream: Stream, breaks: Breaks, costs: BreakCosts | None, encoding: Encoding
) -> Breaker:
    lost = breaks.lost[requests]
    lost_usd = None
    if costs and costs.is_priced[requests].any():
        lost_usd = total_dollars(costs.amounts[requests])

    example = _weighted_median(requests, lost)
    earlier = int(breaks.earlier[example])
    message = int(breaks.messages[example])
    excerpt = excerpt_of(stream, example, earlier, int(breaks.gaps[example]), encoding)
    return Breaker(
        cause=CAUSES_BY_CODE[breaks.causes[example]],
        part=PARTS_BY_CODE[breaks.parts[example]],
        message=None if message == NO_MESSAGE else message,
        token=int(stream.reusable[example]),
        looks_like=looks_like(excerpt),
        requests=len(requests),
        lost_tokens=int(lost.sum()),
        lost_before_tokens=int((lost - breaks.lost_after[requests]).sum()),
        lost_usd=lost_usd,
        example=stream.input_row(example),
        earlier_example=stream.input_row(earlier),
        excerpt=excerpt,
    )


def _weighted_median(requests: I64, weights: I64) -> int:
    running_weights = np.cumsum(weights)
    return int(requests[np.searchsorted(running_weights, running_weights[-1] / 2)])
