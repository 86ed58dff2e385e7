"""A trie that counts every substring, up to a depth, of a queue of texts.

A node whose occurrences all go on alike is *folded*: it has no children, but points at one of them
in the text. A suffix of the growing text can run along inside it. Only when that suffix goes
another way, or its text ends, is the node unfolded as far as the suffix got. So new text and long
copies both cost about one node a token, whatever the depth.
"""

from dataclasses import dataclass

import numpy as np

from tokmill.jit.arrays import I32, I64, Bundle
from tokmill.jit.intrinsics import shift_down, wrapping_multiply
from tokmill.jit.kernel import inlined, kernel
from tokmill.serving.drafters.shared.siblings import (
    COUNT,
    DEPTH,
    FIRST_CHILD,
    FREE_RUN,
    LAST_CHILD,
    NODE_SIZE,
    PARENT,
    RUN_SIZE,
    RUNS_END,
    SAME_BUCKET,
    TOKEN,
    Nodes,
    count_down,
    count_up,
    link_behind,
)

ROOT = NODE_SIZE  # no draft starts there, so its children are not linked or kept in order
END = -1  # follows each text, the growing one too
_NO_TOKEN = -2

# The places of `Trie.state`. LONGEST_REPEAT is the length of the longest suffix seen before.
LONGEST_REPEAT, TEXTS, _TEXT_START, _TEXT_END, _NODES_END, _FREE_NODE, _LIVE_NODES = range(7)
_FIRST_SIZE = 1 << 12
_MOST_NODES = 1 << 27  # so that a node fits an int32
_POSITION_MASK = (1 << 30) - 1
_ODD = 0x2545F4914F6CDD1D


@dataclass(frozen=True, eq=False)
class Trie(Bundle):
    """A folded node's FIRST_CHILD is `~start`, of the occurrence that will be forgotten last."""

    depth: int
    nodes: Nodes
    buckets: I32  # of nodes, by parent and token
    text: I32  # a ring
    suffixes: I32  # by length, through LONGEST_REPEAT: the node that each suffix is at or inside
    state: I64


def new_trie(depth: int) -> Trie:
    nodes = Nodes(
        np.zeros(_FIRST_SIZE * NODE_SIZE, np.int32),
        np.zeros(_FIRST_SIZE * RUN_SIZE, np.int32),
        np.array([RUN_SIZE, 0], np.int64),
    )
    buckets, text = np.zeros(_FIRST_SIZE, np.int32), np.zeros(_FIRST_SIZE, np.int32)
    state = np.zeros(_LIVE_NODES + 1, np.int64)
    state[_NODES_END] = ROOT + NODE_SIZE
    return Trie(depth, nodes, buckets, text, np.full(depth + 1, ROOT, np.int32), state)


def grown(trie: Trie) -> Trie:
    """The same contents, with twice the room for whatever is short of it."""
    nodes, buckets, text, state = trie.nodes, trie.buckets, trie.text, trie.state
    if state[_TEXT_END] - state[_TEXT_START] + 2 > len(text):
        text = np.tile(text, 2)  # every position finds its token under the wider mask
    if state[_LIVE_NODES] + (trie.depth + 1) ** 2 > len(buckets):
        nodes = Nodes(_doubled(nodes.fields), _doubled(nodes.runs), nodes.run_state)
        buckets = np.zeros(2 * len(buckets), np.int32)
    if len(buckets) > _MOST_NODES or len(text) > _POSITION_MASK:
        raise MemoryError(f"a suffix trie is over its limit of {_MOST_NODES:,} nodes")
    larger = Trie(trie.depth, nodes, buckets, text, trie.suffixes, state)
    if buckets is not trie.buckets:
        _fill_buckets(larger)
    return larger


def _doubled(array: I32) -> I32:
    doubled = np.zeros(2 * len(array), np.int32)
    doubled[: len(array)] = array
    return doubled


@inlined
def fits_next_token(trie: Trie) -> bool:
    """For one token, or for the end of a text and the start of the next."""
    state = trie.state
    has_nodes = state[_LIVE_NODES] + (trie.depth + 1) * (trie.depth + 1) <= len(trie.buckets)
    return bool(has_nodes and state[_TEXT_END] - state[_TEXT_START] + 2 <= len(trie.text))


@inlined
def token_at(trie: Trie, position: int) -> int:
    return int(trie.text[position & (len(trie.text) - 1)])


@inlined
def _bucket(trie: Trie, parent: int, token: int) -> int:
    return shift_down(wrapping_multiply(parent << 31 | token, _ODD), 35) & (len(trie.buckets) - 1)


@inlined
def _hash_in(trie: Trie, node: int) -> None:
    fields = trie.nodes.fields
    bucket = _bucket(trie, fields[node + PARENT], fields[node + TOKEN])
    fields[node + SAME_BUCKET], trie.buckets[bucket] = trie.buckets[bucket], node


@kernel
def _fill_buckets(trie: Trie) -> None:
    for node in range(ROOT + NODE_SIZE, trie.state[_NODES_END], NODE_SIZE):
        if trie.nodes.fields[node + COUNT]:
            _hash_in(trie, node)


@inlined
def child_of(trie: Trie, parent: int, token: int) -> int:
    """0 if there is none. `parent` is not folded."""
    fields = trie.nodes.fields
    node: int = fields[parent + FIRST_CHILD]
    if not node or fields[node + TOKEN] != token:
        node = trie.buckets[_bucket(trie, parent, token)]
        while node and (fields[node + PARENT] != parent or fields[node + TOKEN] != token):
            node = fields[node + SAME_BUCKET]
    return node


@kernel
def _add_child(trie: Trie, parent: int, start: int, count: int) -> int:
    """A folded node for the occurrence of `parent` at `start`, and the token after it."""
    fields, state = trie.nodes.fields, trie.state
    node: int = state[_FREE_NODE]
    if node:
        state[_FREE_NODE] = fields[node + SAME_BUCKET]
    else:
        node = state[_NODES_END]
        state[_NODES_END] += NODE_SIZE
    state[_LIVE_NODES] += 1
    depth = fields[parent + DEPTH]
    fields[node + PARENT], fields[node + TOKEN] = parent, token_at(trie, start + depth)
    fields[node + DEPTH], fields[node + COUNT] = depth + 1, count
    fields[node + FIRST_CHILD], fields[node + LAST_CHILD] = ~(start & _POSITION_MASK), 0
    _hash_in(trie, node)
    if depth:
        link_behind(trie.nodes, node, fields[parent + LAST_CHILD])
    return node


@inlined
def count_suffix_at(trie: Trie, node: int, length: int) -> int:
    """1 if the suffix of that length is at the node or inside it, else 0."""
    return 1 if length <= trie.state[LONGEST_REPEAT] and trie.suffixes[length] == node else 0


@inlined
def _unfold_once(trie: Trie, node: int) -> None:
    fields = trie.nodes.fields
    start, depth = ~fields[node + FIRST_CHILD], fields[node + DEPTH]
    fields[node + FIRST_CHILD] = 0
    if token_at(trie, start + depth) != END:
        child = _add_child(
            trie, node, start, fields[node + COUNT] - count_suffix_at(trie, node, depth)
        )
        for length in range(depth + 1, trie.state[LONGEST_REPEAT] + 1):
            if trie.suffixes[length] == node:
                trie.suffixes[length] = child


@inlined
def _unfold_for(trie: Trie, token: int) -> None:
    """Unfold up to each suffix whose folded node does not go on with `token`."""
    fields = trie.nodes.fields
    for length in range(1, min(trie.state[LONGEST_REPEAT], trie.depth - 1) + 1):
        start = ~fields[trie.suffixes[length] + FIRST_CHILD]
        if start >= 0 and token_at(trie, start + length) != token:
            while fields[trie.suffixes[length] + FIRST_CHILD] < 0:
                _unfold_once(trie, trie.suffixes[length])


@inlined
def _remove(trie: Trie, node: int) -> None:
    fields, state = trie.nodes.fields, trie.state
    bucket = _bucket(trie, fields[node + PARENT], fields[node + TOKEN])
    other = trie.buckets[bucket]
    if other == node:
        trie.buckets[bucket] = fields[node + SAME_BUCKET]
    else:
        while fields[other + SAME_BUCKET] != node:
            other = fields[other + SAME_BUCKET]
        fields[other + SAME_BUCKET] = fields[node + SAME_BUCKET]
    fields[node + SAME_BUCKET], state[_FREE_NODE] = state[_FREE_NODE], node
    state[_LIVE_NODES] -= 1


@inlined
def start_text(trie: Trie) -> None:
    state = trie.state
    trie.text[state[_TEXT_END] & (len(trie.text) - 1)] = END
    state[_TEXT_END] += 1
    state[TEXTS] += 1


@inlined
def end_text(trie: Trie) -> None:
    _unfold_for(trie, _NO_TOKEN)
    trie.state[LONGEST_REPEAT] = 0


@kernel
def append(trie: Trie, token: int) -> None:
    fields, state = trie.nodes.fields, trie.state
    _unfold_for(trie, token)
    position, mask = state[_TEXT_END] - 1, len(trie.text) - 1
    trie.text[position & mask], trie.text[(position + 1) & mask] = token, END
    state[_TEXT_END] += 1
    repeated = 0
    for length in range(min(state[LONGEST_REPEAT], trie.depth - 1), -1, -1):
        node, start = trie.suffixes[length], position - length
        if fields[node + FIRST_CHILD] >= 0:
            parent, node = node, child_of(trie, node, token)
            if not node:
                _add_child(trie, parent, start, 1)
                continue
            count_up(trie.nodes, node)
        if length + 1 == trie.depth:  # this occurrence is whole, and the newest
            fields[node + FIRST_CHILD] = ~(start & _POSITION_MASK)
        trie.suffixes[length + 1] = node
        repeated = max(repeated, length + 1)
    state[LONGEST_REPEAT] = repeated


@kernel
def forget_oldest_text(trie: Trie) -> None:
    fields, state = trie.nodes.fields, trie.state
    start = state[_TEXT_START]
    while token_at(trie, start) != END:
        node, position = ROOT, start
        # A node that was removed keeps its fields until the next one is added.
        while fields[node + FIRST_CHILD] >= 0 and token_at(trie, position) != END:
            node = child_of(trie, node, token_at(trie, position))
            count_down(trie.nodes, node)
            if not fields[node + COUNT]:
                _remove(trie, node)
            position += 1
        start += 1
    state[_TEXT_START] = start + 1
    state[TEXTS] -= 1


@inlined
def forget_all(trie: Trie) -> None:
    fields, state = trie.nodes.fields, trie.state
    for node in range(ROOT + NODE_SIZE, state[_NODES_END], NODE_SIZE):
        trie.buckets[_bucket(trie, fields[node + PARENT], fields[node + TOKEN])] = 0
    for place in range(len(state)):
        state[place] = 0
    state[_NODES_END] = ROOT + NODE_SIZE
    trie.nodes.run_state[RUNS_END], trie.nodes.run_state[FREE_RUN] = RUN_SIZE, 0
