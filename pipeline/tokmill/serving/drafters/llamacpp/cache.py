"""llama.cpp's ngram-cache drafts the token that most often followed the last 4, 3, 2 or 1."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import inlined
from tokmill.serving import engines
from tokmill.serving.drafters.shared import trie as tries
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.drafter import Values, draft_length
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.siblings import BEHIND, CHILDREN_COUNT, COUNT, TOKEN
from tokmill.serving.drafters.shared.trie import (
    END,
    OLDEST,
    TRACKED,
    Trie,
    TrieDrafter,
    first_child,
)
from tokmill.serving.engines import Engine, Support

_LONGEST_NGRAM = 4


class _Counts(Bundle):
    trie: Trie
    kept_tokens: int
    seen: I64  # where the counted part of this request ends
    suffixes: I32  # as `Trie.suffixes`, for the history followed by the draft so far
    draft: I32


@inlined
def _has_capacity(counts: _Counts, requests: Requests, request: int, at: int) -> bool:
    is_new = at == requests.reply_starts[request]
    added = at - (requests.starts[request] if is_new else counts.seen[0])
    return tries.has_capacity(counts.trie, added, added)


@inlined
def _observe(counts: _Counts, requests: Requests, request: int, at: int) -> None:
    if at == requests.reply_starts[request]:
        tries.start_text(counts.trie)
        counts.seen[0] = requests.starts[request]


@inlined
def _likeliest(trie: Trie, suffixes: I32, tracked: int) -> int:
    """-1 if no n-gram has been seen often enough with one token after it."""
    fields = trie.nodes.fields
    for length in range(tracked, 0, -1):
        best = first_child(trie, suffixes[length], length)
        count, total = fields[best + COUNT], fields[suffixes[length] + CHILDREN_COUNT]
        if (
            total >= (2 if length <= 2 else 1)
            and 100 * count >= (66 if length == 1 else 50) * total
        ):
            second = fields[best + BEHIND]  # with half of all, it can tie with only one other
            return int(
                min(
                    fields[best + TOKEN],
                    fields[(second if fields[second + COUNT] == count else best) + TOKEN],
                )
            )
    return -1


@inlined
def _propose(counts: _Counts, requests: Requests, request: int, at: int) -> I32:
    trie, size = counts.trie, 0
    tries.append(trie, requests.tokens[counts.seen[0] : at])
    if trie.state[END] - trie.state[OLDEST] > counts.kept_tokens:
        tries.forget_before(trie, trie.state[END] - counts.kept_tokens)
    counts.seen[0] = at
    tracked = trie.state[TRACKED] if at - requests.starts[request] >= 2 else 0
    copy(trie.suffixes, counts.suffixes)
    while size < len(counts.draft):
        counts.draft[size] = token = _likeliest(trie, counts.suffixes, tracked)
        if token < 0:
            break
        tracked, size = tries.step_down(trie, counts.suffixes, tracked, token, 0), size + 1
    return counts.draft[:size]


class LlamacppCache(TrieDrafter):
    name = "llamacpp-cache"
    engine = "llama.cpp"
    # Build 9222 is left out, since it counts only n-grams that lie within the tokens of one step.
    support = (Support(engines.LLAMA_CPP, since=engines.SECOND_BUILD, fixed_keys={"k": 8}),)
    keys: ClassVar = {"k": draft_length(8, searched_values=())}
    default_sweep = ("",)
    hooks = Hooks(_Counts, _propose, observe=_observe, has_capacity=_has_capacity)
    caveat = "llama.cpp breaks ngram-cache's ties in no set order; the replay takes the lowest id."
    kept_tokens = 1 << 24  # Older text is forgotten. Upstream has no such limit.

    def __init__(self, settings: Sequence[Values]) -> None:
        super().__init__(settings)
        self.servers = [self._new_counts(values) for values in settings]

    def _new_counts(self, values: Values) -> _Counts:
        trie = tries.new_trie(depth=_LONGEST_NGRAM + 1)  # an n-gram and the token after it
        return _Counts(
            trie=trie,
            kept_tokens=self.kept_tokens,
            seen=np.zeros(1, np.int64),
            suffixes=np.zeros_like(trie.suffixes),
            draft=np.empty(values["k"], np.int32),
        )

    @staticmethod
    def remembers(values: Values) -> bool:
        return True

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        return "--spec-type ngram-cache"
