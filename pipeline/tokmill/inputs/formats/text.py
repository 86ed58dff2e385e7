"""Text in which a whole file is one row, in the column `text`."""

import codecs
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base.columns import to_arrow_text
from tokmill.inputs.batch import MAX_ROW_BYTES, TOO_LARGE, Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.format import Block, Format, Shard
from tokmill.inputs.open_file import OpenFile


class Text(Format):
    name = "text"
    extensions = ("txt",)

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        chunks, size = list[bytes](), 0
        for chunk in opened.chunks():
            size += len(chunk)
            if size <= MAX_ROW_BYTES:
                chunks.append(chunk)
        yield Block(1, opened.progress(), functools.partial(_batch, chunks, size))


def _batch(chunks: list[bytes], size: int) -> Batch:
    data, faults = b"", {0: f"the file {TOO_LARGE}; read it with --input-format lines"}
    if size <= MAX_ROW_BYTES:
        data = b"".join(chunks).removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
        faults = {0: "the file is not UTF-8 text"} if b"\0" in data[:4] else {}
    text = to_arrow_text(np.frombuffer(data, np.uint8), np.array([0, len(data)]))
    return Batch(ArrowCells(pa.RecordBatch.from_arrays([text], ["text"])), faults=faults)
