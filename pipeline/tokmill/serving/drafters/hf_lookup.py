"""Prompt lookup in transformers: the earliest of the longest matches, cut before an end token."""

from typing import ClassVar

from tokmill.jit.kernel import kernel
from tokmill.serving.drafters.shared.drafter import Number, Values, draft_length, match_length
from tokmill.serving.drafters.shared.history_drafter import HistoryDrafter
from tokmill.serving.drafters.shared.matches import Matches
from tokmill.serving.drafters.shared.score import Score, verify


class HfLookup(HistoryDrafter):
    name = "hf-lookup"
    engine = "transformers"
    keys: ClassVar = {
        "max": match_length(2),
        "k": draft_length(10),
        "eos": Number(None, 0, 2**31 - 1),
    }
    default_sweep = ("max=2|5,k=2|3|5|10",)

    @classmethod
    def engine_settings(cls, values: Values) -> str:
        return "prompt_lookup_num_tokens={k}, max_matching_ngram_size={max}".format(**values)

    def replay_setting(self, matches: Matches, score: Score, setting: int, values: Values) -> None:
        _replay_hf_lookup(matches, score, setting, values["k"], values.get("eos", -1))


@kernel
def _replay_hf_lookup(matches: Matches, score: Score, setting: int, k: int, eos: int) -> None:
    requests = score.requests
    for request in range(len(requests.ends)):
        at = requests.reply_starts[request]
        while at < requests.ends[request]:
            place = at + matches.shifts[request]
            source = stop = matches.earliest[place] if matches.length[place] else at
            while stop < min(source + k, at) and requests.tokens[stop] != eos:
                stop += 1
            at = verify(score, setting, request, at, requests.tokens[source:stop])
