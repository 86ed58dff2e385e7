"""In this format, a whole file of text is one row, in the column `text`."""

import codecs
import functools
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base.columns import to_arrow_text
from tokmill.inputs.batch import MAX_ROW_BYTES, TOO_LARGE, Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.format import MARKUP_EXTENSIONS, Block, Format, Shard
from tokmill.inputs.open_file import OpenFile


class Text(Format):
    name = "text"
    extensions = ("txt", *MARKUP_EXTENSIONS)

    def blocks(self, opened: OpenFile, shard: Shard, columns: Sequence[str]) -> Iterator[Block]:
        chunks = []
        size = 0
        for chunk in opened.chunks():  # a file that is too large is still read, for its hash
            size += len(chunk)
            if size <= MAX_ROW_BYTES:
                chunks.append(chunk)
        yield Block(1, opened.progress(), functools.partial(_batch, chunks, size), size=size)


def _batch(chunks: list[bytes], size: int) -> Batch:
    if size > MAX_ROW_BYTES:
        return _one_row(b"", fault=f"the file {TOO_LARGE}; read it with --input-format lines")
    data = b"".join(chunks).removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    if b"\0" in data[:4]:  # as in UTF-16 and UTF-32
        return _one_row(data, fault="the file is not UTF-8 text")
    return _one_row(data)


def _one_row(data: bytes, fault: str | None = None) -> Batch:
    text = to_arrow_text(np.frombuffer(data, np.uint8), np.array([0, len(data)]))
    cells = ArrowCells(pa.RecordBatch.from_arrays([text], ["text"]))
    return Batch(cells, faults={0: fault} if fault else {})
