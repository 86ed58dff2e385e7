"""This module shuffles rows in a fixed amount of memory.

Each row gets a key from the seed and its index, and the rows come out in the order of their keys.
"""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.training.sorting import KEY, sorted_by_key


def shuffled(
    batches: Iterable[pa.RecordBatch], seed: int, scratch: Path
) -> Iterator[pa.RecordBatch]:
    """Yield the rows in the seed's order. `scratch` is a folder with room for a copy of them."""
    for batch in sorted_by_key(_with_keys(batches, seed), scratch):
        yield batch.drop_columns([KEY])


def _with_keys(batches: Iterable[pa.RecordBatch], seed: int) -> Iterator[pa.RecordBatch]:
    initial_state = state_from(str(seed))
    rows_before = 0
    for batch in batches:
        indices = np.arange(rows_before, rows_before + len(batch), dtype=np.uint64)
        keys = splitmix64(initial_state, indices)
        yield batch.append_column(KEY, columns.to_arrow(keys))
        rows_before += len(batch)


def state_from(seed: str) -> np.ndarray:
    """Return an initial state for `splitmix64`, as an array of one number."""
    seed_hash = hashlib.sha256(seed.encode()).digest()
    return np.frombuffer(seed_hash[:8], "<u8")


def splitmix64(initial_state: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the outputs of the SplitMix64 generator at these indices. No two of them are equal."""
    mixed = initial_state + indices.astype(np.uint64, copy=False) * 0x9E3779B97F4A7C15
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    outputs: np.ndarray = mixed ^ (mixed >> 31)
    return outputs
