"""`top_logprobs`."""

import math
import operator
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tokmill.base.threads import map_in_threads, usable_cores
from tokmill.jit.arrays import F64, I64
from tokmill.logits import scoring
from tokmill.logits.kernels import Scores

_SLICE_BYTES = 4 << 20, 64 << 20  # from what is worth a thread to what Ctrl-C can wait for
_COPIED_SLICE_BYTES = 1 << 19  # of logits that the kernels cannot read where they lie


@dataclass(frozen=True, eq=False)
class Logprobs:
    """Arrays shaped as the logits are without their last axis. The top two have K in its place."""

    selected_ids: I64
    selected: F64
    rank: I64
    entropy: F64
    top_ids: I64
    top_logprobs: F64


def top_logprobs(
    logits: ArrayLike,
    selected: ArrayLike | None = None,
    *,
    top_k: int = 0,
    temperature: float = 1.0,
    threads: int | None = None,
) -> Logprobs:
    """For each row: the selected token's logprob and rank, the entropy, and the top K, in nats.

    The last axis of `logits` is the vocabulary. A uint16 array is taken as the bits of bfloat16.
    `selected` has an id for each row; by default it is the most probable one. Ties go to the
    lowest id, and -inf masks a token. A row with NaN, +inf or nothing but -inf, or an id out of
    range, is a ValueError.

    >>> top_logprobs([1.0, 3.0, 3.0], 0, top_k=2).top_ids.tolist()
    [1, 2]
    """
    array, scale = _as_array(logits), scoring.scale_for(temperature)
    if (top_k := operator.index(top_k)) < 0:
        raise ValueError(f"top_k must be 0 or more, not {top_k}")
    shape, width = array.shape[:-1] if array.shape[-1] else (0,), array.shape[-1]
    count, top_k = math.prod(shape), min(top_k, width)
    ids = None if selected is None or not count else _as_ids(selected, shape)

    native = array.dtype.newbyteorder("=")
    dtype = native if native in scoring.STORAGES else np.dtype(np.float64)
    is_readable = array.flags.c_contiguous and array.dtype == dtype
    (least, most), share = _SLICE_BYTES, array.nbytes // (threads or usable_cores())
    slice_bytes = min(max(least, share), most) if is_readable else _COPIED_SLICE_BYTES
    step = max(1, math.ceil(slice_bytes / max(1, width * dtype.itemsize)))

    def score_slice(first: int) -> Scores:
        last = min(first + step, count)
        if is_readable or not shape:
            values = array.reshape(count, width)[first:last]
        else:
            values = array[np.unravel_index(np.arange(first, last), shape)]
        offsets = np.arange(last - first + 1, dtype=np.int64) * width
        rows = scoring.logit_rows(np.ascontiguousarray(values, dtype).ravel(), offsets)
        scores = scoring.score(rows, None if ids is None else ids[first:last], top_k, scale)
        for row, fault in scoring.faults(rows, scores).items():
            place = ", ".join(map(str, np.unravel_index(first + row, shape or (1,))))
            raise ValueError(f"row {place} of the logits {fault}")
        return scores

    parts = map_in_threads(score_slice, range(0, count, step), threads)

    def joined(name: str, kind: type, *inner: int) -> Any:
        arrays = [getattr(part, name) for part in parts] or [np.zeros(0, kind)]
        return (np.concatenate(arrays) if len(arrays) > 1 else arrays[0]).reshape(shape + inner)

    return Logprobs(
        selected_ids=joined("selected_ids", np.int64),
        selected=joined("logprob", np.float64),
        rank=joined("rank", np.int64),
        entropy=joined("entropy", np.float64),
        top_ids=joined("top_ids", np.int64, max(1, top_k))[..., :top_k],
        top_logprobs=joined("top_logprobs", np.float64, max(1, top_k))[..., :top_k],
    )


def _as_array(logits: Any) -> np.ndarray:
    if (torch := sys.modules.get("torch")) and isinstance(logits, torch.Tensor):
        logits = logits.detach()
        logits = logits.view(torch.uint16) if logits.dtype == torch.bfloat16 else logits
    array = np.asarray(logits)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # that of ml_dtypes and JAX
        array = array.view(np.uint16)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"logits must be real numbers, not {array.dtype}")
    if not array.ndim:
        raise ValueError("logits must be a row or a matrix, not one number")
    return array


def _as_ids(selected: ArrayLike, shape: tuple[int, ...]) -> I64:
    ids = np.asarray(selected)
    if ids.dtype.kind == "O" or (ids.dtype == np.uint64 and (ids >= 2**63).any()):
        raise ValueError("a selected id is out of range, or is not an integer")
    if ids.dtype.kind not in "iu":
        raise TypeError(f"selected must be integer ids, not {ids.dtype}")
    if ids.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"selected must have an id for each row: shape {shape}, not {ids.shape}")
    return ids.astype(np.int64).ravel()
