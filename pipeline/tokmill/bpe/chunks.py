"""This module cuts text into pieces that each fit a limit when they are encoded alone.

A piece's tokens are not those that it has inside the whole text, so every piece is counted. Only
counts are used, which makes this right for any tokenizer.
"""

import bisect
import re
from collections.abc import Callable, Container
from dataclasses import dataclass

Count = Callable[[str], int]

# A piece ends at one of these if it can, the best first. Each pattern finds the last in a range.
_PARAGRAPH_END = re.compile(r"(?s).*\n[ \t\r]*\n")
_LINE_END = re.compile(r"(?s).*\n")
_WORD_END = re.compile(r"(?s).*(?:\S(?=\s)|[。！？])")  # a space goes with the next word's token
_GOOD_ENDS = (_PARAGRAPH_END, _LINE_END, _WORD_END)
_SHARE_SEARCHED_FOR_AN_END = 0.25  # the last quarter of the longest piece that fits

_WORD_START = re.compile(
    r"""(?=[^\S\r\n]\S)                    # at the blank before a word
      | (?<=\n)(?=[ \t]*\S)                # at the start of a line that has one
      # These scripts have no blanks between words: Thai and Lao, Burmese, Khmer, kana and Han.
      | (?=\w)(?=[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])
    """,
    re.VERBOSE,
)
_WORD_START_AFTER_A_MARK = re.compile(r"(?<=[!-/:-@\[-`{-~])[^\W_]")  # any of ASCII's punctuation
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

    A piece repeats at most `overlap` tokens of the one before, which must be less than the limit.
    No piece starts or ends inside a match of `keep_whole`. Raise ValueError if one character alone
    is over the limit.
    """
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
        overlap = self._overlap
        guessed_size = _CHARACTERS_PER_TOKEN * self._max_tokens
        while covered < len(self._text):
            end = self._end_of_piece(start, covered, guessed_size)
            if end > covered:
                pieces.append((start, end))
                guessed_size = end - start
                covered = end
                overlap = self._overlap
                start = self._start_of_overlap(start, end, overlap)
            elif start < covered:
                overlap -= 1  # it left no room for new text, so try with less
                start = self._start_of_overlap(start, covered, overlap)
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

    def _start_of_overlap(self, start: int, end: int, overlap: int) -> int:
        """Return where the piece after this one starts, to share up to `overlap` tokens with it."""
        if not overlap:
            return end
        earliest = start + 1  # so that the next piece starts later than this one
        search = _OverlapSearch(self._text, self._count, overlap, earliest, end, self._moved_ends)
        return search.best_start()


@dataclass(frozen=True)
class _OverlapSearch:
    """A search finds how much of the end of a piece the next one repeats."""

    text: str
    count: Count
    most_tokens: int
    earliest: int
    end: int
    forbidden: Container[int]  # positions inside what is kept whole

    def best_start(self) -> int:
        """Return the earliest start of a word that fits, and one inside a word if none does."""
        start = self._earliest_fitting(_WORD_START)
        if 2 * self._tokens_from(start) < self.most_tokens:  # as after a long URL
            start = min(start, self._earliest_fitting(_WORD_START_AFTER_A_MARK))
        if start < self.end:
            return start

        def tokens_in(size: int) -> int:
            return self._tokens_from(self.end - size)

        guess = _CHARACTERS_PER_TOKEN * self.most_tokens
        size = _longest_fitting(tokens_in, self.most_tokens, self.end - self.earliest, guess)
        return self.end - size if self._fits(self.end - size) else self.end

    def _tokens_from(self, start: int) -> int:
        return self.count(self.text[start : self.end])

    def _fits(self, start: int) -> bool:
        return start not in self.forbidden and self._tokens_from(start) <= self.most_tokens

    def _earliest_fitting(self, pattern: re.Pattern[str]) -> int:
        """Return the first match of a pattern from which the text fits, or else the end."""
        starts = self._last_matches(pattern)
        first = bisect.bisect_left(starts, True, key=self._fits)
        # The word before may fit too, if its blank is left out.
        if first and self.text[starts[first - 1]] == " " and self._fits(starts[first - 1] + 1):
            return starts[first - 1] + 1
        return starts[first] if first < len(starts) else self.end

    def _last_matches(self, pattern: re.Pattern[str]) -> list[int]:
        """List a pattern's last matches, from one that does not fit if there is one."""
        size = 2 * _CHARACTERS_PER_TOKEN * self.most_tokens
        while True:
            position = max(self.earliest, self.end - size)
            found = (match.start() for match in pattern.finditer(self.text, position, self.end))
            starts = [start for start in found if start not in self.forbidden]
            if position == self.earliest or (starts and not self._fits(starts[0])):
                return starts
            size *= 2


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
