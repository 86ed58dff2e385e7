"""A second model as the drafter, known by its most probable token at each place of the reply.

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
from tokmill.serving.drafters.shared.drafter import (
    Drafter,
    Values,
    draft_length,
    vllm_flag,
)
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.engines import Engine, Support

_FLAGS = {
    engines.LLAMA_CPP: "--spec-type draft-simple --spec-draft-model DRAFT_MODEL "
    "--spec-draft-n-max {k} --spec-draft-p-min 0",
    engines.SGLANG: "--speculative-algorithm STANDALONE --speculative-draft-model-path DRAFT_MODEL "
    "--speculative-num-steps {k} --speculative-eagle-topk 1 --speculative-num-draft-tokens {step}",
}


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
    shares_work = needs_draft_ids = True

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        if engine.name == engines.VLLM:
            return vllm_flag("draft_model", {**values, "model": "DRAFT_MODEL"}, model="model")
        return _FLAGS[engine.name].format(k=values["k"], step=values["k"] + 1)

    def states(self, requests: Requests) -> Iterator[tuple[int, _Draft]]:
        return enumerate(_Draft(np.zeros(values["k"], np.int32)) for values in self.settings)
