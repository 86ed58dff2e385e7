"""These kernels fill a vocabulary's tables.

Wherever a token is made, no merge has yet crossed its ends, so its bytes were merged just as
they are alone. Only one pair can ever make it: the last of that run. The table keeps that pair
and no other way to split the token, which halves its size.
"""

from tokmill.base.array_types import I64, U8
from tokmill.bpe.kernels.merge import Scratch, merge
from tokmill.bpe.kernels.vocabulary import (
    JUNCTION_BYTES,
    NO_PAIR,
    Vocabulary,
    is_junction,
    junction_bit,
    pair_bucket,
    pair_key,
)
from tokmill.jit.arrays import Text
from tokmill.jit.hashing import hash_text, slot_of
from tokmill.jit.kernel import entry_point, inlined

ANY_SPLIT = 0


@inlined
def _add_pair(vocabulary: Vocabulary, key: int, symbol: int) -> None:
    pairs, slot = vocabulary.pairs, pair_bucket(vocabulary, key)
    while pairs[slot] != NO_PAIR:
        slot = (slot + 1) & (len(pairs) - 1)
    pairs[slot] = key | symbol


@inlined
def _add_junctions(vocabulary: Vocabulary, token: Text) -> None:
    for at in range(1, len(token)):
        if is_junction(token, at):
            before = JUNCTION_BYTES if at >= JUNCTION_BYTES else 1
            after = JUNCTION_BYTES if len(token) - at >= JUNCTION_BYTES else 1
            bit = junction_bit(vocabulary, token, at, before, after)
            vocabulary.junctions[bit >> 6] |= 1 << (bit & 63)


@entry_point
def add_merges(
    vocabulary: Vocabulary,
    scratch: Scratch,
    rule_tokens: I64,
    rule_splits: I64,
    shortest_first: I64,
    is_reached: U8,
) -> None:
    """Rule `n` makes `rule_tokens[n]` from a left part of `rule_splits[n]` bytes, or ANY_SPLIT.

    Marks the tokens that merging their own bytes arrives at.
    """
    starts, parts = vocabulary.token_starts, scratch.window
    for index in range(len(shortest_first)):
        rule = shortest_first[index]
        token, symbol = rule_tokens[rule], 256 + rule
        text = vocabulary.token_bytes[starts[token] : starts[token + 1]]
        if merge(vocabulary, scratch, text, parts) != 2:
            continue
        if rule_splits[rule] not in (ANY_SPLIT, vocabulary.symbol_sizes[parts[0]]):
            continue
        if len(text) == 2:
            vocabulary.byte_pairs[parts[0] | parts[1] << 8] = symbol
        else:
            _add_pair(vocabulary, pair_key(parts[0], parts[1]), symbol)
        _add_junctions(vocabulary, text)
        is_reached[token] = 1


@entry_point
def add_whole_tokens(vocabulary: Vocabulary, tokens: I64) -> None:
    starts, table = vocabulary.token_starts, vocabulary.whole_tokens
    for index in range(len(tokens)):
        token = tokens[index]
        text = vocabulary.token_bytes[starts[token] : starts[token + 1]]
        hashed = hash_text(text, 0, len(text))
        slot = slot_of(hashed, len(table))
        while table[slot]:
            slot = (slot + 1) & (len(table) - 1)
        table[slot] = hashed >> 32 << 32 | token + 1
        _add_junctions(vocabulary, text)  # so that such a piece is never cut into fragments
