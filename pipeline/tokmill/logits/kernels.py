"""Scoring rows of logits in one pass over memory, and comparing two models' rows."""

import math
from dataclasses import dataclass

from tokmill.jit.arrays import F64, I64, U8, Bundle
from tokmill.jit.kernel import inlined, kernel
from tokmill.logits.blocks import BLOCK, Row, divergence_and_overlap, logit_at, peak_of, weights_of
from tokmill.logits.top import choose_blocks, count_better, find_best

SCORED, EMPTY, HAS_NAN, HAS_INFINITY, ALL_MASKED, NO_SUCH_ID = range(6)


@dataclass(frozen=True, eq=False)
class LogitRows(Bundle):
    """Row `r` holds the logits from `offsets[r]` up to `offsets[r + 1]`."""

    data: U8
    storage: int
    item_size: int
    offsets: I64


@dataclass(frozen=True, eq=False)
class Scores(Bundle):
    """By row. A token's logprob is `(logit - peak) * scale - log_mass`."""

    status: U8  # the rest means something only where this is SCORED
    peak: F64
    log_mass: F64
    entropy: F64
    selected_ids: I64
    logprob: F64
    rank: I64
    top_offsets: I64  # of each row's entries in the next two; a row with logits has at least one
    top_ids: I64
    top_logprobs: F64


@inlined
def _row(rows: LogitRows, number: int) -> Row:
    start, stop = rows.offsets[number], rows.offsets[number + 1]
    return rows.data[start * rows.item_size : stop * rows.item_size], rows.storage


@kernel
def _scan(row: Row, width: int, scale: float, peaks: F64, out: Scores, number: int) -> int:
    """The one pass. Gives the status; fills in the blocks' peaks, the softmax and the rank.

    `mass` and `moment` are the sums of `weights_of` so far, with the peak so far as origin.
    """
    peak, mass, moment = -math.inf, 0.0, 0.0
    id_, rank = out.selected_ids[number], 1
    logit = logit_at(row, id_) if 0 <= id_ < width else math.inf
    for block in range(len(peaks)):
        start, stop = block * BLOCK, min((block + 1) * BLOCK, width)
        peaks[block] = peak_of(row, start, stop)
        if peaks[block] == math.inf:
            return HAS_INFINITY
        if peaks[block] > peak:
            drop = max((peak - peaks[block]) * scale, -1000.0)  # finite, and as good as -inf
            factor = math.exp(drop)
            peak, mass, moment = peaks[block], factor * mass, factor * (moment + drop * mass)
        sums = weights_of(row, start, stop, peak if peak > -math.inf else 0.0, scale)
        mass, moment = mass + sums[0], moment + sums[1]
        if peaks[block] >= logit:
            rank += count_better(row, start, stop, logit, id_)
    if math.isnan(mass):
        return HAS_NAN
    if peak == -math.inf:
        return ALL_MASKED
    out.peak[number], out.log_mass[number] = peak, math.log(mass)
    out.entropy[number], out.rank[number] = math.log(mass) - moment / mass, rank
    return SCORED


@kernel
def score_rows(
    rows: LogitRows, scale: float, is_greedy: bool, out: Scores, floats: F64, starts: I64
) -> None:
    """With `is_greedy`, the selected ids come as -1 and become those of the best tokens.

    `floats` and `starts` are scratch: two and one for each block of the widest row.
    """
    for number in range(len(out.status)):
        row, width = _row(rows, number), rows.offsets[number + 1] - rows.offsets[number]
        blocks = (width + BLOCK - 1) // BLOCK
        peaks = floats[:blocks]
        status = _scan(row, width, scale, peaks, out, number)
        if status == SCORED and not (is_greedy or 0 <= out.selected_ids[number] < width):
            status = NO_SUCH_ID
        out.status[number] = status if width else EMPTY
        if status != SCORED:
            continue
        peak, log_mass = out.peak[number], out.log_mass[number]

        first, last = out.top_offsets[number], out.top_offsets[number + 1]
        top, top_ids = out.top_logprobs[first:last], out.top_ids[first:last]
        chosen = min(len(top), blocks)
        chosen_peaks = floats[blocks : blocks + chosen]
        choose_blocks(peaks, chosen_peaks, starts[:chosen])
        find_best(row, width, chosen_peaks, starts, top, top_ids)
        for place in range(len(top)):
            top[place] = (top[place] - peak) * scale - log_mass

        if is_greedy:
            out.selected_ids[number] = top_ids[0]
        out.logprob[number] = (logit_at(row, out.selected_ids[number]) - peak) * scale - log_mass


@kernel
def compare_rows(
    main: LogitRows, p: Scores, other: LogitRows, q: Scores, scale: float, kl: F64, overlap: F64
) -> None:
    """Leaves out the rows that differ in width, or are not both scored."""
    for number in range(len(kl)):
        width = main.offsets[number + 1] - main.offsets[number]
        is_as_wide = other.offsets[number + 1] - other.offsets[number] == width
        if is_as_wide and p.status[number] == SCORED and q.status[number] == SCORED:
            divergence, overlap[number] = divergence_and_overlap(
                (_row(main, number), p.peak[number], p.log_mass[number]),
                (_row(other, number), q.peak[number], q.log_mass[number]),
                width,
                scale,
            )
            kl[number] = max(divergence, 0.0)
