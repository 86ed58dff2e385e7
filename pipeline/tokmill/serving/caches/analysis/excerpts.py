"""This module quotes the text around a break, and says whether it looks like a date or an id."""

import re

from tokmill.base.array_types import I32
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.registry import get_encoding
from tokmill.serving.caches.analysis.figures import Excerpt
from tokmill.serving.caches.analysis.stream import Stream

_CONTEXT_IDS = 12  # An excerpt has so many on each side of what differs.
_MOST_DIFFERING_IDS = 40

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_DATES_AND_TIMES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?:[T ]\d\d?(?::\d\d)*)?(?:\.\d+)?",  # 2026-03-01T09:10:07
    r"\d\d?:\d\d(?::\d\d)?(?:\.\d+)?",  # 9:10
    r"\d\d?[/.]\d\d?[/.]\d{4}",  # 1/3/2026
    r"\b1\d{9}(?:\d{3})?(?:\.\d+)?\b",  # Unix time, in seconds or milliseconds
    rf"(?:\d\d? )?\b{_MONTH} (?:\d\d?, )?\d+",  # 1 March 2026, or March 1, 2026
)
_PATTERNS_BY_LOOK = {
    "a date or a time": "|".join(_DATES_AND_TIMES),
    "an id": r"\b(?=[\w-]*\d)[\w-]{12,}",  # a long word that has a digit
}


def excerpt_of(
    stream: Stream, request: int, earlier: int, differing_ids: int, default_encoding: Encoding
) -> Excerpt:
    """Quote a request and an earlier one, around where the first forks."""
    encoding_name = stream.cell("encoding", request)
    encoding = get_encoding(encoding_name) if encoding_name else default_encoding
    fork = stream.tree.branches.forks[request]
    start = max(0, fork - _CONTEXT_IDS)
    end = fork + min(differing_ids, _MOST_DIFFERING_IDS) + _CONTEXT_IDS
    ids = stream.tree.ids_of(request)
    earlier_ids = stream.tree.ids_of(earlier)
    return Excerpt(
        shared=_decoded(ids[start:fork], encoding),
        then=_decoded(ids[fork:end], encoding),
        earlier=_decoded(earlier_ids[fork:end], encoding),
    )


def looks_like(excerpt: Excerpt) -> str | None:
    """Name the kind of value that the break falls in, if it is a known one."""
    text = excerpt.shared + excerpt.then
    # The value may start one character after the break, since a token often starts with a space.
    position = len(excerpt.shared) + 1
    for look, pattern in _PATTERNS_BY_LOOK.items():
        for match in re.finditer(pattern, text):
            if match.start() <= position <= match.end():
                return look
    return None


def _decoded(ids: I32, encoding: Encoding) -> str:
    """Return the text of these ids, with a bar in place of each run of ids that have none."""
    pieces = []
    for token in ids.tolist():
        try:
            pieces.append(encoding.decode_single_token_bytes(token))
        except (KeyError, ValueError, OverflowError):  # It is framing, or another tokenizer's id.
            pieces.append(b"\0")
    text = b"".join(pieces).decode(errors="replace")
    return re.sub("\0+", " | ", text)
