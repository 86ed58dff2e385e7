"""Arrow IPC comes as a file, which is Feather 2, or as a stream, which `datasets` saves."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from tokmill.inputs.cutting.slices import slice_blocks
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Format, Layout, Shard
from tokmill.inputs.open_file import OpenFile, open_file

_FILE_MAGIC = b"ARROW1"
_AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


class Arrow(Format):
    name = "arrow"
    extensions = ("arrow", "arrows", "feather", "ipc")
    must_seek = True

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        with open_file(file) as opened:
            schema, _ = _open(opened)
            return Layout(schema, [Shard(0, file.size)])

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        _, slices = _open(opened)
        return slice_blocks(map(_checked, slices), shard, columns)


def _open(opened: OpenFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    if opened.file.compression or opened.uncompressed().read(len(_FILE_MAGIC)) != _FILE_MAGIC:
        stream = pa.ipc.open_stream(opened.uncompressed())
        return stream.schema, iter(stream)
    file = pa.ipc.open_file(opened.handle)
    return file.schema, map(file.get_batch, range(file.num_record_batches))


def _checked(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Validate a slice. Arrow takes its buffers as they are, so damage could point outside them."""
    for column in rows.columns:
        # Text is checked as bytes, so that bad UTF-8 costs only its own row.
        if column.type in _AS_BYTES:
            column = column.view(_AS_BYTES[column.type])
        column.validate(full=True)
    return rows
