"""The merge loop: join the pair with the lowest symbol, the leftmost first, until none is left.

Each place holds a *candidate*, the symbol that it would make with its right neighbour above its
own position, so the lowest candidate is the next merge. Two ways of finding it give one result.
"""

from dataclasses import dataclass

import numpy as np

from tokmill.bpe.kernels.vocabulary import (
    NO_SYMBOL,
    Vocabulary,
    merged_symbol,
    pair_bucket,
    pair_key,
)
from tokmill.jit.arrays import I64, U32, Bundle, Text, line_aligned_zeros
from tokmill.jit.intrinsics import (
    LANES,
    count_bits,
    highest_bit,
    lowest_lane,
    prefetch,
    trailing_zeros,
    without_lowest_bit,
)
from tokmill.jit.kernel import inlined, kernel

# Text of up to this size is merged in a *lane*: with an empty place at each end, the places in
# use fit a 64-bit mask. A lane has 64 candidates, 64 symbols, and a gap that spreads the lanes
# over the CPU's cache.
SHORT_BYTES = 62
_SYMBOLS, _LANE_SIZE = 64, 144
_PLACE_BITS = 6
_NO_CANDIDATE = NO_SYMBOL << _PLACE_BITS


class ScratchTooSmallError(Exception):
    """The caller should make a larger `Scratch` and call again."""


@dataclass(frozen=True, eq=False)
class Scratch(Bundle):
    lanes: U32
    places_in_use: I64  # by lane
    unfinished: I64  # lanes
    changed: I64  # for each unfinished lane, twice: a candidate's index, and the key of its pair
    symbols: U32
    tree: I64
    window: U32


def new_scratch(lanes: int, longest_span: int) -> Scratch:
    places = max(longest_span, SHORT_BYTES)
    return Scratch(
        lanes=line_aligned_zeros(lanes * _LANE_SIZE, np.uint32),
        places_in_use=np.empty(lanes, np.int64),
        unfinished=np.empty(lanes, np.int64),
        changed=np.empty(4 * lanes, np.int64),
        symbols=np.empty(places, np.uint32),
        tree=np.empty(2 * places, np.int64),
        window=np.empty(places, np.uint32),
    )


@inlined
def load_lane(vocabulary: Vocabulary, scratch: Scratch, lane: int, text: Text) -> None:
    candidates, size = scratch.lanes[lane * _LANE_SIZE :], len(text)
    symbols = candidates[_SYMBOLS:]
    for place in range(_SYMBOLS):
        candidates[place] = _NO_CANDIDATE
    symbols[0] = symbols[size + 1] = NO_SYMBOL
    symbols[size] = text[size - 1]
    for place in range(1, size):
        symbols[place] = text[place - 1]
        pair = text[place - 1] << 8 | text[place]
        candidates[place] = vocabulary.byte_pairs[pair] << _PLACE_BITS | place
    scratch.places_in_use[lane] = ~(-2 << size + 1)
    scratch.unfinished[lane] = lane


@inlined
def _merge_once(vocabulary: Vocabulary, scratch: Scratch, lane: int, changed: I64) -> bool:
    """Make the lane's next merge, if it has one, and ask for the two new pairs' buckets."""
    first, in_use = lane * _LANE_SIZE, scratch.places_in_use[lane]
    candidates, symbols = scratch.lanes[first:], scratch.lanes[first + _SYMBOLS :]
    best = lowest_lane(candidates, 0)
    for more in range(LANES, highest_bit(in_use) - 1, LANES):
        best = min(best, lowest_lane(candidates, more))
    if best >= _NO_CANDIDATE:
        return False
    symbol, place = best >> _PLACE_BITS, best & 63
    later = in_use & -2 << place
    absorbed = trailing_zeros(later)
    right = trailing_zeros(without_lowest_bit(later))
    left = highest_bit(in_use & ~(-1 << place))
    scratch.places_in_use[lane] = in_use ^ 1 << absorbed
    symbols[place], candidates[absorbed] = symbol, _NO_CANDIDATE
    left_key, right_key = pair_key(symbols[left], symbol), pair_key(symbol, symbols[right])
    prefetch(vocabulary.pairs, pair_bucket(vocabulary, left_key))
    prefetch(vocabulary.pairs, pair_bucket(vocabulary, right_key))
    changed[0], changed[1], changed[2], changed[3] = left, left_key, place, right_key
    return True


@kernel
def merge_lanes(vocabulary: Vocabulary, scratch: Scratch, lanes: int) -> None:
    """Merge the first so many lanes in step. A merge mostly waits for memory: they wait as one."""
    unfinished, changed = scratch.unfinished, scratch.changed
    while lanes:
        still = 0
        for index in range(lanes):
            unfinished[still] = unfinished[index]
            still += _merge_once(vocabulary, scratch, unfinished[index], changed[4 * still :])
        for pair in range(2 * still):
            place, symbol = changed[2 * pair], merged_symbol(vocabulary, changed[2 * pair + 1])
            first = unfinished[pair >> 1] * _LANE_SIZE
            scratch.lanes[first + place] = symbol << _PLACE_BITS | place
        lanes = still


@inlined
def read_lane(scratch: Scratch, lane: int, out: U32) -> int:
    """Write a merged lane's symbols to `out`, and return their number."""
    symbols = scratch.lanes[lane * _LANE_SIZE + _SYMBOLS :]
    in_use = without_lowest_bit(scratch.places_in_use[lane])
    count = count_bits(in_use) - 1
    for index in range(count):
        out[index] = symbols[trailing_zeros(in_use)]
        in_use = without_lowest_bit(in_use)
    return count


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
        merged = NO_SYMBOL if is_last else vocabulary.byte_pairs[text[place] << 8 | text[place + 1]]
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
    load_lane(vocabulary, scratch, 0, text)
    merge_lanes(vocabulary, scratch, 1)
    return read_lane(scratch, 0, out)
