"""This module finds the rows that are duplicates, by the roles of the keys that they share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import Role
from tokmill.runner.reducing.shared_keys import KeyEntries, SharedKeys

_TOTALS = (Role.TOTAL, Role.NESTED_TOTAL)


class Links(NamedTuple):
    """These tie totals to their parts. The arrays go by both, in the order of the input."""

    places: I64
    keys: I64  # the number of its key, from 0
    roles: I64


class Duplicates:
    """This applies the roles of keys. Its steps must be taken in the order in which they stand."""

    def __init__(self, shared_keys: SharedKeys, output_rows: int) -> None:
        self.is_duplicate = np.zeros(output_rows, bool)  # by place
        self._shared_keys = shared_keys
        self._has_totals = not shared_keys.roles.isdisjoint(_TOTALS)
        # Each of these has the rows that lost to a copy, over the rows that they lost to.
        self._displaced = [np.zeros((2, 0), np.int64)]

    def find_copies(self) -> None:
        for role in (Role.UNIQUE, Role.SAME):
            for entries in self._counting(role):
                winners = _winners(entries)
                is_loser = entries.leaders != winners
                self.is_duplicate[entries.places[is_loser]] = True
                if self._has_totals:
                    self._displaced.append(np.stack([entries.places[is_loser], winners[is_loser]]))

    def find_covered(self) -> None:
        self._cover(Role.COVERED)

    def find_answered(self) -> None:
        """Let each answer take the place of one row that asks, from the first on."""
        for entries in self._counting(Role.ASKS, Role.ANSWERS):
            is_answer = entries.roles == Role.ANSWERS
            answers_by_key = np.bincount(entries.keys[is_answer], minlength=entries.keys.max() + 1)
            asking = entries.where(~is_answer)
            order = np.lexsort((asking.places, asking.keys))
            keys = asking.keys[order]
            earlier_askers = np.arange(len(keys)) - np.searchsorted(keys, keys)
            self.is_duplicate[asking.places[order][earlier_askers < answers_by_key[keys]]] = True

    def links(self) -> Links:
        """Find the totals that have parts, and those parts.

        If a part has lost to a copy, that copy is the part, whatever keys it has itself.
        """
        found = [np.zeros((len(Links._fields), 0), np.int64)]
        if self._has_totals:
            keys_so_far = 0
            counting_places = self._counting_places()
            for all_entries in self._shared_keys:
                entries = all_entries.where(np.isin(all_entries.roles, [Role.COVERS, *_TOTALS]))
                keys = entries.keys
                is_part = entries.roles == Role.COVERS
                places = np.where(is_part, counting_places[entries.places], entries.places)
                counts = ~self.is_duplicate[places]
                has_parts = np.isin(keys, keys[is_part & counts])
                has_total = np.isin(keys, keys[~is_part & counts])
                links = np.stack([places, keys + keys_so_far, entries.roles])
                found.append(links[:, counts & has_parts & has_total])
                keys_so_far += int(keys.max(initial=0)) + 1
        places, keys, roles = _distinct_columns(np.concatenate(found, axis=1))
        return Links(places, np.unique_inverse(keys).inverse_indices, roles)

    def find_needless_stand_ins(self) -> None:
        self._cover(Role.STAND_IN)

    def _counting_places(self) -> I64:
        """Return for each row the one that counts in its place, which is mostly itself."""
        counting = np.arange(len(self.is_duplicate))
        losers, winners = np.concatenate(self._displaced, axis=1)
        counting[losers] = winners
        # A winner may have lost under another key. Each pass halves the length of such chains.
        for _ in range(len(losers).bit_length()):
            further = counting[counting[losers]]
            if (further == counting[losers]).all():
                break
            counting[losers] = further
        return counting

    def _cover(self, role: Role) -> None:
        for entries in self._counting(role, Role.COVERS):
            covers = entries.roles == Role.COVERS
            is_covered = np.isin(entries.keys, entries.keys[covers]) & ~covers
            self.is_duplicate[entries.places[is_covered]] = True

    def _counting(self, *roles: Role) -> Iterator[KeyEntries]:
        """Yield the entries in these roles, if all occur, of the rows that count at the start."""
        if not self._shared_keys.roles.issuperset(roles):
            return
        counts = ~self.is_duplicate  # a copy, so that no partition sees what an earlier one found
        for entries in self._shared_keys:
            is_wanted = np.isin(entries.roles, roles) & counts[entries.places]
            if is_wanted.any():
                yield entries.where(is_wanted)


def _winners(entries: KeyEntries) -> I64:
    """Return the row that wins each entry's key: the highest in rank, and of those the last."""
    keys = entries.keys
    is_best = entries.ranks == _greatest_by_key(keys, entries.ranks)[keys]
    return np.asarray(_greatest_by_key(keys, np.where(is_best, entries.leaders, -1))[keys])


def _greatest_by_key(keys: I64, values: I64) -> I64:
    greatest = np.full(keys.max() + 1, np.iinfo(np.int64).min)
    np.maximum.at(greatest, keys, values)
    return greatest


def _distinct_columns(matrix: I64) -> I64:
    """Return the distinct columns in order. `np.unique` takes ten times as long over an axis."""
    ordered = matrix[:, np.lexsort(matrix[::-1])]
    is_new = np.ones(ordered.shape[1], bool)
    is_new[1:] = (ordered[:, 1:] != ordered[:, :-1]).any(axis=0)
    return ordered[:, is_new]
