"""This engine encodes with patterns that the scanner does not know, by running them as regexes."""

import array
import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64, U8, U32
from tokmill.base.columns import TextRows, running_totals
from tokmill.bpe.byte_level.patterns import ALREADY_SPLIT, Split
from tokmill.bpe.engine import NO_BUFFER, EncodingEngine, decode_row
from tokmill.bpe.kernel_engine import KernelEngine
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.bpe.matching import dialect, machine
from tokmill.bpe.matching.assembly import program_for
from tokmill.bpe.matching.syntax import BeyondMachineError

_compiled = functools.lru_cache(64)(dialect.compile_pattern)


class SplitPieces(NamedTuple):
    """A split cuts rows into these pieces, none of which is empty."""

    bounds: I64  # piece n lies between bounds n and n + 1 of the rows' text
    is_kept: U8
    first_pieces: I64  # by row, with one more for the end


def split_on_machine(program: machine.PatternProgram, rows: TextRows) -> SplitPieces:
    most_pieces = rows.offsets[-1] - rows.offsets[0]
    bounds = np.empty(most_pieces + 1, np.int64)
    is_kept = np.empty(most_pieces, np.uint8)
    first_pieces = np.empty_like(rows.offsets)
    stack = np.empty(machine.STACK_WORDS, np.int64)
    count = machine.split_rows(
        program, rows.text, rows.offsets, bounds, is_kept, first_pieces, stack
    )
    return SplitPieces(bounds[: count + 1], is_kept[:count], first_pieces)


def split_by_library(split: Split, rows: TextRows) -> SplitPieces:
    """Split with `regex`, which runs any pattern, some thirty times as slowly as the machine."""

    def pieces_of(text: str) -> Iterator[tuple[str, bool]]:
        at = 0
        for start, end in dialect.matches(_compiled(split.regex), text):
            yield text[at:start], split.keeps_rest
            yield text[start:end], split.keeps_matches
            at = end
        yield text[at:], split.keeps_rest

    # There can be a piece for each byte, so they are kept in arrays and not in lists.
    bounds = array.array("q", rows.offsets[:1])
    is_kept = bytearray()
    first_pieces = [0]
    for row in rows.rows():
        for piece, keeps in pieces_of(decode_row(row)):
            if piece:
                bounds.append(bounds[-1] + len(piece.encode()))
                is_kept.append(keeps)
        first_pieces.append(len(is_kept))
    return SplitPieces(
        np.array(bounds, np.int64), np.array(is_kept, np.uint8), np.array(first_pieces)
    )


def _run_split(split: Split, program: machine.PatternProgram | None, rows: TextRows) -> SplitPieces:
    if program:
        with contextlib.suppress(BeyondMachineError):
            return split_on_machine(program, rows)
    return split_by_library(split, rows)


class RegexEngine(EncodingEngine):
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
        self._splits = [(split, program_for(split)) for split in splits]
        self._dropped_bytes = dropped_bytes
        self._dropped_bytes_divide = dropped_bytes_divide
        self.max_id = self._merger.max_id

    def encode_rows(
        self, rows: TextRows, keep_ids: bool, buffer: U32 = NO_BUFFER
    ) -> tuple[I64, U32]:
        pieces, first_pieces = self._split(rows)
        if self._dropped_bytes:
            pieces, first_pieces = self._drop_bytes(pieces, first_pieces)
        counts, ids = self._merger.encode_rows(pieces, keep_ids, buffer)
        return np.diff(running_totals(counts)[first_pieces]), ids

    def _split(self, rows: TextRows) -> tuple[TextRows, I64]:
        """Return the pieces as rows of their own, and the index of each old row's first piece."""
        if not self._splits:
            for row in rows.rows():
                decode_row(row)  # a split would check the UTF-8, and the merger does not
        pieces = rows
        first_pieces = np.arange(len(rows.offsets))
        for split, program in self._splits:
            found = _run_split(split, program, pieces)
            pieces = TextRows(pieces.text, found.bounds)
            first_pieces = found.first_pieces[first_pieces]
            if np.count_nonzero(found.is_kept) < len(found.is_kept):
                is_byte_kept = np.repeat(found.is_kept.view(bool), np.diff(found.bounds))
                pieces = _filter_bytes(pieces, is_byte_kept)
        return pieces, first_pieces

    def _drop_bytes(self, pieces: TextRows, first_pieces: I64) -> tuple[TextRows, I64]:
        is_dropped = np.isin(_bytes_of(pieces), self._dropped_bytes)
        if self._dropped_bytes_divide:
            row_offsets = pieces.offsets[first_pieces]
            dropped_offsets = pieces.offsets[0] + np.flatnonzero(is_dropped)
            pieces = TextRows(pieces.text, np.union1d(pieces.offsets, dropped_offsets))
            first_pieces = np.searchsorted(pieces.offsets, row_offsets)
        return _filter_bytes(pieces, ~is_dropped), first_pieces

    def token_bytes(self) -> dict[int, bytes]:
        return self._merger.token_bytes()


def _bytes_of(rows: TextRows) -> U8:
    return np.frombuffer(rows.text, np.uint8)[rows.offsets[0] : rows.offsets[-1]]


def _filter_bytes(rows: TextRows, is_kept: np.ndarray) -> TextRows:
    """Return the same rows with only the kept bytes. A row may become empty."""
    offsets = rows.offsets - rows.offsets[0]
    offsets -= np.searchsorted(np.flatnonzero(~is_kept), offsets)
    return TextRows(_bytes_of(rows)[is_kept], offsets)
