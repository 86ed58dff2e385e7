"""A tree without its ids: only the prefixes that matter to a cache, and how they nest."""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import entry_point
from tokmill.serving.caches.tree import Tree

ROOT = 0  # the node of the empty prefix


class Outline(NamedTuple):
    """By node. A node's parent is the longest other prefix that it starts with."""

    parents: I64
    senders: I64  # the first request that had it
    depths: I64


class Paths(Bundle):
    """Requests, in their order, as paths in an outline that has a node wherever two part."""

    parents: I64  # by node
    tokens: I64  # by node: the length of its prefix
    prompts: I64  # by request: the node of its prompt
    ends: I64  # by request: the node of its prompt and reply
    partitions: I64  # by request
    prompt_tokens: I64  # by request


class Shares(NamedTuple):
    """The earlier requests that each one is the next to use a part of.

    Request `r` has the entries from `offsets[r]` to `offsets[r + 1]`, from the root down. Each says
    that of the requests which have the path down to `nodes`, `earlier` is the latest.
    """

    offsets: I64
    earlier: I64
    nodes: I64

    def requests(self) -> I64:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


def outline_of(tree: Tree, requests: I64, depths: I64) -> tuple[Outline, I64]:
    """The outline of these requests' prefixes, and the node of each."""
    if not len(requests):
        return Outline(*np.zeros((3, 1), np.int64)), requests
    places, nodes = np.unique(np.append(0, tree.places(requests, depths)), return_inverse=True)
    senders, node_depths = tree.prefixes_at(places)
    # For each branch, the last node at or before its fork. If that is not on the branch that it
    # leaves, it is the same as that branch's own, and each round looks twice as far up for it.
    left = tree.branches.parents
    forks = tree.places(np.arange(len(left)), tree.branches.forks)
    above = np.where(left < 0, ROOT, np.searchsorted(places, forks, "right") - 1)
    is_found = (left < 0) | ((senders[above] == left) & (above != ROOT))
    source = np.where(is_found, np.arange(len(left)), left)
    while not is_found[source].all():
        source = source[source]
    follows_on = np.append(False, senders[1:] == senders[:-1])
    parents = np.where(follows_on, np.arange(len(places)) - 1, above[source][senders])
    return Outline(parents, senders, node_depths), nodes[1:]


def paths_of(tree: Tree, prompt_depths: I64) -> tuple[Outline, I64, I64]:
    """The outline of all forks, prompts and ends; and each request's two nodes for `Paths`."""
    depths = np.concatenate([prompt_depths, tree.lengths, tree.branches.forks])
    outline, nodes = outline_of(tree, np.tile(np.arange(len(prompt_depths)), 3), depths)
    prompts, ends, _ = nodes.reshape(3, -1)
    return outline, prompts, ends


def shares_of(parents: I64, ends: I64) -> Shares:
    """Of the requests whose paths end at these nodes."""
    room = 4 * len(ends)
    while True:
        shares = Shares(*(np.zeros(size, np.int64) for size in (len(ends) + 1, room, room)))
        _find_shares(parents, ends, np.full(len(parents), -1), *shares)
        if (needed := int(shares.offsets[-1])) <= room:
            return Shares(shares.offsets, shares.earlier[:needed], shares.nodes[:needed])
        room = needed


@entry_point
def _find_shares(
    parents: I64, ends: I64, latest: I64, offsets: I64, earlier: I64, nodes: I64
) -> None:
    """Entries that do not fit are only counted."""
    count = 0
    for request in range(len(ends)):
        node, below = ends[request], -1
        while node != ROOT:
            if latest[node] != below:
                below = latest[node]
                if count < len(nodes):
                    earlier[count], nodes[count] = below, node
                count += 1
            latest[node], node = request, parents[node]
        offsets[request + 1] = count
        low, high = offsets[request], count - 1
        while low < high < len(nodes):
            earlier[low], earlier[high] = earlier[high], earlier[low]
            nodes[low], nodes[high] = nodes[high], nodes[low]
            low, high = low + 1, high - 1
