"""These kernels encode the chunks that the cache did not have, merging as little as possible."""

from tokmill.base.array_types import I64, U32
from tokmill.bpe.kernels.caching.cache import (
    CHUNK,
    FRAGMENT,
    TextSpans,
    copy_ids,
    recall,
    remember,
    set_span,
    span_kind,
    span_size,
)
from tokmill.bpe.kernels.caching.new_words import deduplicate_new_words, share_new_word_ids
from tokmill.bpe.kernels.cuts import is_plain_word
from tokmill.bpe.kernels.long_runs import merge_in_windows
from tokmill.bpe.kernels.merge import MOST_LANES, SHORT_BYTES, lane_symbols, load_lane, merge_lanes
from tokmill.bpe.kernels.split import piece_end
from tokmill.bpe.kernels.utf8 import is_utf8
from tokmill.bpe.kernels.vocabulary import (
    JUNCTION_BYTES,
    NO_ID,
    Vocabulary,
    id_of,
    junctions_after,
    token_may_span,
    whole_token_id,
)
from tokmill.bpe.kernels.workspace import Workspace
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import BLOCK_BYTES, copy, shift_down, trailing_zeros, without_lowest_bit
from tokmill.jit.kernel import inlined, kernel


class InvalidUtf8Error(ValueError):
    """The text is not UTF-8. A kernel does not know the row, so its caller looks for that."""


class UnknownByteError(ValueError):
    """The tokenizer cannot encode some of the text."""


@inlined
def _fragment_cuts(vocabulary: Vocabulary, text: Text, at: int, end: int) -> int:
    """A mask of the junctions after `at` that no token spans. In Chinese that is most of them."""
    cuts, room = 0, end - JUNCTION_BYTES - at
    junctions = junctions_after(text, at) & -1 << JUNCTION_BYTES
    junctions &= shift_down(-1, max(0, BLOCK_BYTES - 1 - room))
    while junctions:
        place, junctions = trailing_zeros(junctions), without_lowest_bit(junctions)
        cuts |= (1 - token_may_span(vocabulary, text, at + place)) << place
    return cuts


@inlined
def _add_fragments(
    work: Workspace, text: Text, start: int, end: int, parts: int
) -> tuple[int, int]:
    """All of a piece's but the last. Returns where that starts, and the number of parts."""
    at = start
    while at + 2 * JUNCTION_BYTES <= end:
        cuts = _fragment_cuts(work.vocabulary, text, at, end)
        while cuts:
            cut, cuts = at + trailing_zeros(cuts), without_lowest_bit(cuts)
            set_span(work.cache, text, work.parts, parts, start, cut, FRAGMENT)
            start, parts = cut, parts + 1
        at += BLOCK_BYTES - JUNCTION_BYTES
    return start, parts


@inlined
def _check_utf8(work: Workspace, text: Text, start: int, end: int) -> None:
    """Only valid text gets into the cache, so checking the misses checks it all."""
    is_split_already = len(work.splitter.classes) + len(work.splitter.joins.pairs) == 0
    if not is_split_already and not is_utf8(text, start, end):
        raise InvalidUtf8Error


@inlined
def _split_chunk(work: Workspace, text: Text, start: int, end: int, parts: int) -> int:
    """Add the chunk's parts, if it has several, to the `parts` so far. Returns the total."""
    _check_utf8(work, text, start, end)
    at = start
    while at < end:
        after = piece_end(work.splitter, text, at, end)
        rest, parts = _add_fragments(work, text, at, after, parts)
        if after - rest < end - start:
            kind = CHUNK if rest == at else FRAGMENT
            set_span(work.cache, text, work.parts, parts, rest, after, kind)
            parts += 1
        at = after
    return parts


@kernel
def _divide(work: Workspace, text: Text, misses: int) -> tuple[int, int]:
    """Move the chunks of several parts from `missed` to `divided`. Returns how many, and parts."""
    divided = parts = 0
    for miss in range(misses):
        chunk, before = work.missed[miss], parts
        start = work.lacking.starts[chunk]
        end = start + span_size(work.lacking, chunk)
        if not is_plain_word(text, start, end):
            parts = _split_chunk(work, text, start, end, parts)
        work.missed[miss - divided] = work.divided[divided] = chunk
        work.parts_through[divided] = parts
        divided += parts > before
    return divided, parts


@inlined
def _is_whole_token(vocabulary: Vocabulary, text: Text, start: int, end: int, out: U32) -> bool:
    """Whether the piece gets an id without merging. If so, it is written."""
    if not len(vocabulary.whole_tokens):
        return False
    out[0] = whole_token_id(vocabulary, text, start, end)
    return bool(out[0] != NO_ID)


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


@kernel
def _as_ids(vocabulary: Vocabulary, text: Text, out: U32, count: int) -> int:
    """Turn the symbols of `text` into ids, and return their number."""
    for token in range(count):
        if id_of(vocabulary, out[token]) == NO_ID:
            count = _spell_out(vocabulary, text, out, count)
            break
    for token in range(count):
        out[token] = id_of(vocabulary, out[token])
    return count


@inlined
def _lane_ids(vocabulary: Vocabulary, text: Text, symbols: U32, count: int, out: U32) -> int:
    """As `_as_ids`, but four at a time while all have an id, since most lanes have no more."""
    lacks_id, at = False, 0
    while at < count:
        for token in range(4):
            out[at + token] = id_ = id_of(vocabulary, symbols[min(at + token, count - 1)])
            lacks_id |= id_ == NO_ID
        at += 4
    if not lacks_id:
        return count
    copy(symbols[:count], out)
    return _as_ids(vocabulary, text, out, count)


@kernel
def _merge_run(work: Workspace, text: Text, start: int, end: int, out: U32) -> int:
    count = merge_in_windows(work, text, start, end, out)
    return _as_ids(work.vocabulary, text[start:end], out, count)


@inlined
def _merge_in_lanes(work: Workspace, text: Text, spans: TextSpans, chosen: I64) -> None:
    vocabulary, scratch = work.vocabulary, work.scratch
    for lane in range(len(chosen)):
        start, size = spans.starts[chosen[lane]], span_size(spans, chosen[lane])
        load_lane(vocabulary, scratch, lane, text, start, start + size)
    merge_lanes(vocabulary, scratch, len(chosen))
    for lane in range(len(chosen)):
        span, (symbols, count) = chosen[lane], lane_symbols(scratch, lane)
        own = text[spans.starts[span] :][: span_size(spans, span)]
        spans.counts[span] = _lane_ids(
            vocabulary, own, symbols, count, spans.ids[spans.places[span] :]
        )


@kernel
def _merge_spans(work: Workspace, text: Text, spans: TextSpans, chosen: I64) -> None:
    """Fill in the counts and ids of these spans, each a piece or a fragment, and keep them."""
    vocabulary, short = work.vocabulary, 0
    for index in range(len(chosen)):
        span = chosen[index]
        start, out = spans.starts[span], spans.ids[spans.places[span] :]
        end = start + span_size(spans, span)
        if span_kind(spans, span) == CHUNK and _is_whole_token(vocabulary, text, start, end, out):
            spans.counts[span] = 1
        elif end - start > SHORT_BYTES:
            spans.counts[span] = _merge_run(work, text, start, end, out)
        else:
            work.short_spans[short], short = span, short + 1
    for first in range(0, short, MOST_LANES):
        _merge_in_lanes(work, text, spans, work.short_spans[first : min(first + MOST_LANES, short)])
    remember(work.cache, text, spans, chosen)


@inlined
def _encode_parts(work: Workspace, text: Text, size: int) -> None:
    parts, missed = work.parts, work.missed_parts
    misses = recall(work.cache, text, parts, size, missed)
    distinct = deduplicate_new_words(work.new_parts, text, parts, missed[:misses])
    _merge_spans(work, text, parts, missed[:distinct])
    share_new_word_ids(work.new_parts, parts, misses - distinct)


@kernel
def encode_misses(work: Workspace, text: Text, misses: int) -> None:
    """Fill in the counts and ids of the missed ones of `work.lacking`."""
    chunks, parts, first = work.lacking, work.parts, 0
    distinct = deduplicate_new_words(work.new_chunks, text, chunks, work.missed[:misses])
    divided, size = _divide(work, text, distinct)
    _merge_spans(work, text, chunks, work.missed[: distinct - divided])
    _encode_parts(work, text, size)
    for index in range(divided):
        chunk, count = work.divided[index], 0
        for part in range(first, work.parts_through[index]):
            to = chunks.places[chunk] + count
            copy_ids(parts.ids, parts.places[part], chunks.ids, to, parts.counts[part])
            count += parts.counts[part]
        chunks.counts[chunk], first = count, work.parts_through[index]
    remember(work.cache, text, chunks, work.divided[:divided])
    share_new_word_ids(work.new_chunks, chunks, misses - distinct)


@kernel
def encode_long_piece(work: Workspace, text: Text, start: int, end: int, out: U32) -> int:
    """Write the ids of a piece that is too long to be kept, and return their number."""
    _check_utf8(work, text, start, end)
    if _is_whole_token(work.vocabulary, text, start, end, out):
        return 1
    return _merge_run(work, text, start, end, out)
