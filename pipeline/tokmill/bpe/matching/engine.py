"""Encoding with a pattern that the kernels do not know: `regex` splits, the kernels merge."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tokmill.base.columns import TextRows, running_totals
from tokmill.bpe.byte_level.patterns import ALREADY_SPLIT, Split
from tokmill.bpe.engine import NO_ROOM, Engine, KernelEngine, decoded, utf8
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.bpe.matching.dialect import compile_pattern, matches
from tokmill.jit.arrays import I64, U32

# A piece is a Python object here, so only this many exist at a time.
_PIECES_AT_ONCE = 1 << 16


def _cut(texts: Iterable[str], compiled: Any, split: Split) -> Iterator[str]:
    for text in filter(None, texts):
        at = 0
        for start, end in matches(compiled, text):
            if split.keeps_rest:
                yield text[at:start]
            if split.keeps_matches:
                yield text[start:end]
            at = end
        if split.keeps_rest:
            yield text[at:]


class RegexEngine(Engine):
    name = "regex"

    def __init__(
        self, vocabulary: Vocabulary, splits: Sequence[Split], dropped_bytes: bytes = b""
    ) -> None:
        """Each split cuts the pieces of the one before. The dropped bytes are then left out."""
        self._merger = KernelEngine(vocabulary, ALREADY_SPLIT)
        self._splits = [(compile_pattern(split.regex), split) for split in splits]
        self._dropped_bytes = dropped_bytes
        self.max_id = self._merger.max_id

    def pieces(self, text: str) -> Iterator[str]:
        pieces = iter([text])
        for compiled, split in self._splits:
            pieces = _cut(pieces, compiled, split)
        return filter(None, pieces)

    def encode_rows(self, rows: TextRows, keep_ids: bool, room: U32 = NO_ROOM) -> tuple[I64, U32]:
        pieces_through = [0]

        def all_pieces() -> Iterable[str]:
            total = 0
            for row in rows.rows():
                for piece in self.pieces(decoded(row)):
                    total += 1
                    yield piece
                pieces_through.append(total)

        counts, ids = self._encode_pieces(all_pieces(), keep_ids)
        return np.diff(running_totals(counts)[pieces_through]), ids

    def encode_start(self, text: str, max_tokens: int) -> list[int]:
        if self._dropped_bytes:  # then a piece can have no token
            return super().encode_start(text, max_tokens)
        pieces = itertools.islice(self.pieces(utf8(text).decode()), max_tokens)
        return self._encode_pieces(pieces, True)[1][:max_tokens].tolist()  # type: ignore[no-any-return]

    def _encode_pieces(self, pieces: Iterable[str], keep_ids: bool) -> tuple[I64, U32]:
        results = []
        encoded = (piece.encode().translate(None, self._dropped_bytes) for piece in pieces)
        while True:
            some = list(itertools.islice(encoded, _PIECES_AT_ONCE))
            results.append(self._merger.encode_rows(TextRows.joining(some), keep_ids))
            if len(some) < _PIECES_AT_ONCE:
                counts, ids = zip(*results, strict=True)
                return np.concatenate(counts), np.concatenate(ids)

    def token_bytes(self) -> dict[int, bytes]:
        return self._merger.token_bytes()
