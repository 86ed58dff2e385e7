"""This module reads the duplicate keys of all bundles once, and finds those that rows share.

Keys are compared whole, never only by a hash.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import TOTAL_ROLES, Role
from tokmill.base.partitioning import partitioned
from tokmill.inputs.contents import text_hashes
from tokmill.runner.reducing.placing import PlacedBundle
from tokmill.runner.reducing.standings import Standing, Standings
from tokmill.runner.store import parts
from tokmill.runner.store.store import Store
from tokmill.runner.totals.tally import numbers_of, one_array

BYTES_IN_MEMORY = 48 << 20  # of keys; more are partitioned on disk by their hashes
_MOST_PARTITIONS = 200  # each is an open file


class KeyEntries(NamedTuple):
    """An entry says that a row has a key in a role. Each of these arrays goes by entry."""

    keys: I64  # a small number for each key of a partition
    roles: I64
    ranks: I64
    places: I64  # of its row
    # This is the place of the row with which it stands or falls. That is the row itself, unless
    # its entry is joined to the one before.
    leaders: I64

    def where(self, is_chosen: np.ndarray) -> "KeyEntries":
        return KeyEntries(*(array[is_chosen] for array in self))


class SharedKeys:
    """This gives the entries that can matter, in partitions that share no key.

    They are those whose key another entry has too, and the totals, which can inherit parts.
    """

    def __init__(
        self,
        bundles: Sequence[PlacedBundle],
        store: Store,
        scratch: Path,
        *,
        is_keyed_by_text: bool = False,
    ) -> None:
        """If the entries are many, they are kept in files in `scratch`.

        An empty id is no id. But the text that is measured can be a key even if it is empty.
        """
        self.roles: set[int] = set()  # that any of them has
        self._partitions: list[KeyEntries | Path] = []
        key_bytes = sum(placed.bundle.facts.key_bytes for placed in bundles)
        partition_count = min(_MOST_PARTITIONS, 1 + key_bytes // BYTES_IN_MEMORY)
        standings = Standings(bundles, store)
        for table in _in_partitions(_stored_entries(bundles, store), partition_count, scratch):
            shared = _shared_in(table, is_empty_a_key=is_keyed_by_text)
            shared = _ranked_by_standing(shared, standings)
            self.roles.update(np.flatnonzero(np.bincount(shared.roles)).tolist())
            self._partitions.append(shared if partition_count == 1 else _saved(shared, scratch))

    def __iter__(self) -> Iterator[KeyEntries]:
        for partition in self._partitions:
            yield _loaded(partition) if isinstance(partition, Path) else partition


def _stored_entries(bundles: Sequence[PlacedBundle], store: Store) -> Iterator[pa.RecordBatch]:
    for placed in bundles:
        for table in store.tables_of(placed.bundle, parts.DUPLICATE_KEYS):
            places = placed.places_of(numbers_of(table, "row"))
            own_indices = np.where(numbers_of(table, "is_joined"), 0, np.arange(len(places)))
            leaders = places[np.maximum.accumulate(own_indices)]
            entries = table.select(["key", "role", "rank"])
            entries = entries.append_column("place", columns.to_arrow(places))
            yield from entries.append_column("leader", columns.to_arrow(leaders)).to_batches()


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


def _shared_in(table: pa.Table, *, is_empty_a_key: bool) -> KeyEntries:
    texts = one_array(table["key"])
    keys = columns.to_numpy(texts.dictionary_encode().indices).astype(np.int64)
    others = (numbers_of(table, name) for name in ("role", "rank", "place", "leader"))
    entries = KeyEntries(keys, *others)
    is_shared = np.bincount(keys)[keys] > 1
    if not is_empty_a_key:
        is_shared &= np.diff(columns.text_rows(texts).offsets) > 0
    return entries.where(is_shared | np.isin(entries.roles, TOTAL_ROLES))


def _ranked_by_standing(entries: KeyEntries, standings: Standings) -> KeyEntries:
    """Rank the entries of `--unique-by`, and leave out those of null rows."""
    is_unique_by = entries.roles == Role.UNIQUE
    if not is_unique_by.any():
        return entries
    ranks = entries.ranks.copy()
    ranks[is_unique_by] = standings.of(entries.places[is_unique_by])
    return entries._replace(ranks=ranks).where(~is_unique_by | (ranks != Standing.NULL))


def _saved(entries: KeyEntries, scratch: Path) -> Path:
    table = pa.Table.from_arrays(list(map(columns.to_arrow, entries)), list(KeyEntries._fields))
    return scratch / parts.write_part([table], scratch, parts.SCRATCH, is_durable=False).name


def _loaded(path: Path) -> KeyEntries:
    table = pa.concat_tables(parts.tables_of(path))
    return KeyEntries(*(numbers_of(table, name) for name in KeyEntries._fields))
