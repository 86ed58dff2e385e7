"""SGLang's NGRAM drafts a tree of guesses, from one trie that all requests share.

The model accepts the tree's longest path that equals the reply. So the replay takes that path as
the draft, and fills it up to the tree's size with tokens that no reply has.

Upstream inserts the last `depth` tokens into the trie again at every step. For `match=prob` the
replay does so too. `match=bfs` reads only which child is newest, and that comes out the same if
only the new tokens are added.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tokmill.base.array_types import F64, I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import inlined
from tokmill.serving import engines
from tokmill.serving.drafters.shared import trie as tries
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.drafter import (
    LONGEST_DRAFT,
    LONGEST_MATCH,
    Number,
    Values,
    Word,
    check_order,
    draft_length,
)
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.siblings import BEHIND, COUNT, TOKEN
from tokmill.serving.drafters.shared.trie import (
    END,
    OLDEST,
    TEXT_START,
    TRACKED,
    Trie,
    TrieDrafter,
    first_child,
)
from tokmill.serving.engines import Engine, Support

_PROMPT_TOKENS = 1024  # Only so many of a prompt's last tokens go into the trie.
_PADDING = 0  # the token of the tree's unused slots, which hang from its root

# These are the indices of `_Tree.state`.
_SEEN = 0  # the position up to which this request is in the trie
_LAST_PROMPT_SIZE = 1  # the tokens in the latest prompt
_LAST_SIZE = 2  # the tokens in that prompt and its reply so far
_STATE_SIZE = 3


class _Tree(Bundle):
    trie: Trie
    kept_tokens: int
    min_breadth: int
    max_breadth: int
    state: I64
    last_text: I32  # This ends with the last request's prompt and reply.
    slots: I64  # the tree of guesses, each as `parent slot << 32 | token`; slot 0 is the root
    # These four arrays list the trie's nodes that are yet to be expanded (bfs) or chosen (prob).
    nodes: I64
    node_slots: I64  # the node's own slot (bfs), or its parent's (prob)
    lengths: I64  # the length of its string
    weights: F64  # its breadth (bfs), or its probability (prob)
    draft: I32


@inlined
def _has_capacity(tree: _Tree, requests: Requests, request: int, at: int) -> bool:
    added = _PROMPT_TOKENS + LONGEST_DRAFT
    return tries.has_capacity(tree.trie, added, added)


@inlined
def _part_to_insert(tree: _Tree, prompt: I32) -> I32:
    """The next turn of a conversation repeats the newest text in the same order, which changes no
    recency. Only the substrings that the last reply may have cut short are inserted again."""
    trie, last_prompt_size, last_size = (
        tree.trie,
        tree.state[_LAST_PROMPT_SIZE],
        tree.state[_LAST_SIZE],
    )
    first, first_cut = max(0, len(prompt) - _PROMPT_TOKENS), last_prompt_size - trie.depth
    may_be_forgotten = tree.kept_tokens < _PROMPT_TOKENS * (trie.depth + 3)
    is_longer = last_prompt_size < last_size <= len(prompt)
    if trie.is_by_count or may_be_forgotten or first_cut <= first or not is_longer:
        return prompt[first:]
    for back in range(1, last_size - first + 1):
        if prompt[last_size - back] != tree.last_text[_PROMPT_TOKENS - back]:
            return prompt[first:]
    return prompt[first_cut:]


@inlined
def _observe(tree: _Tree, requests: Requests, request: int, at: int) -> None:
    trie, start, uncounted = tree.trie, requests.starts[request], 0
    if at == requests.reply_starts[request]:
        added = _part_to_insert(tree, requests.tokens[start:at])
        tree.state[_LAST_PROMPT_SIZE] = at - start
        tries.start_text(trie)
    elif trie.is_by_count:
        added = requests.tokens[max(start, at - trie.depth) : at]
        tries.start_text(trie)
    else:  # what starts before the last `depth` tokens is not inserted again
        added = requests.tokens[tree.state[_SEEN] : at]
        tries.close_before(trie, trie.state[END] + len(added) - trie.depth)
        uncounted = len(added) - trie.depth
    tries.extend(trie, added, uncounted)
    tries.track(trie, added, trie.state[END] - trie.state[TEXT_START])
    if trie.state[END] - trie.state[OLDEST] > tree.kept_tokens:
        tries.forget_before(trie, trie.state[END] - tree.kept_tokens)
    tree.state[_SEEN], tree.state[_LAST_SIZE] = at, at - start
    if at == requests.ends[request]:
        size = min(at - start, _PROMPT_TOKENS)
        copy(requests.tokens[at - size : at], tree.last_text[_PROMPT_TOKENS - size :])


@inlined
def _slot_of(tree: _Tree, used: int, parent: int, token: int) -> int:
    """`used` if the tree lacks it, in which case it is now there."""
    slot = parent + 1
    tree.slots[used] = parent << 32 | token
    while tree.slots[slot] != tree.slots[used]:
        slot += 1
    return slot


@inlined
def _list(tree: _Tree, place: int, node: int, slot: int, length: int, weight: float) -> None:
    tree.nodes[place], tree.node_slots[place] = node, slot
    tree.lengths[place], tree.weights[place] = length, weight


@inlined
def _fill_by_recency(tree: _Tree, anchor: int, used: int) -> int:
    trie, fields, full = tree.trie, tree.trie.nodes.fields, len(tree.draft) + 1
    loss = (tree.max_breadth - tree.min_breadth) / (trie.depth - 1)
    breadth = (trie.depth - 1 - anchor) * loss + tree.min_breadth
    _list(tree, 0, trie.suffixes[anchor], 0, anchor, breadth)
    place, listed = 0, 1
    while place < listed and used < full:
        length, breadth = tree.lengths[place], tree.weights[place]
        child, left = first_child(trie, tree.nodes[place], length), max(1, int(breadth))
        while child and left and used < full:
            slot = _slot_of(tree, used, tree.node_slots[place], fields[child + TOKEN])
            _list(tree, listed, child, slot, length + 1, breadth - loss)
            used, listed = used + (slot == used), listed + 1
            child, left = fields[child + BEHIND], left - 1
        place += 1
    return used


@inlined
def _fill_by_frequency(tree: _Tree, anchor: int, used: int) -> int:
    trie, fields, weights = tree.trie, tree.trie.nodes.fields, tree.weights
    node, slot, length, probability, listed = trie.suffixes[anchor], 0, anchor, 1.0, 0
    while used <= len(tree.draft):
        child, first, total, best = first_child(trie, node, length), listed, 0, 0
        while child and listed - first < tree.max_breadth:
            _list(tree, listed, child, slot, length + 1, fields[child + COUNT])
            total, listed, child = total + fields[child + COUNT], listed + 1, fields[child + BEHIND]
        for place in range(listed):
            if place >= first:
                weights[place] = weights[place] / total * probability
            best = place if weights[place] > weights[best] else best
        if not listed or weights[best] < 0:
            break
        node, length, probability = tree.nodes[best], tree.lengths[best], weights[best]
        slot = _slot_of(tree, used, tree.node_slots[best], fields[node + TOKEN])
        used, weights[best] = used + (slot == used), -1.0
    return used


@inlined
def _propose(tree: _Tree, requests: Requests, request: int, at: int) -> I32:
    trie, draft, tokens = tree.trie, tree.draft, requests.tokens
    anchor, used = trie.state[TRACKED], 1
    if anchor and tokens[at] != _PADDING:
        first_child(trie, trie.suffixes[1], 1)
        if not tries.child_of(trie, trie.suffixes[1], tokens[at]):
            anchor = 0  # whatever the tree has, it lacks the reply's next token
    while anchor and used <= len(draft):
        if trie.is_by_count:
            used = _fill_by_frequency(tree, anchor, used)
        else:
            used = _fill_by_recency(tree, anchor, used)
        anchor -= 1
    if used <= len(draft):
        used += _slot_of(tree, used, 0, _PADDING) == used
    slot = 0
    for place in range(len(draft)):
        if slot < used and at + place < requests.ends[request]:
            slot = _slot_of(tree, used, slot, tokens[at + place])
            draft[place] = tokens[at + place] if slot < used else -1
    return draft


class SglangNgram(TrieDrafter):
    name = "sglang-ngram"
    engine = "SGLang"
    support = (Support(engines.SGLANG),)
    keys: ClassVar = {
        "k": draft_length(11, searched_values=(1, 2, 3, 5, 7, 11, 15, 23, 31, 47, 63)),
        "depth": Number(18, least=2, most=LONGEST_MATCH),
        "min_breadth": Number(1, least=1, most=64),
        "max_breadth": Number(10, least=1, most=64, searched_values=(1, 2, 3, 6, 10, 16)),
        "match": Word("bfs", choices=("bfs", "prob")),
        "capacity": Number(10**7, least=1, most=10**8, is_hidden_at_default=True),
    }
    default_sweep = ("", "k=3|7,max_breadth=2")
    hooks = Hooks(_Tree, _propose, observe=_observe, has_capacity=_has_capacity, is_tree=True)
    caveat = "SGLang fills its trie on a background thread, so the replay is close and not exact."

    def __init__(self, settings: Sequence[Values]) -> None:
        super().__init__(settings)
        self.servers = [_new_tree(**values) for values in settings]

    @classmethod
    def completed(cls, given: Values) -> Values:
        values = super().completed(given)
        check_order(values, "min_breadth", "max_breadth")
        return values

    @staticmethod
    def remembers(values: Values) -> bool:
        return True

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        tree_size = values["k"] + 1  # SGLang counts the root too.
        return (
            f"--speculative-algorithm NGRAM --speculative-num-draft-tokens {tree_size} "
            f"--speculative-ngram-max-trie-depth {values['depth']} "
            f"--speculative-ngram-match-type {values['match'].upper()} "
            f"--speculative-ngram-min-bfs-breadth {values['min_breadth']} "
            f"--speculative-ngram-max-bfs-breadth {values['max_breadth']} "
            f"--speculative-ngram-capacity {values['capacity']}"
        )


def _new_tree(
    k: int, depth: int, min_breadth: int, max_breadth: int, match: str, capacity: int
) -> _Tree:
    is_by_count = match == "prob"
    # Upstream keeps the `capacity` nodes that were used last, and a new token takes up to `depth`
    # of them. For `prob`, the text here already has each token up to `depth` times.
    fitting_tokens = capacity if is_by_count else capacity // depth
    slots = k + 2  # the root, the guesses, and one more that ends a search
    listed = slots * max_breadth
    return _Tree(
        trie=tries.new_trie(depth, is_by_count=is_by_count),
        kept_tokens=max(depth, fitting_tokens),
        min_breadth=min_breadth,
        max_breadth=max_breadth,
        state=np.zeros(_STATE_SIZE, np.int64),
        last_text=np.zeros(_PROMPT_TOKENS, np.int32),
        slots=np.zeros(slots, np.int64),
        nodes=np.zeros(listed, np.int64),
        node_slots=np.zeros(listed, np.int64),
        lengths=np.zeros(listed, np.int64),
        weights=np.zeros(listed),
        draft=np.zeros(k, np.int32),
    )
