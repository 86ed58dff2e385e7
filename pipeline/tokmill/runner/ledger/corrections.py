"""This module decides what a ledger makes of a file that matches no stored one.

Such a file is new, or a part of a stored file, or a correction of one. A correction may repeat
rows that were counted, so it is refused unless `--corrected` names it.
"""

import collections
import shlex
from collections.abc import Sequence

import numpy as np

from tokmill.base.array_types import I64
from tokmill.base.errors import DataError
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile
from tokmill.inputs.finding.listing import InputRoot
from tokmill.runner.ledger.log_names import LogName
from tokmill.runner.ledger.matching import Matches
from tokmill.runner.store.line_hashes import StoredLines
from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.store import Store


def settle_new_files(
    files: Sequence[InputFile], matches: Matches, store: Store, corrected: Sequence[str]
) -> list[InputFile]:
    """Note the corrections in `matches`, and return the files that count.

    Results whose lines are nowhere have expired, and stay in `matches.gone`.
    """
    gone = _GoneFiles(matches.gone, store)
    counting = []
    for file in files:
        if not matches.earlier(file) and gone.may_explain(file):
            lines = contents.line_hashes_of(file)
            if lines is not None and gone.has_counted(file, lines):
                continue
            if old := gone.corrected_by(file, lines):
                _refuse_unless_named(file, old, corrected)
                matches.replace({file.location: old})
        counting.append(file)
    return counting


class _GoneFiles:
    """These are the stored files whose contents are in none of today's files.

    Lines are compared by their hashes. A file that is not a log has None for its lines.
    """

    def __init__(self, gone: Sequence[StoredFile], store: Store) -> None:
        self._store = store
        # Of several at one location, the one that was there at the last run is taken.
        newly_gone_last = sorted(gone, key=lambda old: not old.is_gone)
        self._by_location = {old.location: old for old in newly_gone_last}
        self._families = set()
        self._by_family_and_first_line = collections.defaultdict(list)
        self._newly_gone_by_folder_and_family = collections.defaultdict(list)
        for old in gone:
            name = LogName.of(old.location)
            self._families.add(name.family)
            self._by_family_and_first_line[name.family, old.shards[0].facts.first_line].append(old)
            if not old.is_gone:
                self._newly_gone_by_folder_and_family[name.folder, name.family].append(old)

    def may_explain(self, file: InputFile) -> bool:
        """Say whether this file stands where one of them stood, or could be rotated from one."""
        name = LogName.of(file.location)
        is_rotated = name.age > 0 and name.family in self._families
        return is_rotated or file.location in self._by_location

    def has_counted(self, file: InputFile, lines: I64) -> bool:
        """Say whether this file is an early copy of a log, all of whose lines are counted."""
        name = LogName.of(file.location)
        first_line = int(lines[0]) if len(lines) else 0
        for old in _younger(self._by_family_and_first_line[name.family, first_line], name):
            stored = self._stored_lines(old)
            if stored and stored.start_with(lines):
                return True
        return False

    def corrected_by(self, file: InputFile, lines: I64 | None) -> StoredFile | None:
        """Return the stored file whose rows this one may repeat.

        Under the same name, one line in common is enough. Under another, it takes most of them.
        """
        namesake = self._by_location.get(file.location)
        if lines is None:
            return namesake
        if namesake and len(lines) and self._may_share_a_line(namesake, lines):
            return namesake
        name = LogName.of(file.location)
        for old in _younger(self._newly_gone_by_folder_and_family[name.folder, name.family], name):
            stored = self._stored_lines(old)
            if stored and np.isin(stored.telling, lines).sum() > len(stored.telling) / 2:
                return old
        return None

    def _may_share_a_line(self, old: StoredFile, lines: I64) -> bool:
        stored = self._stored_lines(old)
        if stored is None:  # nothing tells, so it is suspected if it was there at the last run
            return not old.is_gone
        return bool(np.isin(stored.telling, lines).any())

    def _stored_lines(self, old: StoredFile) -> StoredLines | None:
        """Return a stored file's lines, or None if their hashes were not kept."""
        if not (self._store.is_intact(old) and old.has_line_hashes):
            return None
        return StoredLines(old, self._store)


def _younger(stored: Sequence[StoredFile], name: LogName) -> list[StoredFile]:
    """Return the files whose lines a rotation could have moved to this name."""
    return [old for old in stored if LogName.of(old.location).age < name.age]


def _refuse_unless_named(file: InputFile, old: StoredFile, corrected: Sequence[str]) -> None:
    places = map(InputRoot, corrected)
    if any(place.real_path(place.path) == place.real_path(file.path) for place in places):
        return
    earlier_name = "" if old.location == file.location else f" as {old.location}"
    raise DataError(
        f"the contents of {file.location} were replaced after they were counted{earlier_name}, and "
        "may repeat those rows. If they correct them, run once with --corrected "
        f"{shlex.quote(file.location)}. If they are all new rows, give the file a new name."
    )
