"""Cutting a file into runs of whole lines, for the formats in which a line is a row."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import I64
from tokmill.base.errors import DataError
from tokmill.inputs.batch import MAX_ROW_BYTES, TOO_LARGE, Batch
from tokmill.inputs.cells.arrow import ArrowCells
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Block, Position, Shard, Spans
from tokmill.inputs.open_file import OpenFile
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import BLOCK_BYTES, bytes_equal, text_block, text_word, trailing_zeros
from tokmill.jit.kernel import entry_point

_BLANK = np.zeros(256, bool)
_BLANK[list(b" \t\r\x0b\x0c")] = True
_BOM = int.from_bytes(b"\xef\xbb\xbf", "little")

Decode = Callable[[Spans, int], Batch]  # is also given the number of the first row


@entry_point
def find_lines(text: Text, at: int, starts: I64, ends: I64, skipped: I64) -> tuple[int, int, int]:
    """As many lines that are not blank as there is room for, and how many lines precede each.

    Gives their count, the count of line ends that were passed, and where it stopped.
    """
    count = passed = 0
    while at < len(text) and count < len(starts):
        end = at
        while end < len(text):
            step = trailing_zeros(bytes_equal(text_block(text, end), 10))
            end = min(end + step, len(text))
            if step < BLOCK_BYTES:
                break
        first = at = at + 3 * (text_word(text, at) & 0xFFFFFF == _BOM)
        while first < end and _BLANK[text[first]]:
            first += 1
        if first < end:
            starts[count], ends[count], skipped[count] = at, end, passed
            count += 1
        passed, at = passed + (end < len(text)), end + 1
    return count, passed, at


def line_blocks(
    opened: OpenFile,
    shard: Shard,
    decode: Decode,
    *,
    check_head: Callable[[bytes], None],
    is_complete: Callable[[bytes], bool],
) -> Iterator[Block]:
    """`is_complete` judges a last line that has no line end, if the shard wants whole lines."""
    (_, row, line), cutter = shard.start, _Cutter(opened, shard)
    for run in cutter.runs(check_head, is_complete):
        if run is None:
            yield Block(1, opened.progress(), functools.partial(too_large, row, line))
            row += 1
        at, data = 0, np.frombuffer(run or b"", np.uint8)
        while at < len(data):
            starts, ends, skipped = np.empty((3, min(shard.batch_rows, len(data))), np.int64)
            count, passed, at = find_lines(data, at, starts, ends, skipped)
            if count:
                spans = Spans(data, starts[:count], ends[:count], line + skipped[:count])
                yield Block(count, opened.progress(), functools.partial(decode, spans, row), spans)
            row, line = row + count, line + passed
    if cutter.ends_with_a_line:
        opened.stopped = Position(cutter.done, row, line)


def too_large(row: int, line: int) -> Batch:
    return Batch(ArrowCells(pa.nulls(1)), row, np.array([line]), {0: f"the line {TOO_LARGE}"})


class _Cutter:
    def __init__(self, opened: OpenFile, shard: Shard) -> None:
        self._opened, self._shard, self.done = opened, shard, shard.start.byte
        self.ends_with_a_line = True

    def runs(
        self, check_head: Callable[[bytes], None], is_complete: Callable[[bytes], bool]
    ) -> Iterator[bytes | None]:
        """None stands for a line that is too large, and comes at once, not when that ends."""
        started: list[bytes] = []  # the line that the last chunk ended in
        size, shard = 0, self._shard
        for chunk in self._opened.chunks(shard.batch_bytes, self.done, hashed=False):
            if not (self.done or size):
                check_head(chunk)
            first, after_last = chunk.find(b"\n"), chunk.rfind(b"\n") + 1
            first = len(chunk) if first < 0 else first
            if size + first > MAX_ROW_BYTES:
                if size <= MAX_ROW_BYTES:
                    yield None
                self._joined([*started, chunk[:first]])
                started, size = [], size + first
                chunk, after_last = chunk[first:], max(0, after_last - first)
            if after_last:
                run = self._joined([*started, memoryview(chunk)[:after_last]])
                started, size = [], 0
                yield run
            started.append(chunk[after_last:])
            size += len(started[-1])
        if shard.whole_lines and 0 < size <= MAX_ROW_BYTES and not is_complete(b"".join(started)):
            self._opened.unread_bytes = size
        elif size:
            self.ends_with_a_line = False
            yield self._joined(started)

    def _joined(self, parts: Sequence[Any]) -> bytes:
        run = b"".join(parts)
        self._opened.hash(run)
        self.done += len(run)
        return run


def refuse_other_than_utf8(file: InputFile, head: bytes) -> None:
    """Each of these would make every row a bad one, and with `skip` a count of zero."""
    if b"\0" in head[:4] or head.startswith((b"\x1f\x8b", b"\xff\xfe", b"\xfe\xff", b"PK\3\4")):
        raise DataError(
            f"{file.location}: is not UTF-8 text. If it is UTF-16 or a workbook, save it as "
            "UTF-8; if it is compressed, add .gz or .zst."
        )
