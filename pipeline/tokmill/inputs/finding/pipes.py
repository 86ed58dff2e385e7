"""This module handles stdin and named pipes, which can be read only once."""

import atexit
import functools
import io
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO, Any

from pyarrow import fs

from tokmill.base.errors import DataError
from tokmill.inputs.files import InputFile, local_stamp
from tokmill.inputs.format import Format

STDIN = "-"


def pipe_file(path: str, format_: Format, *, must_be_saved: bool) -> InputFile:
    """Make an input of a pipe.

    It is first saved to a temporary file if it must be read twice, as a ledger must read it, or if
    its format must seek.
    """
    if path == STDIN and sys.stdin is None:
        raise DataError("the input - means stdin, which is closed. Pipe data in, or name a file.")
    name = "stdin" if path == STDIN else Path(path).name
    pipe = _open_pipe(path, sys.stdin)
    if not (must_be_saved or format_.must_seek):
        return InputFile.of_stream(name, format_, pipe)
    saved = pipe.save()
    status = Path(saved).stat()
    return InputFile(
        filesystem=fs.LocalFileSystem(),
        path=saved,
        location=f"<{name}>",
        name=name,
        size=status.st_size,
        stamp=local_stamp(status),
        format=format_,
        inode=status.st_ino,
    )


@functools.cache
def _open_pipe(path: str, stdin: Any) -> "_Pipe":
    """Open each pipe once, since a job file's inputs are listed to check them and again to run."""
    return _Pipe(stdin.buffer if path == STDIN else Path(path).open("rb"))


class _Pipe:
    """A pipe keeps the bytes that peeks have taken, so that each reader starts from its start."""

    def __init__(self, source: IO[bytes]) -> None:
        self.source = source
        self.peeked = bytearray()
        self.is_spent = False  # whether a reader that is no peek has taken bytes
        self._saved_path = ""

    def open(self, *, is_peek: bool) -> "_PipeReader":
        return _PipeReader(self, is_peek)

    def save(self) -> str:
        """Copy the pipe to a temporary file, if that has not been done, and return its path."""
        if not self._saved_path:
            folder = tempfile.mkdtemp(prefix="tokmill-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            with Path(folder, "pipe").open("wb") as file:
                shutil.copyfileobj(self.open(is_peek=False), file)
            self._saved_path = file.name
        return self._saved_path


class _PipeReader(io.RawIOBase):
    def __init__(self, pipe: _Pipe, is_peek: bool) -> None:
        self._pipe = pipe
        self._is_peek = is_peek
        self._position = 0

    def read(self, size: int = -1, /) -> bytes:
        pipe = self._pipe
        if pipe.is_spent and self._position == 0:
            raise DataError("a pipe can be read only once. Save its contents to a file.")
        peeked = bytes(pipe.peeked[self._position : self._position + size])
        fresh = pipe.source.read(size - len(peeked)) if len(peeked) < size else b""
        self._position += len(peeked) + len(fresh)
        if self._is_peek:
            pipe.peeked += fresh
        elif self._position > 0:
            pipe.is_spent = True
        return peeked + fresh
