"""The input is in the order of its names, except that the files of one log are in that of time.

That order decides which of two repeats is the later. So it must not change when a log is rotated,
nor when one of its files expires.
"""

import collections
import posixpath
import re
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from tokmill.inputs.files import size_and_mtime, uncompressed_name
from tokmill.runner.ledger.log_names import LogName
from tokmill.runner.store.manifest import StoredFile

# Some loggers put the mark before the extension, as in `app.2.jsonl` and `app_2026-03-01.jsonl`.
_MARK_BEFORE_EXTENSION = re.compile(
    r"(.+?)(\.\d{1,4}|[._-]\d{4}-?\d\d-?\d\d[\dT._-]*)(\.[A-Za-z]+)"
)
_COUNT = re.compile(r"[.-](\d{1,4})")
_PADDED_COUNT = re.compile(r"[.-]0\d{1,3}")


class _Member(NamedTuple):
    """This is one of the files of a log."""

    file: StoredFile
    mark: str  # the count or the date that rotation has added to its name; empty for a live log


def arranged(files: Sequence[StoredFile], earlier_order: Sequence[int]) -> list[StoredFile]:
    """Put files that are sorted by name into input order.

    `earlier_order` has the ids of the files as they stood when the last of them expired.
    """
    names = {file.name for file in files}
    names_by_last_part = collections.defaultdict(list)
    for name in names:
        names_by_last_part[posixpath.basename(name)].append(name)

    logs: dict[str, list[_Member]] = collections.defaultdict(list)
    for file in files:
        live_name, mark = _live_name_and_mark(file.name, names)
        namesakes = names_by_last_part.get(posixpath.basename(live_name), ())
        if len(namesakes) == 1:  # which may be in another folder, as with logrotate's `olddir`
            live_name = namesakes[0]
        logs[live_name].append(_Member(file, mark))

    earlier_ranks = {file_id: rank for rank, file_id in enumerate(earlier_order)}
    ordered = []
    for live_name, members in logs.items():
        if len(members) == 1 or any(_PADDED_COUNT.fullmatch(mark) for _, mark in members):
            # No logger pads its counts, but `split` does, and its pieces count upwards.
            ordered += [(file.name, file) for file, _ in members]
        else:
            ordered += [(live_name, file) for file in _oldest_first(members, earlier_ranks)]
    return [file for _, file in sorted(ordered, key=lambda entry: entry[0])]


def _live_name_and_mark(name: str, all_names: Container[str]) -> tuple[str, str]:
    folder, last_part = posixpath.split(uncompressed_name(name))
    if match := _MARK_BEFORE_EXTENSION.fullmatch(last_part):
        stem, mark, extension = match.groups()
        live_name = posixpath.join(folder, stem + extension)
        # The shards of a data set have such names too, but no live log beside them.
        return (live_name, mark) if live_name in all_names else (name, "")
    log = LogName.of(name)
    if not log.age:
        return name, ""
    return posixpath.join(folder, log.family), last_part.removeprefix(log.family)


def _oldest_first(members: Sequence[_Member], earlier_ranks: Mapping[int, int]) -> list[StoredFile]:
    """An expired file's name no longer tells its age, so it stays after the one it followed."""
    known = [file for file, _ in members if file.id in earlier_ranks]
    followers: dict[StoredFile | None, list[StoredFile]] = collections.defaultdict(list)
    last_present = None
    for file in sorted(known, key=lambda file: earlier_ranks[file.id]):
        if file.is_gone:
            followers[last_present].append(file)
        else:
            last_present = file

    unknown = [file for file, _ in members if file.is_gone and file.id not in earlier_ranks]
    ordered = sorted(unknown, key=_time_of_writing) + followers[None]
    for file, _ in sorted(members, key=_time_by_name):
        if not file.is_gone:
            ordered += [file, *followers[file]]
    return ordered


def _time_by_name(member: _Member) -> tuple[int, list[int]]:
    """Counts fall towards the present, dates rise, and the live log is the last."""
    if not member.mark:
        return 2, []
    if count := _COUNT.fullmatch(member.mark):
        return 0, [-int(count[1])]
    return 1, [int(number) for number in re.findall(r"\d+", member.mark)]


def _time_of_writing(file: StoredFile) -> tuple[int, int]:
    """This is all that is left to go by, if a folder does not know where an expired file stood."""
    mtime = size_and_mtime(file.stamp)[1] if file.stamp else 0
    return int(mtime), file.id
