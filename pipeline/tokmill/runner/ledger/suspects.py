"""This module picks the few stored files whose lines a file that matches none of them may have."""

import collections
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from tokmill.base.array_types import I64
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile
from tokmill.inputs.finding.rotations import live_logs_of
from tokmill.runner.ledger.identity import ROWS_LOOKED_AT
from tokmill.runner.ledger.log_names import LogName
from tokmill.runner.store.manifest import StoredFile

_MOST_ALIKE = 8  # A line that more files than this start with tells nothing of any.


def is_same_log(old: StoredFile, file: InputFile) -> bool:
    """Say whether the file stands where the stored one stood, or could be rotated from it."""
    if old.location == file.location:
        return True
    if any(log.name == old.location and log.is_likely for log in live_logs_of(file.location)):
        return True
    before = LogName.of(old.location)
    today = LogName.of(file.location)
    return before.family == today.family and before.age < today.age


class Suspects:
    """Each method returns the likeliest first."""

    def __init__(self, stored: Sequence[StoredFile], changed: Collection[StoredFile]) -> None:
        """`changed` has the files that have gone, moved or been added lately."""
        self._last_by_location: dict[str, StoredFile] = {}
        self._by_first_line = collections.defaultdict(list)
        self._gone_by_family = collections.defaultdict(list)
        self._changed_by_log = collections.defaultdict(list)  # by folder and family
        for old in sorted(stored, key=lambda old: (not old.is_gone, old.id), reverse=True):
            if not old.has_contents:
                continue
            self._last_by_location.setdefault(old.location, old)
            self._by_first_line[old.first_line].append(old)
            name = LogName.of(old.location)
            if old.is_gone:
                self._gone_by_family[name.family].append(old)
            if old in changed:
                self._changed_by_log[name.folder, name.family].append(old)

    def at(self, location: str) -> list[StoredFile]:
        return [self._last_by_location[location]] if location in self._last_by_location else []

    def by_name(self, file: InputFile) -> list[StoredFile]:
        """Return what last stood in the file's place, and what may have been rotated to it."""
        found = []
        for location in (file.location, *(log.name for log in live_logs_of(file.location))):
            name = LogName.of(location)
            changed = self._changed_by_log.get((name.folder, name.family), [])
            changed = [*self.at(location), *changed]
            found += [old for old in changed if is_same_log(old, file)]
        return list(dict.fromkeys(found))

    def by_family(self, file: InputFile) -> list[StoredFile]:
        """Return the last few gone files, of any folder, that may have been rotated to this one."""
        name = LogName.of(file.location)
        family = self._gone_by_family.get(name.family, []) if name.age else []
        return [old for old in family[:_MOST_ALIKE] if is_same_log(old, file)]

    def by_first_line(self, file: InputFile, first_line: int) -> list[StoredFile]:
        alike = self._by_first_line.get(first_line, [])
        if len(alike) <= _MOST_ALIKE:
            return alike
        family = LogName.of(file.location).family
        return [old for old in alike if LogName.of(old.location).family == family][:_MOST_ALIKE]


class OpeningLines:
    """This has the first lines of many files, to find quickly which of them start within a log."""

    def __init__(self, lines_by_location: Mapping[str, I64]) -> None:
        self.by_location = lines_by_location
        self._locations = list(lines_by_location)
        distinct = [np.unique(lines) for lines in lines_by_location.values()]
        hashes = np.concatenate([np.zeros(0, np.int64), *distinct])
        owners = np.repeat(np.arange(len(distinct)), [len(lines) for lines in distinct])
        _, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        rare = np.flatnonzero(counts[codes] <= _MOST_ALIKE)
        rare = rare[np.argsort(hashes[rare])]
        self._hashes = hashes[rare]
        self._owners = owners[rare]

    @staticmethod
    def of(logs: Sequence[InputFile]) -> "OpeningLines":
        """Read the first lines of these logs, and leave out the logs that have none."""
        openings = {log.location: contents.line_hashes_of(log, ROWS_LOOKED_AT) for log in logs}
        return OpeningLines({location: lines for location, lines in openings.items() if len(lines)})

    def found_in(self, lines: I64) -> list[str]:
        """Return the locations of the files that have one of these lines among their first."""
        if not len(self._hashes):
            return []
        firsts = np.minimum(np.searchsorted(self._hashes, lines), len(self._hashes) - 1)
        owners = set()
        for first in np.unique(firsts[self._hashes[firsts] == lines]).tolist():
            end = np.searchsorted(self._hashes, self._hashes[first], "right")
            owners.update(self._owners[first:end].tolist())
        return [self._locations[owner] for owner in sorted(owners)]
