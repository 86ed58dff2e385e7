"""This module leaves out those of today's files whose rows another of them has too.

A *copy* has the same contents as its original, or the start of them, since a log goes on growing
after it was copied. That alone may be chance. It is not if the names show a rotator at work, or if
the rows are identified.
"""

import collections
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from tokmill.base.errors import DataError
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile, uncompressed_name
from tokmill.inputs.finding.listing import mtime_of
from tokmill.inputs.finding.rotations import live_logs_of
from tokmill.runner.ledger.equal_starts import EqualStarts
from tokmill.runner.ledger.identity import Identities, MeasuredRows
from tokmill.runner.ledger.log_names import LogName
from tokmill.runner.ledger.memory import Copy
from tokmill.runner.options import RunOptions

_log = logging.getLogger(__name__)

_COPIES_NAMED = 5
_Pair = tuple[InputFile, InputFile]


def find_copies(
    files: Sequence[InputFile],
    options: RunOptions,
    known: Mapping[str, Copy] | None,
    counted: Collection[tuple[str, str]],
    measuring: Callable[[Sequence[InputFile]], MeasuredRows],
) -> dict[str, Copy]:
    """Return the copies among these files, by location.

    `known` has those that the last run found, if it looked for any. `counted` has the location and
    the stamp of each file that has results. `measuring` binds the job to some files.
    """
    files = [file for file in files if not file.is_stream]
    copies = _unchanged(known or {}, files, is_ledger=options.is_ledger)
    compressions = [pair for pair in _compressions(files) if pair[1].location not in copies]
    files = [file for file in files if file.location not in copies]
    is_all_known = all(file.stamp and (file.location, file.stamp) in counted for file in files)
    if known is not None and is_all_known and not options.is_ledger:
        return copies

    for source, target in compressions:  # A copy may be in the middle of being compressed too.
        copies |= _lesser_as_copy(source, target)
    for source, target in _possible_rotations(files) if options.is_ledger else ():
        if source.location not in copies and target.location not in copies:
            copies |= _lesser_as_copy(source, target)

    files = [file for file in files if file.location not in copies]
    # A plain folder must pick the originals that a first run would.
    locations = {location for location, _ in counted} if options.is_ledger else set()
    starts = EqualStarts(Identities(options, measuring(files)), locations, options.workers)
    for copy, original in starts.copies_among(files, reads_all_heads=options.is_ledger):
        copies[copy.location] = _record(copy, original)
    return copies


def announce(copies: Mapping[str, Copy], known: Mapping[str, Copy]) -> None:
    """Say which files are left out, but for those of which an earlier run has said so."""
    locations = sorted(copies.keys() - known.keys())
    for location in locations[:_COPIES_NAMED]:
        _log.warning("%s is a copy of %s, and is counted once", location, copies[location].original)
    if len(locations) > _COPIES_NAMED:
        more = len(locations) - _COPIES_NAMED
        _log.warning("Other files that are copies, and are counted once: %s", f"{more:,}")


def _record(copy: InputFile, original: InputFile) -> Copy:
    return Copy(copy.stamp, original.location, original.stamp)


def _lesser_as_copy(source: InputFile, target: InputFile) -> dict[str, Copy]:
    copy = _lesser(source, target)
    return {copy.location: _record(copy, target if copy is source else source)} if copy else {}


def _unchanged(
    known: Mapping[str, Copy], files: Sequence[InputFile], *, is_ledger: bool
) -> dict[str, Copy]:
    """Return the known copies that are copies still, which takes no reading."""
    stamps = {file.location: file.stamp for file in files if file.stamp}
    unchanged = {}
    for location, copy in known.items():
        if copy.original_stamp is None:
            has_original = is_ledger
        else:
            has_original = stamps.get(copy.original) == copy.original_stamp
        if has_original and stamps.get(location) == copy.stamp:
            unchanged[location] = copy
    return unchanged


def _compressions(files: Sequence[InputFile]) -> Iterator[_Pair]:
    """Yield each file that has a compressed namesake, with that one."""
    by_location = {file.location: file for file in files}
    for file in files:
        if file.compression and uncompressed_name(file.location) in by_location:
            yield by_location[uncompressed_name(file.location)], file


def _possible_rotations(files: Sequence[InputFile]) -> Iterator[_Pair]:
    """Yield each live log with each rotated one that may have been copied from it."""
    logs = [file for file in files if file.format.can_grow and file.size]
    plain = {file.location: file for file in logs if not file.compression}
    live: dict[str, dict[str, InputFile]] = collections.defaultdict(dict)  # by family and folder
    for file in files:
        name = LogName.of(file.location)
        if name.age == 0 and file.format.can_grow and not file.compression:
            live[name.family][name.folder] = file
    for rotated in logs:
        name = LogName.of(rotated.location)
        by_folder = live[name.family]
        if name.age == 0:
            logs_named = (log for log in live_logs_of(rotated.location) if log.is_likely)
            sources = [plain[log.name] for log in logs_named if log.name in plain]
        elif name.folder in by_folder:
            sources = [by_folder[name.folder]]
        else:  # With no live log beside it, logrotate's `olddir` has moved it from any other.
            sources = list(by_folder.values())
        yield from ((source, rotated) for source in sources if source.size)


def _lesser(source: InputFile, target: InputFile) -> InputFile | None:
    """Return the file whose contents the other starts with, if there is one."""
    is_compression = uncompressed_name(target.location) == source.location
    # A log that was written after its copy was made has more than that, unless it started anew.
    is_written_later = not is_compression and mtime_of(source.stamp) > mtime_of(target.stamp) > 0
    try:
        source_head = source.head or contents.read_head(source)
        target_head = target.head or contents.read_head(target)
        if not (target_head or is_compression):
            return None
        if not (source_head.startswith(target_head) or target_head.startswith(source_head)):
            return None
        if is_written_later and contents.is_start_of(source, target):
            return None
        if contents.is_start_of(target, source):
            return target
    except DataError:
        if not is_compression:
            raise
        contents.prefixes(source)  # which raises if the source was the one at fault
        return target  # it is still being written
    return source if contents.is_start_of(source, target) else None
