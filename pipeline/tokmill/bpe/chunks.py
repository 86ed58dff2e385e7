"""This module cuts text into pieces that each fit a limit when they are encoded alone.

A piece's tokens are not those that it has inside the whole text, so every piece is counted. Only
counts are used, which makes this right for any tokenizer.
"""

import operator
import re
from collections.abc import Callable

Count = Callable[[str], int]

# A piece ends at one of these if it can, the best first. Each pattern finds the last in a range.
_PARAGRAPH_END = re.compile(r"(?s).*\n[ \t\r]*\n")
_LINE_END = re.compile(r"(?s).*\n")
_WORD_END = re.compile(r"(?s).*(?:\S(?=\s)|[。！？])")  # a space goes with the next word's token
_GOOD_ENDS = (_PARAGRAPH_END, _LINE_END, _WORD_END)
_SHARE_SEARCHED_FOR_AN_END = 0.25  # the last quarter of the longest piece that fits

_WORD_START = re.compile(r"(?<=\n)|(?<=\S)(?= )")
_CHARACTERS_PER_TOKEN = 4  # a first guess
_STEPS_BEFORE_BISECTING = 4


def cut(
    text: str,
    count: Count,
    max_tokens: int,
    overlap: int = 0,
    keep_whole: re.Pattern[str] | None = None,
) -> list[tuple[int, int]]:
    """Return the start and end of each piece of `text`.

    A piece repeats at most `overlap` tokens of the one before, so by default it starts where that
    one ends. No piece ends inside a match of `keep_whole`. Raise ValueError if one character alone
    is over the limit.
    """
    if not 0 <= operator.index(overlap) < operator.index(max_tokens):
        raise ValueError(
            f"max_tokens must be 1 or more, and overlap 0 or more and less than it, "
            f"not {max_tokens} and {overlap}"
        )
    # A text that fits is never cut, although a part of it may have more tokens than the whole.
    if text and count(text) <= max_tokens:
        return [(0, len(text))]
    return _Cutter(text, count, max_tokens, overlap, keep_whole).pieces()


class _Cutter:
    def __init__(
        self,
        text: str,
        count: Count,
        max_tokens: int,
        overlap: int,
        keep_whole: re.Pattern[str] | None,
    ) -> None:
        self._text = text
        self._count = count
        self._max_tokens = max_tokens
        self._overlap = overlap
        # A piece that would end inside a match of `keep_whole` ends at the match's start instead.
        self._moved_ends: dict[int, int] = {}
        if keep_whole:
            for match in keep_whole.finditer(text):
                for inside in range(match.start() + 1, match.end()):
                    self._moved_ends[inside] = match.start()

    def pieces(self) -> list[tuple[int, int]]:
        pieces = []
        start = 0
        covered = 0  # the end of the last piece, which is after `start` if the two overlap
        guessed_size = _CHARACTERS_PER_TOKEN * self._max_tokens
        while covered < len(self._text):
            end = self._end_of_piece(start, covered, guessed_size)
            if end > covered:
                pieces.append((start, end))
                guessed_size = end - start
                covered = end
                start = self._start_of_overlap(start, end) if self._overlap else end
            elif start < covered:
                start = covered  # the overlap left no room for new text, so try without it
            else:
                raise ValueError(
                    f"the character {self._text[start]!r} alone is over {self._max_tokens} tokens"
                )
        return pieces

    def _end_of_piece(self, start: int, covered: int, guessed_size: int) -> int:
        text = self._text
        moved_ends = self._moved_ends

        def tokens_in(size: int) -> int:
            end = start + size
            return self._count(text[start : moved_ends.get(end, end)])

        size = _longest_fitting(tokens_in, self._max_tokens, len(text) - start, guessed_size)
        latest = moved_ends.get(start + size, start + size)
        if latest == len(text):
            return latest

        searched = int(_SHARE_SEARCHED_FOR_AN_END * (latest - start)) + 1
        earliest = max(covered, latest - searched)
        if earliest >= latest:
            return latest
        for pattern in _GOOD_ENDS:
            end = _last_end(pattern, text, earliest, latest)
            if end is None or end in moved_ends:
                continue
            if tokens_in(end - start) <= self._max_tokens:
                return end
        return latest

    def _start_of_overlap(self, start: int, end: int) -> int:
        """Return where the next piece starts: at a word, if the overlap's first half has one."""

        def tokens_in(size: int) -> int:
            return self._count(self._text[end - size : end])

        max_size = end - start - 1  # so that the next piece starts later than this one
        guessed_size = _CHARACTERS_PER_TOKEN * self._overlap
        earliest = end - _longest_fitting(tokens_in, self._overlap, max_size, guessed_size)
        middle = (earliest + end + 1) // 2
        word = _WORD_START.search(self._text, earliest, middle)
        if word and tokens_in(end - word.start()) <= self._overlap:
            return word.start()
        return earliest


def _last_end(pattern: re.Pattern[str], text: str, earliest: int, latest: int) -> int | None:
    # The pattern must see one more character, to know whether a word ends at `latest`.
    match = pattern.match(text, earliest, latest + 1)
    if match and match.end() > latest:
        match = pattern.match(text, earliest, latest)
    return match.end() if match else None


def _longest_fitting(tokens_in: Callable[[int], int], limit: int, max_size: int, guess: int) -> int:
    """Find a size of up to `max_size` whose tokens are within the limit, and nearly reach it.

    The answer lies from `low`, which fits, to just below `high`, which does not. Tokens rise about
    in step with the size, so each guess is read off the line through two sizes already counted.
    """
    low = 0
    low_tokens = 0
    high = max_size + 1
    high_tokens = 0
    is_high_counted = False
    steps = 0
    while high - low > 1:
        size = min(max(guess, low + 1), high - 1)
        if not is_high_counted and 2 * size >= max_size:
            size = max_size  # the whole may fit although less of it does not
        tokens = tokens_in(size)
        if tokens == limit:
            return size
        if tokens > limit:
            high = size
            high_tokens = tokens
            is_high_counted = True
        else:
            low = size
            low_tokens = tokens

        steps += 1
        if not is_high_counted:
            # Aim past the limit, by a margin that doubles, but do not leap too far.
            past_limit = low * (limit + 1) // max(1, low_tokens) + 2**steps
            guess = min(4 * low, past_limit)
        elif steps > _STEPS_BEFORE_BISECTING and steps % 2 == 1:
            guess = (low + high) // 2  # this bounds the steps where the line misleads
        else:
            guess = low + (high - low) * (limit - low_tokens) // (high_tokens - low_tokens)
    return low
