"""This module knows a file by its contents, whatever it is named and however it is compressed."""

import hashlib
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64, U8
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import RowSpans, Shard
from tokmill.inputs.open_file import CHUNK_BYTES, HEAD_BYTES, open_file
from tokmill.inputs.reading import Reading
from tokmill.jit.arrays import Text
from tokmill.jit.hashing import hash_text
from tokmill.jit.kernel import entry_point

_EMPTY = np.zeros(0, np.int64)
_BYTES_OF_FIRST_LINES = 1 << 16  # that are read at once
_ENDING_SIZES = (1, 6, 24, 96)


class Contents(NamedTuple):
    """This is the fingerprint of a file's uncompressed bytes."""

    size: int
    head_hash: str  # of the first HEAD_BYTES, to find candidates without reading whole files
    hash: str


class Hasher:
    """A hasher works out a file's `Contents` from its bytes, as they are read."""

    def __init__(self, file: InputFile, start: Contents | None = None) -> None:
        """If `start` is given, the file counts as changed unless it starts with those contents."""
        self.size = 0
        self._file = file
        self._head = b""
        self._hash = hashlib.sha256()
        self._unchecked_start = start if start and start.size else None

    def update(self, block: bytes) -> None:
        start = self._unchecked_start
        if start and self.size + len(block) >= start.size:
            cut = start.size - self.size
            self._unchecked_start = None
            self._add(block[:cut])
            if self.contents() != start:
                raise self._file.changed()
            block = block[cut:]
        self._add(block)

    def _add(self, block: bytes) -> None:
        self.size += len(block)
        self._head += block[: HEAD_BYTES - len(self._head)]
        self._hash.update(block)

    def contents(self) -> Contents:
        if self._unchecked_start:  # the file is shorter than it was
            raise self._file.changed()
        return Contents(self.size, hash_of(self._head), self._hash.hexdigest())


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def chunks_of(file: InputFile, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    """Yield a file's uncompressed bytes, or nothing for a stream, which reading would use up."""
    if not file.is_stream:
        with open_file(file) as opened:
            yield from opened.chunks(size)


def read_head(file: InputFile, size: int = HEAD_BYTES) -> bytes:
    return next(chunks_of(file, size), b"")


def starts_with(file: InputFile, start: Contents) -> bool:
    if hash_of(read_head(file)[: start.size]) != start.head_hash:
        return False
    return start in prefixes(file, np.array([start.size]))


def prefixes(file: InputFile, sizes: I64 = _EMPTY, line_ends: I64 = _EMPTY) -> list[Contents]:
    """Return the contents of the file's first bytes, for each of these sizes and last for all.

    `line_ends` has further sizes, which count only if they lie next to a line end of this file.
    Both arrays rise.
    """
    hasher = Hasher(file)
    found = []
    for chunk in chunks_of(file):
        anywhere = _offsets_in(chunk, hasher.size, sizes)
        at_line_ends = _next_to_line_ends(chunk, _offsets_in(chunk, hasher.size, line_ends))
        done = 0
        for offset in np.union1d(anywhere, at_line_ends).tolist():
            hasher.update(chunk[done:offset])
            found.append(hasher.contents())
            done = offset
        hasher.update(chunk[done:])
    return [*found, hasher.contents()]


def _offsets_in(chunk: bytes, chunk_start: int, sizes: I64) -> I64:
    """Return the sizes that are reached within this chunk, as offsets from its start."""
    first, after_last = np.searchsorted(sizes, [chunk_start, chunk_start + len(chunk)], "right")
    return sizes[first:after_last] - chunk_start


def _next_to_line_ends(chunk: bytes, offsets: I64) -> I64:
    """Return the offsets that lie just after a line end or just before one."""
    if not len(offsets):
        return offsets
    # The next chunk may start with a line end, so the chunk's own end always counts.
    data = np.frombuffer(chunk + b"\n", np.uint8)
    is_after = data[offsets - 1] == ord("\n")
    is_before = np.isin(data[offsets], list(b"\r\n"))
    return np.asarray(offsets[is_after | is_before])


def is_start_of(short: InputFile, long: InputFile) -> bool:
    whole = prefixes(short)[-1]
    return whole in prefixes(long, np.array([whole.size]))


@entry_point
def hash_spans(text: Text, starts: I64, ends: I64, hashes: I64) -> None:
    """Hash each span to 64 bits, leaving out the spaces and control characters at its end."""
    for span in range(len(starts)):
        end = ends[span]
        while end > starts[span] and text[end - 1] <= 32:
            end -= 1
        hashes[span] = hash_text(text, starts[span], end)


def _hashes(data: U8, starts: I64, ends: I64) -> I64:
    hashes = np.empty(len(starts), np.int64)
    hash_spans(data, starts, ends, hashes)
    return hashes


def text_hashes(text: pa.Array) -> I64:
    """Hash each row of a text column, as `hash_spans` does."""
    data, offsets = columns.text_rows(text)
    return _hashes(np.frombuffer(data, np.uint8), offsets[:-1], offsets[1:])


def hash_of_line(line: bytes) -> int:
    """Hash one line, as `hash_spans` does."""
    return int(_hashes(np.frombuffer(line, np.uint8), np.array([0]), np.array([len(line)]))[0])


def ending_of(spans: RowSpans, row: int) -> list[int]:
    """Return short hashes of a line's last few bytes, and of ever more, as far as it has them.

    The ending of a line that has lost its start is the start of the whole line's ending.
    """
    start = max(spans.starts[row], spans.ends[row] - 2 * _ENDING_SIZES[-1])
    last_bytes = spans.data[start : spans.ends[row]].tobytes().rstrip()
    sizes = [size for size in _ENDING_SIZES if size <= len(last_bytes)]
    return [zlib.crc32(last_bytes[-size:]) & 0xFFFF for size in sizes]


def line_hashes(spans: RowSpans) -> I64:
    """Hash each line of a block, as `hash_spans` does."""
    return _hashes(spans.data, spans.starts, spans.ends)


def line_hashes_of(file: InputFile, most: int | None = None) -> I64:
    """Return the hashes of a log's whole lines in order, or those of its first few."""
    chunk_bytes = _BYTES_OF_FIRST_LINES if most else 0
    shard = Shard(0, file.size, rows=most, batch_bytes=chunk_bytes, whole_lines=True)
    hashes = [line_hashes(block.spans) for block in Reading(file, shard, ()) if block.spans]
    return np.concatenate([_EMPTY, *hashes])[:most]
