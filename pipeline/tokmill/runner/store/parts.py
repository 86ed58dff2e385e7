"""A part is one of a shard's files. It starts in the staging folder, under a name never reused."""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types

# These are the kinds of part, as manifests spell them. Users read the first two.
ROWS = "rows"
REJECTED = "rejected"
REDUCE_INPUT = "withheld"  # the job's reduce inputs, unless `rows/` has them all
DUPLICATE_KEYS = "claims"  # the keys by which rows may turn out to be duplicates
DEFERRED_SUMS = "waiting"  # what rows will add to the tallies once the reduce stage has run
REDUCE_OUTPUT = "verdict"  # for each row, whether it is a duplicate, and its reduced metrics
ORIGINAL_ROWS = "unmarked"  # the part of `rows/` as it was before any row was marked a duplicate
LINE_HASHES = "lines"  # the hash of each line of a log

_PARQUET_KINDS = (ROWS, REJECTED, ORIGINAL_ROWS)  # the others are Arrow streams
# Tables are gathered into a row group until they reach either size.
_GROUP_BYTES = 16 << 20
_GROUP_ROWS = 1 << 18


class Part(NamedTuple):
    name: str
    size: int


class _PartFile:
    """This is a part that is open for writing, with one schema."""

    def __init__(self, staging: Path, kind: str, schema: pa.Schema) -> None:
        is_parquet = kind in _PARQUET_KINDS
        suffix = "parquet" if is_parquet else "arrow"
        self.path = staging / f"part-{uuid.uuid4().hex}.{suffix}"
        self.schema = schema
        self._sink = pa.OSFile(bytes(self.path), "wb")
        if is_parquet:
            import pyarrow.parquet as pq

            self._writer = pq.ParquetWriter(self._sink, schema, compression="zstd")
        else:
            self._writer = pa.ipc.new_stream(self._sink, schema)

    def write_group(self, tables: Iterable[pa.Table]) -> None:
        cast = [column_types.cast(table, self.schema) for table in tables]
        self._writer.write_table(pa.concat_tables(cast))

    def close(self) -> None:
        self._writer.close()
        self._sink.close()


class PartWriter:
    """A writer takes tables whose types may widen as they come, and leaves a file of one schema."""

    def __init__(self, staging: Path, kind: str, *, is_durable: bool = True) -> None:
        self._staging = staging
        self._kind = kind
        self._is_durable = is_durable
        self._file: _PartFile | None = None
        self._buffered: list[pa.Table] = []
        self._buffered_bytes = 0
        self._buffered_rows = 0

    @property
    def schema(self) -> pa.Schema:
        """This is the schema of the finished part."""
        assert self._file, "no table has been written"
        return self._file.schema

    def write(self, table: pa.Table) -> None:
        self._buffered.append(table)
        self._buffered_bytes += table.nbytes
        self._buffered_rows += len(table)
        if self._buffered_bytes >= _GROUP_BYTES or self._buffered_rows >= _GROUP_ROWS:
            self._flush()

    def finish(self) -> Part:
        """Close the part. At least one table must have been written, if only an empty one."""
        if self._buffered:
            self._flush()
        assert self._file, "no table has been written"
        self._file.close()
        path = self._file.path
        if self._is_durable:
            sync(path)
        return Part(path.name, path.stat().st_size)

    def _flush(self) -> None:
        if self._file is None:
            self._file = _PartFile(self._staging, self._kind, column_types.widened(self._buffered))
        else:
            schema = column_types.widened(self._buffered, self._file.schema)
            if schema != self._file.schema:
                self._file = self._rewritten(self._file, schema)
        self._file.write_group(self._buffered)
        self._buffered = []
        self._buffered_bytes = 0
        self._buffered_rows = 0

    def _rewritten(self, narrower: _PartFile, schema: pa.Schema) -> _PartFile:
        """Move what has been written so far to a new file, which has wider types."""
        wider = _PartFile(self._staging, self._kind, schema)
        narrower.close()
        for table in tables_of(narrower.path):
            wider.write_group([table])
        narrower.path.unlink()
        return wider


def write_part(tables: Iterable[pa.Table], staging: Path, kind: str) -> Part:
    writer = PartWriter(staging, kind)
    for table in tables:
        writer.write(table)
    return writer.finish()


def tables_of(path: Path, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """Read a part a piece at a time: all its columns, or only the named ones."""
    with pa.OSFile(bytes(path)) as stream:
        if path.suffix == ".arrow":
            for table in _tables_of_stream(stream):
                yield table.select(names) if names else table
        else:
            import pyarrow.parquet as pq

            parquet = pq.ParquetFile(stream)
            for group in range(parquet.num_row_groups):
                yield parquet.read_row_group(group, names, use_threads=False)


def _tables_of_stream(stream: pa.NativeFile) -> Iterator[pa.Table]:
    reader = pa.ipc.open_stream(stream)
    yield pa.Table.from_batches([], reader.schema)  # so that even an empty part gives its schema
    for batch in reader:
        yield pa.Table.from_batches([batch])


def line_hash_table(hashes: np.ndarray, bad_lines: Iterable[int] = ()) -> pa.Table:
    """Return the table of a LINE_HASHES part. `bad_lines` are indices into `hashes`."""
    is_bad = np.isin(np.arange(len(hashes)), list(bad_lines))
    arrays = [columns.to_arrow(hashes), columns.to_arrow(is_bad)]
    return pa.Table.from_arrays(arrays, ["hash", "is_bad"])


def sync(path: Path) -> None:
    """Make a file, or a folder's entries, outlast a power cut."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
