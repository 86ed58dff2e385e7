"""This module finds special tokens in text, by tiktoken's rules for allowing and refusing them."""

import functools
import itertools
import os
import re
from collections.abc import Collection
from typing import Literal

Selection = Literal["all"] | Collection[str]

# `re` compiles nested groups by recursion, so below this depth the tokens are simply listed.
_MAX_TRIE_DEPTH = 40


@functools.lru_cache(maxsize=256)
def any_of(tokens: frozenset[str]) -> re.Pattern[str]:
    """Compile a pattern whose one group matches the leftmost token, and of those the longest."""
    return re.compile(f"({_trie_pattern(sorted(tokens), _MAX_TRIE_DEPTH)})")


def _trie_pattern(tokens: list[str], depth_left: int) -> str:
    """Write sorted tokens as a trie, since `re` would try thousands of alternatives one by one."""
    if len(tokens) < 2 or depth_left == 0:
        longest_first = sorted(tokens, key=len, reverse=True)
        return "|".join(map(re.escape, longest_first))
    prefix = os.path.commonprefix(tokens)  # noqa: RUF071 (they are not paths)
    suffixes = [token.removeprefix(prefix) for token in tokens]
    by_first_character = itertools.groupby(suffixes, lambda suffix: suffix[:1])
    branches = [_trie_pattern(list(group), depth_left - 1) for _, group in by_first_character]
    branches.reverse()  # an empty suffix sorts first, but must be tried last
    return f"{re.escape(prefix)}(?:{'|'.join(branches)})"


class SpecialTokens:
    def __init__(self, tokens: Collection[str]) -> None:
        self._all = frozenset(tokens)

    def allowed_in(self, text: str, allowed: Selection, disallowed: Selection) -> frozenset[str]:
        """Return the special tokens to match. Raise ValueError if `text` has a disallowed one.

        There can be a thousand tokens, so the usual arguments make no new set of them.
        """
        allowed = self._all if allowed == "all" else _as_set(allowed, "allowed_special")
        if disallowed == "all":
            disallowed = self._all - allowed if allowed else self._all
        if disallowed:
            pattern = any_of(_as_set(disallowed, "disallowed_special"))
            if match := pattern.search(text):
                raise _disallowed_error(match[0])
        return allowed if allowed is self._all else allowed & self._all


def _disallowed_error(token: str) -> ValueError:
    # Callers of tiktoken match on how this message starts.
    return ValueError(
        f"Encountered text corresponding to disallowed special token {token!r}.\n"
        f"To encode it as that token, pass `allowed_special={{{token!r}}}`.\n"
        "To encode special tokens as ordinary text, pass `disallowed_special=()`."
    )


def _as_set(tokens: Collection[str], argument: str) -> frozenset[str]:
    if isinstance(tokens, str):
        raise TypeError(f"{argument} takes 'all' or a set of tokens, not the string {tokens!r}")
    return frozenset(tokens)
