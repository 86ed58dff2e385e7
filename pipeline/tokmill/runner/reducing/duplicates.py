"""This module finds the output rows that are duplicates, from the keys of all shards.

Keys are compared whole, never only by a hash.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.duplicate_keys import Role
from tokmill.base.partitioning import partitioned
from tokmill.inputs.contents import text_hashes
from tokmill.runner.store import parts
from tokmill.runner.totals.tally import numbers_of

BYTES_IN_MEMORY = 48 << 20  # of keys; more are partitioned on disk by their hashes
_MOST_PARTITIONS = 200  # each is an open file

# Given a number for each entry's key, and the entries, a rule says which entries lose.
_Rule = Callable[[np.ndarray, pa.Table], np.ndarray]


class StoredKeys(NamedTuple):
    """This is one shard's part of duplicate keys."""

    path: Path
    first_row: int  # of the shard, among the output rows of all shards


def find_duplicates(stored: Sequence[StoredKeys], rows: int, scratch: Path) -> np.ndarray:
    """Return, for each of the output rows of all shards, whether it is a duplicate."""
    is_duplicate = np.zeros(rows, bool)
    stored_bytes = sum(keys.path.stat().st_size for keys in stored)
    partitions = min(_MOST_PARTITIONS, 1 + stored_bytes // BYTES_IN_MEMORY)
    rounds: list[tuple[list[Role], _Rule]] = [
        ([Role.UNIQUE], _is_outranked),
        ([Role.SAME], _is_outranked),
        ([Role.COVERED, Role.COVERS], _is_covered),
    ]
    for roles, loses in rounds:
        for entries in _by_key(_entries(stored, roles, is_duplicate), partitions, scratch):
            encoded_keys = entries["key"].combine_chunks().dictionary_encode()
            is_loser = loses(columns.to_numpy(encoded_keys.indices), entries)
            is_duplicate[numbers_of(entries, "row")[is_loser]] = True
    return is_duplicate


def _entries(
    stored: Sequence[StoredKeys], roles: list[Role], is_duplicate: np.ndarray
) -> Iterator[pa.RecordBatch]:
    """Yield the keys in these roles of the rows that still count.

    Each has its `row` among all shards, and its `leader`: the row with which it stands or falls.
    That is the row itself, unless its entry is joined to the one before.
    """
    for path, first_row in stored:
        for table in parts.tables_of(path):
            rows = numbers_of(table, "row") + first_row
            is_wanted = np.isin(numbers_of(table, "role"), roles) & ~is_duplicate[rows]
            if not is_wanted.any():
                continue
            indices_of_leaders = np.where(numbers_of(table, "is_joined"), 0, np.arange(len(rows)))
            leaders = rows[np.maximum.accumulate(indices_of_leaders)]
            entries = table.select(["key", "role", "rank"])
            entries = entries.append_column("row", columns.to_arrow(rows))
            entries = entries.append_column("leader", columns.to_arrow(leaders))
            yield from entries.filter(columns.to_arrow(is_wanted)).to_batches()


def _by_key(
    entries: Iterator[pa.RecordBatch], partitions: int, scratch: Path
) -> Iterator[pa.Table]:
    """Yield tables that share no key. All entries are read before the first table is yielded."""
    if partitions == 1:
        if batches := list(entries):
            yield pa.Table.from_batches(batches)
        return

    def partition_of(batch: pa.RecordBatch) -> np.ndarray:
        return (text_hashes(batch["key"]) >> 32) % partitions

    for partition in partitioned(entries, partition_of, scratch):
        yield pa.Table.from_batches(partition)


def _is_outranked(keys: np.ndarray, entries: pa.Table) -> np.ndarray:
    """The highest rank wins among the entries of one key, and the last row among equal ranks."""
    ranks = numbers_of(entries, "rank")
    leaders = numbers_of(entries, "leader")
    best_ranks = _greatest_by_key(keys, ranks)
    winners = _greatest_by_key(keys, np.where(ranks == best_ranks[keys], leaders, -1))
    return np.asarray(leaders != winners[keys])


def _greatest_by_key(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    greatest = np.full(keys.max() + 1, np.iinfo(np.int64).min)
    np.maximum.at(greatest, keys, values)
    return greatest


def _is_covered(keys: np.ndarray, entries: pa.Table) -> np.ndarray:
    covers = numbers_of(entries, "role") == Role.COVERS
    is_key_covered = np.zeros(keys.max() + 1, bool)
    is_key_covered[keys[covers]] = True
    return np.asarray(is_key_covered[keys] & ~covers)
