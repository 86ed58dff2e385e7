"""Encoding with a pattern that the kernels do not know: `regex` splits, the kernels merge."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np

from tokmill.bpe.engine import Engine, KernelEngine, utf8
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.bpe.patterns import ALREADY_SPLIT
from tokmill.columns import TextRows, running_totals
from tokmill.jit.arrays import I64, U32

# A piece is a Python object here, so only this many exist at a time.
_PIECES_AT_ONCE = 1 << 16


class RegexEngine(Engine):
    name = "regex"

    def __init__(self, vocabulary: Vocabulary, split: Callable[[str], Iterable[str]]) -> None:
        self._merger = KernelEngine(vocabulary, ALREADY_SPLIT)
        self._split = split
        self.max_id = self._merger.max_id

    def encode_rows(self, rows: TextRows, keep_ids: bool) -> tuple[I64, U32]:
        pieces_through = [0]

        def all_pieces() -> Iterable[str]:
            total = 0
            for row in rows.rows():
                try:
                    text = row.decode()
                except UnicodeDecodeError:
                    raise InvalidUtf8Error from None
                for piece in self._split(text):
                    total += 1
                    yield piece
                pieces_through.append(total)

        counts, ids = self._encode_pieces(all_pieces(), keep_ids)
        return np.diff(running_totals(counts)[pieces_through]), ids

    def encode_start(self, text: str, max_tokens: int) -> list[int]:
        pieces = itertools.islice(filter(None, self._split(utf8(text).decode())), max_tokens)
        return self._encode_pieces(pieces, True)[1][:max_tokens].tolist()  # type: ignore[no-any-return]

    def _encode_pieces(self, pieces: Iterable[str], keep_ids: bool) -> tuple[I64, U32]:
        results, encoded = [], map(str.encode, pieces)
        while True:
            some = list(itertools.islice(encoded, _PIECES_AT_ONCE))
            results.append(self._merger.encode_rows(TextRows.joining(some), keep_ids))
            if len(some) < _PIECES_AT_ONCE:
                counts, ids = zip(*results, strict=True)
                return np.concatenate(counts), np.concatenate(ids)

    def token_bytes(self) -> dict[int, bytes]:
        return self._merger.token_bytes()
