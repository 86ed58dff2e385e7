"""This module is the peer of the `drafts` suite: a drafter that rescans the history at each step.

It follows the rule of vLLM's n-gram drafter, and is compiled by Numba as that one is.
"""

from typing import Any, NamedTuple

import numba
import numpy as np


class Setting(NamedTuple):
    shortest_match: int
    longest_match: int
    draft_tokens: int


@numba.njit
def _earliest_longest_match(history: Any, longest: int) -> tuple[int, int]:
    """Find where the end of the history occurred before. Return the match's length and its end.

    This is one Knuth-Morris-Pratt pass, from the last token to the first.
    """
    borders = np.zeros(longest, np.int64)
    last = len(history) - 1
    best_length = 0
    best_end = 0
    length = 0
    for back in range(1, len(history)):
        while length and history[last - back] != history[last - length]:
            length = borders[length - 1]
        length += history[last - back] == history[last - length]  # adds 1 without a branch
        if length >= best_length:
            best_length = length
            best_end = last - back + length
        if back < longest:
            borders[back] = length
        if length == longest:
            length = borders[longest - 1]
    return best_length, best_end


@numba.njit
def _draft(history: Any, shortest: int, longest: int, draft_tokens: int) -> Any:
    length, end = _earliest_longest_match(history, longest)
    return history[end : end + draft_tokens] if length >= shortest else history[:0]


def steps_in_python_loop(
    tokens: Any, prompt_length: int, shortest: int, longest: int, draft_tokens: int
) -> int:
    """Count the steps of one reply. The drafter is called from Python at each, as in vLLM."""
    steps = 1  # the prefill gives the first token
    position = prompt_length + 1
    while position < len(tokens):
        draft = _draft(tokens[:position], shortest, longest, draft_tokens)
        checkable = min(len(draft), len(tokens) - position)
        accepted = 0
        while accepted < checkable and draft[accepted] == tokens[position + accepted]:
            accepted += 1
        steps += 1
        position += accepted + 1
    return steps


steps_in_compiled_loop = numba.njit(steps_in_python_loop)
