"""The encoder's entry points cut a batch of text into chunks, and look them up in the cache."""

from tokmill.base.array_types import I64, U32
from tokmill.bpe.kernels.caching.cache import CHUNK, recall, set_span
from tokmill.bpe.kernels.caching.front import other_source, probe, promote, write_ids
from tokmill.bpe.kernels.cuts import find_cuts
from tokmill.bpe.kernels.joins import find_unjoined
from tokmill.bpe.kernels.misses import encode_long_piece, encode_misses
from tokmill.bpe.kernels.split import piece_end
from tokmill.bpe.kernels.workspace import BATCH_BYTES, LONG_PIECE, Workspace
from tokmill.jit.arrays import Text
from tokmill.jit.bit_lists import list_bits
from tokmill.jit.intrinsics import BLOCK_BYTES, highest_bit, prefetch, shift_down
from tokmill.jit.kernel import entry_point, inlined, kernel

_READ_AHEAD = 2048


@inlined
def _ends_with_long_piece(bounds: I64, chunks: int) -> bool:
    return bool(chunks > 0 and bounds[chunks] - bounds[chunks - 1] > LONG_PIECE)


@kernel
def _cut_row(work: Workspace, text: Text, chunks: int, row_end: int, batch_end: int) -> int:
    """Add chunks to the `chunks` that there are, up to the row's end or just past the batch's.

    Each block starts at a cut, so no chunk is longer than a block unless it is one piece.
    """
    bounds = work.chunk_bounds
    at = bounds[chunks]
    if _ends_with_long_piece(bounds, chunks):
        return chunks
    while at < min(row_end, batch_end):
        prefetch(text, min(at + _READ_AHEAD, len(text) - 1))
        if len(work.splitter.joins.pairs):
            cuts, quick = find_unjoined(work.splitter.joins, text, at, row_end), 0
        else:
            cuts, quick = find_cuts(text, at, row_end, work.splitter.cut_rules)
        if row_end - at < BLOCK_BYTES:
            cuts |= 1 << row_end - at
        elif shift_down(quick, BLOCK_BYTES // 2):
            # The CPU can start on the next block while it works out this one's other cuts.
            last = highest_bit(quick)
            at, chunks = at + last, list_bits(cuts & ~(-2 << last), at, bounds[1:], chunks)
            continue
        if cuts:
            at, chunks = at + highest_bit(cuts), list_bits(cuts, at, bounds[1:], chunks)
            continue
        at, chunks = piece_end(work.splitter, text, at, row_end), chunks + 1
        bounds[chunks] = at
        if _ends_with_long_piece(bounds, chunks):
            break
    return chunks


@kernel
def _find_lacking(work: Workspace, text: Text, size: int) -> None:
    """Fill in the counts and sources of the chunks that the front does not have."""
    bounds, lacking = work.chunk_bounds, work.lacking
    for span in range(size):
        chunk = work.lacking_chunks[span]
        set_span(work.cache, text, lacking, span, bounds[chunk], bounds[chunk + 1], CHUNK)
    misses = recall(work.cache, text, lacking, size, work.missed)
    if misses:
        encode_misses(work, text, misses)
    for span in range(size):
        chunk = work.lacking_chunks[span]
        work.chunk_counts[chunk] = lacking.counts[span]
        work.chunk_sources[chunk] = other_source(work.front, lacking.places[span])


@kernel
def _encode_chunks(work: Workspace, text: Text, chunks: int, ids: U32, keep_ids: bool) -> int:
    """Fill in the chunks' counts. With `keep_ids`, write their ids and return their number."""
    bounds, counts, sources = work.chunk_bounds, work.chunk_counts, work.chunk_sources
    end, short = bounds[chunks], chunks - _ends_with_long_piece(bounds, chunks)
    lacking = probe(work.front, text, bounds, short, counts, sources, work.lacking_chunks)
    _find_lacking(work, text, lacking)
    written = write_ids(work.front, short, counts, sources, ids) if keep_ids else 0
    promote(work.front, work.lacking, lacking)  # only now, as it overwrites sources
    if short < chunks:
        bounds[chunks] = end
        counts[short] = encode_long_piece(work, text, bounds[short], end, ids[written:])
        written += counts[short]
    return written


@entry_point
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
        _encode_chunks(work, text, chunks, ids[total * keep_ids :], keep_ids)
        summed = 0
        for ended in range(first_row, row + 1):
            through = totals[ended] if ended < row else chunks
            for chunk in range(summed, through):
                total += work.chunk_counts[chunk]
            summed = through
            if ended < row:
                totals[ended] = total


@entry_point
def encode_text(work: Workspace, text: Text, ids: U32) -> int:
    """Write the ids of one text, and return their number."""
    total = at = 0
    while at < len(text):
        work.chunk_bounds[0] = at
        chunks = _cut_row(work, text, 0, len(text), at + BATCH_BYTES)
        total += _encode_chunks(work, text, chunks, ids[total:], True)
        at = work.chunk_bounds[chunks]
    return total
