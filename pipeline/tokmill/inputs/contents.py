"""Knowing a file by its contents, whatever it is named and however it is compressed."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Shard, Spans
from tokmill.inputs.open_file import CHUNK_BYTES, HEAD_BYTES, open_file
from tokmill.inputs.reading import Reading
from tokmill.jit.arrays import Text
from tokmill.jit.hashing import hash_text
from tokmill.jit.kernel import entry_point

_NO_SIZES = np.zeros(0, np.int64)


class Contents(NamedTuple):
    """Of the uncompressed bytes."""

    size: int
    head_hash: str  # of the first HEAD_BYTES, to find candidates without reading whole files
    hash: str


class Hasher:
    def __init__(self, file: InputFile, start: Contents | None = None) -> None:
        """The file counts as changed unless it has that `start`."""
        self.size, self._head, self._hash = 0, b"", hashlib.sha256()
        self._file, self._start = file, start

    def update(self, block: bytes) -> None:
        if self._start and (left := self._start.size - self.size) <= len(block):
            start, self._start = self._start, None
            self.update(block[:left])
            if self.contents() != start:
                raise self._file.changed()
            block = block[left:]
        self.size += len(block)
        self._head += block[: HEAD_BYTES - len(self._head)]
        self._hash.update(block)

    def contents(self) -> Contents:
        if self._start:
            raise self._file.changed()
        return Contents(self.size, hash_of(self._head), self._hash.hexdigest())


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def chunks_of(file: InputFile, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    if not file.is_stream:
        with open_file(file) as opened:
            yield from opened.chunks(size)


def read_head(file: InputFile) -> bytes:
    return next(chunks_of(file, HEAD_BYTES), b"")


def prefixes(file: InputFile, sizes: I64 = _NO_SIZES, line_ends: I64 = _NO_SIZES) -> list[Contents]:
    """The file's contents as they were when it had each of these sizes, and last as they are.

    Of `line_ends`, only those count that lie next to a line end of this file. Both arrays rise.
    """
    hasher, found = Hasher(file), []
    for block in chunks_of(file):
        span = hasher.size, hasher.size + len(block)
        anywhere, ends = (
            marks[slice(*np.searchsorted(marks, span, "right"))] - span[0]
            for marks in (sizes, line_ends)
        )
        # A line end just after a mark may be in the next block.
        data, done = np.frombuffer(block + b"\n" if len(ends) else b"", np.uint8), 0
        ends = ends[(data[ends - 1] == ord("\n")) | np.isin(data[ends], list(b"\r\n"))]
        for mark in np.union1d(anywhere, ends).tolist():
            hasher.update(block[done:mark])
            found.append(hasher.contents())
            done = mark
        hasher.update(block[done:])
    return [*found, hasher.contents()]


def is_start_of(short: InputFile, long: InputFile) -> bool:
    whole = prefixes(short)[-1]
    return whole in prefixes(long, np.array([whole.size]))


@entry_point
def hash_spans(text: Text, starts: I64, ends: I64, hashes: I64) -> None:
    for span in range(len(starts)):
        end = ends[span]
        while end > starts[span] and text[end - 1] <= 32:
            end -= 1
        hashes[span] = hash_text(text, starts[span], end)


def text_hashes(text: pa.Array) -> I64:
    data, offsets = columns.text_rows(text)
    return line_hashes(Spans(np.frombuffer(data, np.uint8), offsets[:-1], offsets[1:], offsets))


def line_hashes(spans: Spans) -> I64:
    """Of 64 bits, and blind to the spaces at a line's end."""
    hashes = np.empty(len(spans.starts), np.int64)
    hash_spans(spans.data, spans.starts, spans.ends, hashes)
    return hashes


def line_hashes_of(file: InputFile) -> I64 | None:
    """Of its whole lines, in order. None unless the file is a log."""
    if not file.format.can_grow:
        return None
    blocks = Reading(file, Shard(0, file.size, whole_lines=True), ())
    found = [line_hashes(block.spans) for block in blocks if block.spans]
    return np.concatenate([_NO_SIZES, *found])
