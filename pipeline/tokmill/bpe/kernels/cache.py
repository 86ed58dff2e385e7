"""A fixed-size cache from bytes to tokens, for one thread at a time.

Short text is its own key, two words, in a table with two entries to a CPU cache line; a new
entry pushes out the less recently used. Longer text, and text with many tokens, goes to a log with
an index, which starts afresh when it is full.
"""

import mmap
from dataclasses import dataclass

import numpy as np

from tokmill.jit.arrays import I64, U32, Bundle, Text, line_aligned_zeros
from tokmill.jit.hashing import hash_text, mix, slot_of, word_until
from tokmill.jit.intrinsics import load_word, prefetch, shift_down, store_word, text_words
from tokmill.jit.kernel import inlined, kernel

# The same bytes can give different tokens as a chunk, which is split first, and as a fragment,
# which is not. A piece is a chunk that splits into itself. A window keeps symbols, not ids.
CHUNK, FRAGMENT, WINDOW = range(3)
MISS = -1

# An entry is four words: 15 bytes of text, 4 bits each for its size and its count, and 4 tokens.
KEY_BYTES = 15
ENTRY_TOKENS = 4
_ENTRY_WORDS, _BUCKET_WORDS = 4, 8
_SIZE_SHIFT, _COUNT_SHIFT, _KIND_SHIFT = 56, 60, 48

# A record of the log is its size and kind, its count, its text in whole words, and its tokens.
LONGEST_RECORD = 1024
_HEADER = 2
_PLACE_BITS = 23

DEFAULT_ENTRIES = 1 << 19


@dataclass(frozen=True, eq=False)
class Cache(Bundle):
    table: I64
    key_masks: I64  # by size: the masks of a key's two words, and the size in its place
    index: U32  # by hash: a few more bits of the hash, and the record's place in the log
    log: U32
    log_end: I64


def new_cache(entries: int = DEFAULT_ENTRIES) -> Cache:
    """`entries` is a power of two, from 4 to 2**20. Each costs 50 bytes at most."""
    masks = [
        [(1 << 8 * min(size, 8)) - 1, (1 << 8 * max(size - 8, 0)) - 1, size << _SIZE_SHIFT, 0]
        for size in range(KEY_BYTES + 1)
    ]
    too_long = [0, 0, 1, 0]  # no entry has this key: size 0, yet not empty
    # Any text soon touches every page of the table, so they are fetched here in one sweep.
    table = line_aligned_zeros(entries * _ENTRY_WORDS, np.int64)
    table[:: mmap.PAGESIZE // table.itemsize] = 0
    return Cache(
        table=table,
        key_masks=np.array([*masks, too_long], np.uint64).view(np.int64).ravel(),
        index=np.zeros(entries // 2, np.uint32),
        log=np.zeros(entries * 4 + 2 * LONGEST_RECORD, np.uint32),
        log_end=np.array([_HEADER]),  # place 0 stays an empty record, for empty slots
    )


@inlined
def short_key(cache: Cache, text: Text, start: int, end: int) -> tuple[int, int]:
    low, high = text_words(text, start)
    masks, row = cache.key_masks, 4 * min(end - start, KEY_BYTES + 1)
    return low & masks[row], high & masks[row + 1] | masks[row + 2]


@inlined
def bucket_of(cache: Cache, low: int, high: int) -> int:
    return slot_of(mix(low ^ high), len(cache.table)) & -_BUCKET_WORDS


@inlined
def _holds(cache: Cache, entry: int, low: int, high: int) -> bool:
    high_difference = (cache.table[entry + 1] ^ high) << 64 - _COUNT_SHIFT
    return bool((cache.table[entry] ^ low) | high_difference == 0)


@inlined
def bring_to_front(cache: Cache, bucket: int, low: int, high: int) -> bool:
    """Whether the bucket has this key. If so, its entry is now the first."""
    if _holds(cache, bucket, low, high):
        return True
    if not _holds(cache, bucket + _ENTRY_WORDS, low, high):
        return False
    table = cache.table
    for word in range(bucket, bucket + _ENTRY_WORDS):
        table[word], table[word + _ENTRY_WORDS] = table[word + _ENTRY_WORDS], table[word]
    return True


@inlined
def entry_count(cache: Cache, entry: int) -> int:
    return shift_down(cache.table[entry + 1], _COUNT_SHIFT)


@inlined
def copy_entry_tokens(cache: Cache, entry: int, out: U32, at: int) -> None:
    """Writes ENTRY_TOKENS values whatever the count, so `out` needs that much room to spare."""
    store_word(out, at, cache.table[entry + 2])
    store_word(out, at + 2, cache.table[entry + 3])


@inlined
def _kind_key(cache: Cache, text: Text, start: int, end: int, kind: int) -> tuple[int, int]:
    """Other kinds than CHUNK are marked in the last byte of text, so must be a byte shorter."""
    low, high = short_key(cache, text, start, end)
    return low, high | kind << _KIND_SHIFT


@inlined
def _index_slot(cache: Cache, text: Text, start: int, end: int, kind: int) -> tuple[int, int]:
    hashed = mix(hash_text(text, start, end) ^ kind)
    return slot_of(hashed, len(cache.index)), (hashed >> 32 & 0x1FF) << _PLACE_BITS


@kernel
def _recall_record(cache: Cache, text: Text, start: int, end: int, kind: int, out: U32) -> int:
    slot, tag = _index_slot(cache, text, start, end, kind)
    log, place = cache.log, cache.index[slot] ^ tag
    if place >> _PLACE_BITS or log[place] != (end - start) << 2 | kind:
        return MISS
    count = int(log[place + 1])
    place += _HEADER
    for at in range(start, end, 8):
        if load_word(log, place) != word_until(text, at, end):
            return MISS
        place += 2
    for token in range(0, count, 2):
        store_word(out, token, load_word(log, place + token))
    return count


@kernel
def _add_record(cache: Cache, text: Text, start: int, end: int, kind: int, tokens: U32) -> None:
    log, place = cache.log, cache.log_end[0]
    if place + 2 * LONGEST_RECORD > len(log):
        for slot in range(len(cache.index)):
            cache.index[slot] = 0
        place = _HEADER
    slot, tag = _index_slot(cache, text, start, end, kind)
    cache.index[slot] = tag | place
    log[place], log[place + 1] = (end - start) << 2 | kind, len(tokens)
    place += _HEADER
    for at in range(start, end, 8):
        store_word(log, place, word_until(text, at, end))
        place += 2
    for token in range(len(tokens)):
        log[place + token] = tokens[token]
    cache.log_end[0] = place + len(tokens)


@inlined
def prepare_recall(cache: Cache, text: Text, start: int, end: int, kind: int) -> None:
    if end - start <= KEY_BYTES - (kind != CHUNK):
        low, high = _kind_key(cache, text, start, end, kind)
        prefetch(cache.table, bucket_of(cache, low, high))
    elif end - start <= LONGEST_RECORD:
        prefetch(cache.index, _index_slot(cache, text, start, end, kind)[0])


@inlined
def recall(cache: Cache, text: Text, start: int, end: int, kind: int, out: U32) -> int:
    """Write the tokens kept for `text[start:end]` to `out` and return their number, or MISS."""
    if end - start <= KEY_BYTES - (kind != CHUNK):
        low, high = _kind_key(cache, text, start, end, kind)
        entry = bucket_of(cache, low, high)
        if not bring_to_front(cache, entry, low, high):
            return MISS
        if entry_count(cache, entry) <= ENTRY_TOKENS:
            copy_entry_tokens(cache, entry, out, 0)
            return entry_count(cache, entry)
    if end - start > LONGEST_RECORD:
        return MISS
    return _recall_record(cache, text, start, end, kind, out)


@inlined
def add_entry(
    cache: Cache, text: Text, start: int, end: int, kind: int, tokens: U32, count: int
) -> bool:
    """Keep the count in the table if the text is short. Returns whether the tokens fit too.

    Reads ENTRY_TOKENS values in any case.
    """
    if end - start > KEY_BYTES - (kind != CHUNK):
        return False
    low, high = _kind_key(cache, text, start, end, kind)
    table, bucket = cache.table, bucket_of(cache, low, high)
    if not _holds(cache, bucket, low, high):
        for word in range(bucket, bucket + _ENTRY_WORDS):
            table[word + _ENTRY_WORDS] = table[word]
        table[bucket], table[bucket + 1] = low, high | count << _COUNT_SHIFT
        table[bucket + 2], table[bucket + 3] = load_word(tokens, 0), load_word(tokens, 2)
    return count <= ENTRY_TOKENS


@inlined
def remember(
    cache: Cache, text: Text, start: int, end: int, kind: int, tokens: U32, count: int
) -> None:
    """Keep `tokens[:count]` for `recall`."""
    if (
        not add_entry(cache, text, start, end, kind, tokens, count)
        and end - start <= LONGEST_RECORD
    ):
        _add_record(cache, text, start, end, kind, tokens[:count])
