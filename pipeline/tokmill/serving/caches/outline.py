"""An outline is a tree without its ids: only the prefixes that matter, and how they nest.

Each of those prefixes is a *node*. Nodes are numbered in the order of their places in the tree, so
a node has a higher number than its parent, and the nodes on one branch are neighbours.
"""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import entry_point
from tokmill.serving.caches.tree import Tree

ROOT = 0  # the node of the empty prefix

_EXPECTED_SHARES = 4  # of a request; if there are more, they are searched for a second time


class Outline(NamedTuple):
    """An outline has these three numbers for each node."""

    parents: I64  # the node of the longest other prefix that it starts with
    senders: I64  # the first request that had its prefix
    depths: I64  # the number of ids in its prefix


class Paths(Bundle):
    """Each request is a path down an outline that has a node wherever two requests part."""

    parents: I64  # by node
    tokens: I64  # by node: the length of its prefix
    prompts: I64  # by request: the node of its prompt
    ends: I64  # by request: the node of its prompt and reply
    partitions: I64  # by request
    prompt_tokens: I64  # by request


class RequestOutline(NamedTuple):
    """This is the outline of all requests, with the two nodes of each that `Paths` needs."""

    outline: Outline
    prompts: I64
    ends: I64


class Shares(NamedTuple):
    """A share is a stretch of a request's path that one earlier request was the last to use.

    Request `r` has the shares from `offsets[r]` to `offsets[r + 1]`, from the root down.
    """

    offsets: I64
    earlier: I64  # by share: that earlier request
    nodes: I64  # by share: the node at which the stretch ends

    def requests(self) -> I64:
        """Return the request that each share belongs to."""
        counts = np.diff(self.offsets)
        return np.repeat(np.arange(len(counts)), counts)

    def has_any(self) -> np.ndarray:
        """Say for each request whether it has a share."""
        return np.diff(self.offsets) > 0

    def of_deepest(self, values: I64, default: int) -> I64:
        """Given a value for each share, return that of each request's last, or else the default."""
        last_shares = self.offsets[1:] - 1
        padded = np.append(values, default)  # It can be indexed even if there are no shares.
        return np.where(self.has_any(), padded[last_shares], default)


def outline_of(tree: Tree, requests: I64, depths: I64) -> tuple[Outline, I64]:
    """Return the outline of these requests' prefixes of these depths, and each prefix's node."""
    if not len(requests):
        parents, senders, node_depths = np.zeros((3, 1), np.int64)  # There is only the root.
        return Outline(parents, senders, node_depths), requests
    places_with_root = np.append(0, tree.places(requests, depths))
    node_places, nodes_with_root = np.unique(places_with_root, return_inverse=True)
    senders, node_depths = tree.prefixes_at(node_places)

    # A node's parent is the node before it on its branch, or else the one above that branch.
    is_after_same_branch = np.append(False, senders[1:] == senders[:-1])
    previous_nodes = np.arange(len(node_places)) - 1
    nodes_above = _nodes_above_branches(tree, node_places, senders)
    parents = np.where(is_after_same_branch, previous_nodes, nodes_above[senders])
    return Outline(parents, senders, node_depths), nodes_with_root[1:]


def _nodes_above_branches(tree: Tree, node_places: I64, senders: I64) -> I64:
    """Return, for each branch, the deepest node on the way from the root to its fork."""
    parent_branches = tree.branches.parents
    branches = np.arange(len(parent_branches))
    starts_at_root = parent_branches < 0
    fork_places = tree.places(branches, tree.branches.forks)
    last_nodes_before = np.searchsorted(node_places, fork_places, "right") - 1
    candidates = np.where(starts_at_root, ROOT, last_nodes_before)

    # A candidate is right if it lies on the parent branch. If not, the branch has the same answer
    # as its parent. Each round looks twice as far up for an ancestor whose candidate is right.
    is_on_parent = (senders[candidates] == parent_branches) & (candidates != ROOT)
    is_right = starts_at_root | is_on_parent
    ancestors = np.where(is_right, branches, parent_branches)
    while not is_right[ancestors].all():
        ancestors = ancestors[ancestors]
    return candidates[ancestors]


def paths_of(tree: Tree, prompt_depths: I64) -> RequestOutline:
    """Outline the end of every prompt, the end of every reply, and every fork."""
    depths = np.concatenate([prompt_depths, tree.lengths, tree.branches.forks])
    requests = np.tile(np.arange(len(prompt_depths)), 3)
    outline, nodes = outline_of(tree, requests, depths)
    prompts, ends, _forks = nodes.reshape(3, -1)
    return RequestOutline(outline, prompts, ends)


def shares_of(parents: I64, ends: I64) -> Shares:
    """Find the shares of the requests whose paths end at the nodes `ends`."""
    room = _EXPECTED_SHARES * len(ends)
    while True:
        latest_users = np.full(len(parents), -1)
        offsets = np.zeros(len(ends) + 1, np.int64)
        earlier = np.zeros(room, np.int64)
        nodes = np.zeros(room, np.int64)
        _find_shares(parents, ends, latest_users, offsets, earlier, nodes)
        count = int(offsets[-1])
        if count <= room:
            return Shares(offsets, earlier[:count], nodes[:count])
        room = count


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
