"""This module finds the files that stored results were made from, by their contents."""

import collections
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tokmill.base.array_types import I64
from tokmill.base.threads import map_in_threads
from tokmill.inputs import contents
from tokmill.inputs.contents import Contents
from tokmill.inputs.files import InputFile, uncompressed_name
from tokmill.inputs.open_file import HEAD_BYTES
from tokmill.runner.store.manifest import StoredFile

# Of files with the same contents, those at the same location are paired first, then those with
# the same name, and then any.
_LIKENESSES: tuple[Callable[[InputFile | StoredFile], str], ...] = (
    operator.attrgetter("location"),
    operator.attrgetter("name"),
    lambda file: "",
)
_SHORT_HEAD = ""  # stands for the head hash of contents that are shorter than a whole head


@dataclass
class Matches:
    """Each stored file is in one of these only. The keys are the locations of today's files."""

    same: dict[str, StoredFile] = field(default_factory=dict)  # the contents are equal
    grown: dict[str, StoredFile] = field(default_factory=dict)  # the file starts with them
    replaced: dict[str, StoredFile] = field(default_factory=dict)  # the file takes their place
    gone: list[StoredFile] = field(default_factory=list)  # in the order in which they were stored
    redundant: list[StoredFile] = field(default_factory=list)  # empty, or within another

    def earlier(self, file: InputFile) -> StoredFile | None:
        """Return the stored version of one of today's files, if it has one."""
        location = file.location
        return self.same.get(location) or self.grown.get(location) or self.replaced.get(location)

    def replace(self, replaced: dict[str, StoredFile]) -> None:
        """Note that these stored files are not gone, but replaced by the files at their keys."""
        self.replaced |= replaced
        taken = set(replaced.values())
        self.gone = [old for old in self.gone if old not in taken]

    def make_redundant(self, old: StoredFile) -> None:
        """Note that another file has all rows of this one. Its input then matches nothing."""
        self.redundant.append(old)
        self.gone = [other for other in self.gone if other is not old]
        self.same = {location: other for location, other in self.same.items() if other is not old}
        self.grown = {location: other for location, other in self.grown.items() if other is not old}

    def drop_gone(self, is_redundant: Callable[[StoredFile], bool]) -> None:
        """Note that some files which seemed gone are within others."""
        self.redundant += filter(is_redundant, self.gone)
        self.gone = [old for old in self.gone if not is_redundant(old)]

    def replace_by_location(self, files: Iterable[InputFile]) -> None:
        """Let each file's new contents take the place of its old ones."""
        unmatched = {file.location for file in files if not self.earlier(file)}
        newly_gone = (old for old in self.gone if not old.is_gone)
        self.replace({old.location: old for old in newly_gone if old.location in unmatched})


def match(files: Sequence[InputFile], stored: Sequence[StoredFile], threads: int | None) -> Matches:
    """Match by location and stamp, which reads nothing, and then by contents."""
    matches = Matches(same=_by_stamp(files, stored))
    unmatched = _in_stored_order(set(stored) - set(matches.same.values()))
    matches.redundant = [old for old in unmatched if not old.has_contents]
    sought = [old for old in unmatched if old.has_contents]
    if sought:
        unmatched_files = [file for file in files if file.location not in matches.same]
        _match_by_contents(matches, unmatched_files, sought, threads)
    _sort_out_the_rest(matches, sought)
    return matches


def _in_stored_order(stored: Iterable[StoredFile]) -> list[StoredFile]:
    return sorted(stored, key=lambda old: old.id)


def _by_stamp(files: Sequence[InputFile], stored: Sequence[StoredFile]) -> dict[str, StoredFile]:
    by_stamp = {(old.location, old.stamp): old for old in stored if old.stamp}
    same = {}
    for file in files:
        old = by_stamp.get((file.location, file.stamp))
        if old and _head_agrees(file, old.contents):
            same[file.location] = old
    return same


def _head_agrees(file: InputFile, stored: Contents | None) -> bool:
    """A log can be emptied and filled again between the look at its stamp and at its head."""
    if not (file.head and stored):
        return True
    return contents.hash_of(file.head[: stored.size]) == stored.head_hash


def _sort_out_the_rest(matches: Matches, sought: Sequence[StoredFile]) -> None:
    """Take what was not found for gone, unless it was only a compressed or a plain twin."""
    found = {*matches.same.values(), *matches.grown.values()}
    # A file and its compressed copy have the same key, and the first location stands for both.
    standing = {(uncompressed_name(old.location), old.contents): old.location for old in found}
    for old in _in_stored_order(set(sought) - found - set(matches.redundant)):
        key = (uncompressed_name(old.location), old.contents)
        has_twin = standing.setdefault(key, old.location) != old.location
        if has_twin and not old.is_gone:
            matches.redundant.append(old)
        else:
            matches.gone.append(old)


def _match_by_contents(
    matches: Matches, files: Sequence[InputFile], sought: Sequence[StoredFile], threads: int | None
) -> None:
    stored_by_contents = collections.defaultdict(list)
    for old in sorted(sought, key=lambda old: old.is_gone):
        stored_by_contents[old.contents].append(old)

    files_by_start = collections.defaultdict(list)  # by the stored contents that they start with
    whole_contents = {}  # by location
    all_prefixes = map_in_threads(_PrefixFinder(sought).prefixes_of, files, threads)
    for file, prefixes in zip(files, all_prefixes, strict=True):
        if prefixes:
            whole_contents[file.location] = prefixes[-1]
        for prefix in set(prefixes) & stored_by_contents.keys():
            files_by_start[prefix].append(file)

    # Where files are alike, the likeliest history wins, and that has the most bytes in common.
    for start in sorted(files_by_start, key=lambda start: -start.size):
        starting = files_by_start[start]
        has_grown = {file.location: whole_contents[file.location] != start for file in starting}
        unpaired = _pair_up(matches, stored_by_contents[start], starting, has_grown)
        # Such a one is a copy that was counted while it was being written.
        matches.redundant += [
            old for old in unpaired if old.location in has_grown and not old.is_gone
        ]


def _pair_up(
    matches: Matches,
    stored: Sequence[StoredFile],
    files: Sequence[InputFile],
    has_grown: Mapping[str, bool],
) -> list[StoredFile]:
    """Pair stored files of equal contents with files that start with those. Return the unpaired."""
    unpaired = dict.fromkeys(stored)
    unchanged_first = sorted(files, key=lambda file: has_grown[file.location])
    for likeness in _LIKENESSES:
        alike: dict[str, collections.deque[StoredFile]] = collections.defaultdict(collections.deque)
        for old in unpaired:
            alike[likeness(old)].append(old)
        for file in unchanged_first:
            candidates = alike[likeness(file)]
            if candidates and not matches.earlier(file):
                old = candidates.popleft()
                del unpaired[old]
                paired = matches.grown if has_grown[file.location] else matches.same
                paired[file.location] = old
    return list(unpaired)


class _PrefixFinder:
    """This hashes a file at each size that it may have been stored with.

    Most sizes are tried only where they fall at the file's own line ends, so the work follows the
    file and not the ledger.
    """

    def __init__(self, stored: Sequence[StoredFile]) -> None:
        by_head = collections.defaultdict(list)
        torn_by_head = collections.defaultdict(list)
        by_location = collections.defaultdict(list)
        for old in stored:
            if not old.contents:
                continue
            size = old.contents.size
            head = old.contents.head_hash if size >= HEAD_BYTES else _SHORT_HEAD
            by_head[head].append(size)
            if (
                not old.last_shard_facts.stopped
            ):  # so it is not known to have ended with a whole line
                by_location[old.location].append(size)
                # What ended in a torn line that was skipped can grow from the middle of a line.
                if not old.is_faultless:
                    torn_by_head[head].append(size)
        self._sizes_by_head = _distinct(by_head)
        self._torn_sizes_by_head = _distinct(torn_by_head)
        self._sizes_by_location = _distinct(by_location)

    def prefixes_of(self, file: InputFile) -> list[Contents]:
        """Return the file's contents at those sizes, and last as it is, or [] if none fits."""
        heads = (_SHORT_HEAD, contents.hash_of(contents.read_head(file)))
        at_line_ends = _sizes_under(self._sizes_by_head, heads)
        if not len(at_line_ends):
            return []
        anywhere = np.union1d(
            _sizes_under(self._torn_sizes_by_head, heads),
            _sizes_under(self._sizes_by_location, [file.location]),
        )
        return contents.prefixes(file, anywhere, at_line_ends)


def _distinct(sizes_by_key: Mapping[str, list[int]]) -> dict[str, I64]:
    return {key: np.unique(sizes) for key, sizes in sizes_by_key.items()}


def _sizes_under(sizes_by_key: Mapping[str, I64], keys: Iterable[str]) -> I64:
    no_sizes = np.zeros(0, np.int64)
    return np.concatenate([sizes_by_key.get(key, no_sizes) for key in keys])
