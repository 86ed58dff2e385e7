"""This module builds the kernels' `Vocabulary` from tokens and merges, and keeps it on disk."""

import base64
import collections
import dataclasses
import itertools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import U32
from tokmill.bpe.kernels.build import ANY_SPLIT, add_merges, add_whole_tokens
from tokmill.bpe.kernels.merge import new_scratch
from tokmill.bpe.kernels.vocabulary import NO_ID, NO_PAIR, NO_SYMBOL, Vocabulary
from tokmill.jit import disk_cache
from tokmill.jit.arrays import line_aligned_zeros

MAX_RULES = NO_SYMBOL - 256  # each rule needs a symbol, and the bytes have the first 256
_JUNCTION_WORDS = 1 << 15
_FEWEST_SLOTS = 16
_PACKAGE = Path(__file__).parent
_SOURCES_AT_IMPORT = disk_cache.source_hash(_PACKAGE)


class Tables(NamedTuple):
    """One entry of the disk cache holds a vocabulary, and any other arrays by name."""

    vocabulary: Vocabulary
    others: dict[str, np.ndarray]


def parse_ranks(content: bytes) -> dict[bytes, int]:
    """Read the `base64 rank` lines of a .tiktoken file."""
    fields = content.split()
    tokens = (base64.b64decode(token, validate=True) for token in fields[::2])
    ranks = map(int, fields[1::2])
    return dict(zip(tokens, ranks, strict=True))


def vocabulary_from_ranks(ranks: Mapping[bytes, int]) -> Vocabulary:
    """Build tiktoken's kind: any two parts that make a token merge, with its rank as priority."""
    if len(set(ranks.values())) < len(ranks):
        ((rank, count),) = collections.Counter(ranks.values()).most_common(1)
        raise ValueError(f"each token needs a rank of its own, but {count} have the rank {rank}")
    tokens = sorted(ranks, key=ranks.__getitem__)
    every_token = np.arange(len(tokens))
    return build_vocabulary(
        tokens,
        [ranks[token] for token in tokens],
        rules=np.column_stack([every_token, np.full(len(tokens), ANY_SPLIT)]),
        whole_tokens=every_token,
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
    """Build the tables for `tokens`, which are in order of id.

    `tokens` may be longer than `ids`. The extra ones have no id: where merging ends at one, each
    of its bytes becomes a token.

    `rules` has a row for each merge, in order of priority: the index of the token that it makes,
    and the bytes in its left part or ANY_SPLIT.

    `whole_tokens` has indices too. A piece that is one of those tokens gets its id, whether or not
    merging reaches it.
    """
    rule_tokens, rule_splits = np.ascontiguousarray(rules.T)
    # A summary's `engine_reason` may quote these three messages.
    if not 0 <= min(ids) <= max(ids) < NO_ID:
        raise ValueError(f"token ids must be from 0 to {NO_ID - 1}")
    if len(set(ids)) < len(ids):
        raise ValueError("two tokens have one id")
    if len(rule_tokens) > MAX_RULES:
        raise ValueError(f"a vocabulary can have at most {MAX_RULES:,} merges")

    token_ids = np.full(len(tokens), NO_ID, np.uint32)
    token_ids[: len(ids)] = ids
    token_sizes = np.fromiter(map(len, tokens), np.uint32, len(tokens))
    rule_sizes = token_sizes[rule_tokens]
    pairs = line_aligned_zeros(_slots_above(2 * len(tokens)), np.int64)
    pairs[:] = NO_PAIR
    vocabulary = Vocabulary(
        pairs=pairs,
        whole_tokens=np.zeros(0, np.int64),
        junctions=np.zeros(_JUNCTION_WORDS, np.int64),
        byte_pairs=np.full(256 * 256, NO_SYMBOL, np.uint32),
        symbol_ids=_symbol_ids(ids_of_bytes, token_ids[rule_tokens]),
        symbol_sizes=np.concatenate([np.ones(256, np.uint32), rule_sizes]),
        token_ids=token_ids,
        token_starts=np.cumsum(np.insert(token_sizes, 0, 0), dtype=np.uint32),
        token_bytes=np.frombuffer(b"".join(tokens), np.uint8),
    )

    # A token of under two bytes needs no merge. The others are added after their parts.
    is_reached = (token_sizes < 2).astype(np.uint8)
    needless_rules = np.count_nonzero(rule_sizes < 2)
    shortest_first = np.argsort(rule_sizes, kind="stable")[needless_rules:]
    scratch = new_scratch(longest_span=int(token_sizes.max()))
    add_merges(vocabulary, scratch, rule_tokens, rule_splits, shortest_first, is_reached)

    unreached = whole_tokens[is_reached[whole_tokens] == 0]
    if len(unreached):
        table = np.zeros(_slots_above(8 * len(unreached)), np.int64)
        vocabulary = dataclasses.replace(vocabulary, whole_tokens=table)
        add_whole_tokens(vocabulary, unreached)
    return vocabulary


def _symbol_ids(ids_of_bytes: Mapping[int, int], ids_of_rules: U32) -> U32:
    """List the id of each symbol, up to where each is one more than the last."""
    byte_ids = np.full(256, NO_ID, np.uint32)
    byte_ids[list(ids_of_bytes)] = list(ids_of_bytes.values())
    ids = np.concatenate([byte_ids, ids_of_rules])
    before_jumps = np.flatnonzero(np.diff(ids.astype(np.int64)) != 1)
    start_of_last_run = before_jumps.max(initial=0) + 1
    return ids[: start_of_last_run + 1]


def _slots_above(count: int) -> int:
    """Return the size of a hash table: a power of two that is more than `count`."""
    return max(_FEWEST_SLOTS, 1 << count.bit_length())


def token_bytes(vocabulary: Vocabulary) -> dict[int, bytes]:
    content = vocabulary.token_bytes.tobytes()
    bounds = itertools.pairwise(vocabulary.token_starts.tolist())
    tokens = (content[start:end] for start, end in bounds)
    by_id = dict(zip(vocabulary.token_ids.tolist(), tokens, strict=True))
    by_id.pop(NO_ID, None)
    return by_id


def highest_id(vocabulary: Vocabulary) -> int:
    tokens_with_ids = np.searchsorted(vocabulary.token_ids, np.uint32(NO_ID))
    return int(vocabulary.token_ids[tokens_with_ids - 1])


def cached_tables(source_hash: str, build: Callable[[], Tables]) -> Tables:
    """Read tables from the disk cache, or build and store them.

    `source_hash` must change with anything that `build` reads.
    """
    path = disk_cache.entry("tables", source_hash, _SOURCES_AT_IMPORT)
    if arrays := disk_cache.read_arrays(path):
        vocabulary = Vocabulary.taken_from(arrays)
        return Tables(vocabulary, others=arrays)
    tables = build()
    # After an upgrade in place, `build` may have imported code of the new version.
    if disk_cache.source_hash(_PACKAGE) == _SOURCES_AT_IMPORT:
        disk_cache.write_arrays(path, dict(**tables.vocabulary.by_name(), **tables.others))
    return tables
