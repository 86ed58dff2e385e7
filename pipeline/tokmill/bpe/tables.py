"""Making the kernels' `Vocabulary` from tokens and merge rules, and keeping it on disk."""

import base64
import dataclasses
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokmill.bpe.kernels.build import ANY_SPLIT, add_merges, add_whole_tokens
from tokmill.bpe.kernels.merge import new_scratch
from tokmill.bpe.kernels.vocabulary import NO_ID, NO_PAIR, NO_SYMBOL, Vocabulary
from tokmill.jit import disk_cache
from tokmill.jit.arrays import line_aligned_zeros

MAX_RULES = NO_SYMBOL - 256
_JUNCTION_WORDS = 1 << 15
_SOURCES_AT_IMPORT = disk_cache.source_hash(Path(__file__).parent)


class Tables(NamedTuple):
    vocabulary: Vocabulary
    others: dict[str, np.ndarray]


def parse_ranks(content: bytes) -> dict[bytes, int]:
    """Read the `base64 rank` lines of a .tiktoken file."""
    fields = content.split()
    tokens = (base64.b64decode(token, validate=True) for token in fields[::2])
    return dict(zip(tokens, map(int, fields[1::2]), strict=True))


def vocabulary_from_ranks(ranks: Mapping[bytes, int]) -> Vocabulary:
    """As in tiktoken: any two parts that spell a token merge, and its rank is its priority."""
    if len(set(ranks.values())) < len(ranks):
        raise ValueError("two tokens of mergeable_ranks have the same rank")
    tokens = sorted(ranks, key=ranks.__getitem__)
    return build_vocabulary(
        tokens,
        [ranks[token] for token in tokens],
        rules=np.column_stack([np.arange(len(tokens)), np.full(len(tokens), ANY_SPLIT)]),
        whole_tokens=np.arange(len(tokens)),
        ids_of_bytes={token[0]: ranks[token] for token in tokens if len(token) == 1},
    )


def build_vocabulary(
    tokens: list[bytes],
    ids: list[int],
    *,
    rules: np.ndarray,
    whole_tokens: np.ndarray,
    ids_of_bytes: Mapping[int, int],
) -> Vocabulary:
    """The tokens are in order of id, and the rules in order of priority.

    A rule is a token's index and a split; see `add_merges`. A piece that is one of `whole_tokens`
    gets that token's id, whether or not merging reaches it.

    Tokens past the last id have none: where merging ends at one, its bytes get theirs.
    """
    rule_tokens, rule_splits = np.ascontiguousarray(rules.T)
    if not 0 <= min(ids) <= max(ids) < NO_ID:
        raise ValueError(f"token ids must be from 0 to {NO_ID - 1}")
    if len(set(ids)) < len(ids):
        raise ValueError("two tokens have one id")
    if len(rule_tokens) > MAX_RULES:
        raise ValueError(f"a vocabulary can have at most {MAX_RULES:,} merges")
    token_ids = np.array(ids + [NO_ID] * (len(tokens) - len(ids)), np.uint32)
    sizes = np.fromiter(map(len, tokens), np.uint32, len(tokens))
    byte_ids = np.full(256, NO_ID, np.uint32)
    byte_ids[list(ids_of_bytes)] = list(ids_of_bytes.values())
    rule_sizes = sizes[rule_tokens]
    shortest_first = np.argsort(rule_sizes, kind="stable")[np.count_nonzero(rule_sizes < 2) :]

    symbol_ids = np.concatenate([byte_ids, token_ids[rule_tokens]])
    last_jump = np.flatnonzero(np.diff(symbol_ids.astype(np.int64)) != 1).max(initial=0)
    pairs = line_aligned_zeros(_slots(2 * len(tokens)), np.int64)
    pairs[:] = NO_PAIR
    vocabulary = Vocabulary(
        pairs=pairs,
        whole_tokens=np.zeros(0, np.int64),
        junctions=np.zeros(_JUNCTION_WORDS, np.int64),
        byte_pairs=np.full(1 << 16, NO_SYMBOL, np.uint32),
        symbol_ids=symbol_ids[: last_jump + 2],
        symbol_sizes=np.concatenate([np.ones(256, np.uint32), rule_sizes]),
        token_ids=token_ids,
        token_starts=np.cumsum(np.insert(sizes, 0, 0), dtype=np.uint32),
        token_bytes=np.frombuffer(b"".join(tokens), np.uint8),
    )
    is_reached = (sizes < 2).astype(np.uint8)
    scratch = new_scratch(longest_span=int(sizes.max()))
    add_merges(vocabulary, scratch, rule_tokens, rule_splits, shortest_first, is_reached)

    whole = whole_tokens[is_reached[whole_tokens] == 0]
    if len(whole):
        table = np.zeros(_slots(8 * len(whole)), np.int64)
        vocabulary = dataclasses.replace(vocabulary, whole_tokens=table)
        add_whole_tokens(vocabulary, whole)
    return vocabulary


def token_bytes(vocabulary: Vocabulary) -> dict[int, bytes]:
    content, starts = vocabulary.token_bytes.tobytes(), vocabulary.token_starts.tolist()
    tokens = (content[start:end] for start, end in itertools.pairwise(starts))
    by_id = dict(zip(vocabulary.token_ids.tolist(), tokens, strict=True))
    by_id.pop(NO_ID, None)
    return by_id


def highest_id(vocabulary: Vocabulary) -> int:
    return int(vocabulary.token_ids[np.searchsorted(vocabulary.token_ids, np.uint32(NO_ID)) - 1])


def cached_tables(source_hash: str, build: Callable[[], Tables]) -> Tables:
    """`source_hash` must change with anything that changes what `build` is given."""
    path = disk_cache.entry("tables", source_hash, _SOURCES_AT_IMPORT)
    if arrays := disk_cache.read_arrays(path):
        return Tables(Vocabulary.taken_from(arrays), arrays)
    tables = build()
    # After an upgrade in place, `build` may have imported code of the new version.
    if disk_cache.source_hash(Path(__file__).parent) == _SOURCES_AT_IMPORT:
        disk_cache.write_arrays(path, dict(**tables.vocabulary.by_name(), **tables.others))
    return tables


def _slots(above: int) -> int:
    return max(16, 1 << above.bit_length())
