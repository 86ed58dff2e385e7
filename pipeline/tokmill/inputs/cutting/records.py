"""Cutting a file whose rows may span lines, so that only a scan from the start finds them."""

import codecs
import itertools
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator

from tokmill.base.errors import DataError
from tokmill.inputs.batch import MAX_ROW_BYTES, TOO_LARGE
from tokmill.inputs.cutting.lines import refuse_other_than_utf8
from tokmill.inputs.format import Block, Shard
from tokmill.inputs.open_file import OpenFile


class RecordCutter(ABC):
    def __init__(self, opened: OpenFile, shard: Shard) -> None:
        self.opened, self.shard = opened, shard
        self.row, self.line = 0, 1  # of the next record

    @abstractmethod
    def cut(self, data: bytes, *, is_last: bool) -> Generator[Block, None, int]:
        """The blocks of the whole records that `data` starts with. Returns where they end."""

    def blocks(self) -> Iterator[Block]:
        chunks = self.opened.chunks()
        refuse_other_than_utf8(self.opened.file, head := next(chunks, b""))
        waiting, size, enough = list[bytes](), 0, 0
        for chunk in itertools.chain([head.removeprefix(codecs.BOM_UTF8)], chunks):
            waiting.append(chunk)
            size += len(chunk)
            if size >= enough:
                waiting = [b"".join(waiting)]
                waiting = [waiting[0][(yield from self.cut(waiting[0], is_last=False)) :]]
                if (size := len(waiting[0])) > MAX_ROW_BYTES:
                    raise self.refusal(f"the row {TOO_LARGE}, or a quote is never closed")
                # A long record is scanned again only once it has doubled, which keeps this linear.
                enough = min(2 * size, MAX_ROW_BYTES + 1)
        yield from self.cut(b"".join(waiting), is_last=True)

    def refusal(self, cause: str) -> DataError:
        """For a fault after which the next row cannot be found."""
        return DataError(f"{self.opened.file.location}: row {self.row}: line {self.line}: {cause}.")
