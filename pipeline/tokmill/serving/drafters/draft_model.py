"""This drafter is a second model, known by its most probable token at each position of the reply.

Under greedy decoding that is enough: up to its first miss, the draft model has seen the true reply.
What it would say after a miss is unknown, and is rejected anyway.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from tokmill.base.array_types import I32
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import inlined
from tokmill.serving import engines
from tokmill.serving.drafters.shared.decoding import Hooks
from tokmill.serving.drafters.shared.drafter import Drafter, Values, draft_length, vllm_flag
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.engines import Engine, Support

_MODEL = "DRAFT_MODEL"  # In the printed flags, the user replaces this with the model.


class _Draft(Bundle):
    draft: I32


@inlined
def _propose(state: _Draft, requests: Requests, request: int, at: int) -> I32:
    first = requests.draft_id_starts[request] + at - requests.reply_starts[request]
    copy(
        requests.draft_ids[first : first + min(len(state.draft), requests.ends[request] - at)],
        state.draft,
    )
    return state.draft  # what lies past the reply's end is never compared


class DraftModel(Drafter):
    name = "draft-model"
    engine = "vLLM, SGLang or llama.cpp"
    support = (
        Support(engines.VLLM),
        Support(engines.SGLANG),
        Support(engines.LLAMA_CPP, since=engines.FIRST_BUILD),
    )
    keys: ClassVar = {"k": draft_length(5)}
    default_sweep = ("", "k=1|3|8|16")
    hooks = Hooks(_Draft, _propose)
    shares_work = True
    needs_draft_ids = True

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        k = values["k"]
        if engine.name == engines.VLLM:
            return vllm_flag("draft_model", k, model=_MODEL)
        if engine.name == engines.SGLANG:
            return (
                f"--speculative-algorithm STANDALONE --speculative-draft-model-path {_MODEL} "
                f"--speculative-num-steps {k} --speculative-eagle-topk 1 "
                f"--speculative-num-draft-tokens {k + 1}"
            )
        return (
            f"--spec-type draft-simple --spec-draft-model {_MODEL} "
            f"--spec-draft-n-max {k} --spec-draft-p-min 0"
        )

    def states(self, requests: Requests) -> Iterator[tuple[int, _Draft]]:
        for setting, values in enumerate(self.settings):
            yield setting, _Draft(np.zeros(values["k"], np.int32))
