"""This module rounds parts of sequences to whole ones or to nothing, and keeps their sum.

Each part is rounded up as often as its size says, so that no source gains or loses on average.
The method is known as dependent rounding, or pivotal sampling.
"""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple


class Part(NamedTuple):
    """This is a sequence of which only some tokens are wanted."""

    wanted: Fraction  # more than 0, and less than `tokens`
    tokens: int
    chance: float  # a random number from 0 up to 1


def rounded_up(parts: Sequence[Part], last_chance: float) -> list[bool]:
    """Say for each part whether its sequence is taken. The sum is off by less than one of them."""
    wanted = [part.wanted for part in parts]
    carried = None  # the one earlier part that is as yet neither whole nor nothing
    for index, part in enumerate(parts):
        if carried is None:
            carried = index
            continue
        # Tokens move between the two until one is settled, with odds that favour neither.
        forward = min(wanted[carried], part.tokens - wanted[index])
        back = min(wanted[index], parts[carried].tokens - wanted[carried])
        moved = forward if part.chance < back / (forward + back) else -back
        wanted[carried] -= moved
        wanted[index] += moved
        if 0 < wanted[index] < part.tokens:
            carried = index
        elif wanted[carried] in (0, parts[carried].tokens):
            carried = None

    is_taken = [tokens > 0 for tokens in wanted]
    if carried is not None:
        is_taken[carried] = last_chance < wanted[carried] / parts[carried].tokens
    return is_taken
