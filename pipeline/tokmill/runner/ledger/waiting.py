"""This module finds the new logs that start among lines which this run has yet to count.

That happens when a log is archived and then trimmed, perhaps several times between two runs.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tokmill.base.array_types import I64
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile
from tokmill.runner.ledger.evidence import LogToday
from tokmill.runner.ledger.suspects import OpeningLines


def starting_within(
    new: Mapping[str, LogToday],
    gaining: Sequence[InputFile],
    opening_lines: OpeningLines,
) -> set[str]:
    """Return the locations of the new logs that start within another of the gaining ones."""
    awaited: dict[str, str] = {}  # by location
    for earlier in gaining:
        if len(new) == int(earlier.location in new):  # There is no other.
            continue
        lines = contents.line_hashes_of(earlier)
        for location in opening_lines.found_in(lines):
            if location not in new or _awaits(earlier.location, location, awaited):
                continue
            opening = opening_lines.by_location[location]
            rows, lags = _shared_rows(opening, lines)
            # A log that was cut within the other's first line has all its lines in their places.
            is_cut_in_first_line = opening[0] != lines[0] and new[location].may_be_torn
            later_rows = rows[lags >= 0] if is_cut_in_first_line else rows[lags > 0]
            if location not in awaited and new[location].has_identified(later_rows):
                awaited[location] = earlier.location
    return set(awaited)


def _awaits(location: str, other: str, awaited: Mapping[str, str]) -> bool:
    """Say whether a file is the other, or waits for it. No files may wait for each other."""
    while location != other and location in awaited:
        location = awaited[location]
    return location == other


def _shared_rows(opening: I64, lines: I64) -> tuple[I64, I64]:
    """Return the opening rows that are among these lines, and how much further down each is."""
    places = np.flatnonzero(np.isin(lines, opening))
    hashes, firsts = np.unique(lines[places], return_index=True)
    rows = np.flatnonzero(np.isin(opening, hashes))
    first_places = places[firsts][np.searchsorted(hashes, opening[rows])]
    return rows, first_places - rows
