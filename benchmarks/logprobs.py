"""`top_logprobs` on one thread against scipy, with rows of 128,256 logits and K = 20."""

import functools
import importlib.util
import timeit
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from benchmarks.harness import Unavailable, in_fresh_process, medians, print_table
from tokmill.logits.logprobs import top_logprobs

ROWS, WIDTH, TOP_K = 256, 128_256, 20
# A peer is given its best: few rows at a time keep its temporaries in the CPU's cache.
PEER_ROWS = 1, 8, ROWS
SELECTED = np.random.default_rng(1).integers(0, WIDTH, ROWS)


def require(*packages: str) -> None:
    if missing := [name for name in packages if not importlib.util.find_spec(name)]:
        raise Unavailable(f"{' and '.join(missing)} must be installed")


def random_logits(rows: int = ROWS) -> np.ndarray:
    return 3 * np.random.default_rng(0).standard_normal((rows, WIDTH), np.float32)


def ours(logits: Any) -> Callable[[], object]:
    return functools.partial(top_logprobs, logits, SELECTED, top_k=TOP_K, threads=1)


def in_slices(call: Callable[[Any], object], logits: Any, rows: int) -> Callable[[], object]:
    return lambda: [call(logits[first : first + rows]) for first in range(0, ROWS, rows)]


def microseconds_a_row(calls: Mapping[str, Callable[[], object]], samples: int) -> dict[str, float]:
    for call in calls.values():
        call()
    timers = {
        name: functools.partial(timeit.timeit, call, number=1) for name, call in calls.items()
    }
    return {name: seconds / ROWS * 1e6 for name, seconds in medians(timers, samples).items()}


def print_speeds(title: str, times: Mapping[str, float], peer: str) -> None:
    best = min(time for name, time in times.items() if name.startswith(peer))
    rows = [[name, f"{time:,.0f}", f"{best / time:.1f}"] for name, time in times.items()]
    print_table(title, ["", "µs a row", f"speed, {peer}'s best = 1"], rows)


def measure(samples: int) -> dict[str, float]:
    from scipy.special import log_softmax

    def with_scipy(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logprobs = log_softmax(rows, axis=1)
        ids = np.argpartition(logprobs, -TOP_K, axis=1)[:, -TOP_K:].copy()
        return ids, np.take_along_axis(logprobs, ids, 1)

    logits = random_logits()
    ids, logprobs = with_scipy(logits[:8])
    result = top_logprobs(logits[:8], top_k=TOP_K)
    np.testing.assert_array_equal(np.sort(result.top_ids), np.sort(ids))
    np.testing.assert_allclose(np.sort(result.top_logprobs), np.sort(logprobs), rtol=1e-5)
    calls: dict[str, Callable[[], object]] = {
        "float32": ours(logits),
        "float32, ascending rows": ours(np.sort(logits)),
        "float32, a call for each row": in_slices(
            lambda row: top_logprobs(row, 7, top_k=TOP_K), logits, 1
        ),
        "float16": ours(logits.astype(np.float16)),
        "bfloat16": ours((logits.view(np.uint32) >> 16).astype(np.uint16)),
        **{f"scipy, {n} rows a call": in_slices(with_scipy, logits, n) for n in PEER_ROWS},
        "only reading the float32 array": logits.max,
    }
    return microseconds_a_row(calls, samples)


def run(samples: int) -> None:
    require("scipy")
    title = "top_logprobs and scipy's log_softmax with argpartition"
    print_speeds(title, in_fresh_process(measure, samples), "scipy")
