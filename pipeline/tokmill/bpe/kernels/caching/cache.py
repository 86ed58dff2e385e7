"""The cache maps bytes to tokens. It has a fixed size, and serves one thread at a time.

Records are packed into a log that is a ring, and found through an index. Before a segment of the
log is written again, the index is swept of the records that were there.
"""

import numpy as np

from tokmill.base.array_types import I64, U32
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.hashing import mix, slot_of, word_until
from tokmill.jit.intrinsics import (
    LANES,
    copy,
    lanes_within,
    load_word,
    prefetch,
    shift_down,
    store_word,
    text_words,
    trailing_zeros,
)
from tokmill.jit.kernel import inlined, kernel
from tokmill.jit.words import copy_four

# The same bytes can give different tokens as a chunk, which is split first, and as a fragment,
# which is not. A piece is a chunk that splits into itself. A window keeps symbols, not ids.
CHUNK, FRAGMENT, WINDOW = range(3)

# Ids are copied four at a time, so an array of them needs this many places to spare.
SPARE_IDS = 4

# A record is its count and its *label*, which is its size and kind; its text; and its tokens.
LONGEST_RECORD = 1024
RECORD_ROOM = 2 * LONGEST_RECORD
_COUNT_SHIFT = 16
_KIND_BITS = 2
_STEP = 16  # text is hashed and compared this many bytes at a time

# A slot of the index has a few bits of a hash, its tag, above a place in the log. Place 0 is an
# empty record, and an empty slot is 0. A bucket of slots is one CPU cache line.
_PLACE_BITS = 23
_TAGS = 0x1FF
_PLACES = 1 << _PLACE_BITS
_SEGMENTS = 8


class TokenCache(Bundle):
    index: U32
    log: U32
    cursor: I64  # where the next record goes, and where the swept part of the log ends
    masks: I64  # at 2 * size: two words that keep the first `size` bytes, up to _STEP


class TextSpans(Bundle):
    """These stretches of text are looked up together. Each array has a value for each."""

    starts: I64
    labels: I64
    lows: I64  # with `highs`, its first _STEP bytes, padded with zeros: most often all of it
    highs: I64
    hashes: I64
    counts: I64
    places: I64  # in `ids`
    ids: U32


def new_cache(index: U32, log: U32) -> TokenCache:
    """Make a cache in two arrays of zeros.

    The index has a power of two of slots, from 32 up. The log has at most 2**23 words.
    """
    first_place = 1  # place 0 is the empty record
    swept_end = len(log) - RECORD_ROOM  # no slot points into a new log, so all of it is swept
    masks = b"".join((b"\xff" * size).ljust(_STEP, b"\0") for size in range(_STEP + 1))
    return TokenCache(
        index=index,
        log=log,
        cursor=np.array([first_place, swept_end]),
        masks=np.frombuffer(masks, np.int64),
    )


def new_spans(most_spans: int, ids: U32) -> TextSpans:
    starts, labels, lows, highs, hashes, counts, places = np.empty((7, most_spans), np.int64)
    return TextSpans(starts, labels, lows, highs, hashes, counts, places, ids)


@inlined
def span_size(spans: TextSpans, span: int) -> int:
    return int(spans.labels[span] >> _KIND_BITS)


@inlined
def span_kind(spans: TextSpans, span: int) -> int:
    return int(spans.labels[span] & ~(-1 << _KIND_BITS))


@inlined
def copy_ids(source: U32, at: int, target: U32, to: int, count: int) -> None:
    """Copies up to SPARE_IDS more than `count`."""
    copy_four(source, at, target, to)
    if count > 4:
        copy_four(source, at + 4, target, to + 4)
        if count > 8:
            copy(source[at : at + count], target[to:])


@inlined
def _first_bytes(cache: TokenCache, low: int, high: int, size: int) -> tuple[int, int]:
    row = 2 * min(size, _STEP)
    return low & cache.masks[row], high & cache.masks[row + 1]


@inlined
def _mixed(hashed: int, low: int, high: int) -> int:
    hashed = mix(hashed ^ low)
    return mix(hashed ^ shift_down(hashed, 32) ^ high)


@inlined
def _bucket_and_tag(cache: TokenCache, hashed: int) -> tuple[int, int]:
    return slot_of(hashed, len(cache.index)) & -LANES, (hashed >> 32 & _TAGS) << _PLACE_BITS


@inlined
def set_span(
    cache: TokenCache, text: Text, spans: TextSpans, span: int, start: int, end: int, kind: int
) -> None:
    """For a text of up to LONGEST_RECORD bytes."""
    (low, high), label = text_words(text, start), end - start << _KIND_BITS | kind
    low, high = _first_bytes(cache, low, high, end - start)
    spans.starts[span], spans.labels[span] = start, label
    spans.lows[span], spans.highs[span] = low, high
    hashed = _mixed(label << 48, low, high)
    while start + _STEP < end:
        start += _STEP
        low, high = text_words(text, start)
        low, high = _first_bytes(cache, low, high, end - start)
        hashed = _mixed(hashed, low, high)
    spans.hashes[span] = hashed
    prefetch(cache.index, _bucket_and_tag(cache, hashed)[0])


@inlined
def is_same_span(text: Text, spans: TextSpans, one: int, other: int) -> bool:
    difference = spans.lows[one] ^ spans.lows[other] | spans.highs[one] ^ spans.highs[other]
    difference |= spans.labels[one] ^ spans.labels[other]
    first, second, size, at = spans.starts[one], spans.starts[other], span_size(spans, one), _STEP
    while at < size and difference == 0:
        difference = word_until(text, first + at, first + size)
        difference ^= word_until(text, second + at, second + size)
        at += 8
    return bool(difference == 0)


@inlined
def _find_record(cache: TokenCache, hashed: int) -> int:
    """The place of the only record that can have this hash."""
    bucket, tag = _bucket_and_tag(cache, hashed)
    tagged = lanes_within(cache.index, bucket, tag, _PLACES)
    slot = cache.index[bucket + trailing_zeros(tagged) % LANES]
    return int(slot - tag if tagged else 0)


@inlined
def _first_token(place: int, size: int) -> int:
    return place + 1 + (size + 3 >> 2)


@inlined
def _is_record_of(cache: TokenCache, place: int, text: Text, spans: TextSpans, span: int) -> bool:
    log, size, done = cache.log, span_size(spans, span), 0
    difference = log[place] & ~(-1 << _COUNT_SHIFT) ^ spans.labels[span]
    low, high = spans.lows[span], spans.highs[span]
    while True:
        at = place + 1 + done // 4
        low, high = low ^ load_word(log, at), high ^ load_word(log, at + 2)
        low, high = _first_bytes(cache, low, high, size - done)
        difference, done = difference | low | high, done + _STEP
        if done >= size:
            return bool(difference == 0)
        low, high = text_words(text, spans.starts[span] + done)


@kernel
def recall(cache: TokenCache, text: Text, spans: TextSpans, size: int, missed: I64) -> int:
    """Fill in the counts, places and ids. Lists the missed spans, and returns their number.

    A missed span gets a place with room for an id to each byte, and SPARE_IDS more.
    """
    for span in range(size):
        spans.places[span] = record = _find_record(cache, spans.hashes[span])
        prefetch(cache.log, record)
        prefetch(cache.log, record + 7)
    used = misses = 0
    for span in range(size):
        record, own_size = spans.places[span], span_size(spans, span)
        is_missed = not _is_record_of(cache, record, text, spans, span)
        count = cache.log[record] >> _COUNT_SHIFT & is_missed - 1
        copy_ids(cache.log, _first_token(record, own_size), spans.ids, used, count)
        spans.counts[span], spans.places[span], missed[misses] = count, used, span
        used, misses = used + count + (own_size + SPARE_IDS) * is_missed, misses + is_missed
    return misses


@kernel
def _sweep_next_segment(cache: TokenCache) -> None:
    size, start = len(cache.log) - RECORD_ROOM, cache.cursor[1]
    if start >= size:
        cache.cursor[0] = start = 1
    end = cache.cursor[1] = min(size, start + size // _SEGMENTS + RECORD_ROOM)
    # A record may run past the end of its segment, as far as the room that is swept here too.
    for slot in range(len(cache.index)):
        entry = cache.index[slot]
        cache.index[slot] = 0 if start <= entry & _PLACES - 1 < end + RECORD_ROOM else entry


@inlined
def _add_record(cache: TokenCache, text: Text, spans: TextSpans, span: int) -> None:
    while cache.cursor[0] >= cache.cursor[1]:
        _sweep_next_segment(cache)
    log, place = cache.log, cache.cursor[0]
    bucket, tag = _bucket_and_tag(cache, spans.hashes[span])
    # The slot with this tag, as `_find_record` sees only one; or else an empty one; or else any.
    slots = lanes_within(cache.index, bucket, tag, _PLACES)
    slots = slots or lanes_within(cache.index, bucket, 0, 1) or 1 << place % LANES
    cache.index[bucket + trailing_zeros(slots)] = tag | place

    size, count, done = span_size(spans, span), spans.counts[span], 0
    log[place] = count << _COUNT_SHIFT | spans.labels[span]
    while done < size:
        low, high = text_words(text, spans.starts[span] + done)
        store_word(log, place + 1 + done // 4, low)
        store_word(log, place + 3 + done // 4, high)
        done += _STEP
    copy_ids(spans.ids, spans.places[span], log, _first_token(place, size), count)
    cache.cursor[0] = _first_token(place, size) + count


@kernel
def remember(cache: TokenCache, text: Text, spans: TextSpans, chosen: I64) -> None:
    """Keep these spans, whose counts and ids have been filled in."""
    for index in range(len(chosen)):
        _add_record(cache, text, spans, chosen[index])
