"""Which stored results belong to which of today's files. This decides; it changes nothing."""

import collections
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tokmill.base.threads import map_in_threads
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile, uncompressed_name
from tokmill.inputs.open_file import HEAD_BYTES
from tokmill.runner.store.manifest import StoredFile

_log = logging.getLogger(__name__)


@dataclass
class Matches:
    """By the location of today's file. Each stored file is in one of these only."""

    same: dict[str, StoredFile] = field(default_factory=dict)  # the contents are equal
    grown: dict[str, StoredFile] = field(default_factory=dict)  # the file starts with them
    replaced: dict[str, StoredFile] = field(default_factory=dict)  # only the place is the same
    gone: list[StoredFile] = field(default_factory=list)
    redundant: list[StoredFile] = field(default_factory=list)  # empty, or within another

    def earlier(self, file: InputFile) -> StoredFile | None:
        place = file.location
        return self.same.get(place) or self.grown.get(place) or self.replaced.get(place)

    def rest_of(self, stored: Sequence[StoredFile]) -> list[StoredFile]:
        """Those that nothing has been matched with yet."""
        taken = {*self.same.values(), *self.grown.values(), *self.redundant}
        return [old for old in stored if old not in taken]


def match(files: Sequence[InputFile], stored: Sequence[StoredFile], threads: int | None) -> Matches:
    """By place and stamp, which reads nothing; then by contents; then by place alone."""
    matches = Matches(same=_by_stamp(files, stored))
    unsettled = [file for file in files if file.location not in matches.same]
    empty = [old for old in matches.rest_of(stored) if not (old.contents and old.contents.size)]
    matches.redundant += empty
    _by_contents(matches, unsettled, matches.rest_of(stored), threads)
    _by_place(matches, _unexplained(matches, unsettled, empty), stored)
    return matches


def _by_stamp(files: Sequence[InputFile], stored: Sequence[StoredFile]) -> dict[str, StoredFile]:
    known = {(old.location, old.stamp): old for old in stored if old.stamp}
    return {file.location: old for file in files if (old := known.get((file.location, file.stamp)))}


def _by_contents(
    matches: Matches, files: Sequence[InputFile], sought: Sequence[StoredFile], threads: int | None
) -> None:
    if not sought:
        return
    found = map_in_threads(_origins_among(sought), files, threads)
    pairs = [(file, *one) for file, some in zip(files, found, strict=True) for one in some]
    # Where files are alike, the likeliest history wins: the most bytes in common, then the
    # same place, then the same name.
    pairs.sort(key=lambda p: (-p[2], p[0].location != p[1].location, p[0].name != p[1].name))
    taken = set()
    for file, old, _, is_whole in pairs:
        if old not in taken and not matches.earlier(file):
            (matches.same if is_whole else matches.grown)[file.location] = old
            taken.add(old)
    for file, old, _, _ in pairs:  # a copy that was counted while it was being written
        if old not in taken and old.location == file.location:
            matches.redundant.append(old)
            taken.add(old)


def _unexplained(
    matches: Matches, files: Sequence[InputFile], empty: Sequence[StoredFile]
) -> set[str]:
    """The places that hold contents which were never seen."""
    were_empty = {old.location for old in empty}
    return {
        file.location
        for file in files
        # An empty log may have grown here, or been rotated to here.
        if not matches.earlier(file)
        and not (were_empty and (file.location in were_empty or not contents.read_head(file)))
    }


def _by_place(matches: Matches, unexplained: set[str], stored: Sequence[StoredFile]) -> None:
    """Each stored file whose contents are nowhere was replaced, is a copy, or is gone."""
    left = matches.rest_of(stored)
    standing = set(map(_apart_from_compression, set(stored) - set(left)))
    for old in reversed(left):
        if old.location in unexplained and old.location not in matches.replaced:
            matches.replaced[old.location] = old
        elif _apart_from_compression(old) in standing:
            matches.redundant.append(old)
        else:
            matches.gone.insert(0, old)
            standing.add(_apart_from_compression(old))


def _apart_from_compression(old: StoredFile) -> tuple[str, contents.Contents | None]:
    return uncompressed_name(old.location), old.contents


def _origins_among(
    stored: Sequence[StoredFile],
) -> Callable[[InputFile], list[tuple[StoredFile, int, bool]]]:
    """Finds the stored files that a file starts with: each, its size, and whether that is all."""
    by_head = collections.defaultdict(list)
    for old in stored:
        if old.contents:
            by_head[old.contents.head_hash].append((old, old.contents))
    head_sizes = {min(old.contents.size, HEAD_BYTES) for old in stored if old.contents}

    def origins(file: InputFile) -> list[tuple[StoredFile, int, bool]]:
        head = contents.read_head(file)
        candidates = [
            (old, then)
            for head_hash in sorted({contents.hash_of(head[:size]) for size in head_sizes})
            for old, then in by_head.get(head_hash, ())
        ]
        if not candidates:
            return []
        prefixes = contents.prefixes(file, np.unique([then.size for _, then in candidates]))
        known = set(prefixes)
        return [(old, then.size, then == prefixes[-1]) for old, then in candidates if then in known]

    return origins


def without_compressed_copies(files: Sequence[InputFile]) -> list[InputFile]:
    """Leave out `day.jsonl.gz` while `day.jsonl` is beside it with the same contents.

    Else a ledger would take in both, and keep both for ever.
    """
    by_location, kept = {file.location: file for file in files}, []
    for file in files:
        plain = by_location.get(uncompressed_name(file.location)) if file.compression else None
        if plain and file.size and contents.prefixes(plain) == contents.prefixes(file):
            _log.warning("%s is a copy of %s, and is counted once", file.name, plain.name)
        else:
            kept.append(file)
    return kept
