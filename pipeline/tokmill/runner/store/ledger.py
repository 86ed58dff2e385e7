"""Which stored results belong to which of today's files. This decides; it changes nothing."""

import collections
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tokmill.base.threads import map_in_threads
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile, uncompressed_name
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


def match(files: Sequence[InputFile], stored: Sequence[StoredFile], threads: int | None) -> Matches:
    """By place and stamp, which reads nothing; then by contents; then by place alone."""
    matches = Matches()
    by_stamp = {(old.location, old.stamp): old for old in stored if old.stamp}
    for file in files:
        if old := by_stamp.get((file.location, file.stamp)):
            matches.same[file.location] = old
    taken = set(matches.same.values())

    unsettled = [file for file in files if file.location not in matches.same]
    left = [old for old in stored if old not in taken]
    matches.redundant = [old for old in left if not (old.contents and old.contents.size)]
    were_empty = {old.location for old in matches.redundant}
    taken.update(matches.redundant)
    if sought := [old for old in left if old not in taken]:
        found = map_in_threads(_origins_among(sought), unsettled, threads)
        pairs = [(file, *one) for file, some in zip(unsettled, found, strict=True) for one in some]
        # Where files are alike, the likeliest history wins: the most bytes in common, then the
        # same place, then the same name.
        pairs.sort(key=lambda p: (-p[2], p[0].location != p[1].location, p[0].name != p[1].name))
        for file, old, _, is_whole in pairs:
            if old not in taken and not matches.earlier(file):
                (matches.same if is_whole else matches.grown)[file.location] = old
                taken.add(old)
        for file, old, _, _ in pairs:  # a copy that was counted while it was being written
            if old not in taken and old.location == file.location:
                matches.redundant.append(old)
                taken.add(old)

    unexplained = {
        file.location
        for file in unsettled
        # An empty log may have grown here, or been rotated to here.
        if not matches.earlier(file)
        and not (were_empty and (file.location in were_empty or not contents.read_head(file)))
    }
    standing = {_apart_from_compression(old) for old in stored if old in taken}
    for old in reversed(left):
        if old in taken:
            continue
        if old.location in unexplained and old.location not in matches.replaced:
            matches.replaced[old.location] = old
        elif _apart_from_compression(old) in standing:
            matches.redundant.append(old)
        else:
            matches.gone.insert(0, old)
            standing.add(_apart_from_compression(old))
    return matches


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
    head_sizes = {min(old.contents.size, contents.HEAD_BYTES) for old in stored if old.contents}

    def origins(file: InputFile) -> list[tuple[StoredFile, int, bool]]:
        head = contents.read_head(file)
        candidates = [
            (old, then)
            for head_hash in sorted({contents.hash_of(head[:size]) for size in head_sizes})
            for old, then in by_head.get(head_hash, ())
        ]
        if not candidates:
            return []
        prefixes = contents.prefixes(file, [then.size for _, then in candidates])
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
