"""`top_logprobs` checks its arguments, and shares the rows among threads for the kernel."""

import math
import operator
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tokmill.base.array_types import F64, I64
from tokmill.base.threads import map_in_threads, usable_cores
from tokmill.logits import kernels, scoring

_LEAST_SLICE_BYTES = 4 << 20  # less is not worth a thread
_MOST_SLICE_BYTES = 64 << 20  # Ctrl-C has to wait for a slice
_COPIED_SLICE_BYTES = 1 << 19  # for logits that the kernel cannot read where they lie


@dataclass(frozen=True, eq=False)
class Logprobs:
    """Each array has the shape of the logits without their last axis.

    `top_ids` and `top_logprobs` have a last axis of K in its place.
    """

    selected_ids: I64
    selected: F64
    rank: I64
    entropy: F64
    top_ids: I64
    top_logprobs: F64


class _KernelOutputs(NamedTuple):
    """`score_matrix` fills these arrays, and takes them in this order."""

    selected_ids: I64  # an input, unless the best tokens are wanted
    selected: F64
    rank: I64
    entropy: F64
    top_ids: I64  # at least one for each row
    top_logprobs: F64


def top_logprobs(
    logits: ArrayLike,
    selected: ArrayLike | None = None,
    *,
    top_k: int = 0,
    temperature: float = 1.0,
    threads: int | None = None,
) -> Logprobs:
    """Return each row's entropy and top K, and its selected token's logprob and rank, in nats.

    The last axis of `logits` is the vocabulary. A uint16 array is taken as the bits of bfloat16.
    `selected` has an id for each row; by default it is the most probable one. Ties go to the
    lowest id, and -inf masks a token. A row with NaN, +inf or nothing but -inf, or an id out of
    range, is a ValueError.

    >>> top_logprobs([1.0, 3.0, 3.0], 0, top_k=2).top_ids.tolist()
    [1, 2]
    """
    array = _as_array(logits)
    scale = scoring.scale_for(temperature)
    top_k = operator.index(top_k)
    if top_k < 0:
        raise ValueError(f"top_k must be 0 or more, not {top_k}")
    if threads is not None and threads < 1:
        raise ValueError(f"threads must be 1 or more, not {threads}")

    width = array.shape[-1]
    rows_shape = array.shape[:-1] if width > 0 else (0,)
    top_k = min(top_k, width)
    top_shape = (*rows_shape, top_k or 1)  # the kernel always finds the best token
    is_greedy = selected is None or array.size == 0
    selected_ids = np.empty(rows_shape, np.int64) if is_greedy else _as_ids(selected, rows_shape)
    logprob = np.empty(rows_shape)
    rank = np.empty(rows_shape, np.int64)
    entropy = np.empty(rows_shape)
    top_ids = np.empty(top_shape, np.int64)
    top = np.empty(top_shape)
    outputs = _KernelOutputs(selected_ids, logprob, rank, entropy, top_ids, top)

    is_readable = array.flags.c_contiguous and array.dtype in scoring.STORAGES
    if is_readable and 0 < array.nbytes <= _LEAST_SLICE_BYTES:  # as a decoding loop calls it
        _score(array, scale, is_greedy, outputs, 0, rows_shape)
    elif array.size > 0:
        _score_in_slices(array, is_readable, scale, is_greedy, outputs, threads)

    if top_k == 0:
        top_ids = top_ids[..., :0]
        top = top[..., :0]
    return Logprobs(selected_ids, logprob, rank, entropy, top_ids, top)


def _score_in_slices(
    array: np.ndarray,
    is_readable: bool,
    scale: float,
    is_greedy: bool,
    outputs: _KernelOutputs,
    threads: int | None,
) -> None:
    """Score slices of rows in threads. If the kernel cannot read the array, copy each slice."""
    rows_shape = array.shape[:-1]
    width = array.shape[-1]
    row_count = math.prod(rows_shape)
    dtype = array.dtype.newbyteorder("=")
    if dtype not in scoring.STORAGES:
        dtype = np.dtype(np.float64)
    if is_readable:
        bytes_per_thread = array.nbytes // (threads or usable_cores())
        slice_bytes = min(max(_LEAST_SLICE_BYTES, bytes_per_thread), _MOST_SLICE_BYTES)
    else:
        slice_bytes = _COPIED_SLICE_BYTES
    slice_rows = math.ceil(slice_bytes / (width * dtype.itemsize))

    def score_slice(start: int) -> None:
        stop = min(start + slice_rows, row_count)
        if is_readable or array.ndim == 1:
            values = array.reshape(row_count, width)[start:stop]
        else:  # `reshape` might copy the whole array
            values = array[np.unravel_index(np.arange(start, stop), rows_shape)]
        values = np.ascontiguousarray(values, dtype)
        slices = [output.reshape(row_count, -1)[start:stop] for output in outputs]
        _score(values, scale, is_greedy, _KernelOutputs._make(slices), start, rows_shape)

    map_in_threads(score_slice, range(0, row_count, slice_rows), threads)


def _score(
    values: np.ndarray,
    scale: float,
    is_greedy: bool,
    outputs: _KernelOutputs,
    first_row: int,
    rows_shape: tuple[int, ...],
) -> None:
    """Run the kernel. `first_row` and `rows_shape` serve only to name a bad row in the error."""
    width = values.shape[-1]
    storage = scoring.STORAGES[values.dtype]
    scratch = scoring.scratch_for(width)
    score_matrix = kernels.score_matrix.native()
    status, bad_row = score_matrix(
        values.view(np.uint8), storage, width, scale, is_greedy, *outputs, *scratch
    )
    if status != kernels.SCORED:
        indices = np.unravel_index(first_row + bad_row, rows_shape or (1,))
        row_name = ", ".join(map(str, indices))
        fault = scoring.fault(status, width, int(outputs.selected_ids.flat[bad_row]))
        raise ValueError(f"row {row_name} of the logits {fault}")


def _as_array(logits: Any) -> np.ndarray:
    """Return the logits as a NumPy array, with bfloat16 as its bits in uint16."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(logits, torch.Tensor):
        logits = logits.detach()
        if logits.dtype == torch.bfloat16:
            logits = logits.view(torch.uint16)
    array = np.asarray(logits)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # from ml_dtypes or JAX
        array = array.view(np.uint16)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"logits must be real numbers, not {array.dtype}")
    if array.ndim == 0:
        raise ValueError("logits must be a row or a matrix, not one number")
    return array


def _as_ids(selected: Any, rows_shape: tuple[int, ...]) -> I64:
    """Return a copy of the selected ids in the rows' shape. Axes of length 1 need not match."""
    ids = np.asarray(selected)
    kind = ids.dtype.kind
    # NumPy holds a Python int that is too large for any of its types as an object.
    if kind == "O" or (kind == "u" and (ids >= 2**63).any()):
        raise ValueError("a selected id is out of range, or is not an integer")
    if kind not in "iu":
        raise TypeError(f"selected must be integer ids, not {ids.dtype}")
    is_one_id_for_one_row = ids.size == 1 and math.prod(rows_shape) == 1  # the quick, usual case
    if not is_one_id_for_one_row:
        squeezed_shape = tuple(length for length in rows_shape if length != 1)
        if ids.squeeze().shape != squeezed_shape:
            raise ValueError(
                f"selected must have an id for each row: shape {rows_shape}, not {ids.shape}"
            )
    return ids.astype(np.int64, order="C").reshape(rows_shape)
