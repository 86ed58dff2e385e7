"""vLLM's n-gram drafter for the CPU drafts what follows the earliest of the longest matches."""

from typing import ClassVar

import numpy as np

from tokmill.base.array_types import I32
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import inlined
from tokmill.serving import engines
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.drafter import (
    Values,
    check_order,
    draft_length,
    match_length,
    vllm_flag,
)
from tokmill.serving.drafters.shared.history_drafter import HistoryDrafter
from tokmill.serving.drafters.shared.matches import MatchSearch
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.engines import Engine, Support


class Ngram(Bundle):
    matches: MatchSearch
    shortest: int
    draft: I32  # room for k tokens


@inlined
def _propose(state: Ngram, requests: Requests, request: int, at: int) -> I32:
    place = at + state.matches.shifts[request]
    source = state.matches.earliest[place] if state.matches.length[place] >= state.shortest else at
    return requests.tokens[source : min(source + len(state.draft), at)]


class VllmNgram(HistoryDrafter):
    name = "vllm-ngram"
    engine = "vLLM up to 0.33"
    support = (Support(engines.VLLM, through=(0, 33)),)
    keys: ClassVar = {"min": match_length(5), "max": match_length(5), "k": draft_length(5)}
    default_sweep: ClassVar[tuple[str, ...]] = ("", "min=1|3|8,max=12,k=1|3|8|16|32")
    hooks = Hooks(Ngram, _propose)
    shares_work = True
    method = "ngram"

    @classmethod
    def completed(cls, given: Values) -> Values:
        # If only one of `min` and `max` is given, vLLM gives the other the same value.
        if "min" in given:
            given = {"max": given["min"], **given}
        elif "max" in given:
            given = {"min": given["max"], **given}
        values = super().completed(given)
        check_order(values)
        return values

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        return vllm_flag(
            cls.method,
            values["k"],
            prompt_lookup_min=values["min"],
            prompt_lookup_max=values["max"],
        )

    def state(self, matches: MatchSearch, setting: int, values: Values) -> Ngram:
        return Ngram(matches, shortest=values["min"], draft=np.empty(values["k"], np.int32))
