"""The tree holds every request of a stream as a path, and stores only the ids that are new.

Request `r` adds branch `r`. That is what is left of its prompt and reply after the longest prefix
that an earlier request of its partition has too. A branch may be empty.

The *depth* of a prefix is its length. Its *place* is how many ids the tree had just after it stored
the prefix's last id. So two prefixes are equal exactly if their places are.
"""

from dataclasses import replace

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.base.columns import running_totals, slice_bounds
from tokmill.jit.arrays import Bundle
from tokmill.jit.hashing import mix, slot_of
from tokmill.jit.intrinsics import copy, load_word
from tokmill.jit.kernel import entry_point, inlined, kernel
from tokmill.serving.drafters.shared.requests import IdRows

MOST_NEW_IDS = 1_000_000_000
SLICE_IDS = 1 << 22  # To reorder a tree, about so many ids are copied out of it at a time.


class TreeFullError(Exception):
    def __init__(self, request: int) -> None:
        self.request = request  # the first that did not fit


class Branches(Bundle):
    """These are the arrays of a tree, as its kernels take them."""

    ids: I32
    offsets: I64  # Branch `b` is `ids[offsets[b] : offsets[b + 1]]`.
    parents: I64  # the branch that it leaves, or `-1 - partition` if it starts at the root
    forks: I64  # the depth at which it leaves its parent
    slots: I32  # a hash table from parent, fork and first id to `branch + 1`


class Tree:
    """A tree has room for a fixed number of requests, which `add` may get in several calls."""

    def __init__(self, requests: int) -> None:
        self.branches = Branches(
            ids=np.empty(0, np.int32),
            offsets=np.zeros(requests + 1, np.int64),
            parents=np.zeros(requests, np.int64),
            forks=np.zeros(requests, np.int64),
            slots=np.zeros(2 << requests.bit_length(), np.int32),  # It stays under half full.
        )
        self.partitions = np.zeros(requests, np.int64)
        self._added = 0

    @property
    def size(self) -> int:
        """This is the number of ids that are stored."""
        return int(self.branches.offsets[self._added])

    @property
    def lengths(self) -> I64:
        """These are the numbers of ids in each request's prompt and reply together."""
        return self.branches.forks + np.diff(self.branches.offsets)

    def add(self, prompts: IdRows, replies: IdRows, partitions: I64) -> None:
        """Add the next requests. Raise TreeFullError if that takes over MOST_NEW_IDS ids."""
        first = self._added
        self.partitions[first : first + len(partitions)] = partitions
        done = 0
        while done < len(partitions):
            done, needed_ids = _add(self.branches, *prompts, *replies, partitions, first, done)
            self._added = first + done
            if needed_ids > MOST_NEW_IDS:
                raise TreeFullError(self._added)
            if needed_ids:
                self._grow(needed_ids)

    def _grow(self, needed_ids: int) -> None:
        spare_ids = needed_ids // 8 + 4096
        # The array is resized in place, so that a large one is mapped anew and not copied.
        self.branches.ids.resize(min(MOST_NEW_IDS, needed_ids + spare_ids), refcheck=False)
        # A bundle records its arrays' addresses and sizes, so it must be made again.
        self.branches = replace(self.branches)

    def in_order(self, order: I64) -> "Tree":
        """Return the tree that these requests would have made, had they come in this order."""
        tree = Tree(len(order))
        all_offsets = running_totals(self.lengths[order])
        for first, last in slice_bounds(all_offsets, SLICE_IDS):
            requests = order[first:last]
            offsets = all_offsets[first : last + 1] - all_offsets[first]
            ids = np.empty(offsets[-1], np.int32)
            _copy_requests(self.branches, requests, offsets, ids)
            # A tree does not record where a reply starts, so all ids can go in as prompts.
            no_replies = IdRows(ids, np.zeros_like(offsets))
            tree.add(IdRows(ids, offsets), no_replies, self.partitions[requests])
        return tree

    def ids_of(self, request: int) -> I32:
        """Return the ids of a request's prompt and reply."""
        offsets = self.branches.offsets
        size = self.branches.forks[request] + offsets[request + 1] - offsets[request]
        ids = np.empty(size, np.int32)
        _copy_requests(self.branches, np.array([request]), np.array([0, size]), ids)
        return ids

    def places(self, requests: I64, depths: I64) -> I64:
        """Return the places of these requests' prefixes. That of the empty prefix is 0."""
        places = np.empty(len(requests), np.int64)
        _find_places(self.branches, requests, depths, places)
        return places

    def prefixes_at(self, places: I64) -> tuple[I64, I64]:
        """Return, for each place, the first request that had its prefix, and the depth."""
        offsets = self.branches.offsets
        senders = np.maximum(np.searchsorted(offsets, places) - 1, 0)
        depths = self.branches.forks[senders] + places - offsets[senders]
        return senders, depths


@inlined
def _slot(tree: Branches, parent: int, depth: int, first: int) -> int:
    """Where that branch is in the table, or would be."""
    slot = slot_of(mix(mix(mix(parent) ^ depth) ^ first), len(tree.slots))
    while tree.slots[slot]:
        branch = tree.slots[slot] - 1
        is_beside = tree.parents[branch] == parent and tree.forks[branch] == depth
        if is_beside and tree.ids[tree.offsets[branch]] == first:
            break
        slot = (slot + 1) & (len(tree.slots) - 1)
    return slot


@inlined
def _shared(one: I32, other: I32) -> int:
    size, most = 0, min(len(one), len(other))
    while size + 2 <= most and load_word(one, size) == load_word(other, size):
        size += 2
    return size + (size < most and one[size] == other[size])


@kernel
def follow(tree: Branches, branch: int, depth: int, ids: I32, before: int) -> tuple[int, int]:
    """The branch and the depth that `ids` lead to from there, by the requests before `before`."""
    start = depth
    while True:
        if branch >= 0:
            at = tree.offsets[branch] + depth - tree.forks[branch]
            depth += _shared(tree.ids[at : tree.offsets[branch + 1]], ids[depth - start :])
        if depth - start == len(ids):
            return branch, depth
        child = tree.slots[_slot(tree, branch, depth, ids[depth - start])] - 1
        if not 0 <= child < before:
            return branch, depth
        branch = child


@entry_point
def _add(
    tree: Branches,
    prompts: I32,
    prompt_offsets: I64,
    replies: I32,
    reply_offsets: I64,
    partitions: I64,
    first: int,
    done: int,
) -> tuple[int, int]:
    """How many rows are done; and, if that is not all, how many ids the tree needs room for."""
    for row in range(done, len(partitions)):
        request = first + row
        prompt = prompts[prompt_offsets[row] : prompt_offsets[row + 1]]
        reply = replies[reply_offsets[row] : reply_offsets[row + 1]]
        parent, depth = follow(tree, -1 - partitions[row], 0, prompt, request)
        if depth == len(prompt):
            parent, depth = follow(tree, parent, depth, reply, request)
        start = tree.offsets[request]
        end = start + len(prompt) + len(reply) - depth
        if end > len(tree.ids):
            return row, end
        asked = prompt[min(depth, len(prompt)) :]
        copy(asked, tree.ids[start:])
        copy(reply[max(0, depth - len(prompt)) :], tree.ids[start + len(asked) :])
        tree.offsets[request + 1], tree.parents[request], tree.forks[request] = end, parent, depth
        if end > start:
            tree.slots[_slot(tree, parent, depth, tree.ids[start])] = request + 1
    return len(partitions), 0


@entry_point
def _copy_requests(tree: Branches, requests: I64, offsets: I64, ids: I32) -> None:
    for row in range(len(requests)):
        branch, depth = requests[row], offsets[row + 1] - offsets[row]
        while depth:
            start, fork = tree.offsets[branch], tree.forks[branch]
            copy(tree.ids[start : start + depth - fork], ids[offsets[row] + fork :])
            branch, depth = tree.parents[branch], fork


@entry_point
def _find_places(tree: Branches, requests: I64, depths: I64, places: I64) -> None:
    for row in range(len(requests)):
        branch, depth = requests[row], depths[row]
        while branch >= 0 and tree.forks[branch] >= depth:
            branch = tree.parents[branch]
        places[row] = 0 if branch < 0 else tree.offsets[branch] + depth - tree.forks[branch]
