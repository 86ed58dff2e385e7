"""Arrow IPC, as a file or as a stream. Feather 2 is the first, and `datasets` saves the second."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tokmill.inputs.cutting.slices import slice_blocks
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, Layout, Shard
from tokmill.inputs.open_file import OpenFile, open_file

_FILE_MAGIC = b"ARROW1"


class Arrow(Format):
    name = "arrow"
    extensions = ("arrow", "arrows", "feather", "ipc")
    must_seek = True

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        with open_file(file) as opened:
            return Layout(_open(opened)[0], [Shard(0, file.size)])

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        return slice_blocks(map(_checked, _open(opened)[1]), shard, columns)


def _open(opened: OpenFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    if opened.file.compression or opened.unpacked().read(len(_FILE_MAGIC)) != _FILE_MAGIC:
        stream = pa.ipc.open_stream(opened.unpacked())
        return stream.schema, iter(stream)
    file = pa.ipc.open_file(opened.handle)
    return file.schema, map(file.get_batch, range(file.num_record_batches))


def _checked(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow maps these buffers as they are, so a damaged file could point outside them."""
    for column in rows.columns:
        as_bytes = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}.get(column.type)
        (column.view(as_bytes) if as_bytes else column).validate(full=True)
    return rows
