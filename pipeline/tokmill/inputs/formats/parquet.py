"""Reading Parquet, with memory that follows the batch and page sizes and not the row group's."""

import contextlib
from collections.abc import Generator, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tokmill.base.errors import DataError, UsageError
from tokmill.inputs.batch import BATCH_BYTES, Batch
from tokmill.inputs.contents import Hasher
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import ArrowBatch, Format, Layout, Shard, find_field

SHARD_BYTES = 128 << 20
SHARD_ROWS = 1 << 21
_FIRST_BATCH_ROWS = 8


class Parquet(Format):
    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        if file.compression:
            raise UsageError(f"{file.location}: Parquet is compressed inside. Unpack it first.")
        with _opened(file) as parquet:
            metadata, schema = parquet.metadata, parquet.schema_arrow
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        shards: list[Shard] = []
        first_group = first_row = rows = size = 0
        for after, group in enumerate(groups, 1):
            rows, size = rows + group.num_rows, size + group.total_byte_size
            is_full = not one_shard and (size >= SHARD_BYTES or rows >= SHARD_ROWS)
            if is_full or after == len(groups):
                share = file.size * rows // max(1, metadata.num_rows)
                shards.append(Shard(len(shards), share, first_row, rows, range(first_group, after)))
                first_group, first_row, rows, size = after, first_row + rows, 0, 0
        return Layout(schema, shards or [Shard(0, file.size, rows=0)])

    def read(
        self, file: InputFile, shard: Shard, columns: Sequence[str], hasher: Hasher | None
    ) -> Generator[Batch, None, None]:
        assert shard.rows is not None
        done = 0
        with _opened(file) as parquet:
            schema = parquet.schema_arrow
            stored = [name for name in columns if find_field(schema, name)]
            size = min(_FIRST_BATCH_ROWS, shard.batch_rows)
            batches = parquet.iter_batches(size, list(shard.row_groups), stored, use_threads=False)
            while done < shard.rows:
                if (rows := next(batches, None)) is None:
                    raise DataError(f"{file.location}: is corrupt: it has fewer rows than it says.")
                # Sizes in the footer say little once values repeat, so follow the rows as read.
                # Arrow asks for the batch size anew before each batch.
                fitting = BATCH_BYTES * len(rows) // max(1, _decoded_bytes(rows))
                size = max(1, min(fitting, 8 * size, shard.batch_rows))
                parquet.reader.set_batch_size(size)
                rows = rows.slice(0, shard.rows - done)
                share = shard.stored_bytes * len(rows) // shard.rows
                yield ArrowBatch(rows, shard.first_row + done, share)
                done += len(rows)
            if not done:  # still gives the kept columns their types
                yield ArrowBatch(pa.RecordBatch.from_pylist([], schema), shard.first_row, 0)
        self.hash_file(file, hasher)


def _decoded_bytes(rows: pa.RecordBatch) -> int:
    total = 0
    for column in rows.columns:
        if pa.types.is_dictionary(column.type):
            total += len(column) * column.dictionary.nbytes // max(1, len(column.dictionary))
        else:
            total += column.nbytes
    return total


@contextlib.contextmanager
def _opened(file: InputFile) -> Iterator[pq.ParquetFile]:
    with file.reading(), file.filesystem.open_input_file(file.path) as stream:
        yield pq.ParquetFile(
            stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
