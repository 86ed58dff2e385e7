"""Knowing a file by its contents, whatever it is named and however it is compressed."""

import hashlib
from collections.abc import Collection, Iterator
from typing import NamedTuple

from tokmill.inputs.files import InputFile
from tokmill.inputs.open_file import CHUNK_BYTES, open_file

HEAD_BYTES = 4096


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


def _chunks(file: InputFile, size: int = CHUNK_BYTES) -> Iterator[bytes]:
    if not file.is_stream:
        with open_file(file) as opened:
            yield from opened.chunks(size)


def read_head(file: InputFile) -> bytes:
    return next(_chunks(file, HEAD_BYTES), b"")


def prefixes(file: InputFile, sizes: Collection[int] = ()) -> list[Contents]:
    """The file's contents as they were when it had each of these sizes, and last as they are."""
    hasher, found, marks = Hasher(), [], sorted(set(sizes), reverse=True)
    for block in _chunks(file):
        while marks and (step := marks[-1] - hasher.size) < len(block):
            hasher.update(block[:step])
            found.append(hasher.contents())
            block = block[step:]
            marks.pop()
        hasher.update(block)
    return [*found, hasher.contents()]
