"""A hole is a run of NULs that nobody wrote to a log. It holds no row, and is read as if not there.

A log starts with one if it was truncated under a writer that does not append. And a crash leaves
one wherever the file's size reached the disk and its data did not.
"""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator

_NUL = b"\0"
_LONG_RUN = 16  # Of any longer run, so many are enough to show that it is a hole.
# Where text may hold NULs of its own, only a long run at the start of a line is taken for a hole.
_LONG_AT_LINE_START = re.compile(rb"\n\0{%d,}" % _LONG_RUN)
# Elsewhere a hole can also cut a line short, and then ends it. UTF-32 has three NULs in a row.
_ANYWHERE = re.compile(rb"\n\0+|\0{4,}")

_SNIFFED_BYTES = 256
_NOT_TEXT = re.compile(rb"[\x01-\x08\x0e-\x1a]|[^\0]\0{1,3}[^\0]")
_REST_OF_A_CHARACTER = re.compile(rb"[\x80-\xbf]{0,3}")


def without_holes(chunks: Iterable[bytes], size: int, *, can_hold_nuls: bool) -> Iterator[bytes]:
    """Yield a log's other bytes in chunks of this size, however they were cut before."""
    rest = _after_first_hole(iter(chunks))
    return _regrouped(_without_later_holes(rest, can_hold_nuls=can_hold_nuls), size)


def is_all_nuls(chunk: bytes) -> bool:
    return chunk.startswith(_NUL) and chunk == bytes(len(chunk))


def _after_first_hole(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Leave out the leading NULs. A binary file keeps one, by which it is then refused."""
    head = next(chunks, b"")
    if head.startswith(_NUL):
        head = b"" if is_all_nuls(head) else head.lstrip(_NUL)
        while len(head) < _SNIFFED_BYTES and (chunk := next(chunks, b"")):
            if head or not is_all_nuls(chunk):
                head = (head + chunk).lstrip(_NUL)
        if not _starts_as_text(head):
            head = _NUL + head
    return itertools.chain([head], chunks)


def _starts_as_text(head: bytes) -> bool:
    """Say whether these bytes could be the rest of a line, which may start within a character."""
    line, _, _ = head[:_SNIFFED_BYTES].partition(b"\n")
    line = _REST_OF_A_CHARACTER.sub(b"", line, count=1)
    try:
        codecs.getincrementaldecoder("utf-8")().decode(line.partition(_NUL)[0])
    except UnicodeDecodeError:
        return False
    return not _NOT_TEXT.search(line)


def _without_later_holes(chunks: Iterable[bytes], *, can_hold_nuls: bool) -> Iterator[bytes]:
    """NULs that may prove to be a hole are held back, and are dropped if nothing follows them."""
    hole = _LONG_AT_LINE_START if can_hold_nuls else _ANYWHERE
    line_end = b""  # if that is the last byte that was yielded
    held = b""
    for chunk in chunks:
        if len(held) == _LONG_RUN and is_all_nuls(chunk):
            continue
        if held or _NUL in chunk:
            data = line_end + held + chunk
            settled = data.rstrip(_NUL)
            if can_hold_nuls and not settled.endswith(b"\n"):
                settled = data
            held = data[len(settled) :][:_LONG_RUN]
            chunk = hole.sub(b"\n", settled)[len(line_end) :]
        if chunk:
            line_end = b"\n" if chunk.endswith(b"\n") else b""
            yield chunk


def _regrouped(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """A chunk that has the right size already is not copied."""
    rest = b""
    for chunk in chunks:
        rest += chunk
        while len(rest) >= size:
            yield rest[:size]
            rest = rest[size:]
    if rest:
        yield rest
