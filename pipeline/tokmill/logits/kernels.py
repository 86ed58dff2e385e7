"""These kernels score rows of logits in one pass over memory, and compare two models' rows."""

import math
from typing import TypeAlias

from tokmill.base.array_types import F64, I64, U8
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import entry_point, inlined, kernel
from tokmill.logits.blocks import BLOCK, Row, divergence_and_overlap, logit_at, peak_of, weights_of
from tokmill.logits.top import choose_blocks, count_better, find_best

# A row has one of these statuses. Those above EMPTY are faults.
SCORED = 0
EMPTY = 1
HAS_NAN = 2
HAS_INFINITY = 3
ALL_MASKED = 4
NO_SUCH_ID = 5

Top: TypeAlias = tuple[F64, I64]  # logprobs and ids, of at least one token
Scratch: TypeAlias = tuple[F64, I64]  # two floats and an integer for each block of a row


class LogitRows(Bundle):
    """Row `r` holds `widths[r]` logits, from logit number `starts[r]` of the data on."""

    data: U8
    storage: int  # one of those in `stored_rows`
    item_size: int  # the bytes of a logit
    starts: I64
    widths: I64


class Scores(Bundle):
    """Each array has a value for each row, except for those of the rows' top lists.

    A token's logprob is `(logit - peak) * scale - log_mass`.
    """

    status: U8  # the other arrays mean something only where this is SCORED
    peak: F64  # the highest logit
    log_mass: F64
    entropy: F64
    selected_ids: I64
    logprob: F64  # of the selected token
    rank: I64  # of the selected token, from 1
    # These mark each row's top list in the next two arrays. Only an empty row has an empty list.
    top_offsets: I64
    top_ids: I64
    top_logprobs: F64


@inlined
def row_of(rows: LogitRows, number: int) -> Row:
    start, stop = rows.starts[number], rows.starts[number] + rows.widths[number]
    return rows.data[start * rows.item_size : stop * rows.item_size], rows.storage


@kernel
def _scan(
    row: Row, width: int, scale: float, id_: int, peaks: F64
) -> tuple[int, float, float, float, int]:
    """The one pass. Fills in the blocks' peaks; gives the status, peak, mass, moment and rank.

    `mass` and `moment` are the sums of `weights_of` so far, with the peak so far as origin.
    """
    peak, mass, moment, rank = -math.inf, 0.0, 0.0, 1
    logit = logit_at(row, id_) if 0 <= id_ < width else math.inf
    for block in range(len(peaks)):
        start, stop = block * BLOCK, min((block + 1) * BLOCK, width)
        peaks[block] = peak_of(row, start, stop)
        if peaks[block] == math.inf:
            return HAS_INFINITY, peak, mass, moment, rank
        if peaks[block] > peak:
            drop = max((peak - peaks[block]) * scale, -1000.0)  # finite, and as good as -inf
            factor = math.exp(drop)
            peak, mass, moment = peaks[block], factor * mass, factor * (moment + drop * mass)
        sums = weights_of(row, start, stop, peak if peak > -math.inf else 0.0, scale)
        mass, moment = mass + sums[0], moment + sums[1]
        if peaks[block] >= logit:
            rank += count_better(row, start, stop, logit, id_)
    status = HAS_NAN if math.isnan(mass) else ALL_MASKED if peak == -math.inf else SCORED
    return status, peak, mass, moment, rank


@kernel
def _score(
    row: Row, width: int, scale: float, selected: tuple[bool, int], top: Top, scratch: Scratch
) -> tuple[int, float, float, float, int, float, int]:
    """Fills in the top. Gives the status, peak, log mass, entropy, selected id, logprob and rank.

    `selected` says whether the best token is wanted, and else which.
    """
    (is_greedy, id_), (logprobs, ids), (floats, starts) = selected, top, scratch
    blocks = (width + BLOCK - 1) // BLOCK
    peaks = floats[:blocks]
    status, peak, mass, moment, rank = _scan(row, width, scale, -1 if is_greedy else id_, peaks)
    log_mass = math.log(mass) if status == SCORED else 0.0
    if status == SCORED and not (is_greedy or 0 <= id_ < width):
        status = NO_SUCH_ID
    if status != SCORED:
        return status if width else EMPTY, peak, log_mass, 0.0, id_, 0.0, 0

    chosen = min(len(ids), blocks)
    chosen_peaks = floats[blocks : blocks + chosen]
    choose_blocks(peaks, chosen_peaks, starts[:chosen])
    find_best(row, width, chosen_peaks, starts, logprobs, ids)
    for place in range(len(ids)):
        logprobs[place] = (logprobs[place] - peak) * scale - log_mass
    id_ = ids[0] if is_greedy else id_
    logprob = (logit_at(row, id_) - peak) * scale - log_mass
    return SCORED, peak, log_mass, log_mass - moment / mass, id_, logprob, rank


@entry_point
def score_rows(
    rows: LogitRows, scale: float, is_greedy: bool, out: Scores, floats: F64, starts: I64
) -> None:
    """With `is_greedy`, the selected ids become those of the best tokens."""
    for n in range(len(out.status)):
        first, last = out.top_offsets[n], out.top_offsets[n + 1]
        top = out.top_logprobs[first:last], out.top_ids[first:last]
        selected = is_greedy, out.selected_ids[n]
        got = _score(row_of(rows, n), rows.widths[n], scale, selected, top, (floats, starts))
        out.status[n], out.peak[n], out.log_mass[n], out.entropy[n] = got[:4]
        out.selected_ids[n], out.logprob[n], out.rank[n] = got[4:]


@entry_point
def score_matrix(
    data: U8,
    storage: int,
    width: int,
    scale: float,
    is_greedy: bool,
    ids: I64,
    logprobs: F64,
    ranks: I64,
    entropies: F64,
    top_ids: I64,
    top_logprobs: F64,
    floats: F64,
    starts: I64,
) -> tuple[int, int]:
    """Rows of one width. Stops at the first that is bad, and gives its status and number.

    It takes bare arrays, since making two bundles takes as long as scoring a row.
    """
    size, k = len(data) // len(ids), len(top_ids) // len(ids)
    for n in range(len(ids)):
        row = data[n * size : (n + 1) * size], storage
        top = top_logprobs[n * k : (n + 1) * k], top_ids[n * k : (n + 1) * k]
        got = _score(row, width, scale, (is_greedy, ids[n]), top, (floats, starts))
        if got[0] != SCORED:
            return got[0], n
        entropies[n], ids[n], logprobs[n], ranks[n] = got[3:]
    return SCORED, 0


@inlined
def can_compare(main: LogitRows, p: Scores, other: LogitRows, q: Scores, number: int) -> bool:
    are_scored = p.status[number] == SCORED and q.status[number] == SCORED
    return bool(are_scored and main.widths[number] == other.widths[number])


@entry_point
def compare_rows(
    main: LogitRows, p: Scores, other: LogitRows, q: Scores, scale: float, kl: F64, overlap: F64
) -> None:
    """Leaves out the rows that differ in width, or are not both scored."""
    for number in range(len(kl)):
        if can_compare(main, p, other, q, number):
            divergence, overlap[number] = divergence_and_overlap(
                (row_of(main, number), p.peak[number], p.log_mass[number]),
                (row_of(other, number), q.peak[number], q.log_mass[number]),
                main.widths[number],
                scale,
            )
            kl[number] = max(divergence, 0.0)


@entry_point
def find_falling(rows: LogitRows, is_falling: U8) -> None:
    """Whether each row is sorted from its best logit down, and is not all one value."""
    for number in range(len(is_falling)):
        row, width, end = row_of(rows, number), rows.widths[number], 1
        while end < width and logit_at(row, end) <= logit_at(row, end - 1):
            end += 1
        is_sorted = end == width
        is_falling[number] = is_sorted and (end == 1 or logit_at(row, end - 1) < logit_at(row, 0))
