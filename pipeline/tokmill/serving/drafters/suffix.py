"""SuffixDecoding as vLLM serves it: the likeliest path in two tries of substring counts.

The tries do not depend on what was drafted, so settings with one depth and history share them,
and go through each reply side by side.
"""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tokmill.jit.arrays import F32, F64, I32, I64, Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import inlined, kernel
from tokmill.serving.drafters.shared.drafter import (
    Drafter,
    Number,
    Values,
    draft_length,
    match_length,
    vllm_flag,
)
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score, verify
from tokmill.serving.drafters.shared.siblings import COUNT, DEPTH, FIRST_CHILD, TOKEN
from tokmill.serving.drafters.shared.trie import (
    END,
    LONGEST_REPEAT,
    ROOT,
    TEXTS,
    Trie,
    append,
    child_of,
    count_suffix_at,
    end_text,
    fits_next_token,
    forget_all,
    forget_oldest_text,
    grown,
    new_trie,
    start_text,
    token_at,
)


@dataclasses.dataclass(frozen=True, eq=False)
class _Server(Bundle):
    own: Trie  # this request's prompt and reply
    replies: Trie
    history: int
    # By member: the settings that share these tries.
    settings: I64
    k: I64
    factor: F64
    min_probability: F32
    next_step: I64
    path: I32
    draft: I32


class Suffix(Drafter):
    name = "suffix"
    engine = "vLLM with Arctic Inference"
    keys: ClassVar = {
        "depth": match_length(24),
        "k": draft_length(24),
        "factor": Number(1, 0.0, 1024.0),
        "min_prob": Number(0.1, 0.0, 1.0),
        "history": Number(10_000, 0, 10**9),
    }
    default_sweep = ("factor=1|2|4,min_prob=0.1|0.3", "k=4|8,factor=2")

    def __init__(self, settings: Sequence[Values]) -> None:
        super().__init__(settings)
        sharing: dict[tuple[int, int], list[int]] = {}
        for setting, values in enumerate(settings):
            sharing.setdefault((values["depth"], values["history"]), []).append(setting)
        self._servers = [
            _Server(
                new_trie(depth),
                new_trie(depth),
                history,
                settings=np.array(members, np.int64),
                k=np.array([settings[member]["k"] for member in members], np.int64),
                factor=np.array([settings[member]["factor"] for member in members], np.float64),
                min_probability=np.array([settings[m]["min_prob"] for m in members], np.float32),
                next_step=np.zeros(len(members), np.int64),
                path=np.empty(depth, np.int32),
                draft=np.empty(depth, np.int32),
            )
            for (depth, history), members in sharing.items()
        ]

    @staticmethod
    def remembers(values: Values) -> bool:
        return bool(values["history"] > 1)

    @classmethod
    def engine_settings(cls, values: Values) -> str:
        return vllm_flag(
            "suffix",
            values,
            suffix_decoding_max_tree_depth="depth",
            suffix_decoding_max_spec_factor="factor",
            suffix_decoding_min_token_prob="min_prob",
            suffix_decoding_max_cached_requests="history",
        )

    def replay(self, requests: Requests, score: Score) -> None:
        for number, server in enumerate(self._servers):
            request, at = _replay_suffix(server, score, 0, -1)
            while request < len(requests.ends):
                own, replies = grown(server.own), grown(server.replies)
                server = self._servers[number] = dataclasses.replace(
                    server, own=own, replies=replies
                )
                request, at = _replay_suffix(server, score, request, at)


@inlined
def _locate(trie: Trie, pattern: I32) -> int:
    """The node that the pattern is at or inside, or 0."""
    node = ROOT
    for length in range(len(pattern)):
        start = ~trie.nodes.fields[node + FIRST_CHILD]
        if start < 0:
            node = child_of(trie, node, pattern[length])
        elif token_at(trie, start + length) != pattern[length]:
            node = 0
        if not node:
            break
    return node


@inlined
def _follow(
    trie: Trie, node: int, length: int, min_probability: np.float32, path: I32
) -> tuple[int, float]:
    """Fill `path` with the first children after a match. Give their number and their score."""
    fields = trie.nodes.fields
    count = fields[node + COUNT]
    for shorter in range(fields[node + DEPTH], length):  # these suffixes have not come this far
        count -= count_suffix_at(trie, node, shorter)
    probability, score, size = np.float32(1), np.float32(0), 0
    while size < len(path) and fields[node + FIRST_CHILD]:
        child, before = fields[node + FIRST_CHILD], count
        if child > 0:
            node, token, count = child, fields[child + TOKEN], fields[child + COUNT]
        else:
            token = token_at(trie, ~child + length + size)
            count -= count_suffix_at(trie, node, length + size)
        probability *= np.float32(count) / np.float32(before)
        if token == END or probability < min_probability:
            break
        path[size] = token
        score += probability
        size += 1
    return size, float(score)


@kernel
def _best_path(
    server: _Server, member: int, trie: Trie, context: I32, held: int, to_beat: float
) -> tuple[int, float]:
    """The size and score of the trie's draft, which is kept if it beats that score.

    The trie's growing text ends with the last `held` tokens of the context.
    """
    repeated, best_size, best_score = trie.state[LONGEST_REPEAT], 0, 0.0
    for length in range(1, len(context)):
        if length <= repeated:
            node = trie.suffixes[length]
        elif repeated == held:  # the match may go on into the prompt, which the trie lacks
            node = _locate(trie, context[len(context) - length :])
        else:  # seen nowhere else, so nothing follows it
            node = 0
        if not node:
            break
        budget = min(int(length * server.factor[member] + 1e-6), server.k[member])
        path = server.path[: min(budget, trie.depth - length)]
        size, score = _follow(trie, node, length, server.min_probability[member], path)
        if score >= best_score:
            best_size, best_score = size, score
            if score > to_beat:
                copy(path[:size], server.draft)
    return best_size, best_score


@inlined
def _take_step(server: _Server, member: int, score: Score, request: int, at: int) -> int:
    requests = score.requests
    context = requests.tokens[max(requests.starts[request], at - server.own.depth) : at]
    size, own_score = _best_path(server, member, server.own, context, len(context), 0.0)
    if server.history:
        emitted = at - requests.reply_starts[request]
        other_size, other = _best_path(server, member, server.replies, context, emitted, own_score)
        size = other_size if other > own_score else size
    return verify(score, server.settings[member], request, at, server.draft[:size])


@kernel
def _replay_suffix(server: _Server, score: Score, request: int, at: int) -> tuple[int, int]:
    """Go on from this request and position, which is -1 before its start. Give the same two for
    the place where a trie ran out of room, or for the end."""
    requests, own, replies = score.requests, server.own, server.replies
    while request < len(requests.ends) and fits_next_token(own) and fits_next_token(replies):
        reply_start = requests.reply_starts[request]
        if at < 0:
            forget_all(own)
            start_text(own)
            if server.history:
                if replies.state[TEXTS] == server.history:
                    forget_oldest_text(replies)
                start_text(replies)
            for member in range(len(server.settings)):
                server.next_step[member] = reply_start + 1
            at = requests.starts[request]
        elif at == requests.ends[request]:
            end_text(replies)
            request, at = request + 1, -1
        else:
            if at >= reply_start:
                for member in range(len(server.settings)):
                    if server.next_step[member] == at:
                        server.next_step[member] = _take_step(server, member, score, request, at)
                if server.history:
                    append(replies, requests.tokens[at])
            append(own, requests.tokens[at])
            at += 1
    return request, at
