"""Merging a long unbroken run in linear time, with no memory of its size but the output."""

from tokmill.bpe.kernels.cache import MISS, WINDOW, recall, remember
from tokmill.bpe.kernels.merge import SHORT_BYTES, ScratchTooSmallError, merge
from tokmill.bpe.kernels.workspace import SPARE_IDS, Workspace
from tokmill.jit.arrays import U32, Text
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import kernel

_FIRST_OVERLAP = 3


@kernel
def merge_in_windows(work: Workspace, text: Text, start: int, end: int, out: U32) -> int:
    """Write the symbols of `text[start:end]` to `out`, and return their number.

    Symbols are the merge of their text exactly when each two neighbours are the merge of theirs.
    So a window that starts a few symbols back, and arrives at the same first symbol, joins on
    exactly. If it does not, the overlap doubles. Windows double with it, so the worst case costs
    a few merges of the whole run.
    """
    window, sizes = work.scratch.window, work.vocabulary.symbol_sizes
    count, done, overlap = 0, start, _FIRST_OVERLAP
    while done < end:
        kept, first = max(0, count - overlap), done
        for redone in range(kept, count):
            first -= sizes[out[redone]]
        last = min(end, first + max(SHORT_BYTES, 2 * (done - first)))
        if last - first + SPARE_IDS > len(window):
            raise ScratchTooSmallError
        merged = recall(work.cache, text, first, last, WINDOW, window)
        if merged == MISS:
            merged = merge(work.vocabulary, work.scratch, text[first:last], window)
            remember(work.cache, text, first, last, WINDOW, window, merged)
        if kept == 0 or window[0] == out[kept]:
            copy(window[:merged], out[kept:])
            count, done, overlap = kept + merged, last, _FIRST_OVERLAP
        else:
            overlap *= 2
    return count
