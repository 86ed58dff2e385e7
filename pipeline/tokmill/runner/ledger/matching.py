"""Finding the files that stored results were made from, by their contents."""

import collections
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tokmill.base.array_types import I64
from tokmill.base.threads import map_in_threads
from tokmill.inputs import contents
from tokmill.inputs.contents import Contents
from tokmill.inputs.files import InputFile, uncompressed_name
from tokmill.inputs.open_file import HEAD_BYTES
from tokmill.runner.store.manifest import StoredFile


@dataclass
class Matches:
    """By the location of today's file. Each stored file is in one of these only."""

    same: dict[str, StoredFile] = field(default_factory=dict)  # the contents are equal
    grown: dict[str, StoredFile] = field(default_factory=dict)  # the file starts with them
    replaced: dict[str, StoredFile] = field(default_factory=dict)  # only the place is the same
    gone: list[StoredFile] = field(default_factory=list)  # in the order in which they were stored
    redundant: list[StoredFile] = field(default_factory=list)  # empty, or within another

    def earlier(self, file: InputFile) -> StoredFile | None:
        place = file.location
        return self.same.get(place) or self.grown.get(place) or self.replaced.get(place)

    def replace(self, olds: dict[str, StoredFile]) -> None:
        self.replaced |= olds
        taken = set(olds.values())
        self.gone = [old for old in self.gone if old not in taken]

    def replace_by_place(self, files: Iterable[InputFile]) -> None:
        """Outside a ledger, a file's new contents take the place of its old ones."""
        new = {file.location for file in files if not self.earlier(file)}
        self.replace({o.location: o for o in self.gone if o.location in new and not o.is_gone})


def match(files: Sequence[InputFile], stored: Sequence[StoredFile], threads: int | None) -> Matches:
    """By place and stamp, which reads nothing, and then by contents."""
    matches = Matches(same=_by_stamp(files, stored))
    left = sorted(set(stored) - set(matches.same.values()), key=lambda old: old.id)
    matches.redundant = [old for old in left if not (old.contents and old.contents.size)]
    if sought := [old for old in left if old.contents and old.contents.size]:
        unsettled = [file for file in files if file.location not in matches.same]
        _by_contents(matches, unsettled, sought, threads)
    standing = {*matches.same.values(), *matches.grown.values()}
    unpacked = {(uncompressed_name(old.location), old.contents): old.location for old in standing}
    for old in sorted(set(sought) - standing - set(matches.redundant), key=lambda old: old.id):
        twin = unpacked.setdefault((uncompressed_name(old.location), old.contents), old.location)
        (matches.gone if twin == old.location or old.is_gone else matches.redundant).append(old)
    return matches


def _by_stamp(files: Sequence[InputFile], stored: Sequence[StoredFile]) -> dict[str, StoredFile]:
    known = {(old.location, old.stamp): old for old in stored if old.stamp}
    pairs = ((file, known.get((file.location, file.stamp))) for file in files)
    return {file.location: old for file, old in pairs if old and _head_agrees(file, old.contents)}


def _head_agrees(file: InputFile, then: Contents | None) -> bool:
    """A log can be emptied and filled again between the look at its stamp and at its head."""
    return not (file.head and then) or contents.hash_of(file.head[: then.size]) == then.head_hash


def _by_contents(
    matches: Matches, files: Sequence[InputFile], sought: Sequence[StoredFile], threads: int | None
) -> None:
    olds = collections.defaultdict(list)
    for old in sorted(sought, key=lambda old: old.is_gone):
        olds[old.contents].append(old)
    starting = collections.defaultdict(list)  # by stored contents, the files that start with them
    wholes = {}
    for file, found in zip(files, map_in_threads(_prefixes(sought), files, threads), strict=True):
        wholes[file.location] = found[-1:]
        for prefix in set(found) & olds.keys():
            starting[prefix].append(file)
    # Where files are alike, the likeliest history wins: the most bytes in common, then the same
    # place, then the same name.
    for then in sorted(starting, key=lambda then: -then.size):
        left = dict.fromkeys(olds[then])
        candidates = sorted(starting[then], key=lambda file: wholes[file.location] != [then])
        for trait in ("location", "name", ""):
            alike = collections.defaultdict(list)
            for old in reversed(left):
                alike[getattr(old, trait, None)].append(old)
            for file in candidates:
                if not matches.earlier(file) and (some := alike[getattr(file, trait, None)]):
                    is_whole = wholes[file.location] == [then]
                    (matches.same if is_whole else matches.grown)[file.location] = some[-1]
                    del left[some.pop()]
        places = {file.location for file in starting[then]}
        # A copy that was counted while it was being written.
        matches.redundant += [old for old in left if old.location in places and not old.is_gone]


def _prefixes(stored: Sequence[StoredFile]) -> Callable[[InputFile], list[Contents]]:
    """Gives a file's contents at each size that it may have been stored with, and last as it is.

    Only sizes at its own line ends are tried, so the work follows the file and not the ledger.
    """
    known = [(old, old.contents) for old in stored if old.contents]

    def head_of(then: Contents) -> str:
        return then.head_hash if then.size >= HEAD_BYTES else ""

    def sizes_by(pairs: Iterable[tuple[str, int]]) -> dict[str, I64]:
        sizes = collections.defaultdict(list)
        for key, size in pairs:
            sizes[key].append(size)
        return collections.defaultdict(
            lambda: np.zeros(0, np.int64), {key: np.unique(some) for key, some in sizes.items()}
        )

    by_head = sizes_by((head_of(then), then.size) for _, then in known)
    # What ended in a torn line that was skipped can have grown from the middle of a line.
    torn = sizes_by(
        (head_of(then), then.size)
        for old, then in known
        if not old.last.stopped and not all(shard.is_faultless for shard in old.shards.values())
    )
    by_place = sizes_by((old.location, then.size) for old, then in known if not old.last.stopped)

    def prefixes(file: InputFile) -> list[Contents]:
        head = contents.hash_of(contents.read_head(file))
        if not len(line_ends := np.concatenate([by_head[""], by_head[head]])):
            return []
        anywhere = np.union1d(np.concatenate([torn[""], torn[head]]), by_place[file.location])
        return contents.prefixes(file, anywhere, line_ends)

    return prefixes
