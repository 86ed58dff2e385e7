"""This module finds the output rows that are duplicates, from the keys of all shards.

Keys are compared whole, never only by a hash.
"""

from collections.abc import Iterator, Sequence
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
_TOTALS = (Role.TOTAL, Role.NESTED_TOTAL)


class StoredKeys(NamedTuple):
    """This is one shard's part of duplicate keys."""

    path: Path
    first_row: int  # of the shard, among the output rows of all shards


class Links(NamedTuple):
    """These tie totals to their parts. The arrays go by both, in the order of the input."""

    rows: np.ndarray  # among the output rows of all shards
    keys: np.ndarray  # the number of its key, from 0
    roles: np.ndarray


class Duplicates:
    """This applies the roles of keys. Its steps must be taken in the order in which they stand."""

    def __init__(self, stored: Sequence[StoredKeys], rows: int, scratch: Path) -> None:
        self.is_duplicate = np.zeros(rows, bool)  # for each of the output rows of all shards
        self._stored = stored
        self._scratch = scratch
        stored_bytes = sum(keys.path.stat().st_size for keys in stored)
        self._partitions = min(_MOST_PARTITIONS, 1 + stored_bytes // BYTES_IN_MEMORY)
        self._stored_roles: set[int] = set()  # known once the first step has read them all
        # Each of these has the rows that lost to a copy, over the rows that they lost to.
        self._displaced = [np.zeros((2, 0), np.int64)]

    def find_copies(self) -> None:
        for role in (Role.UNIQUE, Role.SAME):
            for keys, entries in self._by_key([role], self.is_duplicate):
                rows = numbers_of(entries, "row")
                winners = _winners(keys, entries)
                is_loser = numbers_of(entries, "leader") != winners
                self.is_duplicate[rows[is_loser]] = True
                self._displaced.append(np.stack([rows[is_loser], winners[is_loser]]))

    def find_covered(self) -> None:
        self._cover(Role.COVERED)

    def links(self) -> Links:
        """Find the totals that have parts, and those parts.

        If a part has lost to a copy, that copy is the part, whatever keys it has itself.
        """
        found = [np.zeros((len(Links._fields), 0), np.int64)]
        if not self._stored_roles.isdisjoint(_TOTALS):
            keys_so_far = 0
            no_row = np.zeros_like(self.is_duplicate)
            counting_rows = self._counting_rows()
            for keys, entries in self._by_key([Role.COVERS, *_TOTALS], left_out=no_row):
                rows = numbers_of(entries, "row")
                roles = numbers_of(entries, "role")
                is_part = roles == Role.COVERS
                rows = np.where(is_part, counting_rows[rows], rows)
                counts = ~self.is_duplicate[rows]
                has_parts = np.isin(keys, keys[is_part & counts])
                has_total = np.isin(keys, keys[~is_part & counts])
                links = np.stack([rows, keys + keys_so_far, roles])
                found.append(links[:, counts & has_parts & has_total])
                keys_so_far += int(keys.max()) + 1
        rows, keys, roles = np.unique(np.concatenate(found, axis=1), axis=1)
        return Links(rows, np.unique_inverse(keys).inverse_indices, roles)

    def find_needless_stand_ins(self) -> None:
        self._cover(Role.STAND_IN)

    def _counting_rows(self) -> np.ndarray:
        """Return for each row the one that counts in its place, which is mostly itself."""
        counting_rows = np.arange(len(self.is_duplicate))
        losers, winners = np.concatenate(self._displaced, axis=1)
        counting_rows[losers] = winners
        # A winner may have lost under another key. Each pass halves the length of such chains.
        for _ in range(len(losers).bit_length()):
            further = counting_rows[counting_rows[losers]]
            if (further == counting_rows[losers]).all():
                break
            counting_rows[losers] = further
        return counting_rows

    def _cover(self, role: Role) -> None:
        if role not in self._stored_roles:
            return
        for keys, entries in self._by_key([role, Role.COVERS], self.is_duplicate):
            self.is_duplicate[numbers_of(entries, "row")[_is_covered(keys, entries)]] = True

    def _by_key(
        self, roles: list[Role], left_out: np.ndarray
    ) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Yield tables of entries that share no key, each after a number for each entry's key."""
        entries = self._entries(roles, left_out)
        for table in _in_partitions(entries, self._partitions, self._scratch):
            encoded_keys = table["key"].combine_chunks().dictionary_encode()
            yield columns.to_numpy(encoded_keys.indices).astype(np.int64), table

    def _entries(self, roles: list[Role], left_out: np.ndarray) -> Iterator[pa.RecordBatch]:
        """Yield the keys in these roles, but not those of the rows that `left_out` marks.

        Each has its `row` among all shards, and its `leader`: the row with which it stands or
        falls. That is the row itself, unless its entry is joined to the one before.
        """
        for path, first_row in self._stored:
            for table in parts.tables_of(path):
                rows = numbers_of(table, "row") + first_row
                stored_roles = numbers_of(table, "role")
                self._stored_roles.update(np.flatnonzero(np.bincount(stored_roles)).tolist())
                is_wanted = np.isin(stored_roles, roles) & ~left_out[rows]
                if not is_wanted.any():
                    continue
                own_indices = np.where(numbers_of(table, "is_joined"), 0, np.arange(len(rows)))
                leaders = rows[np.maximum.accumulate(own_indices)]
                entries = table.select(["key", "role", "rank"])
                entries = entries.append_column("row", columns.to_arrow(rows))
                entries = entries.append_column("leader", columns.to_arrow(leaders))
                yield from entries.filter(columns.to_arrow(is_wanted)).to_batches()


def _in_partitions(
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


def _winners(keys: np.ndarray, entries: pa.Table) -> np.ndarray:
    """Return the row that wins each entry's key: the highest in rank, and of those the last."""
    ranks = numbers_of(entries, "rank")
    leaders = numbers_of(entries, "leader")
    best_ranks = _greatest_by_key(keys, ranks)
    winners = _greatest_by_key(keys, np.where(ranks == best_ranks[keys], leaders, -1))
    return np.asarray(winners[keys])


def _greatest_by_key(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    greatest = np.full(keys.max() + 1, np.iinfo(np.int64).min)
    np.maximum.at(greatest, keys, values)
    return greatest


def _is_covered(keys: np.ndarray, entries: pa.Table) -> np.ndarray:
    covers = numbers_of(entries, "role") == Role.COVERS
    is_key_covered = np.zeros(keys.max() + 1, bool)
    is_key_covered[keys[covers]] = True
    return np.asarray(is_key_covered[keys] & ~covers)
