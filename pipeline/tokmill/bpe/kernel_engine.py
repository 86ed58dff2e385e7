"""This engine calls the kernels, and keeps a workspace for each thread that is in them."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from tokmill.base.array_types import I64, U32
from tokmill.base.columns import TextRows
from tokmill.bpe.engine import NO_BUFFER, EncodingEngine, new_id_buffer, utf8
from tokmill.bpe.kernels import rows as kernels
from tokmill.bpe.kernels.caching.cache import SPARE_IDS
from tokmill.bpe.kernels.merge import ScratchTooSmallError, new_scratch
from tokmill.bpe.kernels.split import Splitter, settled_end
from tokmill.bpe.kernels.vocabulary import NO_ID, Vocabulary, find_ids_of_bytes
from tokmill.bpe.kernels.workspace import CACHE_SLOTS, Workspace, new_workspace
from tokmill.bpe.tables import highest_id, token_bytes

# A text of up to this many bytes is encoded into a buffer that is kept with the workspace.
_SHORT_TEXT = 4096
_FIRST_SCRATCH = 2 * _SHORT_TEXT
_SCRATCH_GROWTH = 16

_WorkspaceAndBuffer: TypeAlias = tuple[Workspace, memoryview]


class KernelEngine(EncodingEngine):
    name = "kernels"

    def __init__(
        self, vocabulary: Vocabulary, splitter: Splitter, cache_slots: int = CACHE_SLOTS
    ) -> None:
        self.max_id = highest_id(vocabulary)
        self._vocabulary = vocabulary
        self._splitter = splitter
        self._cache_slots = cache_slots
        # A thread borrows a workspace for as long as it works. `pop` and `append` are atomic, so
        # there is no lock that a fork could copy while it is locked.
        self._idle: list[_WorkspaceAndBuffer] = []
        self._encode_text: Callable[..., int] = self._load_and_encode_text

    def _load_and_encode_text(self, *args: Any) -> int:
        """Load the kernel on the first call. Later calls go straight to its machine code."""
        self._encode_text = kernels.encode_text.native()
        return self._encode_text(*args)

    def _borrow(self) -> _WorkspaceAndBuffer:
        try:
            return self._idle.pop()
        except IndexError:
            work = new_workspace(
                self._vocabulary, self._splitter, self._cache_slots, _FIRST_SCRATCH
            )
            return work, new_id_buffer(_SHORT_TEXT).data

    def encode(self, text: str) -> list[int]:
        # The usual cases of `utf8` and `_borrow` are written out here, since on a short text a
        # Python call costs as much as the encoding.
        try:
            data = str.encode(text)
            borrowed = self._idle.pop()
        except (UnicodeEncodeError, IndexError):
            data = utf8(text)
            borrowed = self._borrow()
        work, ids = borrowed
        try:
            if len(data) <= _SHORT_TEXT:
                count = self._encode_text(work, data, ids)
                return ids[:count].tolist()
        finally:
            self._idle.append(borrowed)
        return super().encode(text)

    def count(self, text: str) -> int:
        data = utf8(text)
        if len(data) > _SHORT_TEXT:
            return super().count(text)
        borrowed = self._borrow()
        work, ids = borrowed
        try:
            return self._encode_text(work, data, ids)
        finally:
            self._idle.append(borrowed)

    def encode_rows(
        self, rows: TextRows, keep_ids: bool, buffer: U32 = NO_BUFFER
    ) -> tuple[I64, U32]:
        row_sizes = np.diff(rows.offsets)
        # To count, the kernel needs space for the ids of one row at a time.
        most_ids = int(row_sizes.sum() if keep_ids else row_sizes.max(initial=0))
        ids = buffer if len(buffer) >= most_ids + SPARE_IDS else new_id_buffer(most_ids)
        totals = np.zeros(len(rows.offsets), np.int64)
        borrowed = self._borrow()
        work, _ = borrowed
        longest_span = _FIRST_SCRATCH
        try:
            while True:
                try:
                    kernels.encode_rows(work, rows.text, rows.offsets, totals[1:], ids, keep_ids)
                    break
                except ScratchTooSmallError:
                    # The larger scratch space serves this call only.
                    longest_span *= _SCRATCH_GROWTH
                    work = dataclasses.replace(work, scratch=new_scratch(longest_span))
        finally:
            self._idle.append(borrowed)
        kept = totals[-1] if keep_ids else 0
        return np.diff(totals), ids[:kept]

    def settled_ids(self, start: str) -> list[int]:
        settled_bytes = settled_end(self._splitter, utf8(start))
        ids = self.encode(start)
        indices = np.searchsorted(self._vocabulary.token_ids, np.array(ids, np.uint32))
        token_starts = self._vocabulary.token_starts
        ends_in_text = np.cumsum(token_starts[indices + 1] - token_starts[indices])
        return ids[: np.count_nonzero(ends_in_text <= settled_bytes)]

    def token_bytes(self) -> dict[int, bytes]:
        return token_bytes(self._vocabulary)

    def ids_by_bytes(self) -> dict[bytes, int]:
        # With byte fallback, `a` and `<0x61>` have the same bytes. Take the id that text gets.
        byte_ids = np.empty(256, np.int64)
        find_ids_of_bytes(self._vocabulary, byte_ids)
        ids = super().ids_by_bytes()
        for byte, id_ in enumerate(byte_ids.tolist()):
            if id_ != NO_ID:
                ids[bytes([byte])] = id_
        return ids
