"""Finding special tokens in text, by tiktoken's rules for allowing and refusing them."""

import functools
import itertools
import os
import re
from collections.abc import Collection
from typing import Literal

Selection = Literal["all"] | Collection[str]

_DEEPEST = 40


@functools.lru_cache(maxsize=256)
def any_of(tokens: frozenset[str]) -> re.Pattern[str]:
    """Matches the leftmost token, the longest where several start there, as its one group."""
    return re.compile(f"({_branches(sorted(tokens), _DEEPEST)})")


def _branches(tokens: list[str], depth: int) -> str:
    """A trie, since `re` tries alternatives one by one and a tokenizer can have thousands."""
    if len(tokens) < 2 or not depth:
        return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))
    shared = os.path.commonprefix(tokens)  # noqa: RUF071 (they are not paths)
    rests = itertools.groupby((token[len(shared) :] for token in tokens), lambda rest: rest[:1])
    branches = [_branches(list(group), depth - 1) for _, group in rests]
    return f"{re.escape(shared)}(?:{'|'.join(reversed(branches))})"  # the empty one comes last


class SpecialTokens:
    def __init__(self, tokens: Collection[str]) -> None:
        self._all = frozenset(tokens)

    def allowed_in(self, text: str, allowed: Selection, disallowed: Selection) -> frozenset[str]:
        """The special tokens to match. ValueError if the text has one that is disallowed."""
        allowed = self._all if allowed == "all" else _as_set(allowed, "allowed_special")
        if disallowed == "all":
            disallowed = self._all - allowed if allowed else self._all
        if disallowed and (found := any_of(_as_set(disallowed, "disallowed_special")).search(text)):
            token = found[0]
            # Callers of tiktoken match on how this message starts.
            raise ValueError(
                f"Encountered text corresponding to disallowed special token {token!r}.\n"
                f"To encode it as that token, pass `allowed_special={{{token!r}}}`.\n"
                "To encode special tokens as ordinary text, pass `disallowed_special=()`."
            )
        return allowed if allowed is self._all else allowed & self._all


def _as_set(tokens: Collection[str], argument: str) -> frozenset[str]:
    if isinstance(tokens, str):
        raise TypeError(f"{argument} takes 'all' or a set of tokens, not the string {tokens!r}")
    return frozenset(tokens)
