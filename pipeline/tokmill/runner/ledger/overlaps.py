"""This module says how many of a log's first lines a ledger has counted as a stored file's."""

from typing import NamedTuple

import numpy as np

from tokmill.base.errors import DataError
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile
from tokmill.inputs.formats.csv import Csv
from tokmill.runner.ledger import alignment
from tokmill.runner.ledger.alignment import Alignment
from tokmill.runner.ledger.evidence import LogToday
from tokmill.runner.ledger.lineage import Lineages
from tokmill.runner.ledger.suspects import is_same_log
from tokmill.runner.store.line_hashes import StoredLines
from tokmill.runner.store.manifest import StoredFile

_CHANGES_THAT_TELL = 8  # from one line to another, in a stretch where each line recurs


class Finding(NamedTuple):
    """A log starts with lines that were counted as those of this chain of stored files."""

    chain: list[StoredFile]
    place: Alignment
    goes_on: bool  # It has the last of those lines, so what comes after them is new.
    is_weak: bool = False  # Only a torn first line shows it, and a rotation can tear one too.

    @property
    def is_trimmed(self) -> bool:
        return self.place.position > 0 or self.place.is_torn


def find_overlap(
    log: LogToday, old: StoredFile, lineages: Lineages, *, is_gone: bool
) -> Finding | None:
    """Find the log's start among the lines of a stored file, or of those that follow it.

    `is_gone` says that no file of today's has the stored contents. A log under the same name is
    then likely to be what is left of them, so less is asked of its lines.
    """
    chain = lineages.from_on(old)
    counted = lineages.lines_of_chain(chain)
    if counted is None:
        return None
    place = alignment.align(log.lines, counted.hashes, may_be_torn=log.may_be_torn)
    is_what_is_left = is_gone and is_same_log(old, log.file)
    if not place:
        if not (is_what_is_left and _starts_in_last_line(log, chain[-1])):
            return None
        last_line = Alignment(len(counted.hashes) - 1, 1, is_torn=True)
        return Finding(chain, last_line, goes_on=True, is_weak=True)
    if place.position and is_same_log(old, log.file):
        _check_has_header(log.file, line_before=int(counted.hashes[place.position - 1]))
    finding = Finding(chain, place, goes_on=place.end == len(counted.hashes))
    telling = log.telling_rows(counted)
    telling = telling[telling < place.rows]
    if not is_what_is_left:
        is_shown = log.has_identified(telling) and log.has_identified(np.arange(place.rows))
        return finding if is_shown else None
    is_early_copy = not finding.is_trimmed and place.rows == len(log.lines)
    if is_early_copy or _is_varied(log, place) or log.is_known_by(telling):
        return finding
    if finding.goes_on and _is_rest_of_repeats(log, place):
        return finding
    if _was_cut_in_a_line(log, place, counted, chain[-1]):
        return finding._replace(is_weak=True)
    return None


def _starts_in_last_line(log: LogToday, old: StoredFile) -> bool:
    """Say whether all that the log still has of a stored file is the end of its last line."""
    if old.last_shard_facts.unread_bytes:  # That may be the end of a line that was never counted.
        return False
    endings = [shard.facts.ending for shard in old.shards.values() if shard.facts.ending]
    return bool(endings) and log.starts_with_end_of(endings[-1])


def _check_has_header(file: InputFile, line_before: int) -> None:
    """Refuse a CSV log that was trimmed along with its header, since a row would pass for that."""
    if not isinstance(file.format, Csv):
        return
    first_line = contents.read_head(file).partition(b"\n")[0]
    if contents.hash_of_line(first_line) == line_before:
        raise DataError(
            f"{file.location}: was trimmed, and has lost its header. Put that line back at its top."
        )


def _is_varied(log: LogToday, place: Alignment) -> bool:
    return bool(np.count_nonzero(np.diff(log.lines[: place.rows])) >= _CHANGES_THAT_TELL)


def _is_rest_of_repeats(log: LogToday, place: Alignment) -> bool:
    """Say whether lines that recur are what a trim has left: they are identified, or are all."""
    rows = np.arange(place.rows)
    return (place.rows == len(log.lines) or log.has_identified(rows)) and log.has_measured(rows)


def _was_cut_in_a_line(
    log: LogToday, place: Alignment, counted: StoredLines, last: StoredFile
) -> bool:
    """Say whether a torn first line shows a trim, where the lines after it are all alike.

    It does not if it may end a line that was half written when the log was rotated.
    """
    if not place.is_torn or last.last_shard_facts.unread_bytes:
        return False
    had_nothing_to_measure = ~counted.is_whole[place.position + 1 : place.end]
    return not log.has_measured(1 + np.flatnonzero(had_nothing_to_measure))


def find_survivors(log: LogToday, old: StoredFile, lineages: Lineages) -> Finding | None:
    """Find the lines that a log has kept, if its oldest have expired but were not all at its head.

    That is so where rows are out of order, or a banner stays. A log that still has its first
    measured line was edited instead, and so was one that has counted lines after new ones.
    """
    counted = None if lineages.follower_of(old) else lineages.lines_of(old)
    if counted is None:
        return None
    telling = log.telling_rows(counted)
    if not len(telling):
        return None
    places = alignment.scattered_start(log.lines, counted.hashes)
    if telling[-1] >= len(places):
        return None
    first_row = log.first_measured(np.arange(len(places)))
    if first_row is None or places[first_row] == first_row:
        return None
    has_last_line = log.lines[len(places) - 1] == counted.hashes[-1]
    if not (has_last_line or log.has_identified(telling)):
        return None
    # They are not the stored file's last lines, so the log cannot follow that file.
    return Finding([old], Alignment(int(places[first_row]), len(places)), goes_on=False)


def find_fork(log: LogToday, old: StoredFile, lineages: Lineages) -> Finding | None:
    """Find the lines that a log has from a stored file of which it was once a copy."""
    chain = lineages.from_on(old)
    counted = lineages.lines_of_chain(chain)
    if counted is None:
        return None
    rows = alignment.common_start(log.lines, counted.hashes)
    telling = log.telling_rows(counted)
    telling = telling[telling < rows]
    if not (log.has_identified(telling) and log.has_measured(telling)):
        return None
    return Finding(chain, Alignment(0, int(telling[-1]) + 1), goes_on=False)


def along_chain(
    log: LogToday, chain: list[StoredFile], counted: StoredLines, *, least_rows: int
) -> Finding:
    """Say how far a log that starts with the first file of a chain goes along the others."""
    rows = alignment.common_start(log.lines, counted.hashes)
    goes_on = rows == len(counted.hashes)
    if not goes_on and rows < len(log.lines):  # It has parted from them, perhaps unseen at first.
        whole_rows = np.flatnonzero(counted.is_whole[:rows])
        rows = int(whole_rows[-1]) + 1 if len(whole_rows) else 0
    return Finding(chain, Alignment(0, max(rows, least_rows)), goes_on)
