"""A word that is new to the cache often comes several times in one batch. It is merged once."""

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.bpe.kernels.caching.cache import Spans, is_same_span
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.hashing import slot_of
from tokmill.jit.kernel import kernel

_SLOTS = 2048


class Repeats(Bundle):
    latest: I32  # by hash: a span. One of an earlier batch just fails to be the same
    pairs: I32  # each repeat, and then the span that it repeats


def new_repeats(most: int) -> Repeats:
    return Repeats(np.zeros(_SLOTS, np.int32), np.empty(2 * most, np.int32))


@kernel
def set_repeats_aside(repeats: Repeats, text: Text, spans: Spans, chosen: I64) -> int:
    """Move the distinct ones of `chosen` to its start, and return their number.

    `chosen` rises, and has every span that is the same as one in it.
    """
    distinct = 0
    for index in range(len(chosen)):
        span, hashed = chosen[index], spans.hashes[chosen[index]]
        slot, pair = slot_of(hashed, _SLOTS), 2 * (index - distinct)
        other = repeats.latest[slot]
        may_be_same = (other < span) & (spans.hashes[other] == hashed)
        if may_be_same and is_same_span(text, spans, span, other):
            repeats.pairs[pair], repeats.pairs[pair + 1] = span, other
        else:
            repeats.latest[slot] = chosen[distinct] = span
            distinct += 1
    return distinct


@kernel
def fill_in_repeats(repeats: Repeats, spans: Spans, size: int) -> None:
    """Each shares the ids of the span that it repeats."""
    for pair in range(0, 2 * size, 2):
        span, other = repeats.pairs[pair], repeats.pairs[pair + 1]
        spans.counts[span], spans.places[span] = spans.counts[other], spans.places[other]
