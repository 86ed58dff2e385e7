"""From stretches of text to the tokens that overlap them, which are those that have a label."""

import bisect
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tokmill.bpe.encoding import Encoding
from tokmill.bpe.special_tokens import any_of
from tokmill.training.sequences import Sequences

NO_LOSS = -100  # the label that PyTorch's cross entropy ignores

Stretch = tuple[int, int]

_LONGEST_REMEMBERED, _MOST_REMEMBERED = 100, 1000


class Labeller:
    """Text is encoded apart between special tokens. So the tokens before a place in the text are
    those before the last special token, and those of the few characters from there on. This needs
    no offsets, and holds for a tokenizer that normalizes text or adds spaces to it.
    """

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        specials = frozenset(encoding.special_tokens_set)
        self.controls = any_of(specials) if specials else re.compile("(?!)")
        self._is_control = np.zeros(encoding.n_vocab, bool)
        self._is_control[list(map(encoding.encode_single_token, specials))] = True
        self._short: dict[str, list[int]] = {}

    def labels(
        self, texts: Sequence[str], stretches: Sequence[Sequence[Stretch]], ids: Sequences
    ) -> Sequences:
        """`ids` are those of the texts, with their special tokens parsed."""
        labels, view = np.full(len(ids.values), NO_LOSS, np.int32), ids.values.data
        found = np.flatnonzero(self._is_control[ids.values])
        bounds, controls = np.searchsorted(found, ids.offsets).tolist(), found.tolist()
        offsets = ids.offsets.tolist()
        for row, (text, own) in enumerate(zip(texts, stretches, strict=True)):
            in_text = [0, *map(re.Match.start, self.controls.finditer(text))]
            in_ids = [offsets[row], *controls[bounds[row] : bounds[row + 1]]]
            if len(in_text) != len(in_ids):  # as with an unknown token, or one that needs a word
                del in_text[1:]
            for start, end in own:
                if start < end:
                    first, last = self._tokens(
                        text, start, end, in_text, in_ids, view[: offsets[row + 1]]
                    )
                    labels[first:last] = ids.values[first:last]
        return Sequences(ids.offsets, labels)

    def _tokens(
        self,
        text: str,
        start: int,
        end: int,
        in_text: list[int],
        in_ids: list[int],
        ids: memoryview,
    ) -> Iterator[int]:
        """The first token that overlaps a stretch, and the one after the last."""
        for place, rounds_up in ((start, False), (end, True)):
            anchor = max(0, bisect.bisect_left(in_text, place) - 1)
            before, at = self._encoded(text[in_text[anchor] : place]), in_ids[anchor]
            if ids[at : at + len(before)].tolist() == before:
                yield at + len(before)
            else:
                yield at + self._covering(before, ids[at:], rounds_up)

    def _covering(self, before: list[int], ids: memoryview, rounds_up: bool) -> int:
        """How many ids have the bytes of `before`, where a token lies across their end."""
        pairs = enumerate(zip(before, ids, strict=False))
        count = next((n for n, (one, other) in pairs if one != other), min(len(before), len(ids)))
        left = sum(map(len, self._encoding.decode_tokens_bytes(before[count:])))
        while left > 0 and count < len(ids):
            left -= len(self._encoding.decode_single_token_bytes(ids[count]))
            count += left >= 0 or rounds_up
        return count

    def _encoded(self, text: str) -> list[int]:
        if (ids := self._short.get(text)) is None:
            ids = self._encoding.encode(text, allowed_special="all")
            if len(text) <= _LONGEST_REMEMBERED and len(self._short) < _MOST_REMEMBERED:
                self._short[text] = ids
        return ids
