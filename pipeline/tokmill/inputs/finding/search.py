"""This module turns the files, folders, globs, URIs and tables that a user gives into inputs."""

import enum
import logging
import os.path
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa

from tokmill.base.errors import DataError, UsageError, first_line, some_of
from tokmill.inputs.files import InputFile, with_unique_names
from tokmill.inputs.finding import in_memory, pipes
from tokmill.inputs.finding.data_files import FormatChooser, FoundFile
from tokmill.inputs.finding.listing import Entry, InputRoot, readable
from tokmill.inputs.finding.rotations import Rotations, has_unknown_compression
from tokmill.inputs.finding.walking import Walk
from tokmill.inputs.format import Format

_log = logging.getLogger(__name__)

_WILDCARD = re.compile(r"[*?[]")
_PARQUET_MAGIC = b"PAR1"
_LEAST_PARQUET_BYTES = 12  # the magic at each end, and the size of the footer
# Rows come as a list or one to a line, so an object that is spread over lines is no table.
_START_OF_SETTINGS = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*[\n}]")
_SETTINGS_BYTES_READ = 64


class _Cause(enum.StrEnum):
    """Each member says why some files are not read, in words that follow "since"."""

    EXTENSION = "their extension is not that of the data"
    NAME = "their names say that they only describe the data"
    BESIDE_A_TABLE = (
        "documents beside a table are taken for notes on it (to read them, give a pattern such as "
        "'FOLDER/**/*.md')"
    )
    UNDERSCORE = "a name in their path starts with _ (to read them, give their paths)"
    BUILD_FOLDER = "their folders have the copies that a build makes"
    UNREADABLE_FOLDER = "their folders cannot be searched"


class FileSearch(NamedTuple):
    """This says what a run needs of the files that are found for it."""

    formats: Sequence[Format]
    input_format: str | None = None
    own_paths: Sequence[Path] = ()  # what the run writes, which is never its input
    counted: Collection[str] | None = None  # the locations in a ledger, once it has begun
    is_ledger: bool = False
    reads_twice: bool = False  # if so, a pipe is saved to a file
    is_quiet: bool = False  # if so, there is no warning of the files that are left out
    # Where a folder has files of several formats, any for which this is true is data too.
    is_data: Callable[[InputFile], bool] = lambda _: False
    # This says whether a file has taken over what a ledger counted at another location.
    has_contents_of: Callable[[InputFile, str], bool] = lambda *_: False
    # Given the files that the inputs reach, this returns local ones that a ledger reads besides.
    strays: Callable[[list[InputFile]], list[InputFile]] = lambda _: []


def find_files(inputs: Sequence[Any], wanted: FileSearch) -> list[InputFile]:
    """Return each file once, however many inputs reach it, in an order that ignores theirs."""
    paths = [given for given in inputs if isinstance(given, str)]
    tables = [given for given in inputs if not isinstance(given, str)]
    by_real_path: dict[str, InputFile] = {}
    rotations = Rotations(wanted.counted or ()) if wanted.is_ledger else None
    searches = [_InputSearch(text, wanted, rotations) for text in paths]
    for search in searches:
        try:
            files = search.files()
        except (OSError, pa.ArrowException, UnicodeError) as error:
            raise DataError(f"cannot list {search.place.shown}: {first_line(error)}") from None
        for file in files:
            key = search.place.real_path(file.path) if file.path else file.location
            if key not in by_real_path or _preference(file) > _preference(by_real_path[key]):
                by_real_path[key] = file
    strays = wanted.strays(list(by_real_path.values()))
    for file in strays:
        by_real_path.setdefault(os.path.realpath(file.path), file)
    for search in searches:
        if not wanted.is_quiet:
            search.warn_of_ignored(taken={file.path for file in strays})
        # Beside other logs, a disk that is not mounted would let a budget pass. Alone, it cannot.
        if search.is_folder_gone and by_real_path:
            raise search.not_found()
        if search.is_folder_gone and not wanted.is_quiet:
            _log.warning("%s is gone, so the ledger gains no rows.", search.place.shown)
    return with_unique_names([*by_real_path.values(), *in_memory.as_files(tables)])


def _preference(file: InputFile) -> tuple[int, str]:
    """Rank the ways in which one file was reached. The longest name wins."""
    return len(file.name), file.location


class _InputSearch:
    """This finds the files of one path, glob or URI."""

    def __init__(self, text: str, wanted: FileSearch, rotations: Rotations | None) -> None:
        """With `rotations`, a log's rotated files are found along with it."""
        self.place = InputRoot(text)
        self.is_folder_gone = False  # Its ledger has counted files there.
        self._text = text
        self._wanted = wanted
        self._rotations = rotations
        self._ignored: list[tuple[FoundFile, _Cause]] = []
        self._ignored_folders: dict[_Cause, list[str]] = {}
        self._unreadable_rotations: list[str] = []
        self._counted = wanted.counted or ()
        self._formats = FormatChooser(wanted.formats, wanted.input_format)
        self._own_paths = tuple(f"{os.path.realpath(path)}/" for path in wanted.own_paths)

    def files(self) -> list[InputFile]:
        if self._text == pipes.STDIN:
            return [self._pipe(pipes.STDIN)]
        root, pattern = self._root_and_pattern()
        if root.kind == "pipe":
            return [self._pipe(root.path)]

        walk = Walk(self.place, root.path, self._rotated_among if self._rotations else None)
        if root.kind == "folder":
            reached = walk.files(pattern)
        elif pattern:  # nothing lies below a file
            reached = []
        else:
            reached = self._file_and_rotations(root)
        reached = [found for found in reached if not self._is_written_by_the_run(found.entry)]

        data = self._data_among(reached, root)
        is_of_documents = all(format_.name == "text" for _, format_ in data)
        if is_of_documents and (more := self._underscored_documents(walk)):
            reached += more
            data = self._data_among(reached, root)
        data_names = {found.name for found, _ in data}
        for found in reached:
            if found.name not in data_names:
                self._ignored.append((found, self._why_ignored(found)))
        # A ledger's files may all have expired, and a table may have no rows.
        may_be_empty = self._wanted.counted is not None or walk.has_met_a_table
        if not data and not may_be_empty:
            raise UsageError(self._why_empty())
        return [found.as_input(self.place, format_) for found, format_ in data]

    def _data_among(self, reached: list[FoundFile], root: Entry) -> list[tuple[FoundFile, Format]]:
        return self._formats.data_among(
            reached,
            self.place.shown,
            self._is_parquet,
            self._is_data,
            self._is_settings,
            had_primary=self._had_primary(root),
        )

    def _underscored_documents(self, walk: Walk) -> list[FoundFile]:
        """Return the documents to read whose paths have a name with `_`, and note the others."""
        underscored = walk.underscored()
        self._ignored_folders[_Cause.BUILD_FOLDER] = underscored.build_folders
        self._ignored_folders[_Cause.UNREADABLE_FOLDER] = underscored.unreadable_folders
        documents = []
        for found in underscored.files:
            if not self._formats.is_text(found) or self._is_written_by_the_run(found.entry):
                continue
            if found.is_markup or found.is_named:
                documents.append(found)
            else:  # Programs keep their own notes as plain text, as in `_manifest.txt`.
                self._ignored.append((found, _Cause.UNDERSCORE))
        return documents

    def _why_ignored(self, found: FoundFile) -> _Cause:
        if found.is_about_the_data:
            return _Cause.NAME
        if found.is_markup and self._formats.is_text(found):
            return _Cause.BESIDE_A_TABLE
        return _Cause.EXTENSION

    def warn_of_ignored(self, taken: Collection[str]) -> None:
        """Name the files that were reached but are not data, unless their paths are `taken`."""
        for cause, names in self._names_ignored(taken).items():
            _log.warning("These files are not read, since %s: %s", cause, some_of(names))

    def _names_ignored(self, taken: Collection[str]) -> dict[_Cause, list[str]]:
        names = {cause: list(self._ignored_folders.get(cause, ())) for cause in _Cause}
        for found, cause in self._ignored:
            if found.entry.path not in taken:
                names[cause].append(found.name)
        names[_Cause.EXTENSION] += self._unreadable_rotations
        return {cause: sorted(names[cause]) for cause in _Cause if names[cause]}

    def _root_and_pattern(self) -> tuple[Entry, list[str]]:
        """Split the path into the longest start of it that exists, and a pattern below that.

        So what exists is taken as it is written, brackets and all.
        """
        path = PurePosixPath(self.place.path)
        pattern: list[str] = []
        root = self.place.entry(str(path))
        while root is None:
            if not _WILDCARD.search(str(path)):
                if self._was_rotated_away(str(path)):
                    return Entry(str(path), "absent"), []
                if self._had_files_below(str(path)):
                    self.is_folder_gone = True
                    return Entry(str(path), "absent"), ["*"]
                raise self.not_found()
            pattern.insert(0, path.name)
            path = path.parent
            root = self.place.entry(str(path))
        if ".." in path.parts and self.place.is_local:
            root = root._replace(path=self.place.real_path(str(path)))
        return root, pattern

    def not_found(self) -> UsageError:
        return UsageError(f"{self.place.shown}: no such file or folder.")

    def _had_files_below(self, path: str) -> bool:
        folder = self.place.location(path).rstrip("/") + "/"
        return any(location.startswith(folder) for location in self._counted)

    def _was_rotated_away(self, path: str) -> bool:
        """Say whether a path that does not exist is that of a ledger's log."""
        if not self._rotations:
            return False
        location = self.place.location(path)
        if location in self._counted or self._rotations.were_counted(location):
            return True
        return bool(self._rotated_from(path))

    def _file_and_rotations(self, file: Entry) -> list[FoundFile]:
        entries = [] if file.kind == "absent" else [file]
        if self._formats.of_log(file.name):
            entries += self._rotated_from(file.path)
            if self._rotations and self.place.is_local and Path(file.path).is_symlink():
                entries += self._rotated_from(self.place.real_path(file.path))
        return [FoundFile(entry, readable(entry.name), is_named=True) for entry in entries]

    def _rotated_from(self, path: str) -> list[Entry]:
        if not self._rotations:
            return []
        try:
            rotated = self._rotations.of_file(self.place, path, self._has_contents_of)
        except OSError as error:  # One may be allowed to read a file, but not to list its folder.
            if not self._wanted.is_quiet:
                cause = first_line(error)
                _log.warning("%s: its rotations cannot be listed: %s", self.place.shown, cause)
            return []
        return self._logs_among(rotated)

    def _rotated_among(self, entries: list[Entry], is_wanted: Callable[[str], bool]) -> list[Entry]:
        assert self._rotations
        rotated = self._rotations.among(self.place, entries, is_wanted, self._has_contents_of)
        return self._logs_among(rotated)

    def _logs_among(self, rotated: list[Entry]) -> list[Entry]:
        """Return the rotated files that can be read as logs, and note those that should be."""
        logs = []
        for entry in rotated:
            if has_unknown_compression(entry.name):
                self._unreadable_rotations.append(readable(entry.name))
            elif self._formats.of_log(entry.name):
                logs.append(entry)
        return logs

    def _has_contents_of(self, entry: Entry, location: str) -> bool:
        format_ = self._formats.of_log(entry.name)
        if not format_ or has_unknown_compression(entry.name):
            return False
        file = FoundFile(entry, entry.name, is_named=True).as_input(self.place, format_)
        return self._wanted.has_contents_of(file, location)

    def _why_empty(self) -> str:
        by_cause = self._names_ignored(taken=())
        if not by_cause:
            return f"{self.place.shown}: matches no files. Check the path or the pattern."
        ignored = by_cause.get(_Cause.EXTENSION)
        if not ignored:
            cause, names = next(iter(by_cause.items()))
            return f"{self.place.shown}: its files are not read, since {cause}: {some_of(names)}."
        extensions = ", ".join(
            f".{extension}"
            for extension, format_ in sorted(self._formats.by_extension.items())
            if not format_.is_refused
        )
        return (
            f"{self.place.shown}: unsupported format ({some_of(ignored)}). The extensions read "
            f"are {extensions}. For another, name its format with --input-format."
        )

    def _is_written_by_the_run(self, entry: Entry) -> bool:
        if not self._own_paths:
            return False
        return f"{self.place.real_path(entry.path)}/".startswith(self._own_paths)

    def _had_primary(self, root: Entry) -> bool:
        """Say whether the ledger has counted a primary file below this root."""
        if root.kind != "folder":
            return False
        folder = self.place.location(root.path) + "/"
        for location in self._counted:
            if location.startswith(folder):
                counted = FoundFile(Entry(location, "file"), name="", is_named=False)
                if self._formats.is_primary(counted):
                    return True
        return False

    def _is_data(self, found: FoundFile, format_: Format) -> bool:
        return found.entry.kind == "file" and self._wanted.is_data(
            found.as_input(self.place, format_)
        )

    def _is_settings(self, found: FoundFile, format_: Format) -> bool:
        entry = found.entry
        if found.extension != "json":
            return False
        if entry.kind != "file" or readable(entry.path) != entry.path:  # Arrow cannot open it.
            return False
        with self.place.filesystem.open_input_file(entry.path) as file:
            start = file.read(_SETTINGS_BYTES_READ)
        return bool(_START_OF_SETTINGS.match(start)) and not self._is_data(found, format_)

    def _is_parquet(self, entry: Entry) -> bool:
        if entry.kind != "file" or entry.size < _LEAST_PARQUET_BYTES:
            return False
        if readable(entry.path) != entry.path:  # Arrow cannot open a name that is not UTF-8
            return False
        with self.place.filesystem.open_input_file(entry.path) as file:
            return bool(file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC)

    def _pipe(self, path: str) -> InputFile:
        format_ = self._formats.of_pipe(PurePosixPath(path).name)
        return pipes.pipe_file(path, format_, must_be_saved=self._wanted.reads_twice)
