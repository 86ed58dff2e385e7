"""These twins cut text into pieces: by a pattern, or between characters that no token joins.

A pattern is a tree. Each node's `ends` yields every index at which a match from `at` can end, in
the order in which a backtracking engine tries them. Its `str` is the same pattern as a regex.
"""

import itertools
from typing import Any, NamedTuple

from tests.naive.hashing import MIXER

UNSETTLED_PIECES = 3


class Character(NamedTuple):
    members: str
    is_negated: bool = False

    def ends(self, text, at):
        if at < len(text) and (text[at] in self.members) != self.is_negated:
            yield at + 1

    def __str__(self):
        return f"[^{self.members}]" if self.is_negated else f"[{self.members}]"


class Concatenation(NamedTuple):
    parts: list

    def ends(self, text, at):
        if not self.parts:
            yield at
            return
        first, *rest = self.parts
        for middle in first.ends(text, at):
            yield from Concatenation(rest).ends(text, middle)

    def __str__(self):
        return "".join(map(str, self.parts))


class Alternation(NamedTuple):
    branches: list

    def ends(self, text, at):
        for branch in self.branches:
            yield from branch.ends(text, at)

    def __str__(self):
        return "(?:" + "|".join(map(str, self.branches)) + ")"


class Repeat(NamedTuple):
    """A body that can match the empty text needs a `most`, or the loop would never end."""

    body: Any
    least: int
    most: int | None
    is_lazy: bool

    def ends(self, text, at, times=0):
        may_stop = times >= self.least
        if may_stop and self.is_lazy:
            yield at
        if times != self.most:
            for middle in self.body.ends(text, at):
                yield from self.ends(text, middle, times + 1)
        if may_stop and not self.is_lazy:
            yield at

    def __str__(self):
        most = "" if self.most is None else self.most
        manner = "?" if self.is_lazy else ""
        return f"(?:{self.body}){{{self.least},{most}}}{manner}"


class Atomic(NamedTuple):
    body: Any

    def ends(self, text, at):
        yield from itertools.islice(self.body.ends(text, at), 1)

    def __str__(self):
        return f"(?>{self.body})"


class LookAhead(NamedTuple):
    body: Any
    is_negated: bool

    def ends(self, text, at):
        is_found = first_end(self.body, text, at) is not None
        if is_found != self.is_negated:
            yield at

    def __str__(self):
        return f"(?!{self.body})" if self.is_negated else f"(?={self.body})"


class LookBehind(NamedTuple):
    body: Any
    is_negated: bool

    def ends(self, text, at):
        is_found = any(at in self.body.ends(text, start) for start in range(at + 1))
        if is_found != self.is_negated:
            yield at

    def __str__(self):
        return f"(?<!{self.body})" if self.is_negated else f"(?<={self.body})"


def first_end(pattern, text, at):
    return next(pattern.ends(text, at), None)


class Piece(NamedTuple):
    text: str
    is_match: bool


def split_by_pattern(pattern, text):
    """Return the matches and the text between them. An empty match cuts, but is not a piece."""
    pieces = []
    last_cut = 0
    at = 0
    while at < len(text):
        end = first_end(pattern, text, at)
        if end is None:
            at += 1
            continue
        pieces.append(Piece(text[last_cut:at], is_match=False))
        pieces.append(Piece(text[at:end], is_match=True))
        last_cut = end
        at = max(end, at + 1)
    pieces.append(Piece(text[last_cut:], is_match=False))
    return [piece for piece in pieces if piece.text]


def split_by_joins(tokens, text):
    """Cut between any two characters that no token has side by side."""
    pieces = []
    for character in text:
        if pieces and any(pieces[-1][-1] + character in token for token in tokens):
            pieces[-1] += character
        else:
            pieces.append(character)
    return pieces


def settled_pieces(pieces):
    """Return the pieces of a text that stay as they are, whatever is added to it."""
    return pieces[:-UNSETTLED_PIECES]


def hashed_slots(keys, slot_count):
    """Return the slots that these 64-bit keys have in a table, in rising order."""
    hashes = [key * MIXER % 2**64 for key in keys]
    return sorted({hashed * slot_count // 2**64 for hashed in hashes})
