"""Which output rows are repeats, from the claims of all shards. Keys are compared whole."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.duplicate_keys import Role
from tokmill.inputs.contents import text_hashes
from tokmill.runner.store import parts
from tokmill.runner.totals.tally import numbers_of

BYTES_IN_MEMORY = 48 << 20  # of claims; more are split on disk by the hash of their keys
_MOST_SPLITS = 200  # files that are open at once


class Claims(NamedTuple):
    path: Path
    first_row: int  # of its shard, among the output rows of all


def repeats(stored: Sequence[Claims], rows: int, scratch: Path) -> np.ndarray:
    is_repeat = np.zeros(rows, bool)
    splits = min(_MOST_SPLITS, 1 + sum(s.path.stat().st_size for s in stored) // BYTES_IN_MEMORY)
    for roles in ([Role.UNIQUE], [Role.SAME], [Role.COVERED, Role.COVERS]):
        for table in _by_key(_claims(stored, roles, is_repeat), splits, scratch):
            keys = columns.to_numpy(table["key"].combine_chunks().dictionary_encode().indices)
            lose = _covered if len(roles) > 1 else _outranked
            is_repeat[numbers_of(table, "row")[lose(keys, table)]] = True
    return is_repeat


def _claims(stored: Sequence[Claims], roles: list[Role], is_out: np.ndarray) -> Iterator[pa.Table]:
    """Each has its `row` among all, and the `unit` with which it stands or falls."""
    for path, first_row in stored:
        for table in parts.tables_of(path):
            rows = numbers_of(table, "row") + first_row
            own = np.arange(len(rows))
            units = rows[np.maximum.accumulate(own * (numbers_of(table, "is_joined") == 0))]
            if (is_wanted := np.isin(numbers_of(table, "role"), roles) & ~is_out[rows]).any():
                table = table.select(["key", "role", "rank"])
                for name, values in (("row", rows), ("unit", units)):
                    table = table.append_column(name, columns.to_arrow(values))
                yield table.filter(columns.to_arrow(is_wanted))


def _by_key(tables: Iterator[pa.Table], splits: int, scratch: Path) -> Iterator[pa.Table]:
    """Tables that share no key. All that are given are read before the first is yielded."""
    if splits == 1:
        if every := list(tables):
            yield pa.concat_tables(every)
        return
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        paths, writers = [Path(folder, f"{number}.arrow") for number in range(splits)], {}
        with contextlib.ExitStack() as stack:
            for table in tables:
                split = (text_hashes(table["key"].combine_chunks()) >> 32) % splits
                table = table.take(columns.to_arrow(np.argsort(split, kind="stable")))
                bounds = columns.running_totals(np.bincount(split, minlength=splits))
                for number in np.flatnonzero(np.diff(bounds)).tolist():
                    if number not in writers:
                        sink = stack.enter_context(pa.OSFile(bytes(paths[number]), "wb"))
                        writers[number] = stack.enter_context(pa.ipc.new_stream(sink, table.schema))
                    writers[number].write_table(table[bounds[number] : bounds[number + 1]])
        for number in writers:
            yield pa.concat_tables(parts.tables_of(paths[number]))


def _outranked(keys: np.ndarray, table: pa.Table) -> np.ndarray:
    ranks, units = numbers_of(table, "rank"), numbers_of(table, "unit")
    best, last = np.full((2, keys.max() + 1), np.iinfo(np.int64).min)
    np.maximum.at(best, keys, ranks)
    np.maximum.at(last, keys, np.where(ranks == best[keys], units, -1))
    return np.asarray(units != last[keys])


def _covered(keys: np.ndarray, table: pa.Table) -> np.ndarray:
    covers, is_covered = numbers_of(table, "role") == Role.COVERS, np.zeros(keys.max() + 1, bool)
    is_covered[keys[covers]] = True
    return np.asarray(is_covered[keys] & ~covers)
