"""This module finds the new logs that start among lines which this run has yet to count.

That happens when a log is archived and then trimmed, perhaps several times between two runs.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tokmill.base.array_types import I64
from tokmill.inputs import contents
from tokmill.inputs.files import InputFile
from tokmill.runner.ledger.identity import Identities
from tokmill.runner.ledger.suspects import OpeningLines


def starting_within(
    new: Mapping[str, InputFile],
    gaining: Sequence[InputFile],
    opening_lines: OpeningLines,
    identities: Identities,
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
            rows = _rows_that_are_later_in(lines, opening_lines.by_location[location])
            if location not in awaited and identities.among(new[location], rows):
                awaited[location] = earlier.location
    return set(awaited)


def _awaits(location: str, other: str, awaited: Mapping[str, str]) -> bool:
    """Say whether a file is the other, or waits for it. No files may wait for each other."""
    while location != other and location in awaited:
        location = awaited[location]
    return location == other


def _rows_that_are_later_in(lines: I64, opening: I64) -> I64:
    """Return the opening rows whose lines first stand further down among these other lines."""
    places = np.flatnonzero(np.isin(lines, opening))
    hashes, firsts = np.unique(lines[places], return_index=True)
    rows = np.flatnonzero(np.isin(opening, hashes))
    first_places = places[firsts][np.searchsorted(hashes, opening[rows])]
    return np.asarray(rows[first_places > rows])
