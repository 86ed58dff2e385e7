"""This module makes merge rules from two things that act like them: scores, and added runs."""

import collections
from collections.abc import Container, Mapping
from typing import TypeAlias

from tokmill.bpe.description import UnsupportedError
from tokmill.bpe.kernels.build import ANY_SPLIT
from tokmill.bpe.preparing.steps import BLANK_MARK, NOWHERE, AddedToken, Steps

# A rule is the token that it makes, and the number of characters in its left part or ANY_SPLIT.
Rule: TypeAlias = tuple[str, int]

_CHARACTERS_WITH_RUNS = ("\n", "\t", BLANK_MARK)


def rules_from_scores(scores: Mapping[str, float]) -> list[Rule]:
    """Order tokens as rules that merge just as SentencePiece does, or raise UnsupportedError.

    SentencePiece makes the token with the best score, and of equals the leftmost. Rules are never
    equal, so a tie is exact in two cases only. Tokens that share no character never compete. And
    among runs of one character, as Llama's runs of blanks, the leftmost merge is the longest.
    """
    texts_by_score = collections.defaultdict(list)
    for text, score in scores.items():
        if len(text) > 1:
            texts_by_score[score].append(text)

    for texts in texts_by_score.values():
        if len(texts) > 1:
            # A token that no two parts make competes with none.
            texts[:] = [text for text in texts if _has_parts(text, scores)]
            _check_tie(texts)

    rules = []
    for score in sorted(texts_by_score, reverse=True):
        shortest_first = sorted(texts_by_score[score], key=len)
        for text in reversed(shortest_first):
            rules.append((text, ANY_SPLIT))
    return rules


def _has_parts(text: str, tokens: Container[str]) -> bool:
    def can_be_part(part: str) -> bool:
        return len(part) == 1 or part in tokens

    return any(can_be_part(text[:at]) and can_be_part(text[at:]) for at in range(1, len(text)))


def _check_tie(texts: list[str]) -> None:
    """Refuse tokens of one score that share a character, unless both are runs of it."""
    first_text_with: dict[str, str] = {}
    for text in texts:
        for character in text:
            other = first_text_with.setdefault(character, text)
            if other != text and len(set(text + other)) > 1:
                raise UnsupportedError(f"the tokens {other!r} and {text!r}, with one score")


def with_runs_as_rules(
    ids: Mapping[str, int], rules: list[Rule], steps: Steps
) -> tuple[list[Rule], Steps]:
    """Turn added tokens that are runs of one character into rules, which need no search.

    Gemma has an added token for each run of up to 31 line feeds. Rules that come first, the longest
    first, take such runs from the left just as the search for added tokens does.
    """
    added = steps.added_tokens
    if any(token.lstrip or token.rstrip or token.single_word for token in added):
        return rules, steps
    for character in _CHARACTERS_WITH_RUNS:
        spellings = {character, " "} if character == BLANK_MARK else {character}
        runs = [token for token in added if not spellings.isdisjoint(token.content)]
        longest_first = sorted((token.content for token in runs), key=len, reverse=True)
        if not _are_all_runs_up_to_a_length(longest_first, character):
            continue
        if not all(_acts_as_rule(token, ids, steps) for token in runs):
            continue
        # The runs are taken out first, so no other token can have the shortest one in it.
        shortest = longest_first[-1]
        reachable = [(text, split) for text, split in rules if shortest not in text]
        rules = [(text, ANY_SPLIT) for text in longest_first] + reachable
        added = [token for token in added if token not in runs]
    return rules, steps._replace(added_tokens=added)


def _are_all_runs_up_to_a_length(longest_first: list[str], character: str) -> bool:
    """Tell whether there is one run of `character` for each length, from 1 or 2 on, and no more."""
    if not longest_first:
        return False
    shortest = 1 if character in longest_first else 2
    lengths = range(shortest, shortest + len(longest_first))
    return longest_first == [character * length for length in reversed(lengths)]


def _acts_as_rule(token: AddedToken, ids: Mapping[str, int], steps: Steps) -> bool:
    """Tell whether a rule for the token gives the same ids as the search for it, prefixes too."""
    if token.special or token.after_prefix or ids.get(token.content) != token.id:
        return False
    if token.normalized:
        return steps.prefix == NOWHERE or steps.prefix_is_normal_form
    return steps.prefix == NOWHERE and BLANK_MARK not in token.content
