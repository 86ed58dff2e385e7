"""A file is checked, read and hashed through one handle, so that all three see the same file."""

import bz2
import contextlib
import functools
import lzma
import os
from collections.abc import Iterator
from typing import Any, Protocol

import pyarrow as pa

from tokmill.inputs import holes
from tokmill.inputs.files import InputFile, local_stamp, remote_stamp, size_and_mtime
from tokmill.inputs.format import LinePosition

CHUNK_BYTES = 1 << 21
HEAD_BYTES = 4096

_SEARCHED_BYTES = 1 << 18  # at once, for the end of a hole


class Hashing(Protocol):
    def update(self, block: bytes) -> None: ...


class OpenFile:
    """An open file gives a format its bytes, hashes them, and notices if the file changes."""

    def __init__(
        self, file: InputFile, handle: Any, hasher: Hashing | None, descriptor: int = -1
    ) -> None:
        """Only a local file has a `descriptor`."""
        self.file = file
        self.handle = handle
        self.descriptor = descriptor
        self.head = file.head  # what a log started with when it was last checked
        # A format sets these two when it has read a log to its end.
        self.stopped: LinePosition | None = None  # where the log could be read on from
        self.unread_bytes = 0  # the size of a last line that is half written
        self._hasher = hasher
        self._was_read_in_chunks = False
        self._reported_bytes = 0
        # These are kept alive, since each closes the handle when it is collected.
        self._decompressors: list[Any] = []

    def uncompressed(self) -> Any:
        """Return a stream of the uncompressed bytes, from the start."""
        if not self.file.is_stream:
            self.handle.seek(0)
        if not self.file.compression or not self.file.size:
            return self.handle
        decompressor = _decompressor(self.handle, self.file.compression)
        self._decompressors.append(decompressor)
        return decompressor

    def chunks(self, size: int = 0, start: int = 0, *, hashed: bool = True) -> Iterator[bytes]:
        """Yield the uncompressed bytes from `start` on, in chunks of `size` or else CHUNK_BYTES.

        The bytes before `start` are only hashed. The others are hashed too, unless `hashed` is
        false: then the caller gives those that count to `hash`. A plain file ends where it did
        when it was listed, even if it has grown since. A log's holes are no part of its bytes.
        """
        self._was_read_in_chunks = True
        size = size or CHUNK_BYTES
        chunks = self._chunks_as_stored(size)
        if self.file.format.can_grow:
            chunks = self._without_holes(chunks, size)
        bytes_to_skip = start
        for chunk in chunks:
            if bytes_to_skip:
                skipped = chunk[:bytes_to_skip]
                self.hash(skipped)
                bytes_to_skip -= len(skipped)
                chunk = chunk[len(skipped) :]
            if chunk:
                if hashed:
                    self.hash(chunk)
                yield chunk

    def _chunks_as_stored(self, size: int) -> Iterator[bytes]:
        if not (self.file.compression or self.file.is_stream):
            return self._plain_chunks(size)
        return iter(functools.partial(self.uncompressed().read, size), b"")

    def _plain_chunks(self, size: int) -> Iterator[bytes]:
        """Yield the bytes of a stored file. It ends where it did when it was listed."""
        position = 0
        while position < self.file.size:
            self.handle.seek(position)
            chunk = self.handle.read(min(size, self.file.size - position))
            if not chunk:
                raise self.file.changed()
            yield chunk
            if position == 0 and self.file.format.can_grow and holes.is_all_nuls(chunk):
                position = max(len(chunk), self._end_of_first_hole())
            else:
                position += len(chunk)

    def _end_of_first_hole(self) -> int:
        """Return how much of a sparse file need not be read, or 0 if that is not known."""
        if self.file.is_local and hasattr(os, "SEEK_DATA"):
            with contextlib.suppress(OSError):
                return os.lseek(self.descriptor, 0, os.SEEK_DATA)
        return 0

    def _without_holes(self, chunks: Iterator[bytes], size: int) -> Iterator[bytes]:
        return holes.without_holes(chunks, size, can_hold_nuls=self.file.format.can_hold_nuls)

    def hash(self, data: bytes) -> None:
        if self._hasher:
            self._hasher.update(data)

    def progress(self) -> int:
        """Return how many stored bytes have been read since this was last asked."""
        position = 0 if self.file.is_stream else int(self.handle.tell())
        gained = position - self._reported_bytes
        self._reported_bytes = position
        return gained

    def finish(self) -> None:
        """Hash the file if reading it has not, and refuse it if it is no longer what was listed."""
        if self._hasher and not self._was_read_in_chunks:
            for _ in self.chunks():
                pass
        self.check_unchanged()

    def check_unchanged(self) -> None:
        """Raise InputChanged unless the file is what was listed. A log may grow or be renamed."""
        file = self.file
        if file.is_local:
            status = os.fstat(self.descriptor)
            size = status.st_size
            stamp = local_stamp(status)
            is_same_file = status.st_ino == file.inode and self._starts_as_before()
        else:
            info = file.filesystem.get_file_info(file.path)
            size = info.size
            stamp = remote_stamp(info)
            is_same_file = info.is_file
        if not is_same_file:
            raise file.changed()
        if file.format.can_grow:
            is_at_most_renamed = size_and_mtime(stamp) == size_and_mtime(file.stamp)
            is_at_most_longer = size >= file.size and not file.compression
            if is_at_most_renamed or is_at_most_longer:
                return
        if size != file.size or (file.stamp and stamp != file.stamp):
            raise file.changed()

    def _starts_as_before(self) -> bool:
        """Catch a log that was emptied and has filled again, which keeps its inode."""
        if self.file.compression or not self.file.format.can_grow:
            return True
        before = self.head
        self.head = self.handle.read_at(min(HEAD_BYTES, self.file.size), 0)
        if b"\0" in self.head:
            self.head = self._head_without_holes()
        return before is None or before == self.head

    def _head_without_holes(self) -> bytes:
        position = self.handle.tell()
        chunks = self._plain_chunks(_SEARCHED_BYTES)
        head = next(self._without_holes(chunks, HEAD_BYTES), b"")
        self.handle.seek(position)
        return head


def _decompressor(handle: Any, compression: str) -> Any:
    if compression == "xz":
        return lzma.open(handle)
    if compression == "bz2":
        return bz2.open(handle)
    return pa.CompressedInputStream(handle, compression)


@contextlib.contextmanager
def open_file(
    file: InputFile, hasher: Hashing | None = None, *, is_peek: bool = False
) -> Iterator[OpenFile]:
    """Open a file for reading. With `is_peek`, what is read of a stream can be read again."""
    with file.reading():
        if file.stream:
            yield OpenFile(file, file.stream.open(is_peek=is_peek), hasher)
            return
        with contextlib.ExitStack() as stack:
            try:
                opened = _open_stored(file, hasher, stack)
            except FileNotFoundError:
                raise file.changed() from None
            if file.is_local:  # the check costs nothing here, and catches a log just rotated
                opened.check_unchanged()
            yield opened


def _open_stored(file: InputFile, hasher: Hashing | None, stack: contextlib.ExitStack) -> OpenFile:
    if not file.is_local:
        handle = stack.enter_context(file.filesystem.open_input_file(file.path))
        return OpenFile(file, handle, hasher)
    handle = stack.enter_context(pa.OSFile(os.fsencode(file.path), "r"))
    # pyarrow 24 does not give the handle's descriptor, so we open another. It is opened after the
    # handle, so if it proves to be the file that was listed, the handle is too.
    descriptor = os.open(file.path, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    return OpenFile(file, handle, hasher, descriptor)


def check_unchanged(file: InputFile) -> None:
    """Raise InputChanged unless the file is still what was listed."""
    if not file.is_stream:
        with open_file(file) as opened:
            opened.check_unchanged()
