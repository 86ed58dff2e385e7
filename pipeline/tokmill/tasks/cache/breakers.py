"""Where requests part from earlier ones that they go on to repeat, ranked by what that loses."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.columns import I64
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.registry import get_encoding
from tokmill.jit.arrays import I32
from tokmill.serving.caches.outline import shares_of
from tokmill.serving.caches.repeats import repeats_of
from tokmill.tasks.cache.costs import Rates, dollars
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
_NAMES = [*map(_CAUSES.__getitem__, PARTS), "tool order"]
# Breaks in these parts are one cause only if they are about as far from the start.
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
    def __init__(self, stream: Stream, *, holds_replies: bool) -> None:
        self._stream, self._forks = stream, stream.tree.branches.forks
        # A request that goes on from the end of an earlier one has not parted from it.
        paths = stream.paths
        shares = shares_of(paths.parents, paths.ends)
        is_shared = np.diff(shares.offsets) > 0
        nearest = np.append(shares.earlier, 0)[shares.offsets[1:] - 1]
        ends = stream.tree.lengths if holds_replies else stream.depths
        is_searched = (~is_shared | (self._forks < ends[nearest])) & (stream.trace_blocks == 0)
        self._repeats = repeats = repeats_of(stream.tree, stream.depths, is_searched)
        self._earlier = np.where(is_shared, nearest, repeats.sources)
        everyone = np.arange(len(stream))
        self.lost = np.minimum(
            stream.tokens_at(everyone, repeats.lost), stream.tokens - stream.reusable
        )

        self._parts, self._messages = np.zeros(len(stream), np.int64), np.full(len(stream), -1)
        for request, spans in stream.spans(np.flatnonzero(self.lost)):
            self._parts[request], self._messages[request] = _part_at(spans, self._forks[request])
        tools = stream.numbers("tool_set")
        is_reordered = (self._parts == PARTS.index("tools")) & (tools == tools[self._earlier])
        self._causes = np.where(is_reordered, len(PARTS), self._parts)

    def causes(self) -> pa.Array:
        """For each held row."""
        codes = self._stream.by_row(self._causes, self.lost > 0)
        return columns.to_arrow_strings(_NAMES).take(codes)

    def ranked(
        self, rates: Rates | None, encoding: Encoding, *, with_excerpts: bool
    ) -> list[dict[str, Any]]:
        stream, losses = self._stream, self.lost
        if rates:  # a prefix that would still be too short to cache costs nothing
            is_cached = stream.reusable + self.lost >= stream.numbers("shortest")
            losses = rates.saved_by_reading(self.lost * is_cached)
        listed = sorted(
            self._groups(), key=lambda some: (-losses[some].sum(), -self.lost[some].sum())
        )
        figures = []
        for some in listed[:_LISTED]:
            typical = int(some[len(some) // 2])
            before, now, earlier = self._excerpt(typical, encoding)
            figure = {
                "cause": _NAMES[self._causes[typical]],
                "part": PARTS[self._parts[typical]],
                "message": int(self._messages[typical]) if self._messages[typical] >= 0 else None,
                "token": int(stream.reusable[typical]),
                "looks_like": _look_of(before, now),
                "requests": len(some),
                "lost_tokens": int(self.lost[some].sum()),
                "lost_usd": dollars(losses[some])
                if rates and rates.is_priced[some].any()
                else None,
                "example": stream.place(typical),
                "earlier_example": stream.place(int(self._earlier[typical])),
            }
            if with_excerpts:
                figure["excerpt"] = {"shared": before, "then": now, "earlier": earlier}
            figures.append(figure)
        return figures

    def _groups(self) -> Iterator[I64]:
        """The requests of each cause, by their depth."""
        broken = np.flatnonzero(self.lost)
        broken = broken[np.lexsort((self._forks[broken], self._causes[broken]))]
        is_far = (np.diff(self._forks[broken]) > _NEAR) & np.isin(
            self._parts[broken[1:]], _FIXED_PARTS
        )
        starts = np.flatnonzero(is_far | (np.diff(self._causes[broken]) != 0)) + 1
        yield from filter(len, np.split(broken, starts))

    def _excerpt(self, request: int, encoding: Encoding) -> tuple[str, str, str]:
        """What comes before the break, and after it in this request and in the earlier one."""
        name, fork = self._stream.cell("encoding", request), self._forks[request]
        encoding = get_encoding(name) if name else encoding
        end = fork + min(self._repeats.gaps[request], _LONGEST_GAP) + _CONTEXT
        own, earlier = map(self._stream.tree.spelt, (request, int(self._earlier[request])))
        before, now, then = own[max(0, fork - _CONTEXT) : fork], own[fork:end], earlier[fork:end]
        return _text(before, encoding), _text(now, encoding), _text(then, encoding)


def _part_at(spans: I64, depth: int) -> tuple[int, int]:
    """Its code and its message. Framing belongs to what follows it."""
    ahead = spans[spans[:, 0] > depth]
    said = ahead[ahead[:, 1] != PARTS.index("framing")]
    return (said[0, 1], said[0, 2]) if len(said) else (PARTS.index("framing"), -1)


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
