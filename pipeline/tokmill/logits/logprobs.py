"""`top_logprobs`."""

import math
import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tokmill.base.array_types import F64, I64
from tokmill.base.threads import map_in_threads, usable_cores
from tokmill.logits import kernels, scoring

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
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be 1 or more, not {threads}")
    width = array.shape[-1]
    shape, top_k = array.shape[:-1] if width else (0,), min(top_k, width)
    is_greedy, top_shape = selected is None or not array.size, (*shape, top_k or 1)
    ids = np.empty(shape, np.int64) if is_greedy else _as_ids(selected, shape)
    by_row = ids, np.empty(shape), np.empty(shape, np.int64), np.empty(shape)
    top_ids, top = np.empty(top_shape, np.int64), np.empty(top_shape)
    results = *by_row, top_ids, top

    is_readable = array.flags.c_contiguous and array.dtype in scoring.STORAGES
    if is_readable and 0 < array.nbytes <= _SLICE_BYTES[0]:  # as a decoding loop calls it
        _score(array, scale, is_greedy, results, 0, shape)
    elif array.size:
        native, count = array.dtype.newbyteorder("="), math.prod(shape)
        dtype = native if native in scoring.STORAGES else np.dtype(np.float64)
        (least, most), share = _SLICE_BYTES, array.nbytes // (threads or usable_cores())
        slice_bytes = min(max(least, share), most) if is_readable else _COPIED_SLICE_BYTES
        step = math.ceil(slice_bytes / (width * dtype.itemsize))

        def score_slice(first: int) -> None:
            last = min(first + step, count)
            if is_readable or not shape:
                values = array.reshape(count, width)[first:last]
            else:
                values = array[np.unravel_index(np.arange(first, last), shape)]
            own = [result.reshape(count, -1)[first:last] for result in results]
            _score(np.ascontiguousarray(values, dtype), scale, is_greedy, own, first, shape)

        map_in_threads(score_slice, range(0, count, step), threads)
    return Logprobs(*by_row, *((top_ids, top) if top_k else (top_ids[..., :0], top[..., :0])))


def _score(
    values: np.ndarray,
    scale: float,
    is_greedy: bool,
    results: Sequence[Any],
    first: int,
    shape: tuple[int, ...],
) -> None:
    """The rows from `first` on, of all that have that shape."""
    width, storage = values.shape[-1], scoring.STORAGES[values.dtype]
    score: Any = kernels.score_matrix.native()
    scratch = scoring.scratch_for(width)
    status, row = score(values.view(np.uint8), storage, width, scale, is_greedy, *results, *scratch)
    if status != kernels.SCORED:
        place = ", ".join(map(str, np.unravel_index(first + row, shape or (1,))))
        fault = scoring.fault(status, width, results[0].flat[row])
        raise ValueError(f"row {place} of the logits {fault}")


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


def _as_ids(selected: Any, shape: tuple[int, ...]) -> I64:
    """A copy, in that shape."""
    ids = np.asarray(selected)
    kind = ids.dtype.kind
    if kind == "O" or (kind == "u" and (ids >= 2**63).any()):
        raise ValueError("a selected id is out of range, or is not an integer")
    if kind not in "iu":
        raise TypeError(f"selected must be integer ids, not {ids.dtype}")
    is_one = ids.size == 1 == math.prod(shape)
    if not is_one and ids.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"selected must have an id for each row: shape {shape}, not {ids.shape}")
    return ids.astype(np.int64, order="C").reshape(shape)
