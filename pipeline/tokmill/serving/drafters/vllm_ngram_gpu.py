"""vLLM's n-gram drafter for the GPU: the latest of the longest matches, always filled up to k."""

import numpy as np

from tokmill.jit.arrays import I32
from tokmill.jit.kernel import kernel
from tokmill.serving.drafters.shared.drafter import Values
from tokmill.serving.drafters.shared.matches import Matches
from tokmill.serving.drafters.shared.score import Score, verify
from tokmill.serving.drafters.vllm_ngram import VllmNgram


class VllmNgramGpu(VllmNgram):
    name = "vllm-ngram-gpu"
    engine = "vLLM 0.35"
    default_sweep = ("", "min=1..2,max=5,k=1|2|3|5|8")
    method = "ngram_gpu"

    def replay_setting(self, matches: Matches, score: Score, setting: int, values: Values) -> None:
        _replay_vllm_ngram_gpu(
            matches, score, setting, values["min"], np.empty(values["k"], np.int32)
        )


@kernel
def _replay_vllm_ngram_gpu(
    matches: Matches, score: Score, setting: int, shortest: int, draft: I32
) -> None:
    requests = score.requests
    for request in range(len(requests.ends)):
        at = requests.reply_starts[request] + 1
        while at < requests.ends[request]:
            place = at + matches.shifts[request]
            source = matches.latest[place] if matches.length[place] >= shortest else at
            for slot in range(len(draft)):  # with nothing left to copy, the last token repeats
                draft[slot] = requests.tokens[min(source + slot, at - 1)]
            at = verify(score, setting, request, at, draft)
