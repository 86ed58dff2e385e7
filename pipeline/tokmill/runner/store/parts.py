"""Writing one shard's files. They start in the staging folder, under names never used again."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tokmill.inputs import column_types

ROWS, REJECTED, HELD = "rows", "rejected", "withheld"

_GROUP_BYTES, _GROUP_ROWS = 16 << 20, 1 << 18


class Part(NamedTuple):
    name: str
    size: int


class PartWriter:
    """Takes tables whose types may widen as they come, and leaves a file of one schema."""

    def __init__(self, staging: Path, kind: str) -> None:
        self._staging, self._kind = staging, kind
        self._path = staging
        self._writer: Any = None
        self._waiting: list[pa.Table] = []
        self._waiting_bytes = self._waiting_rows = 0
        self.schema: Any = None

    def write(self, table: pa.Table) -> None:
        self._waiting.append(table)
        self._waiting_bytes += table.nbytes
        self._waiting_rows += len(table)
        if self._waiting_bytes >= _GROUP_BYTES or self._waiting_rows >= _GROUP_ROWS:
            self._flush()

    def finish(self) -> Part:
        """At least one table must have been written, if only an empty one."""
        self._flush()
        self._writer.close()
        sync(self._path)
        return Part(self._path.name, self._path.stat().st_size)

    def _flush(self) -> None:
        if not self._waiting:
            return
        written = [self.schema] if self._writer else []
        schema = column_types.widened(self._waiting, *written)
        if schema != self.schema:
            self._start_file(schema)
        tables = [column_types.cast(table, schema) for table in self._waiting]
        self._writer.write_table(pa.concat_tables(tables))
        self._waiting, self._waiting_bytes, self._waiting_rows = [], 0, 0

    def _start_file(self, schema: pa.Schema) -> None:
        narrower, narrower_path = self._writer, self._path
        suffix = "arrow" if self._kind == HELD else "parquet"
        self.schema, self._path = schema, self._staging / f"part-{uuid.uuid4().hex}.{suffix}"
        sink = pa.OSFile(str(self._path), "wb")
        if self._kind == HELD:
            self._writer = pa.ipc.new_stream(sink, schema)
        else:
            self._writer = pq.ParquetWriter(sink, schema, compression="zstd")
        if narrower:
            narrower.close()
            for table in row_groups(narrower_path):
                self._writer.write_table(column_types.cast(table, schema))
            narrower_path.unlink()


def row_groups(path: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(path)) as stream:
        parquet = pq.ParquetFile(stream)
        for group in range(parquet.num_row_groups):
            yield parquet.read_row_group(group, use_threads=False)


def recast(path: Path, schema: pa.Schema, staging: Path) -> Part:
    """A copy of a part of `rows/` in which the columns of `schema` have its types."""
    writer = PartWriter(staging, ROWS)
    for table in row_groups(path):
        writer.write(column_types.cast(table, schema))
    return writer.finish()


def sync(path: Path) -> None:
    """Make a file, or a folder's entries, outlast a power cut."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
