"""The one handle through which a file is checked, read and hashed."""

import bz2
import contextlib
import lzma
import os
from collections.abc import Iterator
from typing import Any, Protocol

import pyarrow as pa

from tokmill.inputs.files import InputFile, local_stamp, remote_stamp
from tokmill.inputs.format import Position

CHUNK_BYTES = 1 << 21
HEAD_BYTES = 4096


class Hashing(Protocol):
    def update(self, block: bytes) -> None: ...


class OpenFile:
    def __init__(
        self, file: InputFile, handle: Any, hasher: Hashing | None, descriptor: int = -1
    ) -> None:
        """Only a local file has a `descriptor`."""
        self.file, self.handle, self.descriptor = file, handle, descriptor
        self.stopped: Position | None = None  # where a log could be read on from
        self.unread_bytes = 0  # of a last line that is half written
        self._hasher, self._is_hashed, self._reported = hasher, False, 0
        self._unpacked: list[Any] = []  # each closes the handle when it goes
        self.head = file.head

    def unpacked(self) -> Any:
        """The uncompressed bytes from the start, as a stream."""
        if not self.file.is_stream:
            self.handle.seek(0)
        if not ((compression := self.file.compression) and self.file.size):
            return self.handle
        if compression in ("xz", "bz2"):
            self._unpacked.append((lzma.open if compression == "xz" else bz2.open)(self.handle))
        else:
            self._unpacked.append(pa.CompressedInputStream(self.handle, compression))
        return self._unpacked[-1]

    def chunks(self, size: int = 0, start: int = 0, *, hashed: bool = True) -> Iterator[bytes]:
        """The uncompressed bytes. Unless they are `hashed` here, give those that count to `hash`.

        Those before `start` are only hashed. A plain file ends where it did when it was listed.
        """
        self._is_hashed, stream, done, size = True, self.unpacked(), 0, size or CHUNK_BYTES
        end = None if self.file.compression or self.file.is_stream else self.file.size
        while done < start and (chunk := stream.read(min(size, start - done))):
            done += len(chunk)
            self.hash(chunk)
        while chunk := stream.read(size if end is None else max(0, min(size, end - done))):
            done += len(chunk)
            if hashed:
                self.hash(chunk)
            yield chunk
        if done < (end or 0):
            raise self.file.changed()

    def hash(self, data: bytes) -> None:
        if self._hasher:
            self._hasher.update(data)

    def progress(self) -> int:
        """The stored bytes that have been read since this was last asked."""
        now = 0 if self.file.is_stream else int(self.handle.tell())
        before, self._reported = self._reported, now
        return now - before

    def finish(self) -> None:
        """Hash the file if reading it has not, and refuse it if it is no longer what was listed."""
        if self._hasher and not self._is_hashed:
            for _ in self.chunks():
                pass
        self.check_unchanged()

    def check_unchanged(self) -> None:
        """A log may have grown, or been renamed, which changes only the last part of its stamp."""
        file = self.file
        if file.is_local:
            now = os.fstat(self.descriptor)
            size, stamp = now.st_size, local_stamp(now)
            is_same_file = now.st_ino == file.inode and self._starts_as_before()
        else:
            info = file.filesystem.get_file_info(file.path)
            size, stamp, is_same_file = info.size, remote_stamp(info), info.is_file
        if is_same_file and file.format.can_grow:
            is_renamed = stamp.split()[:2] == file.stamp.split()[:2]
            if is_renamed or (size >= file.size and not file.compression):
                return
        if not is_same_file or size != file.size or file.stamp not in ("", stamp):
            raise file.changed()

    def _starts_as_before(self) -> bool:
        """A log that was emptied and has filled again keeps its inode."""
        if self.file.compression or not self.file.format.can_grow:
            return True
        head = self.handle.read_at(min(HEAD_BYTES, self.file.size), 0)
        before, self.head = self.head, head
        return before in (None, head)


@contextlib.contextmanager
def open_file(
    file: InputFile, hasher: Hashing | None = None, *, is_peek: bool = False
) -> Iterator[OpenFile]:
    """What `is_peek` reads of a stream is kept, to be read again."""
    with file.reading():
        if file.stream:
            yield OpenFile(file, file.stream.open(is_peek=is_peek), hasher)
            return
        with contextlib.ExitStack() as stack:
            try:
                opened = _opened(file, hasher, stack)
            except FileNotFoundError:
                raise file.changed() from None
            if file.is_local:  # which costs nothing, and catches a log that was just rotated
                opened.check_unchanged()
            yield opened


def _opened(file: InputFile, hasher: Hashing | None, stack: contextlib.ExitStack) -> OpenFile:
    if not file.is_local:
        handle = stack.enter_context(file.filesystem.open_input_file(file.path))
        return OpenFile(file, handle, hasher)
    handle = stack.enter_context(pa.OSFile(os.fsencode(file.path), "r"))
    # pyarrow 24 does not give its own. This one is opened later, so if it is the file that was
    # listed, the handle is too.
    descriptor = os.open(file.path, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    return OpenFile(file, handle, hasher, descriptor)


def check_unchanged(file: InputFile) -> None:
    if not file.is_stream:
        with open_file(file) as opened:
            opened.check_unchanged()
