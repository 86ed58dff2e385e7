"""Shuffling rows in a fixed amount of memory.

Each row gets a key from the seed and its place, and the rows come out in the order of their keys.
Too many to sort at once are first dealt to files by their keys' leading bits. So the order depends
neither on the memory nor on how the rows came in batches.
"""

import contextlib
import hashlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns

_KEY = "#key"
_SORTED_BYTES = 16 << 20
_DEALT_BITS = 6


def shuffled(
    batches: Iterable[pa.RecordBatch], seed: int, scratch: Path
) -> Iterator[pa.RecordBatch]:
    """`scratch` is a folder with room for a copy of the rows."""
    for batch in _sorted(_with_keys(batches, seed), 64, scratch):
        yield batch.drop_columns([_KEY])


def _with_keys(batches: Iterable[pa.RecordBatch], seed: int) -> Iterator[pa.RecordBatch]:
    """SplitMix64's outputs, no two of which are equal."""
    state, done = np.frombuffer(hashlib.sha256(str(seed).encode()).digest()[:8], "<u8"), 0
    for batch in batches:
        keys = state + np.arange(done, done + len(batch), dtype=np.uint64) * 0x9E3779B97F4A7C15
        keys = (keys ^ keys >> 30) * 0xBF58476D1CE4E5B9
        keys = (keys ^ keys >> 27) * 0x94D049BB133111EB
        yield batch.append_column(_KEY, columns.to_arrow(keys ^ keys >> 31))
        done += len(batch)


def _sorted(
    batches: Iterable[pa.RecordBatch], bits: int, scratch: Path
) -> Iterator[pa.RecordBatch]:
    """The keys differ only in their last so many bits."""
    runs = _sorted_runs(batches)
    first = list(itertools.islice(runs, 2))
    if len(first) < 2 or bits < _DEALT_BITS:
        yield from itertools.chain(first, runs)
        return
    bits -= _DEALT_BITS
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        paths = [Path(folder, str(pile)) for pile in range(1 << _DEALT_BITS)]
        with contextlib.ExitStack() as stack:
            files = (stack.enter_context(pa.OSFile(bytes(path), "wb")) for path in paths)
            writers = [stack.enter_context(pa.ipc.new_stream(f, first[0].schema)) for f in files]
            for run in itertools.chain((first.pop() for _ in range(2)), runs):
                piles = columns.to_numpy(run[_KEY]) >> bits & (len(paths) - 1)
                bounds = np.searchsorted(piles, np.arange(len(paths) + 1, dtype=np.uint64)).tolist()
                for writer, (start, end) in zip(writers, itertools.pairwise(bounds), strict=True):
                    if start < end:
                        writer.write_batch(run[start:end])
        for path in paths:
            with pa.OSFile(bytes(path)) as file:
                yield from _sorted(pa.ipc.open_stream(file), bits, scratch)
            path.unlink()


def _sorted_runs(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    waiting, size = list[pa.RecordBatch](), 0
    for batch in itertools.chain(batches, [None]):
        if batch is not None:
            waiting.append(batch)
            size += batch.nbytes
        if waiting and (batch is None or size >= _SORTED_BYTES):
            run, waiting, size = pa.concat_batches(waiting), [], 0
            run = run.take(columns.to_arrow(np.argsort(columns.to_numpy(run[_KEY]))))
            yield run
