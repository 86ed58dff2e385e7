"""The one handle through which a file is checked, read and hashed."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from tokmill.inputs.files import InputFile, local_stamp, remote_stamp

CHUNK_BYTES = 1 << 21


class Hashing(Protocol):
    def update(self, block: bytes) -> None: ...


class Position(NamedTuple):
    """Where the next read of a growing file would begin."""

    byte: int
    row: int
    line: int


class OpenFile:
    def __init__(self, file: InputFile, handle: Any, hasher: Hashing | None) -> None:
        self.file, self.handle = file, handle
        self.stopped: Position | None = None  # set by a format that can grow, at its end
        self.unread_bytes = 0  # of a last line that is half written
        self._hasher, self._is_streamed, self._reported = hasher, False, 0
        self._unpacked: Any = None  # closes the handle when it goes

    def chunks(
        self,
        size: int = CHUNK_BYTES,
        start: int = 0,
        end: int | None = None,
        *,
        hashed: bool = True,
    ) -> Iterator[bytes]:
        """The uncompressed bytes. Unless they are `hashed` here, give those that count to `hash`.

        Those before `start` are only hashed. A plain file ends where it did when it was listed.
        """
        self._is_streamed, stream, done = True, self.handle, 0
        self.handle.seek(0)
        if self.file.compression and self.file.size:
            self._unpacked = stream = pa.CompressedInputStream(self.handle, self.file.compression)
        elif end is None:
            end = self.file.size
        while done < start and (chunk := stream.read(min(size, start - done))):
            done += len(chunk)
            self.hash(chunk)
        self.progress()
        while chunk := stream.read(size if end is None else min(size, end - done)):
            done += len(chunk)
            if hashed:
                self.hash(chunk)
            yield chunk

    def hash(self, data: bytes) -> None:
        if self._hasher:
            self._hasher.update(data)

    def progress(self) -> int:
        """The stored bytes that `chunks` has read since this was last asked."""
        before, self._reported = self._reported, int(self.handle.tell())
        return self._reported - before

    def finish(self) -> None:
        """Hash the file if reading it has not, and refuse it if it is no longer what was listed."""
        if self._hasher and not self._is_streamed:
            for _ in self.chunks():
                pass
        self.check_unchanged()

    def check_unchanged(self) -> None:
        """A log may have grown, or been renamed, which changes only the last part of its stamp."""
        file = self.file
        if file.is_local:
            now = os.fstat(self.handle.fileno())
            size, stamp, is_same_file = now.st_size, local_stamp(now), now.st_ino == file.inode
        else:
            info = file.filesystem.get_file_info(file.path)
            size, stamp, is_same_file = info.size, remote_stamp(info), info.is_file
        if is_same_file and file.format.can_grow:
            is_renamed = stamp.split()[:2] == file.stamp.split()[:2]
            if is_renamed or (size >= file.size and not file.compression):
                return
        if size != file.size or file.stamp not in ("", stamp):
            raise file.changed()


@contextlib.contextmanager
def open_file(
    file: InputFile, hasher: Hashing | None = None, *, is_peek: bool = False
) -> Iterator[OpenFile]:
    """What `is_peek` reads of a stream is kept, to be read again."""
    with file.reading():
        if file.stream:
            yield OpenFile(file, file.stream.open(is_peek=is_peek), hasher)
            return
        try:
            path = file.path
            handle = (
                pa.OSFile(path, "r") if file.is_local else file.filesystem.open_input_file(path)
            )
        except FileNotFoundError:
            raise file.changed() from None
        with handle:
            opened = OpenFile(file, handle, hasher)
            if file.is_local:  # which costs nothing, and catches a log that was just rotated
                opened.check_unchanged()
            yield opened
