"""A *stray* is a file that is named as a rotation of a log, but that the inputs do not reach.

It is sought when a counted log has gone or been emptied, in that log's folder and the folders just
below. From then on the ledger reads all files there whose paths have the same *shape*, which is a
path without its numbers and its compression.
"""

import contextlib
import logging
import posixpath
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs import contents
from tokmill.inputs.files import InputChanged, InputFile, uncompressed_name
from tokmill.inputs.finding.data_files import FormatChooser, FoundFile
from tokmill.inputs.finding.listing import Entry, InputRoot, mtime_of, readable
from tokmill.inputs.finding.rotations import LiveLog, has_unknown_compression, live_logs_of
from tokmill.inputs.finding.search import FileSearch
from tokmill.runner.ledger import corrections
from tokmill.runner.ledger.log_names import LogName
from tokmill.runner.ledger.memory import Trail
from tokmill.runner.options import RunOptions
from tokmill.runner.store.manifest import StoredFile

_log = logging.getLogger(__name__)

_NUMBER = re.compile(r"\d+")
_FROM_WILDCARD = re.compile(r"[*?[].*", re.DOTALL)
_ODD_SUFFIX = re.compile(r"[._-](?:old|bak|prev|previous|\d+)$")


class Strays:
    """This finds the strays for one listing of the inputs, and notes new shapes in `trails`."""

    def __init__(
        self,
        options: RunOptions,
        wanted: FileSearch,
        listed: Sequence[InputFile],
        trails: dict[str, Trail],
    ) -> None:
        self._corrected = options.corrected
        self._formats = FormatChooser(wanted.formats, wanted.input_format)
        self._listed = {file.location: file for file in listed}
        self._trails = trails
        self._place = InputRoot("/")
        paths = [given for given in options.inputs if isinstance(given, str) and "://" not in given]
        self._input_folders = tuple({_folder_of(path) for path in paths})
        self._unlisted_by_folder: dict[str, list[Entry]] = {}

    def find(self, counted: Sequence[StoredFile]) -> list[InputFile]:
        for old in counted:
            if self._has_lost_its_place(old):
                self._seek(old)
        followed = {trail.log for trail in self._trails.values() if trail.is_followed}
        strays = []
        for log in sorted(followed):
            for file in self._files_near(log):
                if self._trails.get(_shape_of(file, log)) == Trail(log, is_followed=True):
                    strays.append(file)
        return strays

    def _has_lost_its_place(self, old: StoredFile) -> bool:
        """Say whether a live log of the last run is gone, or starts otherwise, or was empty."""
        today = self._listed.get(old.location)
        if old.is_gone or (today and today.stamp == old.stamp) or not self._is_live(old.location):
            return False
        if not today:
            return not self._entry(old.location)  # If it is there, it is no longer asked for.
        if not (old.contents and old.has_contents):
            return True
        head = contents.read_head(today)[: old.contents.size]
        return contents.hash_of(head) != old.contents.head_hash

    def _is_live(self, location: str) -> bool:
        is_rotated = LogName.of(location).age or uncompressed_name(location) != location
        return not is_rotated and location.startswith(self._input_folders)

    def _seek(self, old: StoredFile) -> None:
        log = old.location
        # A copy under any other name may overlap the log's rotated files.
        nearby = [
            file
            for file in self._files_near(log)
            if file.size and self._is_named_as_rotation(file, log)
        ]
        heir = self._heir_among(nearby, old)
        if heir:
            self._trails[_shape_of(heir, log)] = Trail(log, is_followed=True)
        for file in nearby:
            shape = _shape_of(file, log)
            if file.stamp and mtime_of(file.stamp) < mtime_of(old.stamp):
                continue
            if not heir and self._is_shown_by_times(file, old):
                self._trails[shape] = Trail(log, is_followed=True)
            elif shape not in self._trails:
                self._trails[shape] = Trail(log, is_followed=False)
                _log.warning(
                    "%s may have been rotated from %s, but is not read. If it was, add it to the "
                    "inputs.",
                    file.location,
                    log,
                )

    def _heir_among(self, nearby: Sequence[InputFile], old: StoredFile) -> InputFile | None:
        """Return the file that starts with what was counted, unless it is only a backup."""
        today = self._listed.get(old.location)
        if not old.has_contents or (today and corrections.is_named(today, self._corrected)):
            return None
        heirs = [file for file in nearby if _starts_with(file, old)]
        if not heirs:
            return None
        folder = posixpath.dirname(old.location) + "/"
        inputs = (file for file in self._listed.values() if file.location.startswith(folder))
        if any(_starts_with(file, old) for file in inputs):
            return None
        heir = max(heirs, key=lambda file: file.size)
        return None if today and _has_lines_of(today, heir) else heir

    def _is_named_as_rotation(self, file: InputFile, log: str) -> bool:
        folder, name = posixpath.split(file.location)
        if name == posixpath.basename(log):
            return False
        namesake = posixpath.join(folder, posixpath.basename(log))
        if namesake != log and self._entry(namesake):  # That folder has a log of its own.
            return False
        if any(live.name == namesake and live.is_likely for live in live_logs_of(file.location)):
            return True
        return _ODD_SUFFIX.sub("", uncompressed_name(name)) == posixpath.basename(log)

    def _is_shown_by_times(self, file: InputFile, old: StoredFile) -> bool:
        """Say whether a file was written just before its log went, where no contents can tell."""
        today = self._listed.get(old.location)
        if not today:
            is_beyond_doubt = LiveLog(old.location) in list(live_logs_of(file.location))
            return is_beyond_doubt or not old.has_contents
        is_empty_again = not old.has_contents and not today.size
        return is_empty_again and 0 < mtime_of(file.stamp) <= mtime_of(today.stamp)

    def _files_near(self, log: str) -> Iterator[InputFile]:
        """Yield the files beside and just below a log that are no inputs, as if of its format."""
        folder, name = posixpath.split(log)
        format_ = self._formats.of_log(name)
        if not (format_ and log.startswith(self._input_folders)):
            return
        entries = list(self._unlisted_in(folder))
        for subfolder in [entry for entry in entries if entry.kind == "folder"]:
            entries += self._unlisted_in(subfolder.path)
        for entry in entries:
            if entry.kind == "file" and not has_unknown_compression(entry.name):
                found = FoundFile(entry, readable(posixpath.relpath(entry.path, folder)), True)
                yield found.as_input(self._place, format_)

    def _unlisted_in(self, folder: str) -> list[Entry]:
        if folder not in self._unlisted_by_folder:
            names = []
            with contextlib.suppress(OSError):  # Nobody has asked for this folder.
                names = sorted(self._place.names(folder))
            paths = [posixpath.join(folder, name) for name in names if name[0] not in "._"]
            entries = (self._entry(path) for path in paths if readable(path) not in self._listed)
            self._unlisted_by_folder[folder] = list(filter(None, entries))
        return self._unlisted_by_folder[folder]

    def _entry(self, path: str) -> Entry | None:
        try:
            return self._place.entry(path)
        except OSError:
            return Entry(path, "other")


def _folder_of(given: str) -> str:
    """Return the folder that holds all which an input can reach, with a slash at its end."""
    path = _FROM_WILDCARD.sub("", InputRoot(given).path)
    return posixpath.normpath(posixpath.dirname(path)).rstrip("/") + "/"


def _stem_of(log: str) -> str:
    return posixpath.splitext(posixpath.basename(log))[0]


def _shape_of(file: InputFile, log: str) -> str:
    """The numbers in the log's own name stay, since they tell it from its neighbours."""
    stem = _stem_of(log)
    pieces = uncompressed_name(file.name).split(stem)
    shape = stem.join(_NUMBER.sub("#", piece) for piece in pieces)
    return posixpath.join(posixpath.dirname(log), shape)


def _starts_with(file: InputFile, old: StoredFile) -> bool:
    try:
        return bool(old.contents and contents.starts_with(file, old.contents))
    except InputChanged:
        raise
    except DataError:
        return False


def _has_lines_of(today: InputFile, backup: InputFile) -> bool:
    """Say whether a log was only trimmed or edited, as by `sed -i.bak`. A banner shows nothing."""
    lines = contents.line_hashes_of(today)
    earlier = contents.line_hashes_of(backup)
    if len(lines) and len(earlier) and lines[0] == earlier[0]:
        lines = lines[1:]
    hashes, counts = np.unique(earlier, return_counts=True)
    return bool(np.isin(lines, hashes[counts == 1]).any())
