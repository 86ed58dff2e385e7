"""This module cuts added tokens out of text, as `tokenizers` does."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from tokmill.bpe.preparing.steps import AddedToken
from tokmill.bpe.special_tokens import any_of


class AddedTokens:
    def __init__(self, by_content: Mapping[str, AddedToken], stripped: str) -> None:
        """`stripped` has the characters that a token with `lstrip` or `rstrip` takes in."""
        self._by_content = by_content
        self._contents = frozenset(by_content)
        self._stripped = stripped

    def split(self, text: str, allowed: frozenset[str]) -> Iterator[str | int]:
        """Yield the ids of the tokens in `text`, and the stretches around them that are not empty.

        A special token that is not allowed stays text, but still hides any token that overlaps it.
        """
        at = 0
        matches = any_of(self._contents).finditer(text) if self._contents else ()
        for match in matches:
            token = self._by_content[match[0]]
            start, end = match.span()
            if token.special and token.content not in allowed:
                continue
            if token.single_word and _touches_a_word(text, start, end):
                continue
            before = text[at:start]
            if token.lstrip:
                before = before.rstrip(self._stripped)
            if before:
                yield before
            yield token.id
            at = end
            if token.rstrip:
                while at < len(text) and text[at] in self._stripped:
                    at += 1
        if at < len(text):
            yield text[at:]


def _touches_a_word(text: str, start: int, end: int) -> bool:
    neighbours = text[start - 1 : start] + text[end : end + 1]
    return _word_character().search(neighbours) is not None


@functools.cache
def _word_character() -> Any:
    # This imports `regex`, which few tokenizers need.
    from tokmill.bpe.matching.dialect import compile_pattern

    return compile_pattern(r"\w")
