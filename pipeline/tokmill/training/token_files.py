"""The token files that training code reads. All are little-endian."""

import itertools
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tokmill.base import columns

_MEGATRON_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type, sequences, documents + 1
_MEGATRON_TYPES = {"uint16": 8, "int32": 4}
_MEGATRON_NARROW_BELOW = 65500
_LENGTHS_AT_ONCE = 1 << 20
_ROW_GROUP_TOKENS = 1 << 21


def id_width(vocabulary_size: int, *, is_megatron: bool) -> np.dtype:
    """Megatron has its own threshold, and no uint32."""
    if is_megatron:
        return np.dtype("<u2" if vocabulary_size < _MEGATRON_NARROW_BELOW else "<i4")
    return np.dtype("<u2" if vocabulary_size <= 1 << 16 else "<u4")


def in_shards(
    batches: Iterable[pa.RecordBatch], most_tokens: int
) -> Iterator[Iterator[pa.RecordBatch]]:
    """Runs of whole documents, whose ids are the first column. Each must be read before the next.

    A run has at most so many tokens, unless it is one longer document.
    """

    def numbered() -> Iterator[tuple[int, pa.RecordBatch]]:
        shard, used, is_empty = 0, 0, True
        for batch in batches:
            offsets, start = columns.to_numpy(batch[0].offsets).astype(np.int64), 0
            while start < len(batch):
                end = (
                    int(np.searchsorted(offsets, offsets[start] + most_tokens - used, "right")) - 1
                )
                if (end := max(end, start + is_empty)) > start:
                    yield shard, batch[start:end]
                    used, start, is_empty = used + int(offsets[end] - offsets[start]), end, False
                if start < len(batch):
                    shard, used, is_empty = shard + 1, 0, True

    for _, run in itertools.groupby(numbered(), key=lambda pair: pair[0]):
        yield (batch for _, batch in run)


def write_parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path) -> None:
    """Its bytes do not depend on how the rows come in batches."""
    import pyarrow.parquet as pq

    settings = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    with pa.OSFile(bytes(path), "wb") as file, pq.ParquetWriter(file, schema, **settings) as writer:
        for group in in_shards(batches, _ROW_GROUP_TOKENS):
            writer.write_batch(pa.concat_batches(list(group)).cast(schema))


def write_flat(documents: Iterable[pa.Array], path: Path) -> None:
    """`documents` are list arrays of ids. The ids go back to back, as nanoGPT reads them."""
    with path.open("wb") as file:
        for lists in documents:
            file.write(columns.to_numpy(lists.flatten()).data)


def write_megatron(documents: Iterable[pa.Array], width: np.dtype, prefix: Path) -> None:
    """PREFIX.bin and PREFIX.idx: one sequence for each document that is not empty."""
    # The index lists the lengths in three forms, one after the other. They wait on disk.
    spill = prefix.with_suffix(".lengths")
    sequences = boundaries = 0

    def noting_lengths() -> Iterator[pa.Array]:
        nonlocal sequences, boundaries
        with spill.open("wb") as file:
            for lists in documents:
                lengths = np.diff(columns.to_numpy(lists.offsets)).astype("<i4")
                sequences, boundaries = (
                    sequences + int(np.count_nonzero(lengths)),
                    boundaries + len(lists),
                )
                file.write(lengths.data)
                yield lists

    def stored_lengths() -> Iterator[np.ndarray]:
        with spill.open("rb") as file:
            while block := file.read(4 * _LENGTHS_AT_ONCE):
                yield np.frombuffer(block, "<i4")

    write_flat(noting_lengths(), prefix.with_suffix(".bin"))
    with prefix.with_suffix(".idx").open("wb") as index:
        type_code = _MEGATRON_TYPES[width.name]
        index.write(_MEGATRON_HEADER.pack(b"MMIDIDX\0\0", 1, type_code, sequences, boundaries + 1))
        for lengths in stored_lengths():
            index.write(lengths[lengths > 0].data)
        start = 0
        for lengths in stored_lengths():
            starts = start + columns.running_totals(lengths[lengths > 0]) * width.itemsize
            index.write(starts[:-1].data)
            start = starts[-1]
        index.write(bytes(8))
        before = 0
        for lengths in stored_lengths():
            through = before + columns.running_totals(lengths > 0)
            index.write(through[1:].data)
            before = through[-1]
    spill.unlink()
