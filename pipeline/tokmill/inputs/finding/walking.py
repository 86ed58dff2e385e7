"""This module walks a folder for the files that match a pattern, and heeds the tables in it.

A *pattern* is the parts of a glob below its root, such as `["**", "*.jsonl"]`. A folder that it
matches is walked to any depth, so the empty pattern matches all.
"""

import fnmatch
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from tokmill.base.errors import DataError, UsageError, some_of
from tokmill.inputs.files import MANIFEST
from tokmill.inputs.finding.data_files import FoundFile
from tokmill.inputs.finding.listing import Entry, InputRoot, readable
from tokmill.inputs.tables import TableFolder, all_table_kinds

# Given some entries of a folder and a test of names, this returns the rotated files among them.
FindRotated = Callable[[list[Entry], Callable[[str], bool]], list[Entry]]

# Spark, Delta and tokmill keep their own files under these names.
_BOOKKEEPING = re.compile(
    r"_(SUCCESS|temporary|delta_log|change_data|spark_metadata|symlink_format_manifest|state"
    r"|(common_)?metadata|(started|committed)_.*)"
)
# Sphinx, Jekyll, Quarto and Python fill these folders with copies of their sources.
_BUILD_FOLDERS = ("_build", "_site", "_book", "_sources", "_freeze", "__pycache__")


class Underscored(NamedTuple):
    """A pattern would have reached these, but for an underscore at the start of a name."""

    files: list[FoundFile]
    build_folders: list[str]  # which are not searched, like the next
    unreadable_folders: list[str]


class _Match(NamedTuple):
    """An entry matches one part of a pattern."""

    entry: Entry
    pattern_below: list[str]
    is_named: bool


class Walk:
    """A walk finds the files below one root."""

    def __init__(self, place: InputRoot, root: str, find_rotated: FindRotated | None) -> None:
        """Only a ledger has `find_rotated`."""
        self._place = place
        self._root = root
        self._find_rotated = find_rotated
        # Each folder is here with the length of the pattern that it was searched for.
        self._visited: set[tuple[str, int]] = set()
        # The paths of each table's live files, by the table's folder with a slash at its end.
        self._live_files: dict[str, set[str]] = {}
        self._passed_over: list[_Match] = []  # for their underscores

    @property
    def has_met_a_table(self) -> bool:
        return bool(self._live_files)

    def files(self, pattern: list[str]) -> list[FoundFile]:
        self._note_tables_above(self._root)
        return list(self._walk(self._root, pattern))

    def underscored(self) -> Underscored:
        """Walk on into what `files` has passed over, as Jekyll's `_posts` or Hugo's `_index.md`."""
        found = Underscored([], [], [])
        while self._passed_over:  # which gains those that lie deeper
            entry, pattern_below, is_named = self._passed_over.pop()
            file = self._found(entry, is_named=is_named)
            if entry.kind != "folder":
                found.files.append(file)
            elif entry.name in _BUILD_FOLDERS:
                found.build_folders.append(f"{file.name}/")
            elif not self._is_output_folder(entry):
                try:
                    found.files.extend(self._walk(entry.path, pattern_below))
                except (OSError, DataError, UsageError):  # Nobody has asked for it by name.
                    found.unreadable_folders.append(f"{file.name}/")
        return found

    def _walk(self, folder: str, pattern: list[str]) -> Iterator[FoundFile]:
        visit = (self._place.real_path(folder), len(pattern))
        if visit in self._visited:  # links can make a loop
            return
        self._visited.add(visit)
        entries = self._place.entries(folder)
        self._note_tables(folder, {entry.name for entry in entries})

        part = pattern[0] if pattern else "*"
        if part == "**":
            yield from self._walk(folder, pattern[1:])  # it may stand for no folder at all
        pattern_below = pattern if part == "**" else pattern[1:]
        matches_files = part != "**" and len(pattern) <= 1
        live_files = self._live_files_around(folder)
        for entry in entries:
            if not _matches(entry.name, part):
                may_be_reached = live_files is None and (matches_files or entry.kind == "folder")
                if may_be_reached and _matches_but_for_underscore(entry.name, part):
                    self._passed_over.append(_Match(entry, pattern_below, is_named=part != "*"))
                continue
            if entry.kind == "folder":
                if not (self._is_closed_lost_and_found(entry) or self._is_output_folder(entry)):
                    yield from self._walk(entry.path, pattern_below)
            elif matches_files and live_files is None:
                yield self._found(entry, is_named=part != "*")
            elif matches_files and live_files and entry.path in live_files:
                yield self._found(entry, is_named=True)
        if self._find_rotated and matches_files and live_files is None:
            others = [entry for entry in entries if not _matches(entry.name, part)]
            for entry in self._find_rotated(others, lambda name: _matches(name, part)):
                yield self._found(entry, is_named=True)

    def _found(self, entry: Entry, *, is_named: bool) -> FoundFile:
        name = entry.path[len(self._root.rstrip("/")) + 1 :]
        return FoundFile(entry, readable(name), is_named)

    def _is_closed_lost_and_found(self, folder: Entry) -> bool:
        """Most disks have this folder at their top, which only root may read."""
        if folder.name != "lost+found":
            return False
        try:
            self._place.entries(folder.path)
        except PermissionError:
            return True
        return False

    def _is_output_folder(self, folder: Entry) -> bool:
        """A folder that cannot be entered is none, so that listing it says what is wrong."""
        return self._place.is_local and os.access(Path(folder.path, MANIFEST), os.F_OK)

    def _live_files_around(self, folder: str) -> set[str] | None:
        """Return the live files of the table that a folder is part of, or None if there is none."""
        for table_folder, live_files in self._live_files.items():
            if f"{folder}/".startswith(table_folder):
                return live_files
        return None

    def _note_tables_above(self, folder: str) -> None:
        """Find the table that the root belongs to, if it is a partition or Iceberg's `data`."""
        while True:
            folder, _, name = folder.rpartition("/")
            if "=" not in name and name != "data":
                return
            markers = [kind.marker for kind in all_table_kinds()]
            present = {marker for marker in markers if self._place.entry(f"{folder}/{marker}")}
            self._note_tables(folder, present)

    def _note_tables(self, folder: str, names: set[str]) -> None:
        """Record a folder's live files if the `names` in it show that it is a table."""
        for kind in all_table_kinds():
            if kind.marker not in names or f"{folder}/" in self._live_files:
                continue
            location = self._place.location(folder)
            live_names = kind.live_files(TableFolder(self._place.filesystem, folder, location))
            if live_names is None:
                continue
            if kind.rewrites_files and self._find_rotated:
                raise UsageError(
                    f"{location}: a {kind.name} moves its rows to new files, which "
                    "--missing keep would count again. Use --missing drop."
                )
            paths = {f"{folder}/{name}" for name in live_names}
            if lost := sorted(path for path in paths if not self._place.entry(path)):
                raise DataError(
                    f"{location}: this {kind.name} lists files that do not exist: "
                    f"{some_of(lost)}. Restore them, or write it again."
                )
            self._live_files[f"{folder}/"] = paths


def _matches(name: str, part: str) -> bool:
    """Match a name to one part of a pattern. A hidden name needs a part that starts as it does."""
    if name == part:
        return True
    # As in Spark, `_SUCCESS` and `.crc` files are hidden, and `_key=value` is not.
    is_hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    if is_hidden and name[0] != part[0]:
        return False
    return fnmatch.fnmatchcase(name, part)


def _matches_but_for_underscore(name: str, part: str) -> bool:
    if not name.startswith("_") or _BOOKKEEPING.fullmatch(name):
        return False
    return fnmatch.fnmatchcase(name, part)
