"""This is the prompt lookup of transformers.

It drafts what follows the earliest of the longest matches, and stops before an end token.
"""

from typing import ClassVar

from tokmill.base.array_types import I32
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import inlined
from tokmill.serving import engines
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.drafter import Number, Values, draft_length, match_length
from tokmill.serving.drafters.shared.history_drafter import HistoryDrafter
from tokmill.serving.drafters.shared.matches import MatchSearch
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.engines import Engine, Support

_NO_EOS = -1


class _Lookup(Bundle):
    matches: MatchSearch
    k: int
    eos: int


@inlined
def _propose(state: _Lookup, requests: Requests, request: int, at: int) -> I32:
    place = at + state.matches.shifts[request]
    source = stop = state.matches.earliest[place] if state.matches.length[place] else at
    if state.eos < 0:
        stop = min(source + state.k, at)
    while stop < min(source + state.k, at) and requests.tokens[stop] != state.eos:
        stop += 1
    return requests.tokens[source:stop]


class HfLookup(HistoryDrafter):
    name = "hf-lookup"
    engine = "transformers"
    support = (Support(engines.TRANSFORMERS),)
    keys: ClassVar = {
        "max": match_length(2),
        "k": draft_length(10),
        "eos": Number(default=None, least=0, most=2**31 - 1),
    }
    default_sweep = ("", "max=2|8,k=1|3|8|16|32")
    hooks = Hooks(_Lookup, _propose, drafts_first_token=True)
    shares_work = True
    needs_latest_match = False

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        return "prompt_lookup_num_tokens={k}, max_matching_ngram_size={max}".format(**values)

    def state(self, matches: MatchSearch, setting: int, values: Values) -> _Lookup:
        return _Lookup(matches, k=values["k"], eos=values.get("eos", _NO_EOS))
