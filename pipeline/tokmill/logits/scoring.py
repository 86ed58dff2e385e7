"""This module allocates what the kernels fill, and calls them. The library and the job share it."""

import math
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import F64, I64
from tokmill.logits import kernels, stored_rows
from tokmill.logits.blocks import BLOCK
from tokmill.logits.kernels import LogitRows, Scores

# NumPy has no bfloat16, so its bits travel as uint16.
STORAGES: dict[np.dtype, int] = {
    np.dtype(np.float32): stored_rows.FLOAT32,
    np.dtype(np.float16): stored_rows.FLOAT16,
    np.dtype(np.uint16): stored_rows.BFLOAT16,
    np.dtype(np.float64): stored_rows.FLOAT64,
}

_FAULT_BY_STATUS = {
    kernels.HAS_NAN: "has NaN",
    kernels.HAS_INFINITY: "has +inf",
    kernels.ALL_MASKED: "has nothing but -inf: every token is masked",
}


class ModelComparison(NamedTuple):
    """Each array has a value for each row, which compares the main model with the other."""

    kl: F64
    top1_agree: np.ndarray
    accept_prob: F64


def logit_rows(values: np.ndarray, offsets: I64, most: int | None = None) -> LogitRows:
    """Wrap a flat, contiguous array of a type in STORAGES. Cut each row to `most` logits."""
    widths = np.diff(offsets)
    if most:
        widths = np.minimum(widths, most)
    return LogitRows(
        data=values.view(np.uint8),
        storage=STORAGES[values.dtype],
        item_size=values.itemsize,
        starts=offsets[:-1],
        widths=widths,
    )


def scratch_for(width: int) -> kernels.Scratch:
    """Return the working arrays that the kernels need for rows of up to this width."""
    blocks = math.ceil(width / BLOCK)
    return np.empty(2 * blocks), np.empty(blocks, np.int64)


def scale_for(temperature: float) -> float:
    """Return what logits are multiplied by, or raise ValueError for a temperature out of range."""
    # Within these limits the scale fits a float32. So does its product with any gap between two
    # logits that is small enough to matter.
    if not 1e-30 <= temperature <= 1e30:
        raise ValueError(f"temperature must be above 0, from 1e-30 to 1e30, not {temperature}")
    return 1 / float(temperature)


def score(rows: LogitRows, selected: I64 | None, top_k: int, scale: float) -> Scores:
    """Score each row's selected token, or its best one if `selected` is None.

    A row's top list has its best token even if `top_k` is 0.
    """
    row_count = len(rows.widths)
    widest = int(rows.widths.max(initial=0))
    longest_top = max(1, min(top_k, widest))
    top_offsets = np.zeros(row_count + 1, np.int64)
    np.minimum(rows.widths, longest_top).cumsum(out=top_offsets[1:])
    scores = Scores(
        status=np.zeros(row_count, np.uint8),
        peak=np.zeros(row_count),
        log_mass=np.zeros(row_count),
        entropy=np.zeros(row_count),
        selected_ids=np.full(row_count, -1, np.int64) if selected is None else selected,
        logprob=np.zeros(row_count),
        rank=np.zeros(row_count, np.int64),
        top_offsets=top_offsets,
        top_ids=np.zeros(top_offsets[-1], np.int64),
        top_logprobs=np.zeros(top_offsets[-1]),
    )
    is_greedy = selected is None
    kernels.score_rows(rows, scale, is_greedy, scores, *scratch_for(widest))
    return scores


def fault(status: int, width: int, id_: int) -> str:
    """Say what is wrong with a bad row, in words that can follow the row's name."""
    if status in _FAULT_BY_STATUS:
        return _FAULT_BY_STATUS[status]
    return f"has ids from 0 to {width - 1}, and the selected id is {id_}"


def compare(
    main: LogitRows, main_scores: Scores, other: LogitRows, other_scores: Scores, scale: float
) -> ModelComparison:
    """Compare two models. A result holds only where both rows are scored, and are equally wide."""
    kl = np.zeros(len(main_scores.status))
    overlap = np.zeros(len(main_scores.status))
    kernels.compare_rows(main, main_scores, other, other_scores, scale, kl, overlap)
    top1_agree = best_ids(main_scores) == best_ids(other_scores)
    return ModelComparison(kl, top1_agree, accept_prob=overlap)


def best_ids(scores: Scores) -> I64:
    """Return the id of each row's best token, or -1 for a row that is not scored."""
    is_scored = scores.status == kernels.SCORED
    top_starts = scores.top_offsets[:-1]
    best = np.full(len(scores.status), -1)
    best[is_scored] = scores.top_ids[top_starts[is_scored]]
    return best


def expected_tokens(accept_prob: float, draft_length: int) -> float:
    """Return the mean tokens in a step of speculative sampling, if acceptances are independent.

    A step gives one token from the main model, and draft token `n` if the first `n` are accepted.
    """
    return sum(accept_prob**n for n in range(draft_length + 1))
