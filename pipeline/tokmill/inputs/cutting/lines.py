"""This module cuts a file into blocks of lines, for the formats in which a line is a row."""

import codecs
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
from tokmill.inputs.format import Block, LinePosition, RowSpans, Shard
from tokmill.inputs.open_file import OpenFile
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import BLOCK_BYTES, bytes_equal, text_block, text_word, trailing_zeros
from tokmill.jit.kernel import entry_point

_BLANK = np.zeros(256, bool)
_BLANK[list(b" \t\r\x0b\x0c")] = True
_BOM = int.from_bytes(codecs.BOM_UTF8, "little")
_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGIC = b"PK\3\4"  # a workbook is a zip file

# This makes a batch from some lines and the number of their first row.
Decode = Callable[[RowSpans, int], Batch]


@entry_point
def find_lines(text: Text, at: int, starts: I64, ends: I64, skipped: I64) -> tuple[int, int, int]:
    """Find as many lines that are not blank as there is room for, from the offset `at`.

    A line's span leaves out its LF and any BOM. `skipped` gets the number of line ends between
    `at` and each. Return their count, the number of line ends passed, and the offset to go on from.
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
    """Cut a shard into blocks of lines.

    `check_head` may refuse the file by its first bytes. If the shard wants whole lines,
    `is_complete` says whether a last line that has no line end is one.
    """
    row = shard.start.row
    line = shard.start.line
    reader = _LineReader(opened, shard)
    for run in reader.runs(check_head, is_complete):
        if run is None:
            yield Block(1, opened.progress(), functools.partial(_too_large, row, line))
            row += 1
            continue
        data = np.frombuffer(run, np.uint8)
        at = 0
        while at < len(data):
            room = min(shard.batch_rows, len(data))
            starts, ends, skipped = np.empty((3, room), np.int64)
            count, lines_passed, at = find_lines(data, at, starts, ends, skipped)
            if count:
                spans = RowSpans(data, starts[:count], ends[:count], line + skipped[:count])
                yield Block(count, opened.progress(), functools.partial(decode, spans, row), spans)
            row += count
            line += lines_passed
    if reader.stopped_between_lines:
        opened.stopped = LinePosition(reader.position, row, line)


def _too_large(row: int, line: int) -> Batch:
    return Batch(ArrowCells(pa.nulls(1)), row, np.array([line]), {0: f"the line {TOO_LARGE}"})


class _LineReader:
    """A line reader regroups a file's chunks into runs of whole lines, and hashes those."""

    def __init__(self, opened: OpenFile, shard: Shard) -> None:
        self._opened = opened
        self._shard = shard
        self.position = shard.start.byte  # all before this has been hashed
        self.stopped_between_lines = True

    def runs(
        self, check_head: Callable[[bytes], None], is_complete: Callable[[bytes], bool]
    ) -> Iterator[bytes | None]:
        """Yield runs of whole lines, and None for each line that is too large.

        That None comes as soon as the line is past the limit. Only its line end is in a run.
        """
        partial: list[bytes] = []  # the pieces of the line that the last chunk ended in
        partial_size = 0  # the size of that line so far, even if its pieces have been dropped
        for chunk in self._opened.chunks(self._shard.batch_bytes, self.position, hashed=False):
            if self.position == 0 and partial_size == 0:
                check_head(chunk)
            first_line_end = chunk.find(b"\n")
            if first_line_end < 0:
                first_line_end = len(chunk)
            if partial_size + first_line_end > MAX_ROW_BYTES:
                if partial_size <= MAX_ROW_BYTES:  # it has not been reported yet
                    yield None
                self._consume([*partial, chunk[:first_line_end]])
                partial = []
                partial_size += first_line_end
                chunk = chunk[first_line_end:]

            after_last_line = chunk.rfind(b"\n") + 1
            if after_last_line:
                # Joining makes no copy of a lone `bytes`, which is all that a small file has.
                is_whole = after_last_line == len(chunk)
                lines = chunk if is_whole else memoryview(chunk)[:after_last_line]
                run = self._consume([*partial, lines])
                partial = []
                partial_size = 0
                yield run
            partial.append(chunk[after_last_line:])
            partial_size += len(chunk) - after_last_line

        if not partial_size:
            return
        may_be_left = self._shard.whole_lines and partial_size <= MAX_ROW_BYTES
        if may_be_left and not is_complete(b"".join(partial)):
            self._opened.unread_bytes = partial_size
        else:
            self.stopped_between_lines = False
            yield self._consume(partial)

    def _consume(self, pieces: Sequence[Any]) -> bytes:
        """Join the pieces, hash them, and move past them."""
        run = b"".join(pieces)
        self._opened.hash(run)
        self.position += len(run)
        return run


def refuse_other_than_utf8(file: InputFile, head: bytes) -> None:
    """Refuse a file that plainly is no UTF-8 text.

    Otherwise every row would be a bad one, and `--on-bad-row skip` would give a count of zero.
    """
    is_utf16 = b"\0" in head[:4] or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if is_utf16 or head.startswith((_GZIP_MAGIC, _ZIP_MAGIC)):
        raise DataError(
            f"{file.location}: is not UTF-8 text. If it is UTF-16 or a workbook, save it as "
            "UTF-8; if it is compressed, add .gz or .zst."
        )
