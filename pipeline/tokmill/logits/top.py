"""These kernels find a token's rank, and the K best tokens of a row by way of its blocks' peaks.

One token is *better* than another if its logit is higher, or is equal and its id is lower.
A *heap* is a pair of arrays, values and ids, that has its worst entry first.
"""

import math

from tokmill.base.array_types import F64, I64
from tokmill.jit.intrinsics import trailing_zeros, without_lowest_bit
from tokmill.jit.kernel import inlined, kernel
from tokmill.logits.blocks import BLOCK, Row, count_above, count_at_least, lanes_at_least, logit_at
from tokmill.logits.lanes import LANES

_NO_ID = 1 << 62  # loses every tie


@inlined
def _is_better(value: float, id_: int, other_value: float, other_id: int) -> bool:
    return (value > other_value) | ((value == other_value) & (id_ < other_id))


@kernel
def _replace_worst(values: F64, ids: I64, value: float, id_: int) -> None:
    place, child = 0, 1
    while child < len(values):
        if child + 1 < len(values):
            child += _is_better(values[child], ids[child], values[child + 1], ids[child + 1])
        if not _is_better(value, id_, values[child], ids[child]):
            break
        values[place], ids[place] = values[child], ids[child]
        place, child = child, 2 * child + 1
    values[place], ids[place] = value, id_


@kernel
def _clear(values: F64, ids: I64, floor: float) -> None:
    """Fill a heap with entries that any token beats whose logit is at least `floor`."""
    for place in range(len(values)):
        values[place], ids[place] = floor, _NO_ID


@kernel
def _sort_best_first(values: F64, ids: I64) -> None:
    for last in range(len(values) - 1, 0, -1):
        value, id_ = values[last], ids[last]
        values[last], ids[last] = values[0], ids[0]
        _replace_worst(values[:last], ids[:last], value, id_)


@kernel
def choose_blocks(peaks: F64, chosen_peaks: F64, starts: I64) -> None:
    """The blocks with the best peaks, best first. The K best tokens lie in the K best blocks."""
    _clear(chosen_peaks, starts, -math.inf)
    for block in range(len(peaks)):
        if _is_better(peaks[block], block * BLOCK, chosen_peaks[0], starts[0]):
            _replace_worst(chosen_peaks, starts, peaks[block], block * BLOCK)
    _sort_best_first(chosen_peaks, starts)


@kernel
def find_best(row: Row, width: int, peaks: F64, starts: I64, logits: F64, ids: I64) -> None:
    """Fill `logits` and `ids` from the chosen blocks, best first.

    The best block is read first, so the bar is high at once, whatever the order of the row.
    """
    _clear(logits, ids, peaks[len(peaks) - 1] if len(peaks) == len(ids) else -math.inf)
    for block in range(len(peaks)):
        start = starts[block]
        if not _is_better(peaks[block], start, logits[0], ids[0]):
            break
        for index in range(start, min(start + BLOCK, width), LANES):
            candidates = lanes_at_least(row, index, logits[0])
            candidates &= (1 << min(width - index, LANES)) - 1
            while candidates:
                id_ = index + trailing_zeros(candidates)
                logit = logit_at(row, id_)
                if _is_better(logit, id_, logits[0], ids[0]):
                    _replace_worst(logits, ids, logit, id_)
                candidates = without_lowest_bit(candidates)
    _sort_best_first(logits, ids)


@kernel
def count_better(row: Row, start: int, stop: int, logit: float, id_: int) -> int:
    """How many tokens of a block are better than this one."""
    if stop <= id_:
        return count_at_least(row, start, stop, logit)
    if start > id_:
        return count_above(row, start, stop, logit)
    near = id_ - id_ % LANES
    count = count_at_least(row, start, near, logit) + count_above(row, near, stop, logit)
    for other in range(near, id_):
        count += logit_at(row, other) == logit
    return count
