"""This module makes a listing of live logs hold each line once, while a rotator is at work."""

import collections
import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence

from tokmill.base.errors import DataError
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile, uncompressed_name
from tokmill.inputs.open_file import open_file
from tokmill.runner.ledger.log_names import LogName

_log = logging.getLogger(__name__)


def pinned(
    files: Sequence[InputFile], list_again: Callable[[], list[InputFile]]
) -> list[InputFile]:
    """Return each log with its first bytes, which every later reading checks.

    Listing a folder takes time, and lines can move meanwhile. They have not if a second listing
    has all that the first had, and still holds after it. Otherwise this raises `InputChanged`.
    """
    if not all(file.is_local for file in files):
        return list(files)
    first_listing = [_with_head(file) for file in files]
    second_listing = {file.location: _with_head(file) for file in list_again()}
    for before in first_listing:
        after = second_listing.get(before.location)
        if not (after and _is_same_log(before, after)):
            raise before.changed()
    return [_with_head(file) for file in second_listing.values()]


def _with_head(file: InputFile) -> InputFile:
    """Read a file's first bytes. This raises if it is no longer what was listed."""
    with open_file(file) as opened:
        return dataclasses.replace(file, head=opened.head)


def _is_same_log(before: InputFile, after: InputFile) -> bool:
    return after.inode == before.inode and (after.head or b"").startswith(before.head or b"")


def without_copies(files: Sequence[InputFile]) -> list[InputFile]:
    """Leave out the lesser of two files that have the same lines.

    A log's lines are there twice while it is being copied or compressed.
    """
    left_out: set[str] = set()
    for source, target in [*_compressions(files), *_possible_copies(files)]:
        if source.location in left_out or target.location in left_out:
            continue
        if copy := _lesser(source, target):
            other = target if copy is source else source
            _log.warning("%s is a copy of %s, and is counted once", copy.name, other.name)
            left_out.add(copy.location)
    return [file for file in files if file.location not in left_out]


def _compressions(files: Sequence[InputFile]) -> Iterator[tuple[InputFile, InputFile]]:
    """Yield each file that has a compressed namesake, with that one."""
    by_location = {file.location: file for file in files}
    for file in files:
        if file.compression and uncompressed_name(file.location) in by_location:
            yield by_location[uncompressed_name(file.location)], file


def _possible_copies(files: Sequence[InputFile]) -> Iterator[tuple[InputFile, InputFile]]:
    """Yield each live log with each rotated one that may have been copied from it."""
    logs = [(file, LogName.of(file.location)) for file in files if file.format.can_grow]
    live: dict[str, dict[str, InputFile]] = collections.defaultdict(dict)  # by family and folder
    for file, name in logs:
        if name.age == 0 and not file.compression:
            live[name.family][name.folder] = file
    for rotated, name in logs:
        if name.age == 0 or not rotated.size:
            continue
        by_folder = live[name.family]
        # With no live log beside it, logrotate's `olddir` has moved it from any of the others.
        sources = [by_folder[name.folder]] if name.folder in by_folder else by_folder.values()
        yield from ((source, rotated) for source in sources if source.size)


def _lesser(source: InputFile, target: InputFile) -> InputFile | None:
    """Return the file whose contents the other starts with, if there is one."""
    is_compression = uncompressed_name(target.location) == source.location
    try:
        source_head = source.head or contents.read_head(source)
        target_head = target.head or contents.read_head(target)
        if not (target_head or is_compression):
            return None
        if not (source_head.startswith(target_head) or target_head.startswith(source_head)):
            return None
        if contents.is_start_of(target, source):
            return target
    except DataError:
        if not is_compression:
            raise
        contents.prefixes(source)  # which raises if the source was the one at fault
        return target  # it is still being written
    return source if contents.is_start_of(source, target) else None
