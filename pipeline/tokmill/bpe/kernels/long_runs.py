"""These kernels merge a long unbroken run in linear time, with no large array but the output."""

from tokmill.base.array_types import U32
from tokmill.bpe.kernels.caching.cache import LONGEST_RECORD, WINDOW, recall, remember, set_span
from tokmill.bpe.kernels.merge import SHORT_BYTES, merge
from tokmill.bpe.kernels.workspace import Workspace
from tokmill.jit.arrays import Text
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import inlined, kernel

_FIRST_OVERLAP = 3


@inlined
def _merge_window(work: Workspace, text: Text, start: int, end: int) -> U32:
    vocabulary, scratch, kept = work.vocabulary, work.scratch, work.window
    if end - start > LONGEST_RECORD:
        return scratch.window[: merge(vocabulary, scratch, text[start:end], scratch.window)]
    set_span(work.cache, text, kept, 0, start, end, WINDOW)
    if recall(work.cache, text, kept, 1, work.missed_window):
        kept.counts[0] = merge(vocabulary, scratch, text[start:end], kept.ids)
        remember(work.cache, text, kept, work.missed_window)
    return kept.ids[: kept.counts[0]]


@kernel
def merge_in_windows(work: Workspace, text: Text, start: int, end: int, out: U32) -> int:
    """Write the symbols of `text[start:end]` to `out`, and return their number.

    Symbols are the merge of their text exactly when each two neighbours are the merge of theirs.
    So a window that starts a few symbols back, and arrives at the same first symbol, joins on
    exactly. If it does not, the overlap doubles. Windows double with it, so the worst case costs
    a few merges of the whole run.
    """
    sizes = work.vocabulary.symbol_sizes
    count, done, overlap = 0, start, _FIRST_OVERLAP
    while done < end:
        kept, first = max(0, count - overlap), done
        for redone in range(kept, count):
            first -= sizes[out[redone]]
        last = min(end, first + max(SHORT_BYTES, 2 * (done - first)))
        window = _merge_window(work, text, first, last)
        if kept == 0 or window[0] == out[kept]:
            copy(window, out[kept:])
            count, done, overlap = kept + len(window), last, _FIRST_OVERLAP
        else:
            overlap *= 2
    return count
