"""This module describes one input as it was when it was listed, and what its path says."""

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

MANIFEST = "_state/manifest.sqlite"  # a folder that has this is an output folder, and no input
COMPRESSIONS = {
    "gz": "gzip",
    "gzip": "gzip",
    "zst": "zstd",
    "zstd": "zstd",
    "xz": "xz",
    "bz2": "bz2",
}
# This is a day, perhaps with a time or a number after it, or else a month, or seconds from 1970.
ROTATION_DATE = (
    r"(?:20\d\d[._-]?[01]\d[._-]?[0-3]\d(?:[Tt._:-]?\d)*[Zz]?|20\d\d-[01]\d|1\d{9}(?:\d{3})?)"
)
ROTATION_SUFFIX = rf"[.-]\d[\d_-]*|[._-]{ROTATION_DATE}"  # after a log's extension

_MOST_BYTES_OF_A_NEIGHBOUR = 1 << 20
_TINY_BYTES = 8192
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class OpensInProcess(Protocol):
    """A stream is an input that lives in this process, such as stdin, and may be read only once."""

    def open(self, *, is_peek: bool) -> Any:
        """Return a handle for the format. What a peek reads is kept, to be read again."""


@dataclasses.dataclass(frozen=True)
class InputFile:
    """An input file is a file as it was when it was listed, or a stream that stands for one."""

    filesystem: Any
    path: str  # as the file system takes it
    location: str  # as messages show it: absolute, and free of credentials
    name: str  # relative to its input's root: the `_file` column
    size: int
    stamp: str  # this changes when the contents may have, and is empty if it cannot be trusted to
    format: Format
    compression: str | None = None
    inode: int = 0  # only a local file has one
    stream: OpensInProcess | None = None  # in place of a file system and a path
    head: bytes | None = None  # what a log was seen to start with

    @classmethod
    def of_stream(cls, name: str, format_: Format, stream: OpensInProcess) -> "InputFile":
        return cls(
            filesystem=None,
            path="",
            location=f"<{name}>",
            name=name,
            size=0,
            stamp="",
            format=format_,
            stream=stream,
        )

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    @property
    def is_stream(self) -> bool:
        return self.stream is not None

    def neighbour(self, relative_path: str) -> bytes:
        """Return the start of a small file, by its path from this one's folder.

        It is empty if there is no such file, or if that cannot be read.
        """
        if self.is_stream:
            return b""
        path = posixpath.normpath(posixpath.join(posixpath.dirname(self.path), relative_path))
        try:
            if self.filesystem.get_file_info(path).type != fs.FileType.File:
                return b""
            with self.filesystem.open_input_stream(path) as opened:
                return bytes(opened.read(_MOST_BYTES_OF_A_NEIGHBOUR))
        except (OSError, ValueError):
            return b""

    @property
    def is_tiny(self) -> bool:
        """Say whether Python's work on it outweighs the kernels', so that threads cannot help."""
        return self.is_local and self.size < _TINY_BYTES

    def changed(self) -> "InputChanged":
        """Return the error to raise if the file is no longer what was listed."""
        return InputChanged(f"{self.location}: changed while it was being read. Run again.")

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Turn the errors of reading and decompressing into one that names this file."""
        try:
            yield
        except (OSError, EOFError, lzma.LZMAError, pa.ArrowException, UnicodeDecodeError) as error:
            raise DataError(
                f"{self.location}: cannot be read, or is corrupt ({first_line(error)}). "
                "Mend it or move it out of the input."
            ) from None


class InputChanged(DataError):
    """A file is no longer what was listed."""


def path_columns(file: InputFile) -> dict[str, str | None]:
    """Return all the columns that a file's path gives its rows."""
    return partitions_of(file.location) | file_columns(file.name)


def file_columns(name: str) -> dict[str, str]:
    """Return the columns that a file's name gives its rows."""
    return {"_file": name, "_dir": posixpath.dirname(name) or "."}


def partitions_of(location: str) -> dict[str, str | None]:
    """Return the Hive partitions: the folders named `key=value`, anywhere above the file."""
    partitions = {}
    for folder in location.split("/")[:-1]:
        key, equals, value = folder.partition("=")
        if key and equals:
            partitions[unquote(key)] = None if value == _NULL_PARTITION else unquote(value)
    return partitions


def uncompressed_name(name: str) -> str:
    stem, _, suffix = name.rpartition(".")
    return stem if suffix.lower() in COMPRESSIONS else name


def with_unique_names(files: list[InputFile], taken: Sequence[Any] = ()) -> list[InputFile]:
    """Add parent folders to the names that clash until they differ, and sort the files by name.

    `taken` has stored files. They keep their names, so a file that clashes with one is renamed.
    """
    while True:
        locations_by_name = collections.defaultdict(set)
        for file in [*files, *taken]:
            locations_by_name[file.name].add(file.location)
        clashing = {name for name, locations in locations_by_name.items() if len(locations) > 1}
        renamed = [_with_parent(file) if file.name in clashing else file for file in files]
        if renamed == files:
            return sorted(files, key=lambda file: file.name)
        files = renamed


def _with_parent(file: InputFile) -> InputFile:
    depth = len(file.name.split("/")) + 1
    parts = file.location.split("/")[-depth:]
    return dataclasses.replace(file, name="/".join(parts))


def local_stamp(status: os.stat_result) -> str:
    """Return a local file's stamp. It has the ctime, since tools can put back an mtime."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def remote_stamp(info: Any) -> str:
    return f"{info.size} {info.mtime_ns}"


def size_and_mtime(stamp: str) -> list[str]:
    """Return the parts of a stamp that stay the same when a file is renamed."""
    return stamp.split()[:2]
