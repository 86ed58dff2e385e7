"""Knowing a file by its contents, whatever it is named and however it is compressed."""

import hashlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

import pyarrow as pa

from tokmill.inputs.files import InputFile

HEAD_BYTES = 4096
_BLOCK_BYTES = 1 << 21


class Contents(NamedTuple):
    """Of the uncompressed bytes."""

    size: int
    head_hash: str  # of the first HEAD_BYTES, to find candidates without reading whole files
    hash: str


class Hasher:
    def __init__(self) -> None:
        self.size, self._head, self._hash = 0, b"", hashlib.sha256()

    def update(self, block: bytes) -> None:
        self.size += len(block)
        self._head += block[: HEAD_BYTES - len(self._head)]
        self._hash.update(block)

    def contents(self) -> Contents:
        return Contents(self.size, hash_of(self._head), self._hash.hexdigest())


def hash_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def blocks(file: InputFile, size: int = _BLOCK_BYTES) -> Iterator[tuple[bytes, int]]:
    """The uncompressed bytes, and with each block how many stored bytes have been read.

    A plain file ends where it did when it was listed, even if it has grown since.
    """
    with file.reading(), file.filesystem.open_input_file(file.path) as stored:
        if file.compression and file.size:
            with pa.CompressedInputStream(stored, file.compression) as stream:
                while block := stream.read(size):
                    yield block, stored.tell()
        else:
            while block := stored.read(min(size, file.size - stored.tell())):
                yield block, stored.tell()


def read_head(file: InputFile) -> bytes:
    return next(blocks(file, HEAD_BYTES), (b"", 0))[0]


def prefixes(file: InputFile, sizes: Collection[int] = ()) -> list[Contents]:
    """The file's contents as they were when it had each of these sizes, and last as they are."""
    hasher, found, marks = Hasher(), [], sorted(set(sizes), reverse=True)
    for block, _ in blocks(file):
        while marks and (step := marks[-1] - hasher.size) < len(block):
            hasher.update(block[:step])
            found.append(hasher.contents())
            block = block[step:]
            marks.pop()
        hasher.update(block)
    return [*found, hasher.contents()]
