"""Encoding with a pattern that the scanner does not know: it is run as it is spelt."""

import array
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64, U8, U32
from tokmill.base.columns import TextRows, running_totals
from tokmill.bpe.byte_level.patterns import ALREADY_SPLIT, Split
from tokmill.bpe.engine import NO_ROOM, Engine, KernelEngine, decoded
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.bpe.matching import dialect, machine
from tokmill.bpe.matching.assembly import program_for
from tokmill.bpe.matching.syntax import BeyondMachineError

_compiled = functools.lru_cache(64)(dialect.compile_pattern)


class Pieces(NamedTuple):
    """As `machine.split_rows` fills them in."""

    bounds: I64
    is_kept: U8
    through: I64


def split_on_machine(program: machine.Program, rows: TextRows) -> Pieces:
    size = rows.offsets[-1] - rows.offsets[0]
    bounds, is_kept = np.empty(size + 1, np.int64), np.empty(size, np.uint8)
    through, stack = np.empty_like(rows.offsets), np.empty(machine.STACK_WORDS, np.int64)
    count = machine.split_rows(program, *rows, bounds, is_kept, through, stack)
    return Pieces(bounds[: count + 1], is_kept[:count], through)


def split_by_library(split: Split, rows: TextRows) -> Pieces:
    """The same through `regex`, which runs any pattern, some thirty times as slowly."""

    def pieces(text: str) -> Iterator[tuple[str, bool]]:
        at = 0
        for start, end in dialect.matches(_compiled(split.regex), text):
            yield from ((text[at:start], split.keeps_rest), (text[start:end], split.keeps_matches))
            at = end
        yield text[at:], split.keeps_rest

    bounds, is_kept, through = array.array("q", rows.offsets[:1]), bytearray(), [0]
    for row in rows.rows():
        for piece, keeps in pieces(decoded(row)):
            if piece:
                bounds.append(bounds[-1] + len(piece.encode()))
                is_kept.append(keeps)
        through.append(len(is_kept))
    return Pieces(np.array(bounds, np.int64), np.array(is_kept, np.uint8), np.array(through))


class RegexEngine(Engine):
    name = "regex"

    def __init__(
        self,
        vocabulary: Vocabulary,
        splits: Sequence[Split],
        dropped_bytes: Sequence[int] = (),
        dropped_bytes_divide: bool = False,
    ) -> None:
        """Each split cuts the pieces of the one before. The dropped bytes are then left out."""
        self._merger = KernelEngine(vocabulary, ALREADY_SPLIT)
        self._splits = [(program_for(split), split) for split in splits]
        self._dropped_bytes, self._dropped_bytes_divide = dropped_bytes, dropped_bytes_divide
        self.max_id = self._merger.max_id

    def pieces(self, rows: TextRows) -> tuple[TextRows, I64]:
        """Also, for each of the rows' offsets, how many pieces come before it."""
        if not self._splits:
            for row in rows.rows():
                decoded(row)
        through = np.arange(len(rows.offsets))
        for program, split in self._splits:
            found = None
            with contextlib.suppress(BeyondMachineError):
                found = split_on_machine(program, rows) if program else None
            bounds, is_kept, own_through = found or split_by_library(split, rows)
            rows, through = TextRows(rows.text, bounds), own_through[through]
            if np.count_nonzero(is_kept) < len(is_kept):
                rows = _only(rows, np.repeat(is_kept.view(bool), np.diff(bounds)))
        if self._dropped_bytes:
            is_dropped = np.isin(_bytes_of(rows), self._dropped_bytes)
            if self._dropped_bytes_divide:
                offsets = np.union1d(rows.offsets, rows.offsets[0] + np.flatnonzero(is_dropped))
                through = np.searchsorted(offsets, rows.offsets[through])
                rows = TextRows(rows.text, offsets)
            rows = _only(rows, ~is_dropped)
        return rows, through

    def encode_rows(self, rows: TextRows, keep_ids: bool, room: U32 = NO_ROOM) -> tuple[I64, U32]:
        pieces, through = self.pieces(rows)
        counts, ids = self._merger.encode_rows(pieces, keep_ids, room)
        return np.diff(running_totals(counts)[through]), ids

    def token_bytes(self) -> dict[int, bytes]:
        return self._merger.token_bytes()


def _bytes_of(rows: TextRows) -> U8:
    return np.frombuffer(rows.text, np.uint8)[rows.offsets[0] : rows.offsets[-1]]


def _only(rows: TextRows, is_kept: np.ndarray) -> TextRows:
    """The same rows, with only these of their bytes."""
    offsets = rows.offsets - rows.offsets[0]
    offsets -= np.searchsorted(np.flatnonzero(~is_kept), offsets)
    return TextRows(_bytes_of(rows)[is_kept], offsets)
