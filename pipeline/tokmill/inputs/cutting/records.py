"""This module cuts a file whose rows may span lines, so that only a scan from the start finds them.

Such a row is called a *record*: one of CSV, or an item of a JSON list.
"""

import codecs
import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator

from tokmill.base.errors import DataError
from tokmill.inputs.batch import MAX_ROW_BYTES, TOO_LARGE
from tokmill.inputs.cutting.lines import refuse_other_than_utf8
from tokmill.inputs.format import Block, Shard
from tokmill.inputs.open_file import CHUNK_BYTES, OpenFile


class RecordCutter(ABC):
    """A record cutter feeds a file's chunks to `cut`, and keeps what that leaves for next time."""

    def __init__(self, opened: OpenFile, shard: Shard) -> None:
        self.opened = opened
        self.shard = shard
        # `cut` keeps these at the numbers of the next record's row and line.
        self.row = 0
        self.line = 1

    @abstractmethod
    def cut(self, data: bytes, *, is_last: bool) -> Generator[Block, None, int]:
        """Yield the blocks of the whole records that `data` starts with, and return their end.

        `is_last` says that no more data follows.
        """

    def blocks(self) -> Iterator[Block]:
        chunks = self.opened.chunks(min(self.shard.batch_bytes, CHUNK_BYTES))
        head = next(chunks, b"")
        refuse_other_than_utf8(self.opened.file, head)
        uncut: list[bytes] = []
        size = 0
        size_to_cut_at = 0
        for chunk in itertools.chain([head.removeprefix(codecs.BOM_UTF8)], chunks):
            uncut.append(chunk)
            size += len(chunk)
            if size < size_to_cut_at:
                continue
            data = b"".join(uncut)
            uncut.clear()  # so that a long record is not in memory twice
            end = yield from self.cut(data, is_last=False)
            data = data[end:]
            uncut.append(data)
            size = len(data)
            if size > MAX_ROW_BYTES:
                raise self.refusal(f"the row {TOO_LARGE}, or a quote is never closed")
            # A long record is scanned again only once it has doubled, which keeps this linear.
            size_to_cut_at = min(2 * size, MAX_ROW_BYTES + 1)
        yield from self.cut(b"".join(uncut), is_last=True)

    def refusal(self, cause: str) -> DataError:
        """Return the error for a fault after which the next row cannot be found."""
        return DataError(f"{self.opened.file.location}: row {self.row}: line {self.line}: {cause}.")
