"""vLLM's n-gram drafter for the CPU: what follows the earliest of the longest matches."""

from typing import ClassVar

from tokmill.jit.kernel import kernel
from tokmill.serving.drafters.shared.drafter import (
    Values,
    check_order,
    draft_length,
    match_length,
    vllm_flag,
)
from tokmill.serving.drafters.shared.history_drafter import HistoryDrafter
from tokmill.serving.drafters.shared.matches import Matches
from tokmill.serving.drafters.shared.score import Score, verify


class VllmNgram(HistoryDrafter):
    name = "vllm-ngram"
    engine = "vLLM up to 0.33"
    keys: ClassVar = {"min": match_length(5), "max": match_length(5), "k": draft_length(5)}
    default_sweep: ClassVar[tuple[str, ...]] = ("", "min=1..3,max=5,k=2|3|5|8|12")
    method = "ngram"

    @classmethod
    def completed(cls, given: Values) -> Values:
        alone = given.get("min", given.get("max"))  # either copies the other
        return check_order(
            super().completed({"min": alone, "max": alone, **given} if alone else given)
        )

    @classmethod
    def engine_settings(cls, values: Values) -> str:
        return vllm_flag(cls.method, values, prompt_lookup_min="min", prompt_lookup_max="max")

    def replay_setting(self, matches: Matches, score: Score, setting: int, values: Values) -> None:
        _replay_vllm_ngram(matches, score, setting, values["min"], values["k"])


@kernel
def _replay_vllm_ngram(matches: Matches, score: Score, setting: int, shortest: int, k: int) -> None:
    requests = score.requests
    for request in range(len(requests.ends)):
        at, end = requests.reply_starts[request] + 1, requests.ends[request]
        shift = matches.shifts[request]
        while at < end:
            if matches.length[at + shift] < shortest:
                at += 1
                continue
            source = matches.earliest[at + shift]
            at = verify(score, setting, request, at, requests.tokens[source : min(source + k, at)])
