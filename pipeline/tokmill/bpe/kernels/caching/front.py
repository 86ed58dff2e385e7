"""The front of the cache is a small table of short chunks, probed eight chunks at a time.

A chunk is its own key, and has just one entry that it can be in. So a probe has no branch, and
the CPU runs many ahead of their reads from memory.
"""

import numpy as np

from tokmill.base.array_types import I64, U32
from tokmill.bpe.kernels.caching.cache import TextSpans, copy_ids, span_size
from tokmill.jit.arrays import Bundle, Text, line_aligned_zeros
from tokmill.jit.bit_lists import list_bits
from tokmill.jit.hashing import MIXER, mix, slot_of
from tokmill.jit.intrinsics import WORD_LANES, highest_bit, shift_down, store_word
from tokmill.jit.kernel import inlined, kernel
from tokmill.jit.words import (
    copy_four,
    first_bytes,
    lanes_below,
    load_pairs,
    load_words,
    store_words,
    text_pairs,
)

# An entry is 32 bytes: 15 of text, 4 bits each for its size and its count, and 4 ids.
KEY_BYTES = 15
ENTRY_TOKENS = 4
ENTRY_SIZE = 8  # in the table's 32-bit words
_IDS = 4  # the word of an entry at which its ids start
_SIZE_SHIFT = 56
_COUNT_SHIFT = 60

_GROUP = 256  # chunks whose keys are made before any is looked up


class Front(Bundle):
    # The entries, and after them the ids of a batch's other chunks: one index reaches either.
    table: U32
    entries_end: int
    keys: I64  # for a group: the low words, and then the high ones


def new_front(table: U32, entries: int) -> Front:
    """Make a front in a table of zeros. `entries` is a power of two."""
    keys = line_aligned_zeros(2 * _GROUP, np.int64)
    return Front(table, entries_end=entries * ENTRY_SIZE, keys=keys)


@inlined
def _make_keys(front: Front, text: Text, bounds: I64, chunks: int, sources: I64) -> None:
    shift = 64 - highest_bit(front.entries_end)
    for at in range(0, chunks, WORD_LANES):
        if bounds[at + WORD_LANES - 1] + KEY_BYTES < len(text):
            low, high = load_pairs(text, bounds, at)
        else:
            low, high = text_pairs(text, bounds, at)
        sizes = load_words(bounds, at + 1) - load_words(bounds, at)
        low, high = first_bytes(low, sizes), first_bytes(high, sizes - 8) | sizes << _SIZE_SHIFT
        store_words(front.keys, at, low)
        store_words(front.keys, _GROUP + at, high)
        store_words(sources, at, (low ^ high) * MIXER >> shift & -ENTRY_SIZE)


@kernel
def probe(
    front: Front, text: Text, bounds: I64, chunks: int, counts: I64, sources: I64, lacking: I64
) -> int:
    """Set the count of each chunk that is here, and its source: where in the table its ids are.

    Lists the others in `lacking`, and returns their number. Overwrites WORD_LANES more bounds.
    """
    for past in range(1, WORD_LANES + 1):
        bounds[chunks + past] = bounds[chunks]
    listed = 0
    for first in range(0, chunks, _GROUP):
        group = min(_GROUP, chunks - first)
        _make_keys(front, text, bounds[first:], group, sources[first:])
        for word in range(0, group, 64):
            found, size = 0, min(64, group - word)
            for lane in range(0, size, WORD_LANES):
                key, at = word + lane, first + word + lane
                low, high = load_pairs(front.table, sources, at)
                high_difference = (high ^ load_words(front.keys, _GROUP + key)) << 64 - _COUNT_SHIFT
                is_same = lanes_below(low ^ load_words(front.keys, key) | high_difference, 1)
                sizes = load_words(bounds, at + 1) - load_words(bounds, at)
                found |= (is_same & lanes_below(sizes, KEY_BYTES + 1)) << lane
                store_words(counts, at, high >> _COUNT_SHIFT)
            listed = list_bits(~found & shift_down(-1, 64 - size), first + word, lacking, listed)
    return listed


@inlined
def other_source(front: Front, place: int) -> int:
    """The source of a chunk whose ids are at this place after the entries."""
    return front.entries_end + place - _IDS


@kernel
def write_ids(front: Front, chunks: int, counts: I64, sources: I64, out: U32) -> int:
    """Returns their number. Writes up to SPARE_IDS values more."""
    ids, written = front.table[_IDS:], 0
    for chunk in range(chunks):
        count = counts[chunk]
        copy_ids(ids, sources[chunk], out, written, count)
        written += count
    return written


@kernel
def promote(front: Front, chunks: TextSpans, size: int) -> None:
    """Give each of these chunks its entry, if it fits one."""
    for span in range(size):
        own_size, count = span_size(chunks, span), chunks.counts[span]
        if (own_size <= KEY_BYTES) & (count <= ENTRY_TOKENS):
            low, high = chunks.lows[span], chunks.highs[span] | own_size << _SIZE_SHIFT
            entry = slot_of(mix(low ^ high), front.entries_end) & -ENTRY_SIZE
            store_word(front.table, entry, low)
            store_word(front.table, entry + 2, high | count << _COUNT_SHIFT)
            copy_four(chunks.ids, chunks.places[span], front.table, entry + _IDS)
