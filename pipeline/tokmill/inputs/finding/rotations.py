"""This module finds the files that a rotator has made of a live log, by their names.

Most names leave no doubt: `app.jsonl.2.gz`, `app.jsonl-20260301` and `app-2026-03-01.jsonl` are all
of `app.jsonl`. But `app.1.jsonl` may as well be the log of another worker. Names of such a
*doubtful form* are followed only once a file of that form has had the live log's contents.
"""

import collections
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from tokmill.inputs.files import ROTATION_DATE, ROTATION_SUFFIX, uncompressed_name
from tokmill.inputs.finding.listing import Entry, InputRoot

_EXTENSION = r"\.[A-Za-z]+"
_WITH_SUFFIX = re.compile(rf"(.+{_EXTENSION})(?:{ROTATION_SUFFIX})", re.DOTALL)
_WITH_DATE = re.compile(rf"(.+?)[._-]{ROTATION_DATE}({_EXTENSION})?", re.DOTALL)
_WITH_NUMBER = re.compile(rf"(.+?)([._-]?)\d+({_EXTENSION})?", re.DOTALL)
_OTHER_COMPRESSION = re.compile(r"\.(?:zip|lz4|lzo|lzma|lz|br|7z|Z)$")


class LiveLog(NamedTuple):
    """This is a log that a file may have been rotated from."""

    name: str  # or its location, if that is what the file was given by
    doubtful_form: str | None = None  # what stands before the number, if the name may mislead

    @property
    def is_likely(self) -> bool:
        """Rotators put a dot before a number, and the parts of a dataset seldom have one."""
        return self.doubtful_form in (None, ".")


def live_logs_of(location: str) -> Iterator[LiveLog]:
    """Yield the logs, in the same folder, of which a rotator may have made this file."""
    folder, stored_name = posixpath.split(location)
    name = uncompressed_name(_OTHER_COMPRESSION.sub("", stored_name))
    if name != stored_name:
        yield LiveLog(posixpath.join(folder, name))
    if match := _WITH_SUFFIX.fullmatch(name):
        yield LiveLog(posixpath.join(folder, match[1]))
    elif match := _WITH_DATE.fullmatch(name):
        yield LiveLog(posixpath.join(folder, match[1] + (match[2] or "")))
    elif match := _WITH_NUMBER.fullmatch(name):
        stem, separator, extension = match.groups("")
        # Without an extension, `app.1` is what `app.jsonl.1` is with one.
        is_suffix = separator == "." and not extension
        yield LiveLog(posixpath.join(folder, stem + extension), None if is_suffix else separator)


def has_unknown_compression(name: str) -> bool:
    return bool(_OTHER_COMPRESSION.search(name))


# This says whether a file starts with what was counted of the log at a location.
HasContentsOf = Callable[[Entry, str], bool]


class Rotations:
    """This finds rotated files for all inputs of one search, and lists each folder once."""

    def __init__(self, counted: Collection[str]) -> None:
        """`counted` has the locations that the ledger has results of."""
        self._counted_logs = {log for location in counted for log in live_logs_of(location)}
        self._names_by_folder: dict[str, dict[str, list[str]]] = {}  # and then by live log

    def were_counted(self, live_location: str) -> bool:
        """Say whether the ledger has counted a rotated file of this log."""
        return any(log.name == live_location for log in self._counted_logs)

    def of_file(self, place: InputRoot, path: str, has_contents_of: HasContentsOf) -> list[Entry]:
        """Return the rotated files of the log at this path, which need not exist."""
        folder, live_name = posixpath.split(path)
        key = place.location(folder)
        if key not in self._names_by_folder:
            self._names_by_folder[key] = _by_live_log(place.names(folder))
        names = self._names_by_folder[key].get(live_name, [])
        entries = (place.entry(posixpath.join(folder, name)) for name in names)
        return self.among(place, filter(None, entries), live_name.__eq__, has_contents_of)

    def among(
        self,
        place: InputRoot,
        entries: Iterable[Entry],
        is_wanted: Callable[[str], bool],
        has_contents_of: HasContentsOf,
    ) -> list[Entry]:
        """Return the entries that were rotated from a log whose name is wanted."""
        by_log = collections.defaultdict(list)
        for entry in entries:
            for log in live_logs_of(entry.path):
                if entry.kind == "file" and is_wanted(posixpath.basename(log.name)):
                    by_log[log._replace(name=place.location(log.name))].append(entry)
        rotated = []
        for log, of_log in by_log.items():
            is_known = log.doubtful_form is None or log in self._counted_logs
            if is_known or any(has_contents_of(entry, log.name) for entry in of_log):
                rotated += of_log
        return sorted(set(rotated))


def _by_live_log(names: Iterable[str]) -> dict[str, list[str]]:
    by_live_log = collections.defaultdict(list)
    for name in names:
        for log in live_logs_of(name):
            by_live_log[log.name].append(name)
    return by_live_log
