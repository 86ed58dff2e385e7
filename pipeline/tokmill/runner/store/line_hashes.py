"""A ledger keeps a hash of each line of a log, to know later whether another file repeats it.

Most lines of some logs have nothing to measure, and such a line cannot count twice. Only one byte
of its hash is kept, which serves to check the order of the lines around it.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.runner.store import parts
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.store import Store
from tokmill.runner.totals.tally import numbers_of

_SHORT_HASH = 0xFF  # the bits that it keeps
_OPENING_LINES = 16  # of a file; they tell logs apart, so their hashes are always whole
_BUNDLES_IN_MEMORY = 16


def table_of(hashes: I64, bad_lines: Iterable[int] = ()) -> pa.Table:
    """Return the table of a LINE_HASHES part. `bad_lines` are indices into `hashes`."""
    is_bad = np.zeros(len(hashes), bool)
    is_bad[list(bad_lines)] = True
    arrays = [columns.to_arrow(hashes), columns.to_arrow(is_bad)]
    return pa.Table.from_arrays(arrays, ["hash", "is_bad"])


def shortened(hashes: I64, file_rows: I64, is_null: np.ndarray, block_sizes: Sequence[int]) -> I64:
    """Shorten the hashes of the lines that have nothing to measure.

    The last line of a block may be that of its file, by which a trimmed log is known.
    """
    is_short = is_null & (file_rows >= _OPENING_LINES)
    block_ends = np.cumsum(block_sizes, dtype=np.int64)
    is_short[block_ends[block_ends > 0] - 1] = False
    return np.where(is_short, hashes & _SHORT_HASH, hashes)


class StoredLines(NamedTuple):
    """These are some lines that a ledger has counted, in order."""

    hashes: I64
    is_bad: np.ndarray

    @property
    def is_whole(self) -> np.ndarray:
        """This says of each line whether all of its hash is kept."""
        return np.asarray(self.hashes != self.hashes & _SHORT_HASH)

    @property
    def telling(self) -> I64:
        """These are the hashes that another file is unlikely to have by chance.

        A line that recurs, such as a heartbeat, can be alike in files that share no row. So can a
        bad line, such as the end of a torn one.
        """
        hashes, counts = np.unique(self.hashes[self.is_whole & ~self.is_bad], return_counts=True)
        return np.asarray(hashes[counts == 1])

    def last(self, count: int) -> "StoredLines":
        start = max(0, len(self.hashes) - count)
        return StoredLines(self.hashes[start:], self.is_bad[start:])

    @staticmethod
    def joined(pieces: Sequence["StoredLines"]) -> "StoredLines":
        hashes = np.concatenate([piece.hashes for piece in pieces])
        return StoredLines(hashes, np.concatenate([piece.is_bad for piece in pieces]))


def agree(first: I64, second: I64) -> np.ndarray:
    """Say for each pair of hashes, whole or short, whether they can be those of one line."""
    is_shortened = (first == second & _SHORT_HASH) | (second == first & _SHORT_HASH)
    return np.asarray((first == second) | is_shortened)


def forms_of(whole_hash: int) -> tuple[int, int]:
    """Return the hashes that a line may be stored with."""
    return whole_hash, whole_hash & _SHORT_HASH


class LineStore:
    """This reads the lines of stored files. Many files may share a part, which is read once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._of_bundle = functools.lru_cache(_BUNDLES_IN_MEMORY)(self._read)

    def own_lines(self, file: StoredFile) -> StoredLines | None:
        """Return a file's lines but for those of the file that it follows, or None if lost."""
        if not (file.has_line_hashes and self._store.is_intact(file)):
            return None
        pieces = []
        for shard in file.shards.values():
            lines = self._of_bundle(shard.bundle)
            rows = shard.bundle.rows_of(shard.member, parts.LINE_HASHES)
            pieces.append(StoredLines(lines.hashes[rows], lines.is_bad[rows]))
        return StoredLines.joined(pieces)

    def _read(self, bundle: Bundle) -> StoredLines:
        table = _of_bundle(bundle, self._store)
        return StoredLines(numbers_of(table, "hash"), numbers_of(table, "is_bad") != 0)


def stage(bundle: Bundle, by_member: Mapping[int, I64], store: Store) -> None:
    """Give a stored bundle a new part, in which these members have these hashes."""
    earlier = _of_bundle(bundle, store) if parts.LINE_HASHES in bundle.parts else None
    tables = []
    members = []
    for number, member in enumerate(bundle.facts.members):
        lines = None
        if number in by_member:
            tables.append(table_of(by_member[number]))
            lines = len(tables[-1])
        elif earlier is not None and member.lines is not None:
            tables.append(earlier[bundle.rows_of(number, parts.LINE_HASHES)])
            lines = len(tables[-1])
        members.append(member._replace(lines=lines))
    bundle.parts[parts.LINE_HASHES] = parts.write_part(tables, store.staging, parts.LINE_HASHES)
    bundle.facts.members = members


def _of_bundle(bundle: Bundle, store: Store) -> pa.Table:
    return pa.concat_tables(store.tables_of(bundle, parts.LINE_HASHES))
