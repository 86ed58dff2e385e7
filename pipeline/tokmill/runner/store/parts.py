"""A part is one of a bundle's files. It starts in the staging folder, under a new name."""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from tokmill.inputs import column_types

# These are the kinds of part, as manifests spell them. Users read the first two.
ROWS = "rows"
REJECTED = "rejected"
REDUCE_INPUT = "withheld"  # the job's reduce inputs, unless `rows/` has them all
DUPLICATE_KEYS = "claims"  # the keys by which rows may turn out to be duplicates
DEFERRED_SUMS = "waiting"  # what rows will add to the tallies once the reduce stage has run
REDUCE_OUTPUT = "verdict"  # for each row, whether it is a duplicate, and its reduced metrics
REMAINDERS = "remainders"  # what is left of the totals that count in part
HIDDEN_ROWS = "unmarked"  # what `rows/` had of those totals, and of the duplicates
OMITTED = "omitted"  # for each row, whether it fails a condition and is kept only for a total
DETAILS = "details"  # what a job needs beside `rows/`, to measure its rows again
LINE_HASHES = "lines"  # the hash of each line of a log
SCRATCH = "scratch"  # what no manifest lists
_COLUMN = "column "  # With a label after it, this is the kind that holds a reduce column.

# A part is an Arrow stream unless it is of these kinds. Parquet holds keys in fewer bytes too, but
# takes a while to import, so they are stored in it only if they are to last.
_PARQUET_KINDS = (ROWS, REJECTED, HIDDEN_ROWS)
# These streams are compressed, if they are to last.
_COMPRESSED_KINDS = (DEFERRED_SUMS, REDUCE_OUTPUT, REMAINDERS, OMITTED, DETAILS, LINE_HASHES)
_ROW_NUMBERS = ("_row", "row", "#row")  # these columns rise, so their steps are stored
_FILTERED_BY = ("_file", "_row", "_time")  # only these columns are worth their statistics
# Tables are gathered into a row group until they reach either size.
_GROUP_BYTES = 16 << 20
_GROUP_ROWS = 1 << 18
# A larger table makes several row groups, since a reader holds a whole one in memory.
_MOST_TABLE_BYTES = 2 * _GROUP_BYTES


def of_column(label: str) -> str:
    """Return the kind of part that holds the reduce column with this label."""
    return _COLUMN + label


def is_of_column(kind: str) -> bool:
    return kind.startswith(_COLUMN)


class Part(NamedTuple):
    name: str
    size: int


class _PartFile:
    """This is a part that is open for writing, with one schema."""

    def __init__(self, staging: Path, kind: str, schema: pa.Schema, is_durable: bool) -> None:
        self._is_parquet = kind in _PARQUET_KINDS or (kind == DUPLICATE_KEYS and is_durable)
        is_worth_compressing = kind in _COMPRESSED_KINDS or is_of_column(kind)
        self._is_compressed_stream = is_worth_compressing and is_durable
        suffix = "parquet" if self._is_parquet else "arrow"
        self.path = staging / f"part-{uuid.uuid4().hex}.{suffix}"
        self.schema = schema
        self._sink = pa.OSFile(bytes(self.path), "wb")
        if self._is_parquet:
            import pyarrow.parquet as pq

            self._writer = pq.ParquetWriter(self._sink, schema, **_parquet_options(schema))
        else:
            compression = "zstd" if self._is_compressed_stream else None
            options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
            self._writer = pa.ipc.new_stream(self._sink, schema, options=options)

    def write_group(self, tables: Iterable[pa.Table]) -> None:
        group = pa.concat_tables(column_types.cast(table, self.schema) for table in tables)
        if self._is_parquet:
            self._writer.write_table(group, row_group_size=len(group) or None)
        else:
            self._writer.write_table(
                group.combine_chunks() if self._is_compressed_stream else group
            )

    def close(self) -> None:
        self._writer.close()
        self._sink.close()


def _parquet_options(schema: pa.Schema) -> dict[str, Any]:
    """Choose among the encodings that every reader knows. Plain numbers compress best."""
    steps = [
        field.name for field in schema if field.name in _ROW_NUMBERS and field.type == pa.int64()
    ]
    texts = [field.name for field in schema if field.type == pa.string()]
    elements = [f"{field.name}.list.element" for field in schema if pa.types.is_nested(field.type)]
    return {
        "compression": "zstd",
        "use_dictionary": texts + elements,
        "column_encoding": dict.fromkeys(steps, "DELTA_BINARY_PACKED"),
        "write_statistics": [name for name in schema.names if name in _FILTERED_BY],
        "store_schema": not all(map(_is_plain, schema)),
    }


def _is_plain(field: pa.Field) -> bool:
    """Say whether Parquet's own types bring this field back as it was."""
    plain_types = (pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("us", "UTC"))
    return not field.metadata and (field.type in plain_types or pa.types.is_decimal128(field.type))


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
        size = table.nbytes
        if self._kind in _PARQUET_KINDS and size > _MOST_TABLE_BYTES and len(table) > 1:
            half = len(table) // 2
            self.write(table.slice(0, half))
            self.write(table.slice(half))
            return
        self._buffered.append(table)
        self._buffered_bytes += size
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
        tables = self._buffered
        if all(table.schema == tables[0].schema for table in tables):
            tables = [pa.concat_tables(tables)]  # so that each step below is taken once
        if self._file is None:
            self._file = self._new_file(column_types.widened(tables))
        else:
            schema = column_types.widened(tables, self._file.schema)
            if schema != self._file.schema:
                self._file = self._rewritten(self._file, schema)
        self._file.write_group(tables)
        self._buffered = []
        self._buffered_bytes = 0
        self._buffered_rows = 0

    def _new_file(self, schema: pa.Schema) -> _PartFile:
        return _PartFile(self._staging, self._kind, schema, self._is_durable)

    def _rewritten(self, narrower: _PartFile, schema: pa.Schema) -> _PartFile:
        """Move what has been written so far to a new file, which has wider types."""
        wider = self._new_file(schema)
        narrower.close()
        for table in tables_of(narrower.path):
            wider.write_group([table])
        narrower.path.unlink()
        return wider


def write_part(
    tables: Iterable[pa.Table], staging: Path, kind: str, *, is_durable: bool = True
) -> Part:
    writer = PartWriter(staging, kind, is_durable=is_durable)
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
    reader = pa.ipc.open_stream(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
    yield pa.Table.from_batches([], reader.schema)  # so that even an empty part gives its schema
    for batch in reader:
        yield pa.Table.from_batches([batch])


def sync(path: Path) -> None:
    """Make a file, or a folder's entries, outlast a power cut."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
