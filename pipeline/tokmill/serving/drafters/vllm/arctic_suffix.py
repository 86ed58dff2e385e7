"""SuffixDecoding, as vLLM serves it, drafts the likeliest path in two tries of substring counts.

The tries do not depend on what was drafted, so settings with one depth and history share them,
and go through each reply side by side.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tokmill.base.array_types import F32, F64, I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import entry_point, inlined, kernel
from tokmill.serving import engines
from tokmill.serving.drafters.shared import trie as tries
from tokmill.serving.drafters.shared.decoding import START, Hooks, Loop
from tokmill.serving.drafters.shared.drafter import (
    Number,
    Values,
    draft_length,
    match_length,
    vllm_flag,
)
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score, verify
from tokmill.serving.drafters.shared.siblings import COUNT, TOKEN
from tokmill.serving.drafters.shared.trie import (
    END,
    TRACKED,
    Trie,
    TrieDrafter,
    first_child,
)
from tokmill.serving.engines import Engine, Support

# These are the indices of `_Server.state`.
_SEEN = 0  # the position up to which this request is in the tries
_REPLIES = 1  # how many replies have been started
_LONGEST_REPLY = 2
_STATE_SIZE = 3

_FIRST_RING_SIZE = 1 << 14  # `_Server.reply_starts` doubles from this size as replies arrive.


class _Server(Bundle):
    """The settings that share one server's tries are its *members*."""

    own: Trie  # this request's prompt and reply
    replies: Trie
    history: int  # how many replies are remembered
    reply_starts: I64  # a ring: where each reply starts in the trie
    state: I64
    # These five arrays are by member.
    settings: I64
    k: I64
    factor: F64
    min_probability: F32
    next_step: I64  # the position at which the member's next step starts
    # These have room for the path that is being scored, and for the best so far.
    path: I32
    draft: I32


@inlined
def _has_capacity(server: _Server, requests: Requests, request: int, at: int) -> bool:
    is_new = at == requests.reply_starts[request]
    added = at - (requests.starts[request] if is_new else server.state[_SEEN])
    paths = len(server.settings) * server.own.depth  # each opens as many nodes as a forgotten token
    fits = tries.has_capacity(server.own, added, paths)
    fits &= tries.has_capacity(
        server.replies, 0 if is_new else added, paths + server.state[_LONGEST_REPLY]
    )
    return fits and min(server.state[_REPLIES] + 1, server.history) <= len(server.reply_starts)


@inlined
def _begin(server: _Server, prompt: I32) -> None:
    own, replies, state = server.own, server.replies, server.state
    # The next turn of a conversation starts with all of the last one, which the trie has.
    kept = 0
    if own.state[END] <= len(prompt):
        while kept < own.state[END] and own.text[kept] == prompt[kept]:
            kept += 1
    if kept < own.state[END]:
        tries.forget_all(own)
    tries.append(own, prompt[own.state[END] :])
    if server.history:
        tries.start_text(replies)
        server.reply_starts[state[_REPLIES] % server.history] = replies.state[END]
        state[_REPLIES] += 1
        if state[_REPLIES] > server.history:
            tries.forget_before(replies, server.reply_starts[state[_REPLIES] % server.history])
        tries.track(replies, prompt, 0)


@kernel
def _observe(server: _Server, requests: Requests, request: int, at: int) -> None:
    if at == requests.reply_starts[request]:
        _begin(server, requests.tokens[requests.starts[request] : at])
    else:
        emitted = requests.tokens[server.state[_SEEN] : at]
        tries.append(server.own, emitted)
        if server.history:
            tries.append(server.replies, emitted)
    server.state[_SEEN] = at
    if at == requests.ends[request]:
        length = at - requests.reply_starts[request]
        server.state[_LONGEST_REPLY] = max(server.state[_LONGEST_REPLY], length)


@kernel
def _best_path(
    server: _Server, member: int, trie: Trie, longest: int, size: int, to_beat: float
) -> tuple[int, float]:
    """Replace the draft, which has that size and score, if the trie has one that scores higher."""
    fields, path = trie.nodes.fields, server.path
    for length in range(min(trie.state[TRACKED], longest), 0, -1):  # ties go to the longer
        budget = min(int(length * server.factor[member] + 1e-6), server.k[member])
        if budget <= to_beat:  # no token scores over 1
            break
        node, probability, score, steps = trie.suffixes[length], np.float32(1), np.float32(0), 0
        while steps < min(budget, trie.depth - length):
            child = first_child(trie, node, length + steps)
            probability *= np.float32(fields[child + COUNT]) / np.float32(fields[node + COUNT])
            if not child or probability < server.min_probability[member]:
                break
            node, path[steps] = child, fields[child + TOKEN]
            score, steps = score + probability, steps + 1
        if score > to_beat:
            size, to_beat = steps, float(score)
            copy(path[:size], server.draft)
    return size, to_beat


@inlined
def _draft(server: _Server, member: int, history_size: int) -> I32:
    size, score = _best_path(server, member, server.own, history_size - 1, 0, 0.0)
    size, score = _best_path(server, member, server.replies, history_size - 1, size, score)
    return server.draft[:size]


@inlined
def _propose(server: _Server, requests: Requests, request: int, at: int) -> I32:
    return _draft(server, 0, at - requests.starts[request])


@entry_point
def _decode_together(
    server: _Server, score: Score, _: int, request: int, at: int
) -> tuple[int, int]:
    """As `decoding.decoding_loop`, for all members at once."""
    requests = score.requests
    while request < len(requests.ends):
        at, end = max(at, requests.reply_starts[request]), requests.ends[request]
        if not _has_capacity(server, requests, request, at):
            break
        _observe(server, requests, request, at)
        following, longest_draft = end, requests.limits[request] - 1 - at
        for member in range(len(server.settings)):
            if at == requests.reply_starts[request]:
                server.next_step[member] = at + 1
            elif server.next_step[member] == at < end:
                draft = _draft(server, member, at - requests.starts[request])[:longest_draft]
                setting = server.settings[member]
                server.next_step[member] += 1 + (
                    verify(score, setting, request, at, draft) if len(draft) else 0
                )
            following = min(following, server.next_step[member])
        request, at = (request + 1, START) if at == end else (request, following)
    return request, at


class Suffix(TrieDrafter):
    name = "suffix"
    engine = "vLLM with Arctic Inference"
    support = (Support(engines.VLLM, since=(0, 11, 1), through=(0, 33)),)
    keys: ClassVar = {
        "depth": match_length(24, searched_values=()),
        "k": draft_length(24, searched_values=(1, 2, 3, 4, 6, 8, 12, 16, 24)),
        "factor": Number(
            1, least=0.0, most=1024.0, searched_values=(0.1, 0.25, 0.5, 1, 1.5, 2, 3, 4, 8, 16)
        ),
        "min_prob": Number(
            0.1,
            least=0.0,
            most=1.0,
            searched_values=(0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 0.9),
        ),
        "history": Number(10_000, least=0, most=10**9),
    }
    default_sweep = ("factor=0.25|1|4,min_prob=0.1|0.5", "k=3|8,factor=2")
    hooks = Hooks(_Server, _propose, observe=_observe, has_capacity=_has_capacity)

    def __init__(self, settings: Sequence[Values]) -> None:
        super().__init__(settings)
        sharing: dict[tuple[int, int], list[int]] = {}
        for setting, values in enumerate(settings):
            sharing.setdefault((values["depth"], values["history"]), []).append(setting)
        self.servers = [
            self._new_server(depth, history, members)
            for (depth, history), members in sharing.items()
        ]

    def _new_server(self, depth: int, history: int, members: list[int]) -> _Server:
        def by_member(key: str, dtype: type) -> np.ndarray:
            return np.array([self.settings[member][key] for member in members], dtype)

        return _Server(
            own=tries.new_trie(depth),
            replies=tries.new_trie(depth),
            history=history,
            reply_starts=np.zeros(min(history, _FIRST_RING_SIZE), np.int64),
            state=np.zeros(_STATE_SIZE, np.int64),
            settings=np.array(members, np.int64),
            k=by_member("k", np.int64),
            factor=by_member("factor", np.float64),
            min_probability=by_member("min_prob", np.float32),
            next_step=np.zeros(len(members), np.int64),
            path=np.empty(depth, np.int32),
            draft=np.empty(depth, np.int32),
        )

    @staticmethod
    def remembers(values: Values) -> bool:
        return bool(values["history"] > 1)  # The history includes the present reply.

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        return vllm_flag(
            "suffix",
            values["k"],
            suffix_decoding_max_tree_depth=values["depth"],
            suffix_decoding_max_spec_factor=values["factor"],
            suffix_decoding_min_token_prob=values["min_prob"],
            suffix_decoding_max_cached_requests=values["history"],
        )

    def grown(self, setting: int, state: _Server) -> Any:
        replies = state.state[_REPLIES]
        is_ring_full = replies == len(state.reply_starts)
        if is_ring_full and replies < state.history:
            state = replace(state, reply_starts=np.tile(state.reply_starts, 2))
        return super().grown(setting, state)

    @classmethod
    def loop(cls, values: Values) -> Loop:
        return _decode_together
