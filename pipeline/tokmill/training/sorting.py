"""This module sorts rows by a key of 64 bits, in a fixed amount of memory.

If there are too many to sort at once, they are first partitioned into files by their keys' leading
bits, and each file is then sorted in the same way. Rows with equal keys keep their order. So the
result depends neither on the memory nor on how the rows came in batches.
"""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.partitioning import partitioned

KEY = "#key"  # the column to sort by, of uint64

_SORTED_BYTES = 16 << 20  # about this much is sorted in memory at a time
_PARTITION_BITS = 6


def sorted_by_key(
    batches: Iterable[pa.RecordBatch], scratch: Path, key_bits: int = 64
) -> Iterator[pa.RecordBatch]:
    """Sort rows whose keys differ only in their lowest `key_bits`.

    This is quickest if the keys are spread evenly. `scratch` needs room for a copy of the rows.
    """
    runs = _sorted_runs(batches)
    first_runs = list(itertools.islice(runs, 2))
    is_sorted = len(first_runs) < 2 or not key_bits
    all_runs = itertools.chain(_drained(first_runs), runs)
    if is_sorted:
        yield from all_runs
        return

    lower_bits = max(0, key_bits - _PARTITION_BITS)
    partitions = 1 << (key_bits - lower_bits)

    def partition_of(run: pa.RecordBatch) -> np.ndarray:
        keys = columns.to_numpy(run[KEY])
        return np.asarray((keys >> lower_bits) & (partitions - 1))

    for partition in partitioned(all_runs, partition_of, scratch):
        yield from sorted_by_key(partition, scratch, lower_bits)


def _drained(runs: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Take the runs out of the list, so that each one's memory is freed once it has been used."""
    while runs:
        yield runs.pop(0)


def _sorted_runs(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Join the batches into runs of about _SORTED_BYTES, and sort each run."""
    pending: list[pa.RecordBatch] = []
    pending_bytes = 0
    for batch in batches:
        pending.append(batch)
        pending_bytes += batch.nbytes
        if pending_bytes >= _SORTED_BYTES:
            yield _take_sorted_run(pending)
            pending_bytes = 0
    if pending:
        yield _take_sorted_run(pending)


def _take_sorted_run(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Return the rows in order of key, and empty the list, to free its memory before the sort."""
    joined = pa.concat_batches(batches)
    batches.clear()
    return joined.take(columns.to_arrow(_stable_order(columns.to_numpy(joined[KEY]))))


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable sort takes several times as long, so it is used only if some keys are equal."""
    order = np.argsort(keys)
    has_equal_keys = not np.diff(keys[order]).all()
    return np.argsort(keys, kind="stable") if has_equal_keys else order
