"""This suite times `top_logprobs` against scipy on one thread, with 128,256 logits and K = 20."""

import timeit
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import in_fresh_process, medians, print_table, require
from tokmill.logits.logprobs import top_logprobs

ROWS = 256
VOCAB_SIZE = 128_256
TOP_K = 20
# A peer is given its best: few rows at a time keep its temporaries in the CPU's cache.
PEER_ROWS_PER_CALL = (1, 8, ROWS)
SELECTED_IDS = np.random.default_rng(1).integers(0, VOCAB_SIZE, ROWS)

Workload = Callable[[], object]  # goes through all the rows once


def run(samples: int) -> None:
    require("scipy")
    title = "top_logprobs and scipy's log_softmax with argpartition"
    print_speeds(title, in_fresh_process(measure, samples), "scipy")


def measure(samples: int) -> dict[str, float]:
    from scipy.special import log_softmax

    def with_scipy(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logprobs = log_softmax(rows, axis=1)
        ids = np.argpartition(logprobs, -TOP_K, axis=1)[:, -TOP_K:].copy()
        return ids, np.take_along_axis(logprobs, ids, 1)

    def with_tokmill(row: np.ndarray) -> object:
        return top_logprobs(row, 7, top_k=TOP_K)  # any selected id will do

    logits = random_logits()
    expected_ids, expected_logprobs = with_scipy(logits[:8])
    result = top_logprobs(logits[:8], top_k=TOP_K)
    np.testing.assert_array_equal(np.sort(result.top_ids), np.sort(expected_ids))
    np.testing.assert_allclose(np.sort(result.top_logprobs), np.sort(expected_logprobs), rtol=1e-5)

    workloads = {
        "float32": in_one_call(logits),
        "float32, ascending rows": in_one_call(np.sort(logits)),
        "float32, a call for each row": in_slices(with_tokmill, logits, rows_per_call=1),
        "float16": in_one_call(logits.astype(np.float16)),
        "bfloat16": in_one_call(_as_bfloat16_bits(logits)),
    }
    for rows in PEER_ROWS_PER_CALL:
        workloads[f"scipy, {rows} rows a call"] = in_slices(with_scipy, logits, rows)
    workloads["only reading the float32 array"] = logits.max
    return microseconds_per_row(workloads, samples)


def random_logits(rows: int = ROWS) -> np.ndarray:
    return 3 * np.random.default_rng(0).standard_normal((rows, VOCAB_SIZE), np.float32)


def _as_bfloat16_bits(values: np.ndarray) -> np.ndarray:
    """Keep the upper half of each float32. NumPy has no bfloat16, so tokmill takes it as uint16."""
    return (values.view(np.uint32) >> 16).astype(np.uint16)


def in_one_call(logits: Any) -> Workload:
    """Return the workload that gives all rows to `top_logprobs` at once."""
    return partial(top_logprobs, logits, SELECTED_IDS, top_k=TOP_K, threads=1)


def in_slices(function: Callable[[Any], object], logits: Any, rows_per_call: int) -> Workload:
    starts = range(0, ROWS, rows_per_call)
    return lambda: [function(logits[start : start + rows_per_call]) for start in starts]


def microseconds_per_row(workloads: Mapping[str, Workload], samples: int) -> dict[str, float]:
    contenders = {}
    for name, workload in workloads.items():
        workload()  # warms it up
        contenders[name] = partial(timeit.timeit, workload, number=1)
    return {name: seconds / ROWS * 1e6 for name, seconds in medians(contenders, samples).items()}


def print_speeds(title: str, microseconds: Mapping[str, float], peer: str) -> None:
    """Print each time, and its ratio to the best of those whose name starts with `peer`."""
    peer_best = min(time for name, time in microseconds.items() if name.startswith(peer))
    rows = [
        [name, f"{time:,.0f}", f"{peer_best / time:.1f}"] for name, time in microseconds.items()
    ]
    print_table(title, ["", "µs a row", f"speed, {peer}'s best = 1"], rows)
