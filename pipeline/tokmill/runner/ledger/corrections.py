"""A file that has some of a stored file's lines, but not in their order, was edited.

It may repeat rows that were counted, so it is refused unless `--corrected` names it.
"""

import logging
import os.path
import shlex
from collections.abc import Sequence

import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs.files import InputFile
from tokmill.inputs.finding.listing import InputRoot
from tokmill.inputs.formats.csv import Csv
from tokmill.runner.ledger.evidence import LogToday
from tokmill.runner.ledger.overlaps import Finding
from tokmill.runner.store.line_hashes import StoredLines
from tokmill.runner.store.manifest import Overlap, StoredFile

_log = logging.getLogger(__name__)


def is_edit_of(log: LogToday, old: StoredFile, counted: StoredLines | None) -> bool:
    """Under the same name, one telling line in common is enough. Under another, it takes most."""
    is_namesake = old.location == log.file.location
    if counted is None:  # Nothing tells, so it is suspected if it was there at the last run.
        return is_namesake and not old.is_gone
    telling = log.telling_rows(counted)
    return (is_namesake or len(telling) > len(counted.telling) / 2) and log.has_measured(telling)


def is_edit_in_place(log: LogToday, finding: Finding) -> bool:
    """Say whether a log that has other bytes than before, but the same first line, was edited.

    If it has all its lines still, only blank ones or spaces have changed, or else a CSV header.
    """
    return not finding.is_trimmed and (not finding.goes_on or isinstance(log.file.format, Csv))


def check_is_no_edit_of_moved(log: LogToday, old: StoredFile, counted: StoredLines | None) -> None:
    """Refuse a log that was edited in its place, while a copy has what was counted of it."""
    if counted is None or old.location != log.file.location:
        return
    telling = log.telling_rows(counted)
    is_mostly_old = len(telling) > len(counted.telling) / 2
    if is_mostly_old and log.has_identified(telling) and log.has_measured(telling):
        raise DataError(
            f"{old.location} was edited after it was counted, and another input file has its "
            "earlier contents, so their rows would count twice. Move one of them out of the input."
        )


def check_correction(
    file: InputFile, old: StoredFile, corrected: Sequence[str], lost_lines: int | None = None
) -> None:
    """Refuse a file that would replace a stored one, unless `corrected` names it.

    `lost_lines` counts the stored lines that a log no longer has.
    """
    loss = f"{lost_lines or 0:,} of the lines that were counted"
    if is_named(file, corrected):
        if lost_lines:
            _log.warning("%s no longer has %s, and their results are removed", file.location, loss)
        return
    earlier_name = "" if old.location == file.location else f" as {old.location}"
    if lost_lines is None:
        consequence = "That removes the results of any counted row that it no longer has."
    else:
        consequence = f"That removes the results of {loss}, which it no longer has."
    raise DataError(
        f"the contents of {file.location} were replaced after they were counted{earlier_name}, and "
        "may repeat those rows. If they correct them, run once with --corrected "
        f"{shlex.quote(file.location)}. {consequence if lost_lines != 0 else 'No row is lost.'} "
        "If they are all new rows, give the file a new name."
    )


def overrules_trim(log: LogToday, finding: Finding, corrected: Sequence[str]) -> bool:
    """Say whether `corrected` names a log that has lost its first lines, and gained none.

    One that has also grown is live, and its first lines have only expired.
    """
    if not (finding.is_trimmed and is_named(log.file, corrected)):
        return False
    has_grown = finding.place.rows < len(log.lines)
    if has_grown:
        _log.warning("%s was trimmed and not corrected, so all its rows stay", log.file.location)
    return not has_grown


def is_named(file: InputFile, corrected: Sequence[str]) -> bool:
    return bool(corrected) and _real_path_of(file) in real_paths(corrected)


def real_paths(corrected: Sequence[str]) -> list[str]:
    return [place.real_path(place.path) for place in map(InputRoot, corrected)]


def _real_path_of(file: InputFile) -> str:
    return os.path.realpath(file.path) if file.is_local else file.location


def is_corrected_throughout(
    log: LogToday,
    counted: StoredLines | None,
    corrected: Sequence[str],
    named_before: Sequence[str],
) -> bool:
    """Say whether a log that has none of its counted lines is to replace them.

    If the last run named it too, the flag may have been left in a nightly command while the log
    was rotated. Then only a log that has as many lines as before is a correction.
    """
    file = log.file
    if not is_named(file, corrected):
        return False
    has_as_many_lines = counted is not None and len(counted.hashes) == len(log.lines)
    if has_as_many_lines or _real_path_of(file) not in named_before:
        return True
    _log.warning(
        "%s has none of its counted lines, and --corrected named it last time too. It is taken for "
        "a new log, and the counted rows stay.",
        file.location,
    )
    return False


def lines_lost(log: LogToday, old: StoredFile, counted: StoredLines | None) -> int | None:
    """Count the lines of a stored file's own, with something to measure, that the log lacks."""
    if counted is None:
        return None
    first = old.overlap.rows if old.overlap else 0
    own = counted.last(len(counted.hashes) - first)
    return int((own.is_whole & ~own.is_bad & ~np.isin(own.hashes, log.lines)).sum())


def overlap_after_edit(log: LogToday, old: StoredFile, counted: StoredLines) -> Overlap | None:
    """Return what is left of a stored file's overlap, which stays another file's when corrected.

    The last line in common that is near its end shows where that end is now.
    """
    assert old.overlap
    size = old.overlap.rows
    telling = log.telling_rows(counted)
    by_hash = np.argsort(counted.hashes)
    positions = by_hash[np.searchsorted(counted.hashes, log.lines[telling], sorter=by_hash)]
    rows = size
    if len(positions):
        nearest = np.argmin(np.abs(positions - (size - 0.5)))
        rows = int(telling[nearest]) + size - int(positions[nearest])
    rows = min(rows, len(log.lines))
    if rows <= 0:
        return None
    _log.warning(
        "the first %s rows of %s were counted before it was trimmed, and keep their results",
        f"{rows:,}",
        log.file.location,
    )
    return Overlap(rows, int(log.lines[0]), old.overlap.follows)
