"""The reduce stage numbers the output rows of all shards in input order: these are their *places*.

A bundle numbers its own rows from 0, and its members need not be next to each other in the input.
"""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.runner.store.bundles import Bundle
from tokmill.runner.store.manifest import StoredFile, StoredShard


class PlacedShard(NamedTuple):
    """This is a stored shard, with its position in the whole input."""

    file: StoredFile
    number: int  # within its file
    shard: StoredShard
    span: slice  # the places of its output rows


class PlacedBundle(NamedTuple):
    """This is a bundle, with the shards that the manifest has of it."""

    bundle: Bundle
    shards: list[PlacedShard]  # in the order of the members

    @property
    def has_lost_members(self) -> bool:
        """A bundle that has must be repacked, before any of the other methods is used."""
        return len(self.shards) < len(self.bundle.facts.members)

    @property
    def file_names(self) -> list[str]:
        """These are the names that the members' files have today."""
        return [placed.file.name for placed in self.shards]

    def places_of(self, rows: I64) -> I64:
        """Return the place of each of these rows of the bundle."""
        first_places = np.array([placed.span.start for placed in self.shards])
        shifts = first_places - self.bundle.starts()[:-1]
        return np.asarray(rows + shifts[self.bundle.members_of(rows)])

    def own(self, by_place: np.ndarray) -> np.ndarray:
        """Return the value of each row of the bundle, given a value for each place."""
        return np.concatenate([by_place[placed.span] for placed in self.shards])

    def find(self, places: I64) -> tuple[I64, I64]:
        """Return the indices of those rising places that are in this bundle, and their rows."""
        indices = []
        rows = []
        for placed, first_row in zip(self.shards, self.bundle.starts()[:-1], strict=True):
            first, end = np.searchsorted(places, [placed.span.start, placed.span.stop])
            indices.append(np.arange(first, end))
            rows.append(places[first:end] - placed.span.start + first_row)
        return np.concatenate(indices), np.concatenate(rows)


def placed_shards(files: list[StoredFile]) -> list[PlacedShard]:
    """Return the shards of these files, which are in input order."""
    placed = []
    start = 0
    for file in files:
        for number, shard in file.shards.items():
            end = start + shard.output_rows
            placed.append(PlacedShard(file, number, shard, slice(start, end)))
            start = end
    return placed


def placed_bundles(shards: list[PlacedShard]) -> list[PlacedBundle]:
    """Return the bundles of these shards, in the order in which each is first met."""
    by_bundle: dict[Bundle, list[PlacedShard]] = {}
    for placed in shards:
        by_bundle.setdefault(placed.shard.bundle, []).append(placed)
    return [
        PlacedBundle(bundle, sorted(members, key=lambda placed: placed.shard.member))
        for bundle, members in by_bundle.items()
    ]
