"""This module shuffles rows in a fixed amount of memory.

Each row gets a key from the seed and its index, and the rows come out in the order of their keys.
If there are too many to sort at once, they are first partitioned into files by their keys' leading
bits, and each file is then sorted in the same way. So the order depends neither on the memory nor
on how the rows came in batches.
"""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.partitioning import partitioned

_KEY_COLUMN = "#key"
_KEY_BITS = 64
_SORTED_BYTES = 16 << 20  # about this much is sorted in memory at a time
_PARTITION_BITS = 6
_PARTITIONS = 1 << _PARTITION_BITS


def shuffled(
    batches: Iterable[pa.RecordBatch], seed: int, scratch: Path
) -> Iterator[pa.RecordBatch]:
    """Yield the rows in the seed's order. `scratch` is a folder with room for a copy of them."""
    for batch in _sorted_by_key(_with_keys(batches, seed), _KEY_BITS, scratch):
        yield batch.drop_columns([_KEY_COLUMN])


def _with_keys(batches: Iterable[pa.RecordBatch], seed: int) -> Iterator[pa.RecordBatch]:
    seed_hash = hashlib.sha256(str(seed).encode()).digest()
    initial_state = np.frombuffer(seed_hash[:8], "<u8")
    rows_before = 0
    for batch in batches:
        indices = np.arange(rows_before, rows_before + len(batch), dtype=np.uint64)
        keys = _splitmix64(initial_state, indices)
        yield batch.append_column(_KEY_COLUMN, columns.to_arrow(keys))
        rows_before += len(batch)


def _splitmix64(initial_state: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the outputs of the SplitMix64 generator at these indices. No two of them are equal."""
    mixed = initial_state + indices * 0x9E3779B97F4A7C15
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    outputs: np.ndarray = mixed ^ (mixed >> 31)
    return outputs


def _sorted_by_key(
    batches: Iterable[pa.RecordBatch], unsorted_bits: int, scratch: Path
) -> Iterator[pa.RecordBatch]:
    """Sort rows whose keys differ only in their lowest `unsorted_bits`."""
    runs = _sorted_runs(batches)
    first_runs = list(itertools.islice(runs, 2))
    if len(first_runs) < 2 or unsorted_bits < _PARTITION_BITS:
        yield from first_runs
        yield from runs
        return

    lower_bits = unsorted_bits - _PARTITION_BITS

    def partition_of(run: pa.RecordBatch) -> np.ndarray:
        keys = columns.to_numpy(run[_KEY_COLUMN])
        return np.asarray((keys >> lower_bits) & (_PARTITIONS - 1))

    all_runs = itertools.chain(_drained(first_runs), runs)
    for partition in partitioned(all_runs, partition_of, scratch):
        yield from _sorted_by_key(partition, lower_bits, scratch)


def _drained(runs: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Take the runs out of the list, so that each one's memory is freed once it has been used."""
    while runs:
        yield runs.pop()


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
    order = np.argsort(columns.to_numpy(joined[_KEY_COLUMN]))
    return joined.take(columns.to_arrow(order))
