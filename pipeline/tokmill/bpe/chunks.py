"""Cutting text into pieces that each fit a limit when they are encoded alone.

A piece's tokens are not those that it has inside the whole text, so every piece is counted. Only
counts are used, which makes this right for any tokenizer.
"""

import operator
import re
from collections.abc import Callable

Count = Callable[[str], int]

# Where a piece may end, best first. A word's space goes with the next word, as in its token.
_ENDS = [re.compile(f"(?s).*{end}") for end in (r"\n[ \t\r]*\n", r"\n", r"(?:\S(?=\s)|[。！？])")]
_WORD_START = re.compile(r"(?<=\n)|(?<=\S)(?= )")
_NEAR = 0.25  # of a piece's length
_FIRST_GUESS = 4  # characters for each token


def cut(
    text: str,
    count: Count,
    max_tokens: int,
    overlap: int = 0,
    keep_whole: re.Pattern[str] | None = None,
) -> list[tuple[int, int]]:
    """The start and end of each piece. With no `overlap`, one ends where the next starts; with it,
    the next repeats at most that many tokens. No piece ends inside a match of `keep_whole`.

    ValueError if one character alone is over the limit.
    """
    if not 0 <= operator.index(overlap) < operator.index(max_tokens):
        raise ValueError(
            f"max_tokens must be 1 or more, and overlap 0 or more and less than it, "
            f"not {max_tokens} and {overlap}"
        )
    if text and count(text) <= max_tokens:  # although a part of it may have more tokens
        return [(0, len(text))]
    whole = keep_whole.finditer(text) if keep_whole else ()
    inside = {at: found.start() for found in whole for at in range(found.start() + 1, found.end())}
    pieces: list[tuple[int, int]] = []
    start, done, guess = 0, 0, _FIRST_GUESS * max_tokens
    while done < len(text):
        end = _end_of_piece(text, count, start, done, max_tokens, guess, inside)
        if end <= done and start == done:
            raise ValueError(f"the character {text[start]!r} alone is over {max_tokens} tokens")
        if end <= done:  # the overlap left no room
            start = done
            continue
        pieces.append((start, end))
        guess, done = end - start, end
        start = _start_of_overlap(text, count, start, end, overlap) if overlap else end
    return pieces


def _end_of_piece(
    text: str, count: Count, start: int, done: int, limit: int, guess: int, inside: dict[int, int]
) -> int:
    def tokens(size: int) -> int:
        return count(text[start : inside.get(start + size, start + size)])

    end = start + _longest(tokens, limit, len(text) - start, guess)
    if (end := inside.get(end, end)) == len(text):
        return end
    near = max(done, end - int(_NEAR * (end - start)) - 1)
    for pattern in _ENDS:
        found = pattern.match(text, near, end + 1) if near < end else None
        if found and found.end() > end:
            found = pattern.match(text, near, end)
        if found and found.end() not in inside and tokens(found.end() - start) <= limit:
            return found.end()
    return end


def _start_of_overlap(text: str, count: Count, start: int, end: int, overlap: int) -> int:
    def tokens(size: int) -> int:
        return count(text[end - size : end])

    first = end - _longest(tokens, overlap, end - start - 1, _FIRST_GUESS * overlap)
    word = _WORD_START.search(text, first, (first + end + 1) // 2)
    return word.start() if word and tokens(end - word.start()) <= overlap else first


def _longest(tokens: Callable[[int], int], limit: int, most: int, guess: int) -> int:
    """A size of up to `most` whose tokens are within the limit, and nearly reach it.

    Tokens rise about in step with the size, so each guess is read off a line through two others.
    """
    fits, fitting, over, overflowing = 0, 0, most + 1, 0
    size, steps = guess, 0
    while over - fits > 1:
        size = min(max(size, fits + 1), over - 1)
        if over > most and 2 * size >= most:  # the rest may fit although less of it does not
            size = most
        if (found := tokens(size)) > limit:
            over, overflowing = size, found
        elif found == limit and (over <= most or 2 * size < most):
            return size
        else:
            fits, fitting = size, found
        steps += 1
        if over > most:
            size = min(4 * fits, fits * (limit + 1) // max(1, fitting) + 2**steps)
        elif steps > 4 and steps % 2:  # halving bounds the steps where the line misleads
            size = (fits + over) // 2
        else:
            size = fits + (over - fits) * (limit - fitting) // (overflowing - fitting)
    return fits
