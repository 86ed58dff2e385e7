"""This suite times `top_logprobs` against torch on one thread, with 128,256 logits and K = 20."""

from typing import Any

import numpy as np

from benchmarks import logprobs
from benchmarks.harness import in_fresh_process, require
from tokmill.logits.logprobs import top_logprobs


def run(samples: int) -> None:
    require("torch")
    title = "top_logprobs and torch's log_softmax with topk"
    logprobs.print_speeds(title, in_fresh_process(measure, samples), "torch")


def measure(samples: int) -> dict[str, float]:
    import torch

    def with_torch(rows: Any) -> Any:
        return torch.log_softmax(rows, -1).topk(logprobs.TOP_K)

    torch.set_num_threads(1)
    logits = torch.from_numpy(logprobs.random_logits())
    # First check that tokmill takes tensors as a model gives them, and agrees with torch.
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        tensor = logits[:8].to(dtype).requires_grad_()
        expected = with_torch(tensor.detach().double()).values.numpy()
        result = top_logprobs(tensor, top_k=logprobs.TOP_K)
        np.testing.assert_allclose(result.top_logprobs, expected, rtol=1e-5)

    workloads = {"float32": logprobs.in_one_call(logits)}
    for rows in logprobs.PEER_ROWS_PER_CALL:
        workloads[f"torch, {rows} rows a call"] = logprobs.in_slices(with_torch, logits, rows)
    return logprobs.microseconds_per_row(workloads, samples)
