"""This module lists what lies in a folder, on this machine or elsewhere."""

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

_URI = re.compile(
    r"(?P<scheme>\w[\w+.-]+)://(?P<authority>[^/?]*)(?P<path>[^?]*)(?P<query>\?.*)?", re.DOTALL
)
_SECOND_NS = 10**9
_SETTLING_NS = 3 * _SECOND_NS


class Entry(NamedTuple):
    """An entry is something in a folder. Only a file has a size, a stamp and an inode."""

    path: str
    kind: Literal["file", "folder", "pipe", "other", "absent"]
    size: int = 0
    stamp: str = ""  # see `InputFile.stamp`
    inode: int = 0

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class InputRoot:
    """A place is the file system that an input's path or URI names, and the path in it."""

    def __init__(self, text: str) -> None:
        self.shown = text  # as messages show it, free of credentials
        self.filesystem = fs.LocalFileSystem()
        self.path = text
        self._prefix = ""  # what turns a path in the file system back into a URI
        if uri := _URI.fullmatch(text):
            self._open_uri(*uri.groups(""))
        self.is_local = isinstance(self.filesystem, fs.LocalFileSystem)
        if self.is_local:
            self.path = Path(os.path.expanduser(self.path)).absolute().as_posix()
            self._prefix = ""

    def _open_uri(self, scheme: str, authority: str, path: str, query: str) -> None:
        host = authority.rpartition("@")[2]  # credentials stand before the @
        self.shown = f"{scheme}://{host}{path}"
        uri = f"{scheme}://{authority}{quote(path, safe='/%')}{query}"
        try:
            self.filesystem, self.path = fs.FileSystem.from_uri(uri)
        except (OSError, pa.ArrowException) as error:
            cause = first_line(error).replace(uri, self.shown)
            raise UsageError(f"cannot open {self.shown}: {cause}") from None
        # In an object store, the host is the bucket, and each path starts with that already.
        self._prefix = f"{scheme}://{host}" if self.path.startswith("/") else f"{scheme}://"

    def location(self, path: str) -> str:
        """Return a path of this file system as messages show it."""
        return self._prefix + readable(path)

    def real_path(self, path: str) -> str:
        """Return a name that is the same for all the paths that lead to one file."""
        return os.path.realpath(path) if self.is_local else self._prefix + path

    def entry(self, path: str) -> Entry | None:
        """Return what lies at a path, or None if nothing does."""
        if self.is_local:
            return _local_entry(path)
        return _remote_entry(self.filesystem.get_file_info(path))

    def names(self, folder: str) -> list[str]:
        """Return the names in a folder, or none if there is no such folder."""
        if not self.is_local:
            infos = self.filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True))
            return [info.base_name for info in infos]
        try:
            return [path.name for path in Path(folder).iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def entries(self, folder: str) -> list[Entry]:
        """Return a folder's entries, in order. What goes away meanwhile is left out."""
        if self.is_local:
            try:
                entries = [_local_entry(path.as_posix()) for path in Path(folder).iterdir()]
            except FileNotFoundError:
                return []
        else:
            infos = self.filesystem.get_file_info(fs.FileSelector(folder))
            entries = [_remote_entry(info) for info in infos]
        return sorted(entry for entry in entries if entry)


def readable(path: str) -> str:
    """Write the bytes of a name that are not UTF-8 as escapes, such as `\\xe9`."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def mtime_of(stamp: str) -> int:
    """Return the nanoseconds at which a file was last written, or 0 if it has no stamp."""
    return int(stamp.split()[1]) if stamp else 0


def _local_entry(path: str) -> Entry | None:
    try:
        status = Path(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        is_broken_link = Path(path).is_symlink()
        return Entry(path, "other") if is_broken_link else None
    if stat.S_ISREG(status.st_mode):
        stamp = local_stamp(status) if _can_be_trusted(status.st_mtime_ns) else ""
        return Entry(path, "file", status.st_size, stamp, status.st_ino)
    return Entry(path, "folder" if stat.S_ISDIR(status.st_mode) else "pipe")


def _remote_entry(info: Any) -> Entry | None:
    if info.is_file:
        stamp = remote_stamp(info) if _can_be_trusted(info.mtime_ns) else ""
        return Entry(info.path, "file", info.size, stamp)
    if info.type == fs.FileType.Directory:
        return Entry(info.path.rstrip("/"), "folder")
    return None


def _can_be_trusted(mtime_ns: int | None) -> bool:
    """Say whether any later change to the file would change this mtime.

    Where times are kept in whole seconds, a file that was written just now can change unseen.
    """
    if not mtime_ns:
        return False
    is_whole_second = mtime_ns % _SECOND_NS == 0
    return not is_whole_second or abs(time.time_ns() - mtime_ns) >= _SETTLING_NS
