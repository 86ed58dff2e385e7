"""This format reads Parquet, in memory that follows the size of a batch and not of a row group.

A row group can only be decompressed from its start, so that happens as blocks are cut.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from tokmill.base.columns import running_totals
from tokmill.base.errors import DataError, UsageError
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import ArrowCells, find_field
from tokmill.inputs.cutting.row_groups import row_groups
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import EVERY_COLUMN, Block, Format, Layout, Shard, Units
from tokmill.inputs.open_file import OpenFile, open_file

SHARD_BYTES = 128 << 20
SHARD_ROWS = 1 << 21

# Nothing is known of the rows' size until some are read, so batches start small and grow.
_FIRST_BATCH_ROWS = 8
_FASTEST_GROWTH = 8
# A file within both of these limits, once uncompressed, is read at once.
_SMALL_FILE_ROWS = 512
_SMALL_FILE_BYTES = 1 << 16


class Parquet(Format):
    name = "parquet"
    extensions = ("parquet", "pq", "parq")
    is_primary = True
    must_seek = True

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        with open_file(file) as opened:
            parquet = _open_parquet(opened)
            units = row_groups(parquet)
            schema = parquet.schema_arrow
        first_rows = running_totals(units.rows).tolist()
        shards = []
        for number, groups in enumerate(_groups_by_shard(units, one_shard)):
            first_row = first_rows[groups.start]
            rows = first_rows[groups.stop] - first_row
            share = file.size * rows // max(1, parquet.metadata.num_rows)
            shards.append(Shard(number, share, first_row, rows, groups))
        return Layout(schema, shards or [Shard(0, file.size, rows=0)])

    def units(self, file: InputFile, columns: Sequence[str]) -> Units:
        with open_file(file) as opened:
            return row_groups(_open_parquet(opened), columns)

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        parquet = _open_parquet(opened)
        schema = parquet.schema_arrow
        units = row_groups(parquet)
        first_rows = running_totals(units.rows).tolist()
        shard_rows = sum(first_rows[group + 1] - first_rows[group] for group in shard.units)
        if not shard_rows:  # an empty block still gives the kept columns their types
            no_rows = pa.nulls(0, pa.struct(schema))
            yield Block(0, 0, functools.partial(Batch, ArrowCells(no_rows)))
            return

        names = _stored_names(schema, columns)
        is_small = first_rows[-1] <= _SMALL_FILE_ROWS and units.bytes.sum() <= _SMALL_FILE_BYTES
        batch_rows = shard.batch_rows if is_small else min(_FIRST_BATCH_ROWS, shard.batch_rows)
        for groups in _consecutive_runs(shard.units):
            row = first_rows[groups[0]]
            end = first_rows[groups[-1] + 1]
            batches = parquet.iter_batches(batch_rows, groups, names, use_threads=False)
            while row < end:
                rows = next(batches, None)
                if rows is None:
                    raise DataError(
                        f"{opened.file.location}: is corrupt: it has fewer rows than its footer "
                        "says. Write it again, or move it out of the input."
                    )
                batch_rows = _next_batch_rows(rows, batch_rows, shard)
                parquet.reader.set_batch_size(batch_rows)  # Arrow asks anew before each batch
                share = shard.stored_bytes * len(rows) // shard_rows
                decode = functools.partial(Batch, ArrowCells(rows), row)
                yield Block(len(rows), share, decode, size=rows.get_total_buffer_size())
                row += len(rows)


def _open_parquet(opened: OpenFile) -> Any:
    import pyarrow.parquet as pq

    if opened.file.compression:
        raise UsageError(
            f"{opened.file.location}: a Parquet file cannot be read while it is compressed as a "
            "whole. Decompress it first."
        )
    return pq.ParquetFile(
        opened.handle,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # as nanoseconds, the year 9999 would wrap around
    )


def _groups_by_shard(units: Units, one_shard: bool) -> Iterator[range]:
    """Yield the numbers of each shard's row groups. A shard ends with the group that fills it."""
    first = 0
    rows = 0
    size = 0
    for group in range(len(units.rows)):
        rows += units.rows[group]
        size += units.bytes[group]
        is_full = not one_shard and (size >= SHARD_BYTES or rows >= SHARD_ROWS)
        if is_full or group == len(units.rows) - 1:
            yield range(first, group + 1)
            first = group + 1
            rows = 0
            size = 0


def _stored_names(schema: pa.Schema, columns: Sequence[str]) -> list[str]:
    """Return what to ask Arrow for, so that these columns are read and little else."""
    if not columns or EVERY_COLUMN in columns:
        columns = schema.names
    names = []
    for column in columns:
        if path := find_field(schema, column):
            # A field of a struct can be read alone, but an item of a list cannot.
            structs = list(itertools.takewhile(lambda field: pa.types.is_struct(field.type), path))
            names.append(".".join(field.name for field in path[: len(structs) + 1]))
    return list(dict.fromkeys(names))


def _consecutive_runs(numbers: Sequence[int]) -> list[list[int]]:
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return runs


def _next_batch_rows(last: pa.RecordBatch, asked_rows: int, shard: Shard) -> int:
    """Size the next batch by the last, since the footer's sizes say little once values repeat."""
    fitting_rows = shard.column_bytes * len(last) // max(1, _decoded_bytes(last))
    return max(1, min(fitting_rows, _FASTEST_GROWTH * asked_rows, shard.batch_rows))


def _decoded_bytes(rows: pa.RecordBatch) -> int:
    """Estimate the size of the rows once their dictionaries are expanded."""
    total = 0
    for column in rows.columns:
        if pa.types.is_dictionary(column.type):
            total += len(column) * column.dictionary.nbytes // max(1, len(column.dictionary))
        else:
            total += column.nbytes
    return total
