"""Rows that do not fit in memory are dealt to files, so that each file can be worked on alone."""

import contextlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns

PartitionOf = Callable[[pa.RecordBatch], np.ndarray]


def partitioned(
    batches: Iterable[pa.RecordBatch], partition_of: PartitionOf, scratch: Path
) -> Iterator[Iterator[pa.RecordBatch]]:
    """Yield the batches of each partition that has rows, from the lowest partition up.

    `partition_of` gives each row a small number, since every partition is an open file. Within a
    partition, rows keep their order. All batches are read before the first partition is yielded,
    and a partition is deleted when the next is asked for. `scratch` needs room for all the rows.
    """
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        paths = _deal(batches, partition_of, Path(folder))
        for number in sorted(paths):
            with pa.OSFile(bytes(paths[number])) as file:
                yield iter(pa.ipc.open_stream(file))
            paths[number].unlink()


def _deal(
    batches: Iterable[pa.RecordBatch], partition_of: PartitionOf, folder: Path
) -> dict[int, Path]:
    """Write a file for each partition, and return their paths by number."""
    paths = {}
    writers = {}
    with contextlib.ExitStack() as stack:
        for batch in batches:
            for number, rows in _split(batch, partition_of(batch)):
                if number not in writers:
                    paths[number] = folder / f"{number}.arrow"
                    sink = stack.enter_context(pa.OSFile(bytes(paths[number]), "wb"))
                    writers[number] = stack.enter_context(pa.ipc.new_stream(sink, rows.schema))
                writers[number].write_batch(rows)
    return paths


def _split(batch: pa.RecordBatch, partitions: np.ndarray) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield the number and the rows of each partition that this batch has rows of."""
    is_sorted = (partitions[:-1] <= partitions[1:]).all()
    if not is_sorted:
        batch = batch.take(columns.to_arrow(np.argsort(partitions, kind="stable")))
    sizes = np.bincount(partitions.astype(np.int64, copy=False))
    bounds = columns.running_totals(sizes)
    for number in np.flatnonzero(sizes).tolist():
        yield number, batch[bounds[number] : bounds[number + 1]]
