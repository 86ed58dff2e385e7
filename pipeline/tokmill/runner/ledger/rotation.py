"""What `--missing keep` makes of logs that are rotated: copies, expiry and corrections."""

import collections
import dataclasses
import logging
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import I64
from tokmill.base.errors import DataError
from tokmill.inputs import contents
from tokmill.inputs.files import ROTATION_SUFFIX, InputFile, uncompressed_name
from tokmill.inputs.finding.listing import Place
from tokmill.inputs.open_file import open_file
from tokmill.runner.ledger.matching import Matches
from tokmill.runner.store import parts
from tokmill.runner.store.manifest import StoredFile
from tokmill.runner.store.parts import LINES
from tokmill.runner.store.store import Store
from tokmill.runner.totals.tally import numbers_of

_log = logging.getLogger(__name__)
_ROTATED = re.compile(rf"(.*\.[A-Za-z]+)({ROTATION_SUFFIX})?", re.DOTALL)
_LONGEST_COUNT = 4  # digits; a longer suffix is a date


class _Name(NamedTuple):
    folder: str
    family: str  # the name of the live log
    age: int  # 0 for that one. Lines only ever move to a name of a higher age

    @classmethod
    def of(cls, location: str) -> "_Name":
        folder, name = posixpath.split(uncompressed_name(location))
        found = _ROTATED.fullmatch(name)
        family, suffix = found.groups("") if found else (name, "")
        is_count = suffix[1:].isdigit() and len(suffix) <= 1 + _LONGEST_COUNT
        return cls(folder, family, 1 + int(suffix[1:]) if is_count else int(bool(suffix)))


def pinned(
    files: Sequence[InputFile], list_again: Callable[[], list[InputFile]]
) -> list[InputFile]:
    """Each log with its first bytes, which every later reading checks.

    Listing a folder takes time, and lines can move meanwhile. They have not if a second listing
    has all that the first had, and still holds after it.
    """
    if not all(file.is_local for file in files):
        return list(files)
    first = list(map(_with_head, files))
    second = {file.location: _with_head(file) for file in list_again()}
    for then in first:
        now = second.get(then.location)
        if not (now and now.inode == then.inode and (now.head or b"").startswith(then.head or b"")):
            raise then.changed()
    return list(map(_with_head, second.values()))


def _with_head(file: InputFile) -> InputFile:
    """Raises if it is no longer what was listed."""
    with open_file(file) as opened:
        return dataclasses.replace(file, head=opened.head)


def without_copies(files: Sequence[InputFile]) -> list[InputFile]:
    """While a log is being copied or compressed, its lines are there twice."""
    copies = set[str]()
    for source, made in _possible_copies(files):
        if not copies & {source.location, made.location} and (copy := _lesser(source, made)):
            other = made if copy is source else source
            _log.warning("%s is a copy of %s, and is counted once", copy.name, other.name)
            copies.add(copy.location)
    return [file for file in files if file.location not in copies]


def _possible_copies(files: Sequence[InputFile]) -> Iterator[tuple[InputFile, InputFile]]:
    by_location = {file.location: file for file in files}
    for file in files:
        if file.compression and (plain := by_location.get(uncompressed_name(file.location))):
            yield plain, file
    names = {file.location: _Name.of(file.location) for file in files if file.format.can_grow}
    live = collections.defaultdict[str, dict[str, InputFile]](dict)
    for location, name in names.items():
        if not (name.age or by_location[location].compression):
            live[name.family][name.folder] = by_location[location]
    for location, name in names.items():
        if name.age and (made := by_location[location]).size:
            own = live[name.family].get(name.folder)  # else logrotate's `olddir` moved it
            sources = [own] if own else live[name.family].values()
            yield from ((source, made) for source in sources if source.size)


def _lesser(source: InputFile, made: InputFile) -> InputFile | None:
    """The one whose contents the other starts with, if either."""
    is_packing = uncompressed_name(made.location) == source.location
    try:
        ours, theirs = (file.head or contents.read_head(file) for file in (source, made))
        if not (is_packing or theirs) or not (ours.startswith(theirs) or theirs.startswith(ours)):
            return None
        if contents.is_start_of(made, source):
            return made
    except DataError:
        if not is_packing:
            raise
        contents.prefixes(source)  # which raises if that was the one at fault
        return made  # it is still being written
    return source if contents.is_start_of(source, made) else None


def settle_new_files(
    files: Sequence[InputFile], matches: Matches, store: Store, corrected: Sequence[str]
) -> list[InputFile]:
    """Of a file that no stored one explains: it is new, a part of a stored one, or a correction.

    Gives the files that count. Results whose lines are nowhere have expired, and stay `gone`.
    """
    at_place = {old.location: old for old in sorted(matches.gone, key=lambda old: not old.is_gone)}
    just_gone, by_first_line = collections.defaultdict(list), collections.defaultdict(list)
    for old in matches.gone:
        by_first_line[_Name.of(old.location).family, old.shards[0].facts.first_line].append(old)
        if not old.is_gone:
            just_gone[_Name.of(old.location)[:2]].append(old)
    families, counting = {family for family, _ in by_first_line}, []
    for file in files:
        name, own = _Name.of(file.location), at_place.get(file.location)
        if not matches.earlier(file) and (own or (name.age and name.family in families)):
            lines = contents.line_hashes_of(file)
            first = int(lines[0]) if lines is not None and len(lines) else 0
            longer = _younger(by_first_line[name.family, first], name)
            if lines is not None and any(_starts_with(_lines(store, old), lines) for old in longer):
                continue  # copied before the log gained its last lines, which were counted
            moved = _younger(just_gone[name[:2]], name)
            if earlier := _corrected(lines, own, moved, store):
                _refuse_unless_named(file, earlier, corrected)
                matches.replace({file.location: earlier})
        counting.append(file)
    return counting


def _younger(olds: Sequence[StoredFile], name: _Name) -> list[StoredFile]:
    return [old for old in olds if _Name.of(old.location).age < name.age]


def _starts_with(stored: I64 | None, lines: I64) -> bool:
    return stored is not None and np.array_equal(stored[: len(lines)], lines)


def _corrected(
    lines: I64 | None, own: StoredFile | None, moved: Sequence[StoredFile], store: Store
) -> StoredFile | None:
    """Under its own name one line in common is enough. Under another, it takes most of them."""
    if lines is None:
        return own
    if own and len(lines):
        stored = _lines(store, own, good_only=True)
        if not own.is_gone if stored is None else np.isin(stored, lines).any():
            return own
    for old in moved:
        stored = _lines(store, old, good_only=True)
        if stored is not None and 2 * np.isin(stored, lines).sum() > len(stored):
            return old
    return None


def _lines(store: Store, old: StoredFile, *, good_only: bool = False) -> I64 | None:
    """None if they were not kept. Bad ones, such as the ends of torn lines, can be alike."""
    if not (store.is_intact(old) and all(LINES in shard.parts for shard in old.shards.values())):
        return None
    paths = (store.path_of(shard, LINES) for shard in old.shards.values())
    table = pa.concat_tables(table for path in paths for table in parts.tables_of(path))
    hashes = numbers_of(table, "hash")
    return hashes[numbers_of(table, "is_bad") == 0] if good_only else hashes


def _refuse_unless_named(file: InputFile, old: StoredFile, corrected: Sequence[str]) -> None:
    places = (Place(spelt) for spelt in corrected)
    if not any(place.real_path(place.path) == place.real_path(file.path) for place in places):
        under = "" if old.location == file.location else f" as {old.location}"
        raise DataError(
            f"the contents of {file.location} were replaced after they were counted{under}, and "
            "may repeat those rows. If they correct them, run once with --corrected "
            f"{shlex.quote(file.location)}. If they are all new rows, give the file a new name."
        )
