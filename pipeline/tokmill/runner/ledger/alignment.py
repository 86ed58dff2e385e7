"""This module finds where the start of a file lies among the lines that were counted."""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.runner.store.line_hashes import agree, forms_of


class Alignment(NamedTuple):
    """The file's `rows` first lines are the counted ones from `position` on."""

    position: int
    rows: int
    is_torn: bool = False  # If so, the first of them is only the end of its line.

    @property
    def end(self) -> int:
        return self.position + self.rows


def align(lines: I64, counted: I64, *, may_be_torn: bool) -> Alignment | None:
    """Return the earliest place from which the lines agree, until either sequence ends."""
    position = _first_position(lines, counted)
    if position is not None:
        return Alignment(position, min(len(lines), len(counted) - position))
    position = _first_position(lines[1:], counted[1:]) if may_be_torn else None
    if position is not None:
        return Alignment(position, min(len(lines), len(counted) - position), is_torn=True)
    return None


def common_start(lines: I64, counted: I64) -> int:
    """Return how many lines agree from the start of both."""
    size = min(len(lines), len(counted))
    differing = np.flatnonzero(~agree(lines[:size], counted[:size]))
    return int(differing[0]) if len(differing) else size


def scattered_start(lines: I64, counted: I64) -> I64:
    """Return the earliest places of the first lines, as far as they were counted in that order."""
    places: list[int] = []
    remaining = enumerate(counted.tolist())
    for line in lines.tolist():
        forms = forms_of(line)
        place = next((place for place, other in remaining if other in forms), None)
        if place is None:
            break
        places.append(place)
    return np.array(places, np.int64)


def _first_position(lines: I64, counted: I64) -> int | None:
    """Identical lines give many places to try, so each failure rules out all that it can."""
    if not len(lines):
        return None
    positions = np.flatnonzero(agree(lines[:1], counted))
    while len(positions):
        position = int(positions[0])
        row = common_start(lines, counted[position:])
        if row == len(lines) or position + row == len(counted):
            return position
        positions = positions[1:]
        positions = positions[_may_agree(lines[row], counted, positions + row)]
        positions = positions[
            _may_agree(counted[position + row], lines, position + row - positions)
        ]
    return None


def _may_agree(line: np.int64, others: I64, indices: I64) -> np.ndarray:
    """Say for each index whether the line agrees with the one there, or there is none."""
    is_inside = (indices >= 0) & (indices < len(others))
    return np.asarray(~is_inside | agree(np.array([line]), others[np.where(is_inside, indices, 0)]))
