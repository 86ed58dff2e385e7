"""All that one thread needs to encode, and the lists that a batch passes from step to step."""

from dataclasses import dataclass

import numpy as np

from tokmill.bpe.kernels.cache import ENTRY_TOKENS, Cache
from tokmill.bpe.kernels.merge import Scratch, new_scratch
from tokmill.bpe.kernels.split import Splitter
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.jit.arrays import I64, U32, Bundle

# A batch takes no more text once it has this much. A piece over LONG_PIECE bytes counts as one
# item in every list, so none needs more places than there are bytes in these and two blocks.
BATCH_BYTES = 8192
LONG_PIECE = 512
_PLACES = BATCH_BYTES + LONG_PIECE + 256

PROBE_CHUNKS = 256

# An array of ids needs a place for each byte of text, and this many more.
SPARE_IDS = ENTRY_TOKENS


@dataclass(frozen=True, eq=False)
class Workspace(Bundle):
    vocabulary: Vocabulary
    splitter: Splitter
    cache: Cache
    scratch: Scratch

    chunk_bounds: I64  # chunk n lies between bounds n and n + 1
    chunk_counts: I64
    probes: I64  # for PROBE_CHUNKS chunks at a time: the bucket, and the key's two words
    hit_ids: U32  # of the chunks that the cache had, back to back

    missed_chunks: I64
    hits_before: I64  # by miss: how many of hit_ids precede it
    parts_through: I64  # by miss: how many parts it and the earlier misses have

    # A part is a piece of a missed chunk, or a fragment of such a piece.
    part_starts: I64
    part_ends: I64
    part_kinds: I64
    part_counts: I64
    part_places: I64  # in part_ids
    part_ids: U32
    lane_parts: I64


def new_workspace(
    vocabulary: Vocabulary, splitter: Splitter, cache: Cache, longest_span: int
) -> Workspace:
    def places() -> I64:
        return np.empty(_PLACES, np.int64)

    return Workspace(
        vocabulary,
        splitter,
        cache,
        new_scratch(_PLACES, longest_span),
        chunk_bounds=places(),
        chunk_counts=places(),
        probes=np.empty(3 * PROBE_CHUNKS, np.int64),
        hit_ids=np.empty(_PLACES, np.uint32),
        missed_chunks=places(),
        hits_before=places(),
        parts_through=places(),
        part_starts=places(),
        part_ends=places(),
        part_kinds=places(),
        part_counts=places(),
        part_places=places(),
        part_ids=np.empty(_PLACES * (1 + SPARE_IDS), np.uint32),
        lane_parts=places(),
    )
