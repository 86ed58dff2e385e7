"""Between arrays of logits and the kernels: what the library and the job share."""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import F64, I64
from tokmill.logits import kernels, lanes
from tokmill.logits.blocks import BLOCK
from tokmill.logits.kernels import LogitRows, Scores

# NumPy has no bfloat16, so its bits travel as uint16.
STORAGES: dict[np.dtype, int] = {
    np.dtype(np.float32): lanes.FLOAT32,
    np.dtype(np.float16): lanes.FLOAT16,
    np.dtype(np.uint16): lanes.BFLOAT16,
    np.dtype(np.float64): lanes.FLOAT64,
}

_FAULTS = {
    kernels.HAS_NAN: "has NaN",
    kernels.HAS_INFINITY: "has +inf",
    kernels.ALL_MASKED: "has nothing but -inf: every token is masked",
}


class Comparison(NamedTuple):
    kl: F64
    top1_agree: np.ndarray
    accept_prob: F64


def logit_rows(values: np.ndarray, offsets: I64, most: int | None = None) -> LogitRows:
    """`values` is flat and contiguous, of a type in STORAGES. Rows are cut to `most` logits."""
    widths = np.minimum(np.diff(offsets), most) if most else np.diff(offsets)
    return LogitRows(
        values.view(np.uint8), STORAGES[values.dtype], values.itemsize, offsets[:-1], widths
    )


def scratch_for(width: int) -> kernels.Scratch:
    blocks = -(-width // BLOCK)
    return np.empty(2 * blocks), np.empty(blocks, np.int64)


def scale_for(temperature: float) -> float:
    # Within these limits the scale, and its product with a gap that matters, fit a float32.
    if not 1e-30 <= temperature <= 1e30:
        raise ValueError(f"temperature must be above 0, from 1e-30 to 1e30, not {temperature}")
    return 1 / float(temperature)


def score(rows: LogitRows, selected: I64 | None, top_k: int, scale: float) -> Scores:
    """With nothing selected, each row's best token is. The top has that one even if K is 0."""
    widths = rows.widths
    count, widest = len(widths), int(widths.max(initial=0))
    top_offsets = np.zeros(count + 1, np.int64)
    np.minimum(widths, max(1, min(top_k, widest))).cumsum(out=top_offsets[1:])
    scores = Scores(
        status=np.zeros(count, np.uint8),
        peak=np.zeros(count),
        log_mass=np.zeros(count),
        entropy=np.zeros(count),
        selected_ids=np.full(count, -1, np.int64) if selected is None else selected,
        logprob=np.zeros(count),
        rank=np.zeros(count, np.int64),
        top_offsets=top_offsets,
        top_ids=np.zeros(top_offsets[-1], np.int64),
        top_logprobs=np.zeros(top_offsets[-1]),
    )
    kernels.score_rows(rows, scale, selected is None, scores, *scratch_for(widest))
    return scores


def fault(status: int, width: int, id_: int) -> str:
    """What is wrong with a bad row, in words that can follow its name."""
    return _FAULTS.get(status, f"has ids from 0 to {width - 1}, and the selected id is {id_}")


def compare(main: LogitRows, p: Scores, other: LogitRows, q: Scores, scale: float) -> Comparison:
    """Holds for the rows that are scored in both, and equally wide."""
    kl, overlap = np.zeros((2, len(p.status)))
    kernels.compare_rows(main, p, other, q, scale, kl, overlap)
    return Comparison(kl, best_ids(p) == best_ids(q), overlap)


def best_ids(scores: Scores) -> I64:
    """-1 for a row that is not scored."""
    best, is_scored = np.full(len(scores.status), -1), scores.status == kernels.SCORED
    best[is_scored] = scores.top_ids[scores.top_offsets[:-1][is_scored]]
    return best


def expected_tokens(accept_prob: float, draft_length: int) -> float:
    """Of one step of speculative sampling, if each draft token is accepted independently.

    A step gives a token of the main model's own, and draft token `n` if the first `n` all pass.
    """
    return sum(accept_prob**n for n in range(draft_length + 1))
