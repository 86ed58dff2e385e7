"""The encoder's entry points: cut a batch of text into chunks, and look them up in the cache."""

from tokmill.bpe.kernels.cache import (
    ENTRY_TOKENS,
    bring_to_front,
    bucket_of,
    copy_entry_tokens,
    entry_count,
    short_key,
)
from tokmill.bpe.kernels.cuts import find_cuts
from tokmill.bpe.kernels.joins import find_unjoined
from tokmill.bpe.kernels.misses import encode_misses
from tokmill.bpe.kernels.split import piece_end
from tokmill.bpe.kernels.workspace import BATCH_BYTES, PROBE_CHUNKS, Workspace
from tokmill.jit.arrays import I64, U32, Text
from tokmill.jit.intrinsics import (
    BLOCK_BYTES,
    copy,
    count_bits,
    highest_bit,
    prefetch,
    trailing_zeros,
    without_lowest_bit,
)
from tokmill.jit.kernel import inlined, kernel

_UNROLL = 8
_READ_AHEAD = 2048


@kernel
def _cut_row(work: Workspace, text: Text, chunks: int, row_end: int, batch_end: int) -> int:
    """Add chunks to the `chunks` that there are, up to the row's end or just past the batch's.

    Each block starts at the last cut, so no chunk is longer than a block unless it is one piece.
    """
    bounds = work.chunk_bounds
    at = bounds[chunks]
    while at < min(row_end, batch_end):
        prefetch(text, min(at + _READ_AHEAD, len(text) - 1))
        if len(work.splitter.joins.pairs):
            cuts = find_unjoined(work.splitter.joins, text, at, row_end)
        else:
            cuts = find_cuts(text, at, row_end, work.splitter.cut_rules)
        if row_end - at < BLOCK_BYTES:
            cuts |= 1 << row_end - at
        if not cuts:
            at, chunks = piece_end(work.splitter, text, at, row_end), chunks + 1
            bounds[chunks] = at
            continue
        start, out = at, bounds[chunks + 1 :]
        at, chunks = at + highest_bit(cuts), chunks + count_bits(cuts)
        while cuts:
            # Writing past the last cut is cheaper than a branch that cannot be predicted.
            for place in range(_UNROLL):
                out[place] = start + trailing_zeros(cuts)
                cuts = without_lowest_bit(cuts)
            out = out[_UNROLL:]
    return chunks


@inlined
def _look_up_chunks(work: Workspace, text: Text, chunks: int, keep_ids: bool) -> tuple[int, int]:
    """Fill in what the cache has. Returns the number of `hit_ids`, and of missed chunks."""
    cache, bounds, probes = work.cache, work.chunk_bounds, work.probes
    hits = misses = 0
    for first in range(0, chunks, PROBE_CHUNKS):
        group, counts = min(PROBE_CHUNKS, chunks - first), work.chunk_counts[first:]
        for index in range(group):
            low, high = short_key(cache, text, bounds[first + index], bounds[first + index + 1])
            bucket = bucket_of(cache, low, high)
            prefetch(cache.table, bucket)
            probes[3 * index], probes[3 * index + 1], probes[3 * index + 2] = bucket, low, high
        for index in range(group):
            bucket = probes[3 * index]
            found = bring_to_front(cache, bucket, probes[3 * index + 1], probes[3 * index + 2])
            count = entry_count(cache, bucket)
            counts[index] = count
            if not found or (keep_ids and count > ENTRY_TOKENS):
                work.missed_chunks[misses], work.hits_before[misses] = first + index, hits
                misses += 1
            elif keep_ids:
                copy_entry_tokens(cache, bucket, work.hit_ids, hits)
                hits += count
    return hits, misses


@kernel
def _count_chunks(work: Workspace, text: Text, chunks: int, scratch_ids: U32) -> None:
    _, misses = _look_up_chunks(work, text, chunks, False)
    if misses:
        encode_misses(work, text, misses, scratch_ids, False)


@kernel
def _encode_chunks(work: Workspace, text: Text, chunks: int, ids: U32) -> int:
    hits, misses = _look_up_chunks(work, text, chunks, True)
    written = encode_misses(work, text, misses, ids, True) if misses else 0
    hits_written = work.hits_before[misses - 1] if misses else 0
    copy(work.hit_ids[hits_written:hits], ids[written:])
    return written + hits - hits_written


@kernel
def encode_rows(
    work: Workspace, text: Text, offsets: I64, totals: I64, ids: U32, keep_ids: bool
) -> None:
    """Set `totals[r]` to the number of tokens in rows 0 to `r`. Row `r` starts at `offsets[r]`.

    With `keep_ids` the ids are written back to back. Without, `ids` is scratch space, and needs
    room for the longest row only. `offsets` must not fall, and must lie within the text.
    """
    bounds = work.chunk_bounds
    total = row = chunks = 0
    bounds[0] = offsets[0]
    while row < len(totals):
        first_row, bounds[0], chunks = row, bounds[chunks], 0
        while row < len(totals):
            chunks = _cut_row(work, text, chunks, offsets[row + 1], bounds[0] + BATCH_BYTES)
            if bounds[chunks] < offsets[row + 1]:
                break
            totals[row] = chunks  # until their counts are known
            row += 1
        if keep_ids:
            _encode_chunks(work, text, chunks, ids[total:])
        else:
            _count_chunks(work, text, chunks, ids)
        summed = 0
        for ended in range(first_row, row + 1):
            through = totals[ended] if ended < row else chunks
            for chunk in range(summed, through):
                total += work.chunk_counts[chunk]
            summed = through
            if ended < row:
                totals[ended] = total


@kernel
def encode_text(work: Workspace, text: Text, ids: U32) -> int:
    """Write the ids of one text, and return their number."""
    total = at = 0
    while at < len(text):
        work.chunk_bounds[0] = at
        chunks = _cut_row(work, text, 0, len(text), at + BATCH_BYTES)
        total += _encode_chunks(work, text, chunks, ids[total:])
        at = work.chunk_bounds[chunks]
    return total
