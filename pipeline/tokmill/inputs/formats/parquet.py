"""Parquet, with memory that follows the batch and page sizes and not the row group's.

A row group can only be unpacked from its start, so that happens as blocks are cut.
"""

import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base.columns import running_totals, to_arrow, to_arrow_text
from tokmill.base.errors import DataError, UsageError
from tokmill.inputs.batch import BATCH_BYTES, Batch
from tokmill.inputs.cells.arrow import ArrowCells, find_field
from tokmill.inputs.column_types import plain_type
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, Layout, Shard, Units, with_matches
from tokmill.inputs.open_file import OpenFile, open_file

SHARD_BYTES = 128 << 20
SHARD_ROWS = 1 << 21
_FIRST_BATCH_ROWS = 8
_FEW_ROWS, _SMALL_FILE_BYTES = 512, 1 << 16  # such a file, once unpacked, is read at once
_RAW_TYPES = {"INT32": np.int32, "INT64": np.int64, "FLOAT": np.float32, "DOUBLE": np.float64}
_TIME_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


class Parquet(Format):
    name = "parquet"
    extensions = ("parquet", "pq", "parq")
    is_primary = must_seek = True

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        with open_file(file) as opened:
            parquet = _parquet(opened)
            units, schema = _units(parquet), parquet.schema_arrow
        shards: list[Shard] = []
        first = first_row = rows = size = 0
        for after, (more_rows, more_bytes) in enumerate(zip(*map(list, units[:2]), strict=True), 1):
            rows, size = rows + int(more_rows), size + more_bytes
            is_full = not one_shard and (size >= SHARD_BYTES or rows >= SHARD_ROWS)
            if is_full or after == len(units.rows):
                share = file.size * rows // max(1, parquet.metadata.num_rows)
                shards.append(Shard(len(shards), share, first_row, rows, range(first, after)))
                first, first_row, rows, size = after, first_row + rows, 0, 0
        return Layout(schema, shards or [Shard(0, file.size, rows=0)])

    def units(self, file: InputFile, columns: Sequence[str]) -> Units:
        with open_file(file) as opened:
            return _units(_parquet(opened), columns)

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        parquet = _parquet(opened)
        schema, units = parquet.schema_arrow, _units(parquet)
        firsts = running_totals(units.rows).tolist()
        flat = (field.name for field in schema if not pa.types.is_nested(field.type))
        names = with_matches(columns, flat) or schema.names
        paths = filter(None, (find_field(schema, name) for name in names))
        stored = list(dict.fromkeys(map(_stored_name, paths)))
        total = sum(firsts[number + 1] - firsts[number] for number in shard.units)
        size = min(_FIRST_BATCH_ROWS, shard.batch_rows)
        if firsts[-1] <= _FEW_ROWS and units.bytes.sum() <= _SMALL_FILE_BYTES:
            size = shard.batch_rows
        for run in _without_gaps(shard.units):
            row, end = firsts[run[0]], firsts[run[-1] + 1]
            batches = parquet.iter_batches(size, run, stored, use_threads=False)
            while row < end:
                if (rows := next(batches, None)) is None:
                    location = opened.file.location
                    raise DataError(f"{location}: is corrupt: it has fewer rows than it says.")
                # Sizes in the footer say little once values repeat, so follow the rows as read.
                # Arrow asks for the batch size anew before each batch.
                fitting = BATCH_BYTES * len(rows) // max(1, _decoded_bytes(rows))
                size = max(1, min(fitting, 8 * size, shard.batch_rows))
                parquet.reader.set_batch_size(size)
                share = shard.stored_bytes * len(rows) // total
                yield Block(len(rows), share, functools.partial(Batch, ArrowCells(rows), row))
                row += len(rows)
        if not total:  # still gives the kept columns their types
            yield Block(0, 0, functools.partial(Batch, ArrowCells(pa.nulls(0, pa.struct(schema)))))


def _parquet(opened: OpenFile) -> Any:
    import pyarrow.parquet as pq

    if opened.file.compression:
        raise UsageError(f"{opened.file.location}: Parquet is compressed inside. Unpack it first.")
    return pq.ParquetFile(
        opened.handle,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # as nanoseconds, the year 9999 would wrap around
    )


def _units(parquet: Any, columns: Sequence[str] = ()) -> Units:
    metadata = parquet.metadata
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    leaves = [metadata.schema.column(leaf) for leaf in range(metadata.num_columns * bool(columns))]
    paths, bounds = [leaf.path for leaf in leaves], {}
    for name in columns:
        if paths.count(name) == 1 and (path := find_field(parquet.schema_arrow, name)):
            known = [group.column(paths.index(name)).statistics for group in groups]
            known = [one if one and one.has_min_max else None for one in known]
            low, high = (
                _bound(
                    [one and getattr(one, end) for one in known], leaves[paths.index(name)], path
                )
                for end in ("min_raw", "max_raw")
            )
            bounds[name] = low, high
    sizes = np.array([(g.num_rows, g.total_byte_size) for g in groups], np.int64).reshape(-1, 2)
    return Units(sizes[:, 0], sizes[:, 1], bounds)


def _bound(raw: list[Any], leaf: Any, path: list[pa.Field]) -> pa.Array:
    """Statistics in the type of their column. Python's own types would lose nanoseconds."""
    kind, is_known = plain_type(path[-1].type), np.array([one is not None for one in raw], bool)
    if kind == pa.string():
        offsets = running_totals(np.array([len(one or b"") for one in raw], np.int64))
        text = np.frombuffer(b"".join(filter(None, raw)), np.uint8)
        return to_arrow_text(text, offsets, is_known)
    if dtype := _RAW_TYPES.get(leaf.physical_type):
        values = to_arrow(np.array([one or 0 for one in raw], dtype), is_known)
        logical = json.loads(leaf.logical_type.to_json())
        if logical["Type"] == "Timestamp" and pa.types.is_timestamp(kind):
            return values.view(pa.timestamp(_TIME_UNITS[logical["timeUnit"]], kind.tz))
        if (
            kind in (pa.uint32(), pa.uint64(), pa.date32())
            and kind.bit_width == values.type.bit_width
        ):
            return values.view(kind)
        if pa.types.is_signed_integer(kind) or kind == values.type:
            return values
    return pa.nulls(len(raw))


def _stored_name(path: list[pa.Field]) -> str:
    """A field of a struct can be read alone, but an item of a list cannot."""
    structs = list(itertools.takewhile(lambda field: pa.types.is_struct(field.type), path))
    return ".".join(field.name for field in path[: len(structs) + 1])


def _without_gaps(numbers: Sequence[int]) -> Iterator[list[int]]:
    for _, run in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        yield [number for _, number in run]


def _decoded_bytes(rows: pa.RecordBatch) -> int:
    total = 0
    for column in rows.columns:
        if pa.types.is_dictionary(column.type):
            total += len(column) * column.dictionary.nbytes // max(1, len(column.dictionary))
        else:
            total += column.nbytes
    return total
