"""A chunker cuts text into pieces that a model can read, with all that its tokenizer adds."""

import operator
from typing import TYPE_CHECKING

from tokmill.bpe import chunks
from tokmill.bpe.special_tokens import any_of

if TYPE_CHECKING:
    from tokmill.bpe.encoding import Encoding


class Chunker:
    """Each piece fits both as the caller encodes it, and as the model's own tokenizer does."""

    def __init__(
        self,
        encoding: "Encoding",
        max_tokens: int,
        overlap: int = 0,
        *,
        added_tokens: int = 0,
        parses: bool = False,
    ) -> None:
        """The caller puts `added_tokens` around each piece, and may parse its special tokens."""
        self._encoding = encoding
        self._parses = parses
        self.overlap = operator.index(overlap)
        self.reserved = max(added_tokens, encoding.wrapping.size)
        self.room = operator.index(max_tokens) - self.reserved  # for the text of a piece
        # The model's own tokenizer parses special tokens, and that can make a text longer.
        self.counts_both_ways = bool(encoding.wrapping.size) and not parses
        self._special_pattern = None
        if encoding.special_tokens_set and (parses or self.counts_both_ways):
            self._special_pattern = any_of(frozenset(encoding.special_tokens_set))

    def bounds(self, text: str, *, is_too_long: bool = False) -> list[tuple[int, int]]:
        """Return each piece's start and end. `is_too_long` saves counting a text that is so.

        No cut parts a parsed special token. Raise ValueError if one character alone does not fit.
        """
        # A text that fits is never cut, although a part of it may have more tokens than the whole.
        if text and not is_too_long and self._count(text) <= self.room:
            return [(0, len(text))]
        keep_whole = self._special_pattern if self._parses else None
        return chunks.cut(text, self._count, self.room, self.overlap, keep_whole)

    def _count(self, text: str) -> int:
        if self._parses:
            return self._count_parsed(text)
        tokens = self._encoding.count(text)
        if self._special_pattern and self._special_pattern.search(text):
            return max(tokens, self._count_parsed(text))
        return tokens

    def _count_parsed(self, text: str) -> int:
        return self._encoding._engine_allowing("all").count(text)
