"""One input, as it was when it was listed."""

import collections
import contextlib
import dataclasses
import lzma
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any, Protocol
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from tokmill.base.errors import DataError, first_line
from tokmill.inputs.format import Format

MANIFEST = "_state/manifest.sqlite"
COMPRESSIONS = {
    "gz": "gzip",
    "gzip": "gzip",
    "zst": "zstd",
    "zstd": "zstd",
    "xz": "xz",
    "bz2": "bz2",
}
ROTATION_SUFFIX = r"[.-]\d[\d_-]*"  # a number or a date after a log's extension
_TINY_BYTES = 8192


class Stream(Protocol):
    """An input that lives in this process, and may be read only once."""

    def open(self, *, is_peek: bool) -> Any: ...


@dataclasses.dataclass(frozen=True)
class InputFile:
    filesystem: Any
    path: str
    location: str  # absolute, and free of credentials
    name: str  # relative to its input root: the `_file` column
    size: int
    stamp: str  # changes when the contents may have; empty if it cannot be trusted to
    format: Format
    compression: str | None = None
    inode: int = 0  # of a local file
    stream: Stream | None = None  # in place of a file system and a path
    head: bytes | None = None  # what a log was seen to start with

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def is_stream(self) -> bool:
        return self.stream is not None

    @property
    def is_tiny(self) -> bool:
        """Python's own work on it outweighs the kernels', so threads would only wait for turns."""
        return self.is_local and self.size < _TINY_BYTES

    def changed(self) -> "InputChanged":
        return InputChanged(f"{self.location}: changed while it was being read. Run again.")

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, lzma.LZMAError, pa.ArrowException, UnicodeDecodeError) as error:
            raise DataError(
                f"{self.location}: cannot be read, or is corrupt ({first_line(error)}). "
                "Mend it or move it out of the input."
            ) from None


class InputChanged(DataError):
    """A file is no longer what was listed."""


def place_columns(name: str) -> dict[str, str]:
    """The columns that a file's name gives its rows."""
    return {"_file": name, "_dir": posixpath.dirname(name) or "."}


def partitions_of(location: str) -> dict[str, str | None]:
    """The Hive partition keys: folders named `key=value`, anywhere above the file."""
    folders = (folder.partition("=") for folder in location.split("/")[:-1])
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, equals, value in folders
        if key and equals
    }


def uncompressed_name(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if suffix.lower() in COMPRESSIONS else name


def with_unique_names(files: list[InputFile], taken: Sequence[Any] = ()) -> list[InputFile]:
    """Where files, or a file and a stored one, share a name, add the folders that differ."""
    while True:
        holders = collections.defaultdict(set)
        for file in [*files, *taken]:
            holders[file.name].add(file.location)
        renamed = [_with_parent(file) if len(holders[file.name]) > 1 else file for file in files]
        if renamed == files:
            return sorted(files, key=lambda file: file.name)
        files = renamed


def _with_parent(file: InputFile) -> InputFile:
    folders = file.location.split("/")[-file.name.count("/") - 2 :]
    return dataclasses.replace(file, name="/".join(folders))


def local_stamp(status: os.stat_result) -> str:
    """Tools can put back a file's mtime, but not its ctime."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def remote_stamp(info: Any) -> str:
    return f"{info.size} {info.mtime_ns}"
