"""All that one thread needs to encode, and the lists that a batch passes from step to step."""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.bpe.kernels.caching.cache import (
    LONGEST_RECORD,
    RECORD_ROOM,
    SPARE_IDS,
    Cache,
    Spans,
    new_cache,
    new_spans,
)
from tokmill.bpe.kernels.caching.front import ENTRY_SIZE, Front, new_front
from tokmill.bpe.kernels.caching.new_words import Repeats, new_repeats
from tokmill.bpe.kernels.merge import Scratch, new_scratch
from tokmill.bpe.kernels.split import Splitter
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.jit.arrays import Bundle, line_aligned_zeros

# A batch takes no more text once it has this much. A piece over LONG_PIECE bytes ends its batch
# and is in no list, so none needs more places than there are bytes in these and a few blocks.
BATCH_BYTES = 8192
LONG_PIECE = LONGEST_RECORD
PLACES = BATCH_BYTES + LONG_PIECE + 256

# The slots of a cache's index. With its log and its front, a cache takes 25 bytes for each.
CACHE_SLOTS = 1 << 20
_HUGE_PAGE = 2 << 20


class Workspace(Bundle):
    vocabulary: Vocabulary
    splitter: Splitter
    front: Front
    cache: Cache
    scratch: Scratch

    chunk_bounds: I64  # chunk n lies between bounds n and n + 1
    chunk_counts: I64
    chunk_sources: I64

    lacking_chunks: I64  # those that the front does not have
    lacking: Spans  # the same ones
    missed: I64  # those of `lacking` that the cache does not have either
    repeats: Repeats
    divided: I64  # those of the missed that have several parts
    parts_through: I64  # by those: how many parts it and the earlier ones have

    parts: Spans  # a part is a piece of a missed chunk, or a fragment of such a piece
    missed_parts: I64
    repeated_parts: Repeats
    short_spans: I64
    window: Spans  # one, of a long run
    missed_window: I64


def new_workspace(
    vocabulary: Vocabulary, splitter: Splitter, cache_slots: int, longest_span: int
) -> Workspace:
    def places() -> I64:
        return line_aligned_zeros(PLACES, np.int64)

    most_ids = PLACES * (1 + SPARE_IDS)
    # These are read at random, so they share one allocation, which gets the system's huge pages.
    entries = cache_slots // 16
    sizes = entries * ENTRY_SIZE + most_ids, cache_slots, cache_slots * 37 // 8 + RECORD_ROOM
    memory = np.zeros(sum(sizes) + _HUGE_PAGE // 4, np.uint32)
    memory = memory[-memory.ctypes.data % _HUGE_PAGE // 4 :]
    table, index, log, _ = np.split(memory, np.cumsum(sizes))
    front = new_front(table, entries)
    return Workspace(
        vocabulary,
        splitter,
        front,
        new_cache(index, log),
        new_scratch(longest_span),
        chunk_bounds=places(),
        chunk_counts=places(),
        chunk_sources=places(),
        lacking_chunks=places(),
        lacking=new_spans(PLACES, front.table[front.entries_end :]),
        missed=places(),
        repeats=new_repeats(PLACES),
        divided=places(),
        parts_through=places(),
        parts=new_spans(PLACES, np.empty(most_ids, np.uint32)),
        missed_parts=places(),
        repeated_parts=new_repeats(PLACES),
        short_spans=places(),
        window=new_spans(1, np.empty(LONGEST_RECORD + SPARE_IDS, np.uint32)),
        missed_window=np.zeros(1, np.int64),
    )
