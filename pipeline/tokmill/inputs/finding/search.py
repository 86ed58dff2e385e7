"""From the files, folders, globs, URIs and tables that a user gives to a sorted list of inputs."""

import fnmatch
import logging
import os.path
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa

from tokmill.base.errors import DataError, UsageError, first_line, some_of
from tokmill.inputs.files import MANIFEST, InputFile, with_unique_names
from tokmill.inputs.finding import in_memory, pipes
from tokmill.inputs.finding.kinds import Found, Kinds
from tokmill.inputs.finding.listing import Entry, Place, readable
from tokmill.inputs.format import Format
from tokmill.inputs.tables import Folder, all_tables

_log = logging.getLogger(__name__)
_WILDCARD = re.compile(r"[*?[]")


class Wanted(NamedTuple):
    formats: Sequence[Format]
    input_format: str | None = None
    own_paths: Sequence[Path] = ()  # what the run writes, which is never its input
    counted: Collection[str] | None = None  # the locations in a ledger, once it has begun
    is_ledger: bool = False
    reads_twice: bool = False
    is_quiet: bool = False  # about the files that are left out


def find_files(inputs: Sequence[Any], wanted: Wanted) -> list[InputFile]:
    """Each file once, however many inputs reach it, and in an order that ignores theirs."""
    found: dict[str, InputFile] = {}
    for text in (given for given in inputs if isinstance(given, str)):
        search = _Search(text, wanted)
        try:
            files = search.files()
        except (OSError, pa.ArrowException, UnicodeError) as error:
            raise DataError(f"cannot list {search.place.shown}: {first_line(error)}") from None
        for file in files:
            key = search.place.real_path(file.path) if file.path else file.location
            found[key] = max(found.get(key, file), file, key=lambda f: (len(f.name), f.location))
    tables = [given for given in inputs if not isinstance(given, str)]
    return with_unique_names([*found.values(), *in_memory.as_files(tables)])


class _Search:
    """The files of one input."""

    def __init__(self, text: str, wanted: Wanted) -> None:
        self._text, self._wanted, self.place = text, wanted, Place(text)
        self._kinds = Kinds(wanted.formats, wanted.input_format)
        self._own_paths = tuple(f"{os.path.realpath(path)}/" for path in wanted.own_paths)
        self._visited: set[tuple[str, int]] = set()
        self._tables: dict[str, set[str]] = {}  # the live files, by the folder of their table

    def files(self) -> list[InputFile]:
        if self._text == pipes.STDIN:
            return [self._pipe(pipes.STDIN)]
        root, pattern = self._root()
        if root.kind == "pipe":
            return [self._pipe(root.path)]
        if root.kind != "folder":
            reached = [] if pattern else [Found(root, readable(root.name), True)]
        else:
            self._note_table_above(root.path)
            reached = list(self._walk(root.path, pattern, root.path.rstrip("/")))
        reached = [found for found in reached if not self._is_own(found.entry)]
        data = self._kinds.data_among(
            reached, self.place.shown, self._is_parquet, had_primary=self._had_primary(root)
        )
        read = {found.name for found, _ in data}
        ignored = [found.name for found in reached if found.name not in read]
        if not (data or self._wanted.counted is not None or self._tables):
            raise UsageError(self._why_empty(ignored))
        if ignored and not self._wanted.is_quiet:
            _log.warning("Not read, for their extension: %s", some_of(ignored))
        return [self._file(*pair) for pair in data]

    def _root(self) -> tuple[Entry, list[str]]:
        """What exists is taken as it is spelt, brackets and all. The rest is a pattern."""
        root, pattern = PurePosixPath(self.place.path), list[str]()
        while not (entry := self.place.entry(str(root))):
            if not _WILDCARD.search(str(root)):
                if self._is_between_rotations(str(root)):
                    return Entry(str(root), "other"), ["*"]
                raise UsageError(f"{self.place.shown}: no such file or folder.")
            root, pattern = root.parent, [root.name, *pattern]
        if ".." in root.parts and self.place.is_local:
            entry = entry._replace(path=self.place.real_path(str(root)))
        return entry, pattern

    def _is_between_rotations(self, path: str) -> bool:
        return self.place.location(path) in (self._wanted.counted or ())

    def _why_empty(self, ignored: list[str]) -> str:
        if not ignored:
            return f"{self.place.shown}: matches no files. Check the path or the pattern."
        read = (name for name, kind in self._kinds.by_extension.items() if not kind.is_refused)
        extensions = ", ".join(f".{extension}" for extension in sorted(read))
        return (
            f"{self.place.shown}: unsupported format ({some_of(ignored)}). The extensions read "
            f"are {extensions}. For another, name its format with --input-format."
        )

    def _walk(self, folder: str, pattern: list[str], root: str) -> Iterator[Found]:
        """The files in `folder` that `pattern` matches, and all those in folders that it does."""
        if (self.place.real_path(folder), len(pattern)) in self._visited:  # a loop of links
            return
        self._visited.add((self.place.real_path(folder), len(pattern)))
        entries = self.place.entries(folder)
        self._note_table(folder, {entry.name for entry in entries})
        if pattern[:1] == ["**"]:
            yield from self._walk(folder, pattern[1:], root)
        live = next(
            (files for at, files in self._tables.items() if f"{folder}/".startswith(at)), None
        )
        for entry in entries:
            name, wanted = entry.name, pattern[0] if pattern else "*"
            # As in Spark, `_SUCCESS` and `.crc` files are hidden, and `_key=value` is not.
            is_hidden = name[0] == "." or (name[0] == "_" and "=" not in name)
            if name != wanted and (
                not fnmatch.fnmatchcase(name, wanted) or (is_hidden and name[0] != wanted[0])
            ):
                continue
            if entry.kind == "folder":
                if not (self.place.is_local and Path(entry.path, MANIFEST).exists()):
                    yield from self._walk(entry.path, pattern[wanted != "**" :], root)
            elif len(pattern) <= 1 and wanted != "**" and (live is None or entry.path in live):
                is_named = wanted != "*" or live is not None
                yield Found(entry, readable(entry.path[len(root) + 1 :]), is_named)

    def _note_table_above(self, folder: str) -> None:
        """A partition, or Iceberg's `data`, belongs to the table around it."""
        while "=" in (name := folder.rpartition("/")[2]) or name == "data":
            folder = folder.rpartition("/")[0]
            markers = (table.marker for table in all_tables())
            self._note_table(folder, {m for m in markers if self.place.entry(f"{folder}/{m}")})

    def _note_table(self, folder: str, names: set[str]) -> None:
        for table in all_tables():
            if table.marker not in names or f"{folder}/" in self._tables:
                continue
            location = self.place.location(folder)
            live = table.live_files(Folder(self.place.filesystem, folder, location))
            if live is None:
                continue
            if table.rewrites_files and self._wanted.is_ledger:
                raise UsageError(
                    f"{location}: a {table.name} table moves its rows to new files, which "
                    "--missing keep would count again. Use --missing drop."
                )
            self._tables[f"{folder}/"] = paths = {f"{folder}/{name}" for name in live}
            if lost := sorted(path for path in paths if not self.place.entry(path)):
                raise DataError(f"{location}: this {table.name} lacks its files {some_of(lost)}.")

    def _is_own(self, entry: Entry) -> bool:
        paths = self._own_paths
        return bool(paths) and f"{self.place.real_path(entry.path)}/".startswith(paths)

    def _had_primary(self, root: Entry) -> bool:
        inside = self.place.location(root.path) + "/"
        counted = self._wanted.counted or ()
        earlier = (Entry(path, "file") for path in counted if path.startswith(inside))
        return any(self._kinds.is_primary(Found(entry, "", False)) for entry in earlier)

    def _is_parquet(self, entry: Entry) -> bool:
        if entry.kind != "file" or entry.size < 12 or readable(entry.path) != entry.path:
            return False
        with self.place.filesystem.open_input_file(entry.path) as file:
            return bool(file.read(4) == b"PAR1")

    def _file(self, found: Found, format_: Format) -> InputFile:
        entry, location = found.entry, self.place.location(found.entry.path)
        if entry.kind != "file":
            raise DataError(f"{location}: is a broken link, or not a regular file.")
        place = self.place.filesystem, entry.path, location, found.name
        return InputFile(*place, entry.size, entry.stamp, format_, found.compression, entry.inode)

    def _pipe(self, path: str) -> InputFile:
        extension = Found(Entry(path, "pipe"), "", True).extension
        kinds = self._kinds
        format_ = kinds.chosen or kinds.by_extension.get(extension) or kinds.by_name["json"]
        return pipes.pipe_file(path, format_, must_be_saved=self._wanted.reads_twice)
