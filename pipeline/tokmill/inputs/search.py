"""From the files, folders, globs, URIs and tables that a user gives to a sorted list of inputs."""

import fnmatch
import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from tokmill.base.errors import DataError, UsageError, first_line, some_of
from tokmill.inputs.files import (
    COMPRESSIONS,
    MANIFEST,
    InputFile,
    local_stamp,
    remote_stamp,
    with_unique_names,
)
from tokmill.inputs.format import Format
from tokmill.inputs.formats import in_memory

_log = logging.getLogger(__name__)
_URI = re.compile(r"(\w[\w+.-]+)://([^/?]*)([^?]*)(\?.*)?", re.DOTALL)
_WILDCARD = re.compile(r"[*?[]")
# A rotated log has a number or a date after its extension.
_EXTENSION = re.compile(rf"\.([a-z]+)(?:[.-]\d[\d_-]*)?(?:\.({'|'.join(COMPRESSIONS)}))?$")


def find_files(
    inputs: Sequence[Any], formats: Sequence[Format], out: Path | None, *, may_be_empty: bool
) -> list[InputFile]:
    """Each file once, however many inputs reach it, and in an order that ignores theirs."""
    found: dict[str, InputFile] = {}
    for text in (os.fspath(given) for given in inputs if isinstance(given, str | os.PathLike)):
        search = _Search(text, formats, out)
        files = search.files()
        if not files and not may_be_empty:
            raise UsageError(search.why_empty())
        if search.ignored:
            _log.warning("Not read, for their extension: %s", some_of(search.ignored))
        for file in files:
            same = found.setdefault(search.real_path(file.path), file)
            found[search.real_path(file.path)] = max(same, file, key=_name_order)
    tables = [given for given in inputs if not isinstance(given, str | os.PathLike)]
    return with_unique_names([*found.values(), *in_memory.as_files(tables, formats)])


def _name_order(file: InputFile) -> tuple[int, str]:
    return len(file.name), file.location


class _Search:
    """The files of one input."""

    def __init__(self, text: str, formats: Sequence[Format], out: Path | None) -> None:
        self.text, self.ignored = text, list[str]()
        self.extensions = {extension: one for one in formats for extension in one.extensions}
        self._out = out and f"{out.resolve()}/"
        self._visited: set[tuple[str, int]] = set()
        self._filesystem, self._path, self._prefix = fs.LocalFileSystem(), text, ""
        if uri := _URI.fullmatch(text):
            scheme, authority, path, query = uri.groups("")
            host = authority.rpartition("@")[2]
            self.text = f"{scheme}://{host}{path}"
            try:
                spelt = f"{scheme}://{authority}{quote(path, safe='/%')}{query}"
                self._filesystem, self._path = fs.FileSystem.from_uri(spelt)
            except (OSError, pa.ArrowException) as error:
                cause = first_line(error).replace(spelt, self.text)
                raise UsageError(f"cannot open {self.text}: {cause}") from None
            self._prefix = f"{scheme}://{host if self._path.startswith('/') else ''}"
        self._is_local = isinstance(self._filesystem, fs.LocalFileSystem)
        if self._is_local:
            self._path, self._prefix = (
                Path(os.path.expanduser(self._path)).absolute().as_posix(),
                "",
            )

    def real_path(self, path: str) -> str:
        return os.path.realpath(path) if self._is_local else self._prefix + path

    def files(self) -> list[InputFile]:
        # What exists is taken as it is spelt, brackets and all. The rest is a pattern.
        root, pattern = PurePosixPath(self._path), list[str]()
        try:
            while (info := self._filesystem.get_file_info(str(root))).type == fs.FileType.NotFound:
                if not _WILDCARD.search(str(root)):
                    raise UsageError(f"{self.text}: no such file or folder.")
                root, pattern = root.parent, [root.name, *pattern]
            if ".." in root.parts and self._is_local:
                info = self._filesystem.get_file_info(self.real_path(str(root)))
            if not info.is_file:
                return list(self._walk(info.path, pattern, info.path.rstrip("/")))
            if not pattern and (file := self._file(info, info.base_name, is_named=True)):
                return [file]
            return []
        except (OSError, pa.ArrowException, UnicodeError) as error:
            raise DataError(f"cannot list {self.text}: {first_line(error)}") from None

    def why_empty(self) -> str:
        formats = ", ".join(f".{extension}" for extension in sorted(self.extensions))
        if self.ignored:
            return (
                f"{self.text}: unsupported format ({some_of(self.ignored)}). Convert to Parquet "
                f"or JSON Lines, or rename: the extensions read are {formats}."
            )
        return f"{self.text}: matches no files. Check the path or the pattern."

    def _walk(self, folder: str, pattern: list[str], root: str) -> Iterator[InputFile]:
        """The files in `folder` that `pattern` matches, and all those in folders that it does."""
        if (self.real_path(folder), len(pattern)) in self._visited:  # a loop of links
            return
        self._visited.add((self.real_path(folder), len(pattern)))
        if pattern[:1] == ["**"]:
            yield from self._walk(folder, pattern[1:], root)
        entries = self._filesystem.get_file_info(fs.FileSelector(folder))
        for entry in sorted(entries, key=lambda entry: entry.path):
            name, wanted = entry.base_name, pattern[0] if pattern else "*"
            # As in Spark, `_SUCCESS` and `.crc` files are hidden, and `_key=value` is not.
            is_hidden = name[0] == "." or (name[0] == "_" and "=" not in name)
            if name != wanted and (
                not fnmatch.fnmatchcase(name, wanted) or (is_hidden and name[0] != wanted[0])
            ):
                continue
            if entry.type == fs.FileType.Directory:
                if not (self._is_local and Path(entry.path, MANIFEST).exists()):
                    yield from self._walk(entry.path, pattern[wanted != "**" :], root)
            elif len(pattern) <= 1 and wanted != "**":
                relative = entry.path[len(root) + 1 :]
                if file := self._file(entry, relative, is_named=wanted != "*"):
                    yield file

    def _file(self, info: Any, name: str, *, is_named: bool) -> InputFile | None:
        if self._out and self.real_path(info.path).startswith(self._out):
            return None
        match = _EXTENSION.search(name.lower())
        extension, compression = (match[1], COMPRESSIONS.get(match[2])) if match else ("", None)
        # A folder's plain .json files mostly describe its data, so they are read only by name.
        if extension == "json" and (is_named or compression or info.base_name.startswith("part-")):
            extension = "jsonl"
        if extension not in self.extensions:
            self.ignored.append(name)
            return None
        location = self._prefix + info.path
        if not info.is_file:
            raise DataError(f"{location}: is a broken link, or not a regular file.")
        size, stamp, inode = info.size, remote_stamp(info), 0
        if self._is_local:
            try:
                status = Path(info.path).stat()
            except FileNotFoundError:  # it went while its folder was being listed
                return None
            size, stamp, inode = status.st_size, local_stamp(status), status.st_ino
        # Where times are in whole seconds, a file written just now can change again unseen.
        if info.mtime_ns % 10**9 == 0 and abs(time.time_ns() - info.mtime_ns) < 3 * 10**9:
            stamp = ""
        place = self._filesystem, info.path, location, name
        return InputFile(*place, size, stamp, self.extensions[extension], compression, inode)
