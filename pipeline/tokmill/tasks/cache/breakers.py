"""Where requests part from earlier ones that they go on to repeat, ranked by what that loses."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I32, I64
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.registry import get_encoding
from tokmill.serving.caches.lost_tokens import LEAST_LOST, tokens_lost_to_breaks
from tokmill.serving.caches.outline import shares_of
from tokmill.tasks.cache.costs import dollars
from tokmill.tasks.cache.reading.requests import PARTS
from tokmill.tasks.cache.stream import Stream

_CAUSES = {  # by part
    "prompt": "prompt text",
    "system": "system text",
    "tools": "tool definitions",
    "settings": "settings",
    "history": "edited turn",
    "tool_results": "tool result",
    "images": "image",
    "last_message": "last message",
    "framing": "framing",
}
_NAMES = [*map(_CAUSES.__getitem__, PARTS), "tool order", "edited reply"]
# Breaks in these parts are one cause only if they are about as far into the part.
_FIXED_PARTS = [PARTS.index(part) for part in ("prompt", "system")]
_NEAR = 16  # tokens
_LISTED = 20
_CONTEXT = 12  # the ids of an excerpt on each side of what differs
_LONGEST_GAP = 40  # that an excerpt shows
_LOOKS = {
    "a date or a time": r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:[T ]\d\d?(?::\d\d)*)?(?:\.\d+)?"
    r"|\d\d?:\d\d(?::\d\d)?(?:\.\d+)?|\d\d?[/.]\d\d?[/.]\d{4}|\b1\d{9}(?:\d{3})?(?:\.\d+)?\b"
    r"|(?:\d\d? )?\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* (?:\d\d?, )?\d+",
    "an id": r"\b(?=[\w-]*\d)[\w-]{12,}",
}


class Breakers:
    def __init__(self, stream: Stream, cached: I64, by_blocks: np.ndarray | None) -> None:
        """`by_blocks` is for a hosted cache. Where it is true, a break also loses what comes
        before it in its block.
        """
        self._stream, self._forks = stream, stream.tree.branches.forks
        # A request that goes on from the end of an earlier one has not parted from it.
        paths, everyone = stream.paths, np.arange(len(stream))
        shares = shares_of(paths.parents, paths.ends)
        is_shared = np.diff(shares.offsets) > 0
        nearest = np.append(shares.earlier, 0)[shares.offsets[1:] - 1]
        ends = stream.tree.lengths if by_blocks is None else stream.depths
        has_parted = (~is_shared | (self._forks < ends[nearest])) & (stream.trace_blocks == 0)
        self._repeats = repeats = tokens_lost_to_breaks(stream.tree, stream.depths, has_parted)
        self._earlier = np.where(is_shared, nearest, repeats.sources)
        self.lost_after = self.lost = np.minimum(
            repeats.lost * stream.tokens // np.maximum(stream.depths, 1),
            stream.tokens - stream.reusable,
        )

        before, broken = stream.spans_around(self._forks, but="framing")  # it goes with the next
        self._offsets = self._forks - before.ends
        if by_blocks is not None:
            is_spoilt = by_blocks & has_parted & (broken.ends > 0) & (self._offsets >= LEAST_LOST)
            kept = np.maximum(stream.tokens_at(everyone, before.ends), cached)
            self.lost = self.lost_after + np.maximum(stream.reusable - kept, 0) * is_spoilt
        is_in_framing = (broken.ends == 0) & (before.ends > 0)
        self._parts = np.where(is_in_framing, PARTS.index("framing"), broken.parts)
        self._messages, tools = broken.messages, stream.numbers("tool_set")
        is_reordered = (self._parts == PARTS.index("tools")) & (tools == tools[self._earlier])
        is_in_reply = is_shared & (self._forks >= stream.depths[nearest])
        is_in_reply &= self._parts == PARTS.index("history")
        codes = [_NAMES.index("tool order"), _NAMES.index("edited reply")]
        self._causes = np.select([is_reordered, is_in_reply], codes, self._parts)

    def causes(self) -> pa.Array:
        """For each output row."""
        codes = self._stream.by_row(self._causes, self.lost > 0)
        return columns.to_arrow_strings(_NAMES).take(codes)

    def ranked(
        self, costs: I64 | None, encoding: Encoding, *, with_excerpts: bool
    ) -> list[dict[str, Any]]:
        """`costs` are those of each request's loss, and negative where it has no price."""
        stream = self._stream
        losses = self.lost if costs is None else np.maximum(costs, 0)
        listed = sorted(
            self._groups(), key=lambda some: (-losses[some].sum(), -self.lost[some].sum())
        )
        figures = []
        for some in listed[:_LISTED]:
            so_far = np.cumsum(self.lost[some])
            typical = int(some[np.searchsorted(so_far, so_far[-1] / 2)])
            before, now, earlier = self._excerpt(typical, encoding)
            is_priced = costs is not None and (costs[some] >= 0).any()
            figure = {
                "cause": _NAMES[self._causes[typical]],
                "part": PARTS[self._parts[typical]],
                "message": int(self._messages[typical]) if self._messages[typical] >= 0 else None,
                "token": int(stream.reusable[typical]),
                "looks_like": _look_of(before, now),
                "requests": len(some),
                "lost_tokens": int(self.lost[some].sum()),
                "lost_before_tokens": int((self.lost - self.lost_after)[some].sum()),
                "lost_usd": dollars(losses[some]) if is_priced else None,
                "example": stream.place(typical),
                "earlier_example": stream.place(int(self._earlier[typical])),
            }
            if with_excerpts:
                figure["excerpt"] = {"shared": before, "then": now, "earlier": earlier}
            figures.append(figure)
        return figures

    def _groups(self) -> Iterator[I64]:
        """The requests of each cause, by how far into its part the break is."""
        broken = np.flatnonzero(self.lost)
        broken = broken[np.lexsort((self._offsets[broken], self._causes[broken]))]
        is_fixed = np.isin(self._parts[broken[1:]], _FIXED_PARTS)
        is_far = is_fixed & (np.diff(self._offsets[broken]) > _NEAR)
        starts = np.flatnonzero(is_far | (np.diff(self._causes[broken]) != 0)) + 1
        yield from filter(len, np.split(broken, starts))

    def _excerpt(self, request: int, encoding: Encoding) -> tuple[str, str, str]:
        """What comes before the break, and after it in this request and in the earlier one."""
        name, fork = self._stream.cell("encoding", request), self._forks[request]
        encoding = get_encoding(name) if name else encoding
        end = fork + min(self._repeats.gaps[request], _LONGEST_GAP) + _CONTEXT
        own, earlier = map(self._stream.tree.ids_of, (request, int(self._earlier[request])))
        before, now, then = own[max(0, fork - _CONTEXT) : fork], own[fork:end], earlier[fork:end]
        return _text(before, encoding), _text(now, encoding), _text(then, encoding)


def _text(ids: I32, encoding: Encoding) -> str:
    def spelt(token: int) -> bytes:
        try:
            return encoding.decode_single_token_bytes(token)
        except (KeyError, ValueError, OverflowError):  # a frame, or an id of another tokenizer
            return b"\0"

    text = b"".join(map(spelt, ids.tolist())).decode(errors="replace")
    return re.sub("\0+", " | ", text)


def _look_of(before: str, after: str) -> str | None:
    for look, pattern in _LOOKS.items():
        if any(
            m.start() <= len(before) + 1 <= m.end() for m in re.finditer(pattern, before + after)
        ):
            return look
    return None
