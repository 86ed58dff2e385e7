"""A word that is new to the cache often comes several times in one batch. It is merged once."""

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.bpe.kernels.caching.cache import TextSpans, is_same_span
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.hashing import slot_of
from tokmill.jit.kernel import kernel

_SLOTS = 2048


class NewWords(Bundle):
    latest: I32  # by hash: a span. One left by an earlier batch just compares unequal
    duplicates: I32  # each duplicate span, and then the span that it is the same as


def empty_new_words(most_spans: int) -> NewWords:
    return NewWords(
        latest=np.zeros(_SLOTS, np.int32), duplicates=np.empty(2 * most_spans, np.int32)
    )


@kernel
def deduplicate_new_words(words: NewWords, text: Text, spans: TextSpans, chosen: I64) -> int:
    """Move the distinct ones of `chosen` to its start, and return their number.

    `chosen` rises, and has every span that is the same as one in it.
    """
    distinct = 0
    for index in range(len(chosen)):
        span, hashed = chosen[index], spans.hashes[chosen[index]]
        slot, pair = slot_of(hashed, _SLOTS), 2 * (index - distinct)
        other = words.latest[slot]
        may_be_same = (other < span) & (spans.hashes[other] == hashed)
        if may_be_same and is_same_span(text, spans, span, other):
            words.duplicates[pair], words.duplicates[pair + 1] = span, other
        else:
            words.latest[slot] = chosen[distinct] = span
            distinct += 1
    return distinct


@kernel
def share_new_word_ids(words: NewWords, spans: TextSpans, size: int) -> None:
    """Give each of the `size` duplicates the ids of the span that it is the same as."""
    for pair in range(0, 2 * size, 2):
        span, other = words.duplicates[pair], words.duplicates[pair + 1]
        spans.counts[span], spans.places[span] = spans.counts[other], spans.places[other]
