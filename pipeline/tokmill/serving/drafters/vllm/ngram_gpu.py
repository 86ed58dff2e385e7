"""vLLM's n-gram drafter for the GPU drafts what follows the latest of the longest matches.

Its draft is always filled up to k tokens.
"""

from tokmill.base.array_types import I32
from tokmill.jit.kernel import inlined
from tokmill.serving import engines
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.vllm.ngram import Ngram, VllmNgram
from tokmill.serving.engines import Support


@inlined
def propose_filled(state: Ngram, requests: Requests, request: int, at: int) -> I32:
    place = at + state.matches.shifts[request]
    source = state.matches.latest[place] if state.matches.length[place] >= state.shortest else at
    for slot in range(len(state.draft)):  # with nothing left to copy, the last token repeats
        state.draft[slot] = requests.tokens[min(source + slot, at - 1)]
    return state.draft


class VllmNgramGpu(VllmNgram):
    name = "vllm-ngram-gpu"
    engine = "vLLM 0.35"
    support = (Support(engines.VLLM, since=(0, 34)),)
    default_sweep = ("", "min=1,max=3|12,k=1|3|8|16|32")
    hooks = Hooks(Ngram, propose_filled)
    method = "ngram_gpu"
