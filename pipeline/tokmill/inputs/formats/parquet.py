"""Parquet, with memory that follows the batch and page sizes and not the row group's.

A row group can only be unpacked from its start, so that happens as blocks are cut.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tokmill.base.errors import DataError, UsageError
from tokmill.inputs.batch import BATCH_BYTES, Batch
from tokmill.inputs.cells.arrow import ArrowCells, find_field
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, Layout, Shard, Unit
from tokmill.inputs.open_file import OpenFile, open_file

SHARD_BYTES = 128 << 20
SHARD_ROWS = 1 << 21
_FIRST_BATCH_ROWS = 8


class Parquet(Format):
    name = "parquet"
    extensions = ("parquet", "pq", "parq")

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        with open_file(file, is_peek=True) as opened:
            parquet = _parquet(opened)
            units, schema = _units(parquet.metadata), parquet.schema_arrow
        shards: list[Shard] = []
        first = rows = size = 0
        for after, unit in enumerate(units, 1):
            rows, size = rows + unit.rows, size + unit.bytes
            is_full = not one_shard and (size >= SHARD_BYTES or rows >= SHARD_ROWS)
            if is_full or after == len(units):
                share = file.size * rows // max(1, parquet.metadata.num_rows)
                numbers = range(first, after)
                shards.append(Shard(len(shards), share, units[first].first_row, rows, numbers))
                first, rows, size = after, 0, 0
        return Layout(schema, shards or [Shard(0, file.size, rows=0)])

    def units(self, file: InputFile, columns: Sequence[str]) -> list[Unit]:
        with open_file(file, is_peek=True) as opened:
            return _units(_parquet(opened).metadata, columns)

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        parquet = _parquet(opened)
        schema, units = parquet.schema_arrow, _units(parquet.metadata)
        paths = filter(None, (find_field(schema, name) for name in columns))
        stored = list(dict.fromkeys(map(_stored_name, paths)))
        total = sum(units[number].rows for number in shard.units)
        size = min(_FIRST_BATCH_ROWS, shard.batch_rows)
        for run in _without_gaps(shard.units):
            row, end = units[run[0]].first_row, units[run[-1]].first_row + units[run[-1]].rows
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
        opened.handle, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )


def _units(metadata: Any, columns: Sequence[str] = ()) -> list[Unit]:
    leaves = range(metadata.num_columns if columns else 0)
    paths = [metadata.schema.column(leaf).path for leaf in leaves]
    bounded = {name: paths.index(name) for name in columns if paths.count(name) == 1}
    units, first_row = [], 0
    for number in range(metadata.num_row_groups):
        group, bounds = metadata.row_group(number), {}
        for name, leaf in bounded.items():
            known = group.column(leaf).statistics
            with contextlib.suppress(ValueError, OverflowError):  # as for a time past year 9999
                if known and known.has_min_max:
                    bounds[name] = known.min, known.max, known.null_count
        units.append(Unit(number, first_row, group.num_rows, group.total_byte_size, bounds))
        first_row += group.num_rows
    return units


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
