"""What lies in a folder, on this machine or elsewhere."""

import contextlib
import os
import re
import stat
import time
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from tokmill.base.errors import UsageError, first_line
from tokmill.inputs.files import local_stamp, remote_stamp

_URI = re.compile(r"(\w[\w+.-]+)://([^/?]*)([^?]*)(\?.*)?", re.DOTALL)


class Entry(NamedTuple):
    path: str
    kind: Literal["file", "folder", "pipe", "other"]
    size: int = 0
    stamp: str = ""
    inode: int = 0

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Place:
    """The file system that an input names, and the path in it."""

    def __init__(self, text: str) -> None:
        self.shown = text  # free of credentials
        self.filesystem, self.path, self._prefix = fs.LocalFileSystem(), text, ""
        if uri := _URI.fullmatch(text):
            scheme, authority, path, query = uri.groups("")
            host = authority.rpartition("@")[2]
            self.shown = f"{scheme}://{host}{path}"
            try:
                spelt = f"{scheme}://{authority}{quote(path, safe='/%')}{query}"
                self.filesystem, self.path = fs.FileSystem.from_uri(spelt)
            except (OSError, pa.ArrowException) as error:
                cause = first_line(error).replace(spelt, self.shown)
                raise UsageError(f"cannot open {self.shown}: {cause}") from None
            self._prefix = f"{scheme}://{host if self.path.startswith('/') else ''}"
        self.is_local = isinstance(self.filesystem, fs.LocalFileSystem)
        if self.is_local:
            self.path, self._prefix = Path(os.path.expanduser(self.path)).absolute().as_posix(), ""

    def location(self, path: str) -> str:
        return self._prefix + readable(path)

    def real_path(self, path: str) -> str:
        return os.path.realpath(path) if self.is_local else self._prefix + path

    def entry(self, path: str) -> Entry | None:
        if not self.is_local:
            return _remote_entry(self.filesystem.get_file_info(path))
        try:
            status = Path(path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return Entry(path, "other") if Path(path).is_symlink() else None
        if stat.S_ISREG(status.st_mode):
            stamp = local_stamp(status) * _is_settled(status.st_mtime_ns)
            return Entry(path, "file", status.st_size, stamp, status.st_ino)
        return Entry(path, "folder" if stat.S_ISDIR(status.st_mode) else "pipe")

    def entries(self, folder: str) -> list[Entry]:
        """In order. What goes away meanwhile is left out."""
        if not self.is_local:
            infos = self.filesystem.get_file_info(fs.FileSelector(folder))
            return sorted(filter(None, map(_remote_entry, infos)))
        with contextlib.suppress(FileNotFoundError):
            return sorted(filter(None, (self.entry(p.as_posix()) for p in Path(folder).iterdir())))
        return []


def readable(path: str) -> str:
    """The bytes of a name that are not UTF-8 are spelt as `\\xe9` is."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _remote_entry(info: Any) -> Entry | None:
    if info.is_file:
        return Entry(info.path, "file", info.size, remote_stamp(info) * _is_settled(info.mtime_ns))
    return Entry(info.path.rstrip("/"), "folder") if info.type == fs.FileType.Directory else None


def _is_settled(mtime_ns: int | None) -> bool:
    """Where times are in whole seconds, a file written just now can change again unseen."""
    return bool(mtime_ns and (mtime_ns % 10**9 or abs(time.time_ns() - mtime_ns) >= 3 * 10**9))
