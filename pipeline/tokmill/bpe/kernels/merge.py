"""The merge loop joins the pair with the lowest symbol, the leftmost first, until none is left.

Each place holds a *candidate*, the symbol that it would make with its right neighbour. With the
place's position in its low bits, the lowest candidate is the next merge. Two ways of finding it
give one result.
"""

import numpy as np

from tokmill.base.array_types import I64, U32
from tokmill.bpe.kernels.vocabulary import (
    NO_SYMBOL,
    Vocabulary,
    merged_symbol,
    pair_bucket,
    pair_key,
    symbol_in,
)
from tokmill.jit.arrays import Bundle, Text, line_aligned_zeros
from tokmill.jit.intrinsics import (
    LANES,
    copy,
    lowest_lane,
    prefetch,
    pull_lanes,
    shift_down,
    text_words,
)
from tokmill.jit.kernel import inlined, kernel

# Text of up to this size is merged in a *lane*, which holds its candidates and then its symbols.
# Both have an empty place at each end, and close up after a merge, one vector at a time.
SHORT_BYTES = 62
MOST_LANES = 256
_SYMBOLS = 80  # where in a lane its symbols start
_LANE_SIZE = 176  # an odd number of CPU cache lines, which spreads the lanes
_PLACE_BITS = 6
_NO_CANDIDATE = NO_SYMBOL << _PLACE_BITS


class ScratchTooSmallError(Exception):
    """The caller should make a larger `Scratch` and call again."""


class Scratch(Bundle):
    lanes: U32
    lane_sizes: I64
    unfinished: I64  # the lanes that may still have a merge to make
    changed: I64  # for each new pair: where its candidate goes, its key, and its bucket
    symbols: U32
    tree: I64
    window: U32


def new_scratch(longest_span: int) -> Scratch:
    places = max(longest_span, SHORT_BYTES)
    return Scratch(
        lanes=line_aligned_zeros(MOST_LANES * _LANE_SIZE, np.uint32),
        lane_sizes=np.empty(MOST_LANES, np.int64),
        unfinished=np.empty(MOST_LANES, np.int64),
        changed=np.empty(2 * 3 * MOST_LANES, np.int64),  # a merge makes two pairs, of three words
        symbols=np.empty(places, np.uint32),
        tree=np.empty(2 * places, np.int64),
        window=np.empty(places, np.uint32),
    )


@inlined
def load_lane(
    vocabulary: Vocabulary, scratch: Scratch, lane: int, text: Text, start: int, end: int
) -> None:
    """Takes eight bytes at a time, and then clears what lies past the end."""
    candidates, size, at = scratch.lanes[lane * _LANE_SIZE :], end - start, 0
    symbols = candidates[_SYMBOLS:]
    while at < size:
        word, following = text_words(text, start + at)
        for place in range(1, 9):
            symbols[at + place] = word & 0xFF
            candidates[at + place] = vocabulary.byte_pairs[word & 0xFFFF] << _PLACE_BITS
            word = shift_down(word, 8) | following << 56
        at += 8
    for place in range(LANES + 1):
        candidates[size + place] = _NO_CANDIDATE
    candidates[0], symbols[0], symbols[size + 1] = _NO_CANDIDATE, NO_SYMBOL, NO_SYMBOL
    scratch.lane_sizes[lane], scratch.unfinished[lane] = size, lane


@inlined
def _note_pair(
    vocabulary: Vocabulary, changed: I64, size: int, candidate: int, left: int, right: int
) -> None:
    key = pair_key(left, right)
    bucket = pair_bucket(vocabulary, key)
    prefetch(vocabulary.pairs, bucket)
    changed[size], changed[size + 1], changed[size + 2] = candidate, key, bucket


@inlined
def _merge_each_once(vocabulary: Vocabulary, scratch: Scratch, lanes: int) -> tuple[int, int]:
    """Returns how many lanes had a merge to make, and how much of `changed` lists new pairs."""
    values, changed, still, noted = scratch.lanes, scratch.changed, 0, 0
    for index in range(lanes):
        lane = scratch.unfinished[index]
        first, size = lane * _LANE_SIZE, scratch.lane_sizes[lane]
        best = lowest_lane(values, first)
        if size > LANES:
            for more in range(LANES, size, LANES):
                best = min(best, lowest_lane(values, first + more) | more)
        if best >= _NO_CANDIDATE:
            continue
        symbol, at = best >> _PLACE_BITS, first + (best & 63)
        left, right = values[at + _SYMBOLS - 1], values[at + _SYMBOLS + 2]
        pull_lanes(values, at)
        pull_lanes(values, at + _SYMBOLS)
        if size > LANES - 1:
            for more in range(at + LANES, first + size + 1, LANES):
                pull_lanes(values, more)
                pull_lanes(values, more + _SYMBOLS)
        values[at + _SYMBOLS], scratch.lane_sizes[lane] = symbol, size - 1
        scratch.unfinished[still], still = lane, still + 1
        _note_pair(vocabulary, changed, noted, at - 1, left, symbol)
        noted += 3 * (left != NO_SYMBOL)
        _note_pair(vocabulary, changed, noted, at, symbol, right)
        noted += 3 * (right != NO_SYMBOL)
    return still, noted


@kernel
def merge_lanes(vocabulary: Vocabulary, scratch: Scratch, lanes: int) -> None:
    """Merge the first so many lanes in step. A merge mostly waits for memory: they wait as one."""
    changed = scratch.changed
    while lanes:
        lanes, noted = _merge_each_once(vocabulary, scratch, lanes)
        for pair in range(0, noted, 3):
            symbol = symbol_in(vocabulary.pairs, changed[pair + 2], changed[pair + 1])
            scratch.lanes[changed[pair]] = symbol << _PLACE_BITS


@inlined
def lane_symbols(scratch: Scratch, lane: int) -> tuple[U32, int]:
    """A merged lane's symbols, with a few arbitrary values after them, and their number."""
    return scratch.lanes[lane * _LANE_SIZE + _SYMBOLS + 1 :], scratch.lane_sizes[lane]


@inlined
def _set_candidate(tree: I64, place: int, symbol: int) -> None:
    node, lowest = len(tree) // 2 + place, symbol << 32 | place
    tree[node] = lowest
    while node > 1:
        lowest = min(lowest, tree[node ^ 1])
        node >>= 1
        tree[node] = lowest


@kernel
def merge_by_tree(vocabulary: Vocabulary, scratch: Scratch, text: Text, out: U32) -> int:
    """Keep the candidates in a tournament tree: n log n for any length and vocabulary."""
    size = len(text)
    if size > len(scratch.symbols):
        raise ScratchTooSmallError
    # A symbol stands at its first and its last byte, where its two neighbours look for it.
    symbols, sizes, tree = scratch.symbols, vocabulary.symbol_sizes, scratch.tree[: 2 * size]
    for place in range(size):
        symbols[place] = text[place]
        is_last = place + 1 == size
        merged = NO_SYMBOL if is_last else vocabulary.byte_pairs[text[place] | text[place + 1] << 8]
        tree[size + place] = merged << 32 | place
    for node in range(size - 1, 0, -1):
        tree[node] = min(tree[2 * node], tree[2 * node + 1])

    while tree[1] >> 32 != NO_SYMBOL:
        symbol, place = tree[1] >> 32, tree[1] & 0xFFFFFFFF
        _set_candidate(tree, place + sizes[symbols[place]], NO_SYMBOL)
        after = place + sizes[symbol]
        symbols[place] = symbols[after - 1] = symbol
        right = symbols[after] if after < size else NO_SYMBOL
        _set_candidate(tree, place, merged_symbol(vocabulary, pair_key(symbol, right)))
        if place:
            left = symbols[place - 1]
            merged = merged_symbol(vocabulary, pair_key(left, symbol))
            _set_candidate(tree, place - sizes[left], merged)

    count = place = 0
    while place < size:
        out[count] = symbols[place]
        place += sizes[symbols[place]]
        count += 1
    return count


@kernel
def merge(vocabulary: Vocabulary, scratch: Scratch, text: Text, out: U32) -> int:
    """Write the symbols of `text`, which is not empty, to `out`, and return their number."""
    if len(text) > SHORT_BYTES:
        return merge_by_tree(vocabulary, scratch, text, out)
    load_lane(vocabulary, scratch, 0, text, 0, len(text))
    merge_lanes(vocabulary, scratch, 1)
    symbols, count = lane_symbols(scratch, 0)
    copy(symbols[:count], out)
    return count
