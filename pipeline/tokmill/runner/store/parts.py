"""Writing one shard's files. They start in the staging folder, under names never used again."""

import itertools
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs import column_types

# The kinds of part. Users read the first two.
ROWS, REJECTED = "rows", "rejected"
REDUCE_INPUT = "withheld"  # metrics for `Job.reduce`
DUPLICATE_KEYS = "claims"  # the keys by which rows may be repeats
WAITING = "waiting"  # what the rows that made claims would add to the tallies
VERDICT = "verdict"  # for each row, whether it is a repeat, and its late metrics
UNMARKED = "unmarked"  # the part of `rows/` as it was before any row was a repeat
LINES = "lines"  # the hash of each line of a log

_GROUP_BYTES, _GROUP_ROWS = 16 << 20, 1 << 18


class Part(NamedTuple):
    name: str
    size: int


class PartWriter:
    """Takes tables whose types may widen as they come, and leaves a file of one schema."""

    def __init__(self, staging: Path, kind: str, *, is_durable: bool = True) -> None:
        self._staging, self._is_durable = staging, is_durable
        self._is_parquet = kind in (ROWS, REJECTED, UNMARKED)
        self._path = staging
        self._writer: Any = None
        self._sink: Any = None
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
        self._sink.close()
        if self._is_durable:
            sync(self._path)
        return Part(self._path.name, self._path.stat().st_size)

    def _flush(self) -> None:
        if not self._waiting:
            return
        earlier = [self.schema] if self._writer else []
        schema = column_types.widened(self._waiting, *earlier)
        if schema != self.schema:
            self._start_file(schema)
        tables = [column_types.cast(table, schema) for table in self._waiting]
        self._writer.write_table(pa.concat_tables(tables))
        self._waiting, self._waiting_bytes, self._waiting_rows = [], 0, 0

    def _start_file(self, schema: pa.Schema) -> None:
        narrower, narrower_sink, narrower_path = self._writer, self._sink, self._path
        suffix = "parquet" if self._is_parquet else "arrow"
        self.schema, self._path = schema, self._staging / f"part-{uuid.uuid4().hex}.{suffix}"
        self._sink = pa.OSFile(bytes(self._path), "wb")
        if self._is_parquet:
            import pyarrow.parquet as pq

            self._writer = pq.ParquetWriter(self._sink, schema, compression="zstd")
        else:
            self._writer = pa.ipc.new_stream(self._sink, schema)
        if narrower:
            narrower.close()
            narrower_sink.close()
            for table in tables_of(narrower_path):
                self._writer.write_table(column_types.cast(table, schema))
            narrower_path.unlink()


def written(tables: Iterable[pa.Table], staging: Path, kind: str) -> Part:
    writer = PartWriter(staging, kind)
    for table in tables:
        writer.write(table)
    return writer.finish()


def tables_of(path: Path, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """A part, or those of its columns, a piece at a time."""
    with pa.OSFile(bytes(path)) as stream:
        if path.suffix == ".arrow":
            reader = pa.ipc.open_stream(stream)
            nothing = pa.Table.from_batches([], reader.schema)
            tables = itertools.chain([nothing], (pa.Table.from_batches([one]) for one in reader))
            yield from (table.select(names) if names else table for table in tables)
            return
        import pyarrow.parquet as pq

        parquet = pq.ParquetFile(stream)
        for group in range(parquet.num_row_groups):
            yield parquet.read_row_group(group, names, use_threads=False)


def of_lines(hashes: np.ndarray, bad: Iterable[int] = ()) -> pa.Table:
    is_bad = np.isin(np.arange(len(hashes)), list(bad))
    return pa.Table.from_arrays(list(map(columns.to_arrow, (hashes, is_bad))), ["hash", "is_bad"])


def sync(path: Path) -> None:
    """Make a file, or a folder's entries, outlast a power cut."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
