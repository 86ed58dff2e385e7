"""This is vLLM's own suffix drafter, from version 0.35 on.

It copies from the request's history, or lets the matches in earlier replies vote on each token.

Each finished reply is stored as a *document* in a ring, the *corpus*. Two hash tables lead to the
positions in it, one by the 4 tokens before each and one by the 2. An *entry* of those tables is
`(document + 1) << 32 | position`.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import (
    copy,
    count_bits,
    shift_down,
    trailing_zeros,
    without_lowest_bit,
    wrapping_multiply,
)
from tokmill.jit.kernel import inlined, kernel
from tokmill.serving import engines
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.drafter import (
    Number,
    Values,
    draft_length,
    match_length,
    vllm_flag,
)
from tokmill.serving.drafters.shared.history_drafter import HistoryDrafter
from tokmill.serving.drafters.shared.matches import MatchSearch
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.vllm.ngram import Ngram
from tokmill.serving.drafters.vllm.ngram_gpu import propose_filled
from tokmill.serving.engines import Engine, Support

_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64
_SEPARATOR = -1  # This follows each document in the ring.
_TABLES = 2
_FEWEST_BUCKETS = 16
_BUCKET_SLOTS = 8
_PROMPT_TOKENS = 3  # So many of the prompt's last tokens are stored ahead of each reply.
_POSITION = 0xFFFFFFFF  # These bits of an entry hold its position.
_USUAL_K = 8

# These are the indices of `_Corpus.state`.
_HEAD = 0  # where the next document goes in the ring
_DOCUMENTS = 1  # how many have been stored


class _Corpus(Bundle):
    ring: I32
    entries: I64  # by table, bucket and slot
    state: I64
    depth: int
    voters: I64  # the entries that match the history at this step
    lengths: I64  # by voter: how many tokens match
    path: I32  # the tokens that won the last vote


class _Suffixes(Bundle):
    own: Ngram
    corpus: _Corpus


@inlined
def _bucket(corpus: _Corpus, text: I32, at: int, key_length: int) -> int:
    """The first slot for the tokens before `at`."""
    hashed, buckets = 0, len(corpus.entries) // (2 * _BUCKET_SLOTS)
    for back in range(1, key_length + 1):
        hashed = wrapping_multiply(hashed ^ text[at - back], _MULTIPLIER)
    bucket = (hashed ^ shift_down(hashed, 29)) & (buckets - 1)
    return (bucket + (buckets if key_length == 2 else 0)) * _BUCKET_SLOTS


@inlined
def _observe(state: _Suffixes, requests: Requests, request: int, at: int) -> None:
    corpus, ring = state.corpus, state.corpus.ring
    if at < requests.ends[request] or not len(ring):
        return
    first = max(requests.reply_starts[request] - _PROMPT_TOKENS, requests.starts[request])
    text = requests.tokens[max(first, at - len(ring) + 1) : at]
    head = corpus.state[_HEAD] if corpus.state[_HEAD] + len(text) < len(ring) else 0
    copy(text, ring[head:])
    ring[head + len(text)] = _SEPARATOR
    document = corpus.state[_DOCUMENTS]
    for key_length in range(2, 5, 2):
        for place in range(key_length, len(text)):
            slot = _bucket(corpus, text, place, key_length) + document % _BUCKET_SLOTS
            corpus.entries[slot] = (document + 1) << 32 | head + place
    corpus.state[_HEAD], corpus.state[_DOCUMENTS] = head + len(text) + 1, document + 1


@inlined
def _find_voters(corpus: _Corpus, history: I32) -> int:
    ring, count = corpus.ring, 0
    for key_length in range(4 if len(history) >= 4 else 2, 0, -2):
        first = _bucket(corpus, history, len(history), key_length)
        for slot in range(first, first + _BUCKET_SLOTS):
            place, length = corpus.entries[slot] & _POSITION, 0
            most = min(corpus.depth, place, len(history))
            while length < most and ring[place - 1 - length] == history[len(history) - 1 - length]:
                length += 1
            if length >= key_length and ring[place] != _SEPARATOR:
                is_new = True
                for other in range(count):
                    is_new &= corpus.voters[other] & _POSITION != place
                corpus.voters[count], corpus.lengths[count] = corpus.entries[slot], length
                count += is_new
    return count


@inlined
def _next_token(corpus: _Corpus, voter: int, step: int) -> int:
    return int(corpus.ring[min((corpus.voters[voter] & _POSITION) + step, len(corpus.ring) - 1)])


@kernel
def _vote(corpus: _Corpus, alive: int, filler: int) -> int:
    """Fill the path with the choices of the voters in that mask. Give their winning votes."""
    votes = 0
    for step in range(len(corpus.path)):
        left, alive, most, corpus.path[step] = alive, 0, 0, filler
        while left:  # one party of voters with the same token after another
            token, party, newest, rest = _next_token(corpus, trailing_zeros(left), step), 0, 0, left
            while rest:
                voter, rest = trailing_zeros(rest), without_lowest_bit(rest)
                if _next_token(corpus, voter, step) == token:
                    party, newest = party | 1 << voter, max(newest, corpus.voters[voter])
            left ^= party
            rank = count_bits(party) << 58 | newest >> 32 << 26 | newest & _POSITION
            if token != _SEPARATOR and rank > most:
                alive, most, corpus.path[step] = party, rank, token
        votes += count_bits(alive)
    return votes


@inlined
def _propose(state: _Suffixes, requests: Requests, request: int, at: int) -> I32:
    corpus, history = state.corpus, requests.tokens[requests.starts[request] : at]
    draft = propose_filled(state.own, requests, request, at)
    own_length = state.own.matches.length[at + state.own.matches.shifts[request]]
    if not len(corpus.ring) or own_length == corpus.depth or len(history) < 2:
        return draft
    count, longest = _find_voters(corpus, history), 0
    for voter in range(count):
        longest = max(longest, corpus.lengths[voter])
    best_votes, best_voters, length = 0, 1, longest if longest > own_length else 0
    while length:  # from the longest down, so that ties go to the longer
        alive = shorter = 0
        for voter in range(count):
            if corpus.lengths[voter] >= length:
                alive |= 1 << voter
            else:
                shorter = max(shorter, corpus.lengths[voter])
        votes = _vote(corpus, alive, history[len(history) - 1])
        if votes * best_voters > best_votes * count_bits(alive):
            if length <= own_length:  # the winner will be too short
                return propose_filled(state.own, requests, request, at)
            best_votes, best_voters = votes, count_bits(alive)
            copy(corpus.path, draft)
        length = shorter
    return draft


class VllmSuffix(HistoryDrafter):
    name = "vllm-suffix"
    engine = "vLLM 0.35"
    support = (Support(engines.VLLM, since=(0, 35)),)
    keys: ClassVar = {
        "depth": match_length(24, searched_values=()),
        "k": draft_length(_USUAL_K),
        "corpus": Number(1 << 20, least=0, most=1 << 26),
    }
    default_sweep = ("", "k=1|3|16")
    hooks = Hooks(_Suffixes, _propose, observe=_observe)
    longest_match_key = "depth"

    def __init__(self, settings: Sequence[Values]) -> None:
        super().__init__(settings)
        self._corpora = [_new_corpus(**values) for values in settings]

    @classmethod
    def completed(cls, given: Values) -> Values:
        if "k" not in given and "depth" in given:
            given = {**given, "k": min(_USUAL_K, given["depth"])}
        return super().completed(given)

    @staticmethod
    def remembers(values: Values) -> bool:
        return bool(values["corpus"])

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        return vllm_flag(
            "suffix",
            values["k"],
            suffix_decoding_max_tree_depth=values["depth"],
            suffix_decoding_corpus_tokens=values["corpus"],
        )

    def state(self, matches: MatchSearch, setting: int, values: Values) -> _Suffixes:
        own = Ngram(matches, shortest=1, draft=np.empty(values["k"], np.int32))
        return _Suffixes(own, self._corpora[setting])


def _new_corpus(depth: int, k: int, corpus: int) -> _Corpus:
    # A table has a bucket for every four tokens, rounded up to a power of two.
    least_buckets = max(_FEWEST_BUCKETS, corpus // 4)
    buckets = 1 << (least_buckets - 1).bit_length()
    most_voters = _TABLES * _BUCKET_SLOTS
    return _Corpus(
        ring=np.full(corpus, _SEPARATOR, np.int32),
        entries=np.zeros(_TABLES * buckets * _BUCKET_SLOTS, np.int64),
        state=np.zeros(2, np.int64),
        depth=depth,
        voters=np.zeros(most_voters, np.int64),
        lengths=np.zeros(most_voters, np.int64),
        path=np.empty(k, np.int32),
    )
