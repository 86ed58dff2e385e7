"""`top_logprobs` against torch, both on one thread, with rows of 128,256 logits and K = 20."""

from typing import Any

import numpy as np

from benchmarks import logprobs
from benchmarks.harness import in_fresh_process
from tokmill.logits.logprobs import top_logprobs


def measure(samples: int) -> dict[str, float]:
    import torch

    def with_torch(rows: Any) -> Any:
        return torch.log_softmax(rows, -1).topk(logprobs.TOP_K)

    torch.set_num_threads(1)
    logits = torch.from_numpy(logprobs.random_logits())
    for dtype in torch.float32, torch.float16, torch.bfloat16:
        rows = logits[:8].to(dtype).requires_grad_()
        expected = with_torch(rows.detach().double()).values.numpy()
        result = top_logprobs(rows, top_k=logprobs.TOP_K)
        np.testing.assert_allclose(result.top_logprobs, expected, rtol=1e-5)
    calls = {"float32": logprobs.ours(logits)}
    for count in logprobs.PEER_ROWS:
        calls[f"torch, {count} rows a call"] = logprobs.in_slices(with_torch, logits, count)
    return logprobs.microseconds_a_row(calls, samples)


def run(samples: int) -> None:
    logprobs.require("torch")
    title = "top_logprobs and torch's log_softmax with topk"
    logprobs.print_speeds(title, in_fresh_process(measure, samples), "torch")
