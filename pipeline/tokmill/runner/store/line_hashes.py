"""A ledger keeps a hash of each line of a log, to know later whether another file repeats it.

Most lines of some logs have nothing to measure, and such a line cannot count twice. Only one byte
of its hash is kept, which serves to check the order of the lines around it.
"""

from collections.abc import Iterable, Mapping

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


def table_of(hashes: I64, bad_lines: Iterable[int] = ()) -> pa.Table:
    """Return the table of a LINE_HASHES part. `bad_lines` are indices into `hashes`."""
    is_bad = np.zeros(len(hashes), bool)
    is_bad[list(bad_lines)] = True
    arrays = [columns.to_arrow(hashes), columns.to_arrow(is_bad)]
    return pa.Table.from_arrays(arrays, ["hash", "is_bad"])


def shortened(hashes: I64, file_rows: I64, is_null: np.ndarray) -> I64:
    """Shorten the hashes of the lines that have nothing to measure."""
    return np.where(is_null & (file_rows >= _OPENING_LINES), hashes & _SHORT_HASH, hashes)


class StoredLines:
    """These are the lines of a stored file, which must have their hashes."""

    def __init__(self, file: StoredFile, store: Store) -> None:
        table = pa.concat_tables(
            _of_bundle(shard.bundle, store)[shard.bundle.rows_of(shard.member, parts.LINE_HASHES)]
            for shard in file.shards.values()
        )
        self._hashes = numbers_of(table, "hash")
        self._is_short = self._hashes == self._hashes & _SHORT_HASH
        # Bad lines, such as the ends of torn ones, can be alike in files that share no row.
        self.telling = self._hashes[~self._is_short & (numbers_of(table, "is_bad") == 0)]

    def start_with(self, lines: I64) -> bool:
        """Say whether the first lines are those that have these whole hashes."""
        if len(lines) > len(self._hashes):
            return False
        as_stored = np.where(self._is_short[: len(lines)], lines & _SHORT_HASH, lines)
        return np.array_equal(self._hashes[: len(lines)], as_stored)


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
