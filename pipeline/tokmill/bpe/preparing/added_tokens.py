"""Cutting added tokens out of text, as `tokenizers` does."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from tokmill.bpe.preparing.steps import AddedToken
from tokmill.bpe.special_tokens import any_of


class AddedTokens:
    def __init__(self, by_content: Mapping[str, AddedToken], stripped: str) -> None:
        self._stripped = stripped
        self._by_content, self._contents = by_content, frozenset(by_content)

    def split(self, text: str, allowed: frozenset[str]) -> Iterator[str | int]:
        """Stretches of text, none empty, and ids. A special token must be allowed to count.

        One that is not still hides any token that overlaps it.
        """
        at = 0
        for match in any_of(self._contents).finditer(text) if self._contents else ():
            token, (start, end) = self._by_content[match[0]], match.span()
            if token.special and token.content not in allowed:
                continue
            if token.single_word and _word().search(text[start - 1 : start] + text[end : end + 1]):
                continue
            if before := text[at:start].rstrip(self._stripped * token.lstrip):
                yield before
            yield token.id
            at = end
            while token.rstrip and at < len(text) and text[at] in self._stripped:
                at += 1
        if at < len(text):
            yield text[at:]


@functools.cache
def _word() -> Any:
    from tokmill.bpe.matching.dialect import compile_pattern

    return compile_pattern(r"\w")
