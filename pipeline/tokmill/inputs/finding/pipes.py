"""stdin, and other inputs that can be read only once."""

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
    """It is saved to a temporary file if it must be read twice, as a ledger must read it."""
    name = "stdin" if path == STDIN else Path(path).name
    if path == STDIN and sys.stdin is None:
        raise DataError("stdin is closed.")
    pipe = _opened(path, sys.stdin)
    if not (must_be_saved or format_.must_seek):
        return InputFile(None, "", f"<{name}>", name, 0, "", format_, stream=pipe)
    status = Path(saved := pipe.saved()).stat()
    place = fs.LocalFileSystem(), saved, f"<{name}>", name
    return InputFile(*place, status.st_size, local_stamp(status), format_, inode=status.st_ino)


@functools.cache
def _opened(path: str, stdin: Any) -> "_Pipe":
    """Once, since a job file's inputs are listed to check them and again to run them."""
    return _Pipe(stdin.buffer if path == STDIN else Path(path).open("rb"))


class _Pipe:
    def __init__(self, source: IO[bytes]) -> None:
        self.source, self.peeked = source, bytearray()
        self._saved = ""
        self.is_spent = False

    def open(self, *, is_peek: bool) -> "_Reader":
        return _Reader(self, is_peek)

    def saved(self) -> str:
        if not self._saved:
            folder = tempfile.mkdtemp(prefix="tokmill-")
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
            with Path(folder, "pipe").open("wb") as file:
                shutil.copyfileobj(self.open(is_peek=False), file)
            self._saved = file.name
        return self._saved


class _Reader(io.RawIOBase):
    def __init__(self, pipe: _Pipe, is_peek: bool) -> None:
        self._pipe, self._is_peek, self._at = pipe, is_peek, 0

    def read(self, size: int = -1, /) -> bytes:
        if self._pipe.is_spent and not self._at:
            raise DataError("a pipe can be read only once. Save its contents to a file.")
        known = bytes(self._pipe.peeked[self._at : self._at + size])
        fresh = self._pipe.source.read(size - len(known)) if len(known) < size else b""
        if self._is_peek:
            self._pipe.peeked += fresh
        self._at += len(known) + len(fresh)
        self._pipe.is_spent |= bool(self._at) and not self._is_peek
        return known + fresh
