"""What turns ordinary text into ids. `Encoding` adds special tokens and the public interface."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tokmill.base.array_types import I64, U32
from tokmill.base.columns import TextRows
from tokmill.bpe.kernels import rows as kernels
from tokmill.bpe.kernels.caching.cache import SPARE_IDS
from tokmill.bpe.kernels.merge import ScratchTooSmallError, new_scratch
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.bpe.kernels.split import Splitter, settled_end
from tokmill.bpe.kernels.vocabulary import NO_ID, Vocabulary, find_ids_of_bytes
from tokmill.bpe.kernels.workspace import CACHE_SLOTS, Workspace, new_workspace
from tokmill.bpe.special_tokens import any_of
from tokmill.bpe.tables import highest_id, token_bytes

NO_ROOM = np.empty(0, np.uint32)

_SHORT_TEXT = 4096
_FIRST_SCRATCH = 2 * _SHORT_TEXT


def room_for(text_bytes: int) -> U32:
    """Enough for the ids of that much text. Pages that are not written to take no memory."""
    return np.empty(text_bytes + SPARE_IDS, np.uint32)


def utf8(text: str) -> bytes:
    """As in tiktoken, two surrogates that pair are their character, and one alone is U+FFFD."""
    try:
        return str.encode(text)
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def decoded(row: bytes) -> str:
    try:
        return row.decode()
    except UnicodeDecodeError:
        raise InvalidUtf8Error from None


class Engine(ABC):
    """Safe to share between threads, and across a fork."""

    name: str
    max_id: int
    reason: str | None = None  # what keeps this tokenizer off the kernels

    @abstractmethod
    def encode_rows(self, rows: TextRows, keep_ids: bool, room: U32 = NO_ROOM) -> tuple[I64, U32]:
        """Each row's number of tokens and, if wanted, all their ids. Raises InvalidUtf8Error.

        An engine may write the ids to the start of `room`, which saves its caller a copy.
        """

    @abstractmethod
    def token_bytes(self) -> dict[int, bytes]:
        """By id. Special tokens need not be among them."""

    def encode(self, text: str) -> list[int]:
        return self.encode_rows(TextRows.joining([utf8(text)]), True)[1].tolist()  # type: ignore[no-any-return]

    def encode_allowing(self, text: str, allowed: frozenset[str], ids: dict[str, int]) -> list[int]:
        """As `encode`, but those special tokens get their ids."""
        first, *rest = any_of(allowed).split(text)
        encoded = self.encode(first)
        for token, ordinary in zip(rest[::2], rest[1::2], strict=True):
            encoded += ids[token], *self.encode(ordinary)
        return encoded

    def decode(self, ids: Sequence[int], token_bytes: list[bytes]) -> bytes:
        return b"".join(token_bytes)

    def ids_by_bytes(self) -> dict[bytes, int]:
        return {token: id_ for id_, token in sorted(self.token_bytes().items())}

    def count(self, text: str) -> int:
        return int(self.encode_rows(TextRows.joining([utf8(text)]), False)[0][0])

    def encode_start(self, text: str, max_tokens: int) -> list[int]:
        """`encode(text)[:max_tokens]`, reading little more of the text than those tokens cover."""
        size = 8 * max_tokens + 64
        while size < len(text):
            ids = self.settled_ids(text[:size])
            if len(ids) >= max_tokens:
                return ids[:max_tokens]
            size *= 4
        return self.encode(text)[:max_tokens]

    def settled_ids(self, start: str) -> list[int]:
        """Ids that every text which begins with `start` is known to begin with."""
        return []


class AddedTokenEngine(Engine):
    """This kind of engine finds its tokenizer's added tokens itself, the special ones too."""

    @abstractmethod
    def allowing(self, allowed: frozenset[str]) -> Engine:
        """Return an engine like this one, which gives the `allowed` special tokens their ids."""


class KernelEngine(Engine):
    name = "kernels"

    def __init__(
        self, vocabulary: Vocabulary, splitter: Splitter, cache_slots: int = CACHE_SLOTS
    ) -> None:
        self._vocabulary, self._splitter, self._cache_slots = vocabulary, splitter, cache_slots
        self.max_id = highest_id(vocabulary)
        # A thread takes a workspace out for as long as it works. `pop` and `append` are atomic,
        # so there is no lock for a fork to copy in its held state.
        self._idle: list[tuple[Workspace, memoryview]] = []
        self._encode_text: Callable[..., int] = self._load_encode_text

    def _load_encode_text(self, *args: Any) -> int:
        self._encode_text = kernels.encode_text.native()
        return self._encode_text(*args)

    def _take(self) -> tuple[Workspace, memoryview]:
        try:
            return self._idle.pop()
        except IndexError:
            work = new_workspace(
                self._vocabulary, self._splitter, self._cache_slots, _FIRST_SCRATCH
            )
            return work, room_for(_SHORT_TEXT).data

    def encode(self, text: str) -> list[int]:
        try:  # spelt out, since on a short text a Python call costs as much as the encoding
            data, taken = str.encode(text), self._idle.pop()
        except (UnicodeEncodeError, IndexError):
            data, taken = utf8(text), self._take()
        work, ids = taken
        try:
            if len(data) <= _SHORT_TEXT:
                return ids[: self._encode_text(work, data, ids)].tolist()
        finally:
            self._idle.append(taken)
        return super().encode(text)

    def count(self, text: str) -> int:
        data = utf8(text)
        if len(data) > _SHORT_TEXT:
            return super().count(text)
        work, ids = taken = self._take()
        try:
            return self._encode_text(work, data, ids)
        finally:
            self._idle.append(taken)

    def encode_rows(self, rows: TextRows, keep_ids: bool, room: U32 = NO_ROOM) -> tuple[I64, U32]:
        sizes = np.diff(rows.offsets)
        totals = np.zeros(len(rows.offsets), np.int64)
        most = int(sizes.sum() if keep_ids else sizes.max(initial=0))
        ids = room if len(room) >= most + SPARE_IDS else room_for(most)
        work, _ = taken = self._take()
        span = _FIRST_SCRATCH
        try:
            while True:
                try:
                    kernels.encode_rows(work, rows.text, rows.offsets, totals[1:], ids, keep_ids)
                    return np.diff(totals), ids[: totals[-1] if keep_ids else 0]
                except ScratchTooSmallError:
                    span *= 16
                    work = dataclasses.replace(work, scratch=new_scratch(span))
        finally:
            self._idle.append(taken)

    def settled_ids(self, start: str) -> list[int]:
        data, ids = utf8(start), self.encode(start)
        tokens = np.searchsorted(self._vocabulary.token_ids, np.array(ids, np.uint32))
        starts = self._vocabulary.token_starts
        ends = np.cumsum(starts[tokens + 1] - starts[tokens])
        return ids[: np.count_nonzero(ends <= settled_end(self._splitter, data))]

    def token_bytes(self) -> dict[int, bytes]:
        return token_bytes(self._vocabulary)

    def ids_by_bytes(self) -> dict[bytes, int]:
        """A character of one byte has its own token, and also one to fall back on."""
        ids = np.empty(256, np.int64)
        find_ids_of_bytes(self._vocabulary, ids)
        own = {bytes([byte]): id_ for byte, id_ in enumerate(ids.tolist())}
        return super().ids_by_bytes() | {byte: id_ for byte, id_ in own.items() if id_ != NO_ID}
