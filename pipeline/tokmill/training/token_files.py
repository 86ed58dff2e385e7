"""This module writes the token files that training code reads. All of them are little-endian."""

import itertools
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from tokmill.base import columns

_MEGATRON_MAGIC = b"MMIDIDX\0\0"
_MEGATRON_VERSION = 1
_MEGATRON_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type, sequences, documents + 1
_MEGATRON_TYPE_CODES = {"uint16": 8, "int32": 4}
_MEGATRON_NARROW_BELOW = 65500  # a vocabulary that is smaller than this gets 16-bit ids
_LENGTH_DTYPE = np.dtype("<i4")
_LENGTHS_AT_ONCE = 1 << 20
_ROW_GROUP_TOKENS = 1 << 21


def id_dtype(vocabulary_size: int, *, is_megatron: bool) -> np.dtype:
    """Return the type that ids are stored as. Megatron has its own threshold, and no uint32."""
    if is_megatron:
        return np.dtype("<u2" if vocabulary_size < _MEGATRON_NARROW_BELOW else "<i4")
    return np.dtype("<u2" if vocabulary_size <= 1 << 16 else "<u4")


def in_shards(
    batches: Iterable[pa.RecordBatch], most_tokens: int
) -> Iterator[Iterator[pa.RecordBatch]]:
    """Group whole documents, whose ids are the first column, into shards.

    A shard has at most `most_tokens`, unless it is one longer document. Each shard must be read to
    its end before the next is asked for.
    """
    numbered = _with_shard_numbers(batches, most_tokens)
    for _, pairs in itertools.groupby(numbered, key=lambda pair: pair[0]):
        yield (batch for _, batch in pairs)


def _with_shard_numbers(
    batches: Iterable[pa.RecordBatch], most_tokens: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut the batches where a shard ends, and yield each piece after the number of its shard."""
    shard_number = 0
    shard_tokens = 0
    shard_is_empty = True
    for batch in batches:
        offsets = columns.to_numpy(batch[0].offsets).astype(np.int64)
        start = 0
        while start < len(batch):
            # The documents from `start` up to `stop` fit in what is left of the shard.
            highest_offset = offsets[start] + most_tokens - shard_tokens
            stop = int(np.searchsorted(offsets, highest_offset, "right")) - 1
            if shard_is_empty:
                stop = max(stop, start + 1)  # its first document may be of any length
            if stop > start:
                yield shard_number, batch[start:stop]
                shard_tokens += int(offsets[stop] - offsets[start])
                shard_is_empty = False
                start = stop
            if start < len(batch):  # the next document does not fit
                shard_number += 1
                shard_tokens = 0
                shard_is_empty = True


def write_parquet(batches: Iterable[pa.RecordBatch], schema: pa.Schema, path: Path) -> None:
    """Write a Parquet file whose bytes do not depend on how the rows come in batches."""
    import pyarrow.parquet as pq

    settings = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    with pa.OSFile(bytes(path), "wb") as file, pq.ParquetWriter(file, schema, **settings) as writer:
        for row_group in in_shards(batches, _ROW_GROUP_TOKENS):
            writer.write_batch(pa.concat_batches(list(row_group)).cast(schema))


def write_flat(documents: Iterable[pa.Array], path: Path) -> None:
    """Write the ids of these list arrays back to back, as nanoGPT reads them."""
    with path.open("wb") as file:
        for lists in documents:
            _write_ids(lists, file)


def write_megatron(documents: Iterable[pa.Array], dtype: np.dtype, prefix: Path) -> None:
    """Write PREFIX.bin and PREFIX.idx, with one sequence for each document that is not empty."""
    # The index needs the documents' lengths three times over, so they are kept in a file.
    lengths_path = prefix.with_suffix(".lengths")
    sequence_count = 0
    document_count = 0
    with prefix.with_suffix(".bin").open("wb") as ids_file, lengths_path.open("wb") as lengths_file:
        for lists in documents:
            _write_ids(lists, ids_file)
            lengths = np.diff(columns.to_numpy(lists.offsets)).astype(_LENGTH_DTYPE)
            lengths_file.write(lengths.data)
            sequence_count += int(np.count_nonzero(lengths))
            document_count += len(lists)

    type_code = _MEGATRON_TYPE_CODES[dtype.name]
    header = _MEGATRON_HEADER.pack(
        _MEGATRON_MAGIC, _MEGATRON_VERSION, type_code, sequence_count, document_count + 1
    )
    with prefix.with_suffix(".idx").open("wb") as index:
        index.write(header)
        _write_sequence_lengths(lengths_path, index)
        _write_sequence_starts(lengths_path, dtype.itemsize, index)
        _write_document_boundaries(lengths_path, index)
    lengths_path.unlink()


def _write_ids(lists: pa.Array, file: BinaryIO) -> None:
    file.write(columns.to_numpy(lists.flatten()).data)


def _read_lengths(lengths_path: Path) -> Iterator[np.ndarray]:
    with lengths_path.open("rb") as file:
        while block := file.read(_LENGTHS_AT_ONCE * _LENGTH_DTYPE.itemsize):
            yield np.frombuffer(block, _LENGTH_DTYPE)


def _write_sequence_lengths(lengths_path: Path, index: BinaryIO) -> None:
    for lengths in _read_lengths(lengths_path):
        index.write(lengths[lengths > 0].data)


def _write_sequence_starts(lengths_path: Path, id_bytes: int, index: BinaryIO) -> None:
    """Write the byte at which each sequence starts in the file of ids, as int64."""
    bytes_before = 0
    for lengths in _read_lengths(lengths_path):
        offsets = bytes_before + columns.running_totals(lengths[lengths > 0]) * id_bytes
        index.write(offsets[:-1].data)
        bytes_before = offsets[-1]


def _write_document_boundaries(lengths_path: Path, index: BinaryIO) -> None:
    """Write 0, and then the number of sequences up to the end of each document, as int64."""
    index.write(struct.pack("<q", 0))
    sequences_before = 0
    for lengths in _read_lengths(lengths_path):
        boundaries = sequences_before + columns.running_totals(lengths > 0)
        index.write(boundaries[1:].data)
        sequences_before = boundaries[-1]
