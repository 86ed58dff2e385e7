"""A workspace has all that one thread needs to encode, with the lists that pass between steps."""

import numpy as np

from tokmill.base.array_types import I64, U32
from tokmill.bpe.kernels.caching.cache import (
    LONGEST_RECORD,
    RECORD_ROOM,
    SPARE_IDS,
    TextSpans,
    TokenCache,
    new_cache,
    new_spans,
)
from tokmill.bpe.kernels.caching.front import ENTRY_SIZE, Front, new_front
from tokmill.bpe.kernels.caching.new_words import NewWords, empty_new_words
from tokmill.bpe.kernels.merge import Scratch, new_scratch
from tokmill.bpe.kernels.split import Splitter
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.jit.arrays import Bundle, line_aligned_zeros

# A batch takes no more text once it has this much. A piece over LONG_PIECE bytes ends its batch
# and is in no list. So no list needs more places than the bytes in these two and a few blocks.
BATCH_BYTES = 8192
LONG_PIECE = LONGEST_RECORD
PLACES = BATCH_BYTES + LONG_PIECE + 256

# The slots of a cache's index. With its log and its front, a cache takes 25 bytes for each.
CACHE_SLOTS = 1 << 20
_SLOTS_PER_FRONT_ENTRY = 16
_LOG_WORDS_PER_8_SLOTS = 37

_HUGE_PAGE = 2 << 20
_WORD_BYTES = 4


class Workspace(Bundle):
    vocabulary: Vocabulary
    splitter: Splitter
    front: Front
    cache: TokenCache
    scratch: Scratch

    chunk_bounds: I64  # chunk n lies between bounds n and n + 1
    chunk_counts: I64
    chunk_sources: I64

    lacking_chunks: I64  # those that the front does not have
    lacking: TextSpans  # the same chunks, as spans
    missed: I64  # those of `lacking` that the cache does not have either
    new_chunks: NewWords
    divided: I64  # those of the missed that have several parts
    parts_through: I64  # for each of `divided`: how many parts it and the earlier ones have

    parts: TextSpans  # a part is a piece of a missed chunk, or a fragment of such a piece
    missed_parts: I64
    new_parts: NewWords
    short_spans: I64
    window: TextSpans  # one, of a long run
    missed_window: I64


def new_workspace(
    vocabulary: Vocabulary, splitter: Splitter, cache_slots: int, longest_span: int
) -> Workspace:
    def places() -> I64:
        return line_aligned_zeros(PLACES, np.int64)

    most_ids = PLACES * (1 + SPARE_IDS)
    front_entries = cache_slots // _SLOTS_PER_FRONT_ENTRY
    front_words = front_entries * ENTRY_SIZE + most_ids
    log_words = cache_slots * _LOG_WORDS_PER_8_SLOTS // 8 + RECORD_ROOM
    front_table, index, log = _zeros_on_huge_pages([front_words, cache_slots, log_words])
    front = new_front(front_table, front_entries)
    return Workspace(
        vocabulary=vocabulary,
        splitter=splitter,
        front=front,
        cache=new_cache(index, log),
        scratch=new_scratch(longest_span),
        chunk_bounds=places(),
        chunk_counts=places(),
        chunk_sources=places(),
        lacking_chunks=places(),
        lacking=new_spans(PLACES, front.table[front.entries_end :]),
        missed=places(),
        new_chunks=empty_new_words(PLACES),
        divided=places(),
        parts_through=places(),
        parts=new_spans(PLACES, np.empty(most_ids, np.uint32)),
        missed_parts=places(),
        new_parts=empty_new_words(PLACES),
        short_spans=places(),
        window=new_spans(1, np.empty(LONGEST_RECORD + SPARE_IDS, np.uint32)),
        missed_window=np.zeros(1, np.int64),
    )


def _zeros_on_huge_pages(sizes: list[int]) -> list[U32]:
    """Put arrays that are read at random in one allocation, which gets the system's huge pages."""
    memory = np.zeros(sum(sizes) + _HUGE_PAGE // _WORD_BYTES, np.uint32)
    bytes_to_next_page = -memory.ctypes.data % _HUGE_PAGE
    aligned = memory[bytes_to_next_page // _WORD_BYTES :]
    *arrays, _ = np.split(aligned, np.cumsum(sizes))
    return arrays
