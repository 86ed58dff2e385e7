"""llama.cpp's ngram-simple drafts what follows the latest match of exactly n tokens."""

from typing import ClassVar

from tokmill.base.array_types import I32
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import inlined
from tokmill.serving import engines
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.drafter import Values, draft_length, match_length
from tokmill.serving.drafters.shared.history_drafter import HistoryDrafter
from tokmill.serving.drafters.shared.matches import MatchSearch
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.engines import Engine, Support


class _Simple(Bundle):
    matches: MatchSearch
    n: int  # the length of a match, and of the shortest draft
    m: int  # the length of the longest draft


@inlined
def _propose(state: _Simple, requests: Requests, request: int, at: int) -> I32:
    matches, n, start = state.matches, state.n, requests.starts[request]
    place = at + matches.shifts[request]
    if matches.length[place] < n or at < start + n + state.m + 3:
        return requests.tokens[:0]
    # The search leaves out the match that ends one token back, so that one's own latest match
    # takes its place.
    place -= matches.latest[place] == at - 1
    source = matches.latest[place] if matches.length[place] == n else at
    stop = min(source + state.m, at - 1)
    return requests.tokens[source : stop if source - n > start and stop - source >= n else source]


class LlamacppSimple(HistoryDrafter):
    name = "llamacpp-simple"
    engine = "llama.cpp"
    support = (Support(engines.LLAMA_CPP, since=engines.FIRST_BUILD),)
    keys: ClassVar = {"n": match_length(12), "m": draft_length(48)}
    default_sweep = ("", "n=1,m=1|3", "n=2|4|8,m=4|8|16|32", "n=16,m=16|32")
    hooks = Hooks(_Simple, _propose)
    shares_work = True
    longest_match_key = "n"
    shortest_match_key = "n"

    @staticmethod
    def longest_draft(values: Values) -> int:
        return int(values["m"])

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        return (
            "--spec-type ngram-simple --spec-ngram-simple-size-n {n} --spec-ngram-simple-size-m {m}"
        ).format(**values)

    def state(self, matches: MatchSearch, setting: int, values: Values) -> _Simple:
        return _Simple(matches, values["n"], values["m"])
