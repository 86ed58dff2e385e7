"""A vocabulary is a set of flat tables. These kernels look things up, and `build.py` fills them.

Merging works on *symbols*: 0 to 255 are the bytes, and 256 + n is what the merge rule of
priority n makes. So of two possible merges the one with the lower symbol comes first.
"""

from tokmill.base.array_types import I64, U8, U32
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.hashing import hash_text, mix, slot_of, word_until
from tokmill.jit.intrinsics import WORD_LANES, bytes_between, text_block, text_word, trailing_zeros
from tokmill.jit.kernel import entry_point, inlined
from tokmill.jit.words import lanes_below, load_words

SYMBOL_BITS = 21
NO_SYMBOL = (1 << SYMBOL_BITS) - 1
NO_PAIR = (1 << 3 * SYMBOL_BITS) - 1
NO_ID = 0xFFFFFFFF
JUNCTION_BYTES = 3


class Vocabulary(Bundle):
    pairs: I64  # (left, right, merged) symbols in buckets, which overflow into the next
    # Tokens that a piece can be though merging does not reach them: the high half of a hash, and
    # 1 + the token's index, with linear probing.
    whole_tokens: I64
    junctions: I64  # a bit set of `junction_bit`s
    byte_pairs: U32  # the symbol that two bytes merge into, by their little-endian value
    symbol_ids: U32  # up to where each id is one more than the last
    symbol_sizes: U32  # in bytes
    token_ids: U32  # rising; then NO_ID for the steps on the way to a character
    token_starts: U32  # into token_bytes, with one more for the end
    token_bytes: U8


@inlined
def id_of(vocabulary: Vocabulary, symbol: int) -> int:
    """In most vocabularies the ids follow the merges, so this reads next to no memory."""
    listed = min(symbol, len(vocabulary.symbol_ids) - 1)
    return int(vocabulary.symbol_ids[listed] + symbol - listed)


@entry_point
def find_ids_of_bytes(vocabulary: Vocabulary, ids: I64) -> None:
    for byte in range(len(ids)):
        ids[byte] = id_of(vocabulary, byte)


@inlined
def pair_key(left: int, right: int) -> int:
    return left << 2 * SYMBOL_BITS | right << SYMBOL_BITS


@inlined
def pair_bucket(vocabulary: Vocabulary, key: int) -> int:
    return slot_of(mix(key), len(vocabulary.pairs)) & -WORD_LANES


@inlined
def symbol_in(pairs: I64, bucket: int, key: int) -> int:
    """What the pair with this key and bucket merges into, or NO_SYMBOL."""
    while True:
        # Only the entry with this key has nothing but its symbol left after the xor.
        found = lanes_below(load_words(pairs, bucket) ^ key, NO_SYMBOL)
        entry = pairs[bucket + trailing_zeros(found | 1 << WORD_LANES - 1)]
        if found | (entry == NO_PAIR):
            return int(min(entry ^ key, NO_SYMBOL))
        bucket = (bucket + WORD_LANES) & (len(pairs) - 1)


@inlined
def merged_symbol(vocabulary: Vocabulary, key: int) -> int:
    return symbol_in(vocabulary.pairs, pair_bucket(vocabulary, key), key)


@inlined
def _token_is(vocabulary: Vocabulary, token: int, text: Text, start: int, end: int) -> bool:
    shift = vocabulary.token_starts[token] - start
    if vocabulary.token_starts[token + 1] != end + shift:
        return False
    difference = 0
    for at in range(start, end, 8):
        stored = word_until(vocabulary.token_bytes, at + shift, end + shift)
        difference |= stored ^ word_until(text, at, end)
    return difference == 0


@inlined
def whole_token_id(vocabulary: Vocabulary, text: Text, start: int, end: int) -> int:
    """The id that the piece `text[start:end]` gets without merging, or NO_ID."""
    table = vocabulary.whole_tokens
    hashed = hash_text(text, start, end)
    slot = slot_of(hashed, len(table))
    while table[slot]:
        token = (table[slot] & 0xFFFFFFFF) - 1
        if (table[slot] ^ hashed) >> 32 == 0 and _token_is(vocabulary, token, text, start, end):
            return int(vocabulary.token_ids[token])
        slot = (slot + 1) & (len(table) - 1)
    return NO_ID


@inlined
def is_junction(text: Text, at: int) -> bool:
    """Whether a character of three or more bytes starts at `at`, after one that is not ASCII."""
    return bool((text[at] >= 0xE0) & (text[at - 1] >= 0x80))


@inlined
def junctions_after(text: Text, at: int) -> int:
    """`is_junction` for a block: bit `i` stands for `at + i`."""
    block = text_block(text, at)
    return bytes_between(block, 0xE0, 0xFF) & bytes_between(block, 0x80, 0xFF) << 1


@inlined
def junction_bit(vocabulary: Vocabulary, text: Text, at: int, before: int, after: int) -> int:
    """Stands for `text[at - before : at + after]`, each side being 1 or JUNCTION_BYTES long."""
    window = text_word(text, at - before) & ~(-1 << 8 * (before + after))
    return slot_of(mix(window | before << 56), 64 * len(vocabulary.junctions))


@inlined
def token_may_span(vocabulary: Vocabulary, text: Text, at: int) -> bool:
    """False if no token can lie across this junction, which has JUNCTION_BYTES on each side."""
    found = 0
    for before in (1, JUNCTION_BYTES):
        for after in (1, JUNCTION_BYTES):
            bit = junction_bit(vocabulary, text, at, before, after)
            found |= vocabulary.junctions[bit >> 6] >> (bit & 63)
    return found & 1 != 0
