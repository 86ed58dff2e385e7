"""Encoding the chunks of a batch that the cache did not have, merging as little as possible."""

from tokmill.bpe.kernels.cache import (
    CHUNK,
    FRAGMENT,
    MISS,
    add_entry,
    prepare_recall,
    recall,
    remember,
)
from tokmill.bpe.kernels.cuts import is_plain_word
from tokmill.bpe.kernels.long_runs import merge_in_windows
from tokmill.bpe.kernels.merge import SHORT_BYTES, load_lane, merge_lanes, read_lane
from tokmill.bpe.kernels.split import piece_end
from tokmill.bpe.kernels.utf8 import is_utf8
from tokmill.bpe.kernels.vocabulary import (
    JUNCTION_BYTES,
    NO_ID,
    Vocabulary,
    id_of,
    is_junction,
    token_may_span,
    whole_token_id,
)
from tokmill.bpe.kernels.workspace import LONG_PIECE, SPARE_IDS, Workspace
from tokmill.jit.arrays import U32, Text
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import inlined, kernel


class InvalidUtf8Error(ValueError):
    pass


class UnknownByteError(ValueError):
    pass


@inlined
def _fragment_end(work: Workspace, text: Text, start: int, end: int) -> int:
    """The first junction that no token spans. In Chinese that is most of them."""
    if text[end - 1] >= 0x80 and end - start <= LONG_PIECE:
        for at in range(start + JUNCTION_BYTES, end - JUNCTION_BYTES + 1):
            if is_junction(text, at) and not token_may_span(work.vocabulary, text, at):
                return at
    return end


@inlined
def _set_part(work: Workspace, part: int, start: int, end: int, kind: int) -> None:
    work.part_starts[part], work.part_ends[part], work.part_kinds[part] = start, end, kind


@inlined
def _split_chunk(work: Workspace, text: Text, at: int, end: int, parts: int) -> int:
    """Add the chunk's parts to the `parts` that there are, and return their number."""
    # Only valid text gets into the cache, so checking the misses checks it all. Text that is
    # split already can be any bytes.
    is_split_already = len(work.splitter.classes) + len(work.splitter.joins.pairs) == 0
    if not is_split_already and not is_utf8(text, at, end):
        raise InvalidUtf8Error
    while at < end:
        start, stop = at, piece_end(work.splitter, text, at, end)
        while at < stop:
            after = _fragment_end(work, text, at, stop)
            kind = CHUNK if after - at == stop - start else FRAGMENT
            _set_part(work, parts, at, after, kind)
            prepare_recall(work.cache, text, at, after, kind)
            at, parts = after, parts + 1
    return parts


@kernel
def _list_parts(work: Workspace, text: Text, misses: int) -> int:
    parts = 0
    for miss in range(misses):
        chunk = work.missed_chunks[miss]
        start, end = work.chunk_bounds[chunk], work.chunk_bounds[chunk + 1]
        if is_plain_word(text, start, end):
            _set_part(work, parts, start, end, CHUNK)
            parts += 1
        else:
            parts = _split_chunk(work, text, start, end, parts)
        work.parts_through[miss] = parts
    return parts


@inlined
def _look_up(work: Workspace, text: Text, part: int, out: U32) -> int:
    """Write the part's ids if they can be had without merging. Returns their number, or MISS."""
    start, end, kind = work.part_starts[part], work.part_ends[part], work.part_kinds[part]
    count = recall(work.cache, text, start, end, kind, out)
    if count == MISS and kind == CHUNK and len(work.vocabulary.whole_tokens):
        out[0] = whole_token_id(work.vocabulary, text, start, end)
        if out[0] != NO_ID:
            remember(work.cache, text, start, end, kind, out, 1)
            return 1
    return count


@kernel
def _spell_out(vocabulary: Vocabulary, text: Text, out: U32, count: int) -> int:
    """Replace each of the symbols of `text` that has no id by its bytes. Returns the new count."""
    spelt = count
    for token in range(count):
        if id_of(vocabulary, out[token]) == NO_ID:
            spelt += vocabulary.symbol_sizes[out[token]] - 1
    at, place = len(text), spelt
    for token in range(count - 1, -1, -1):
        symbol, size = out[token], vocabulary.symbol_sizes[out[token]]
        has_id, at = id_of(vocabulary, symbol) != NO_ID, at - size
        place -= 1 if has_id else size
        for byte in range(1 if has_id else size):
            out[place + byte] = symbol if has_id else text[at + byte]
            if id_of(vocabulary, out[place + byte]) == NO_ID:
                raise UnknownByteError("the text has a byte that the vocabulary has no token for")
    return spelt


@inlined
def _keep_merged(work: Workspace, text: Text, part: int, out: U32, count: int) -> int:
    """Turn the part's symbols into ids, cache them, and return their number."""
    start, end = work.part_starts[part], work.part_ends[part]
    for token in range(count):
        if id_of(work.vocabulary, out[token]) == NO_ID:
            count = _spell_out(work.vocabulary, text[start:end], out, count)
            break
    for token in range(count):
        out[token] = id_of(work.vocabulary, out[token])
    remember(work.cache, text, start, end, work.part_kinds[part], out, count)
    return count


@kernel
def _encode_short_parts(work: Workspace, text: Text, parts: int) -> None:
    lanes = place = 0
    for part in range(parts):
        start, end = work.part_starts[part], work.part_ends[part]
        if end - start <= SHORT_BYTES:
            work.part_places[part] = place
            work.part_counts[part] = _look_up(work, text, part, work.part_ids[place:])
            place += end - start + SPARE_IDS
            if work.part_counts[part] == MISS:
                load_lane(work.vocabulary, work.scratch, lanes, text[start:end])
                work.lane_parts[lanes] = part
                lanes += 1
    merge_lanes(work.vocabulary, work.scratch, lanes)
    for lane in range(lanes):
        part = work.lane_parts[lane]
        out = work.part_ids[work.part_places[part] :]
        count = read_lane(work.scratch, lane, out)
        work.part_counts[part] = _keep_merged(work, text, part, out, count)


@kernel
def _encode_long_part(work: Workspace, text: Text, part: int, out: U32) -> int:
    count = _look_up(work, text, part, out)
    if count == MISS:
        count = merge_in_windows(work, text, work.part_starts[part], work.part_ends[part], out)
        count = _keep_merged(work, text, part, out, count)
    return count


@kernel
def encode_misses(work: Workspace, text: Text, misses: int, ids: U32, keep_ids: bool) -> int:
    """Fill in the counts of the missed chunks.

    With `keep_ids`, write the batch's ids up to the last miss, hits included, and return their
    number. Without, `ids` is scratch space for one chunk at a time.
    """
    _encode_short_parts(work, text, _list_parts(work, text, misses))
    written = hits = parts = 0
    for miss in range(misses):
        if keep_ids:
            copy(work.hit_ids[hits : work.hits_before[miss]], ids[written:])
            written, hits = written + work.hits_before[miss] - hits, work.hits_before[miss]
        out, count = ids[written:], 0
        for part in range(parts, work.parts_through[miss]):
            if work.part_ends[part] - work.part_starts[part] > SHORT_BYTES:
                count += _encode_long_part(work, text, part, out[count:])
            else:
                place = work.part_places[part]
                copy(work.part_ids[place : place + work.part_counts[part]], out[count:])
                count += work.part_counts[part]
        chunk = work.missed_chunks[miss]
        if work.parts_through[miss] > parts + 1:  # else the chunk is its one part, kept already
            start, end = work.chunk_bounds[chunk], work.chunk_bounds[chunk + 1]
            add_entry(work.cache, text, start, end, CHUNK, out, count)
        work.chunk_counts[chunk], parts = count, work.parts_through[miss]
        written += count * keep_ids
    return written
