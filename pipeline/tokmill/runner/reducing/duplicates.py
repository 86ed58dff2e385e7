"""This module finds the rows that are duplicates, by the roles of the keys that they share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import TOTAL_ROLES, Role
from tokmill.runner.reducing.shared_keys import KeyEntries, SharedKeys


class Links(NamedTuple):
    """These tie totals to their parts. The arrays go by both, in the order of the input."""

    places: I64
    keys: I64  # the number of its key, from 0
    roles: I64

    def where(self, chosen: np.ndarray) -> "Links":
        """Keep the links that a mask, or a list of indices, chooses."""
        return Links(*(array[chosen] for array in self))


class Duplicates:
    """This applies the roles of keys. Call its public methods in the order in which they stand."""

    def __init__(self, shared_keys: SharedKeys, is_left_out: np.ndarray) -> None:
        """`is_left_out` goes by place. Those rows are taken for duplicates from the start."""
        self.is_duplicate = is_left_out.copy()
        self._shared_keys = shared_keys
        self._has_totals = not shared_keys.roles.isdisjoint(TOTAL_ROLES)
        # Each of these has the rows that lost to a copy, over the rows that they lost to.
        self._displaced = [np.zeros((2, 0), np.int64)]

    def find_repeats(self) -> None:
        """Find the rows that do not count, whatever is left of the totals."""
        self._find_copies()
        self._find_covered()
        self._find_answered()

    def totals(self) -> I64:
        """Return the places of all totals, whether they count or not."""
        found = [
            entries.places[np.isin(entries.roles, TOTAL_ROLES)] for entries in self._shared_keys
        ]
        return np.concatenate([np.zeros(0, np.int64), *found])

    def _find_copies(self) -> None:
        for role in (Role.UNIQUE, Role.SAME):
            for entries in self._counting(role):
                winners = _winners(entries)
                is_loser = entries.leaders != winners
                self.is_duplicate[entries.places[is_loser]] = True
                if self._has_totals:
                    self._displaced.append(np.stack([entries.places[is_loser], winners[is_loser]]))

    def _find_covered(self) -> None:
        self._cover(Role.COVERED)
        if self._has_totals and Role.COVERED in self._shared_keys.roles:
            self._cover_by_lost_totals()

    def _cover_by_lost_totals(self) -> None:
        """A total that has lost to a copy still covers other rows, since that copy includes it."""
        counting_places = self._counting_places()
        is_lost_total = np.zeros_like(self.is_duplicate)
        totals = self.totals()
        is_lost_total[totals] = counting_places[totals] != totals
        for entries in self._shared_keys:
            covering = entries.where((entries.roles == Role.COVERS) & is_lost_total[entries.places])
            covered = entries.where(entries.roles == Role.COVERED)
            copies = counting_places[covering.places]
            heirs = set(zip(covering.keys.tolist(), copies.tolist(), strict=True))
            covered = covered.where(np.isin(covered.keys, covering.keys))
            for key, place in zip(covered.keys.tolist(), covered.places.tolist(), strict=True):
                if (key, place) not in heirs:  # or else it would be covered by itself
                    self.is_duplicate[place] = True

    def _find_answered(self) -> None:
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
        """Find the totals that count and have parts that count, and those parts.

        If a part has lost to a copy, that copy is the part, whatever keys it has itself. If a total
        has lost to another, that one includes its parts, so their two keys are taken for one.
        There must be a total.
        """
        stored = self._stored_links()
        counting_places = self._counting_places()[stored.places]
        is_part = stored.roles == Role.COVERS
        key_groups = _key_groups(stored.where(~is_part), counting_places[~is_part])
        places = np.where(is_part, counting_places, stored.places)
        links = Links(places, key_groups[stored.keys], stored.roles)
        links = _distinct(links.where(~self.is_duplicate[places]))

        is_part = links.roles == Role.COVERS
        has_parts = np.isin(links.keys, links.keys[is_part])
        has_total = np.isin(links.keys, links.keys[~is_part])
        links = links.where(has_parts & has_total)
        return links._replace(keys=np.unique_inverse(links.keys).inverse_indices)

    def _stored_links(self) -> Links:
        """Return all totals and their parts, whether they count or not. Keys have no gaps."""
        found = []
        keys_so_far = 0
        for entries in self._shared_keys:
            is_total = np.isin(entries.roles, TOTAL_ROLES)
            is_part = (entries.roles == Role.COVERS) & np.isin(entries.keys, entries.keys[is_total])
            linked = entries.where(is_total | is_part)
            distinct_keys, keys = np.unique_inverse(linked.keys)
            found.append(np.stack([linked.places, keys + keys_so_far, linked.roles]))
            keys_so_far += len(distinct_keys)
        return Links(*np.concatenate(found, axis=1))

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


def _key_groups(totals: Links, counting_places: I64) -> I64:
    """Return for each key the lowest one that it is joined to, by totals that lost to each other.

    `counting_places` has, for each total, the row that counts in its place.
    """
    by_place = np.argsort(totals.places)
    nearest = np.searchsorted(totals.places[by_place], counting_places)
    winners = by_place[np.minimum(nearest, len(by_place) - 1)]
    has_total_for_winner = totals.places[winners] == counting_places
    own_keys = totals.keys[has_total_for_winner]
    winners_keys = totals.keys[winners[has_total_for_winner]]

    groups = np.arange(totals.keys.max() + 1)
    while (groups[own_keys] != groups[winners_keys]).any():
        pairs = np.stack([groups[own_keys], groups[winners_keys]])
        np.minimum.at(groups, pairs.max(axis=0), pairs.min(axis=0))
        while (groups[groups] != groups).any():
            groups = groups[groups]
    return groups


def _distinct(links: Links) -> Links:
    """Put links in order, with one for each row and key. A total is never a part of itself."""
    order = np.lexsort((links.roles == Role.COVERS, links.keys, links.places))
    places = links.places[order]
    keys = links.keys[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (places[1:] != places[:-1]) | (keys[1:] != keys[:-1])
    return links.where(order[is_new])
