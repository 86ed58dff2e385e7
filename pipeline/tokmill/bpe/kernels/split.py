"""One scanner, over a table of character classes, runs the split patterns of byte-level BPE.

It takes the first of these that matches; `byte_level/patterns.py` says which characters are in
which class for a given pattern.

    contraction | LEAD? word contraction? | " "? NUMBER+ | " "? SYMBOL+ TAIL* | whitespace | OTHER+

Some tokenizers first cut out runs of numbers, or of CJK. Those characters are in a *zone* of
their own, and where the zone changes the scanner sees the end of the text.
"""

import numpy as np

from tokmill.base.array_types import U16
from tokmill.bpe.kernels.joins import NO_JOINS, Joins, joined_end
from tokmill.bpe.kernels.utf8 import code_point
from tokmill.jit.arrays import Bundle, Text
from tokmill.jit.kernel import entry_point, inlined, kernel

# A word is UPPER* LOWER+, or else UPPER+. Patterns that ignore case have only LOWER.
UPPER, LOWER, LEAD, NUMBER, SYMBOL, TAIL, SPACE, LINE_BREAK, OTHER = (1 << bit for bit in range(9))
NUMBER_ZONE = 1 << 9
SCRIPT_ZONE = 1 << 10
_ZONES = NUMBER_ZONE | SCRIPT_ZONE

# A contraction such as `'s` is nothing special, a piece of its own, or the end of a word's piece.
# The last kind is DeepSeek's: any ASCII symbol, and all the ASCII letters after it.
NO_CONTRACTIONS, CONTRACTIONS_ALONE, CONTRACTIONS_END_WORDS, ANY_ASCII_CONTRACTION = range(4)

_BLANK, _APOSTROPHE = b" '"
_LOWER_CASE_BIT = 0x20
_A, _Z, _S, _T, _M, _D = b"azstmd"
_LL, _RE, _VE, _LONG_S = (int.from_bytes(s.encode(), "little") for s in ("ll", "re", "ve", "ſ"))


class Splitter(Bundle):
    """A splitter cuts by a pattern or by `joins`. With neither, the text is split already."""

    classes: U16  # by code point; empty if there is no pattern
    contractions: int = NO_CONTRACTIONS
    contractions_ignore_case: bool = False
    numbers_take_blank: bool = False
    max_digits: int = 0
    final_whitespace_is_whole: bool = False
    cut_rules: int = 0
    joins: Joins = NO_JOINS


def without_pattern(joins: Joins = NO_JOINS) -> Splitter:
    return Splitter(np.zeros(0, np.uint16), joins=joins)


@inlined
def _character(splitter: Splitter, text: Text, at: int, end: int, zone: int) -> tuple[int, int]:
    """The classes of the character at `at`, and where the next starts. None, past the zone."""
    if at >= end:
        return 0, at
    code, after = code_point(text, at, end)
    classes = splitter.classes[code]
    return classes if classes & _ZONES == zone else 0, after


@inlined
def _run_end(splitter: Splitter, text: Text, at: int, end: int, zone: int, wanted: int) -> int:
    while True:
        classes, after = _character(splitter, text, at, end, zone)
        if not classes & wanted:
            return at
        at = after


@inlined
def _contraction_end(splitter: Splitter, text: Text, at: int, end: int) -> int:
    """Past 's, 't, 'm, 'd, 'll, 're or 've; `at` if there is none."""
    if at + 1 >= end or text[at] != _APOSTROPHE:
        return at
    fold = _LOWER_CASE_BIT if splitter.contractions_ignore_case else 0
    one = text[at + 1] | fold
    if one in (_S, _T, _M, _D):
        return at + 2
    if at + 2 < end:
        two = text[at + 1] | text[at + 2] << 8
        if (two | fold | fold << 8) in (_LL, _RE, _VE) or (fold != 0 and two == _LONG_S):
            return at + 3
    return at


@inlined
def _word_end(splitter: Splitter, text: Text, at: int, end: int, zone: int) -> int:
    # Caseless letters are both UPPER and LOWER. When no LOWER follows the UPPER run, the regex
    # backtracks to the last of them.
    after_caseless = 0
    classes, after = _character(splitter, text, at, end, zone)
    while classes & UPPER:
        at = after
        if classes & LOWER:
            after_caseless = at
        classes, after = _character(splitter, text, at, end, zone)
    if classes & LOWER:
        at = _run_end(splitter, text, after, end, zone, LOWER)
    elif after_caseless:
        at = after_caseless
    if splitter.contractions == CONTRACTIONS_END_WORDS:
        return _contraction_end(splitter, text, at, end)
    return at


@inlined
def _number_end(splitter: Splitter, text: Text, at: int, end: int, zone: int) -> int:
    for _ in range(splitter.max_digits):
        classes, after = _character(splitter, text, at, end, zone)
        if not classes & NUMBER:
            break
        at = after
    return at


@inlined
def _whitespace_end(splitter: Splitter, text: Text, start: int, end: int, zone: int) -> int:
    """Through the run's last line break; else all but the character that leads the next piece."""
    at = last_start = start
    after_break = 0
    classes, after = _character(splitter, text, at, end, zone)
    while classes & SPACE:
        last_start, at = at, after
        if classes & LINE_BREAK:
            after_break = at
        classes, after = _character(splitter, text, at, end, zone)
    is_final = classes == 0
    if after_break and not (is_final and splitter.final_whitespace_is_whole):
        return after_break
    return at if is_final or last_start == start else last_start


@inlined
def _other_end(splitter: Splitter, text: Text, at: int, end: int, zone: int) -> int:
    """Characters that the pattern does not match stay together, but for one that leads a word."""
    classes, after = _character(splitter, text, at, end, zone)
    while classes & OTHER:
        classes, after_next = _character(splitter, text, after, end, zone)
        if classes & (UPPER | LOWER):
            break
        at, after = after, after_next
    return at


@inlined
def _ascii_letters_end(text: Text, at: int, end: int) -> int:
    while at < end and _A <= text[at] | _LOWER_CASE_BIT <= _Z:
        at += 1
    return at


@kernel
def piece_end(splitter: Splitter, text: Text, start: int, end: int) -> int:
    """Where the first piece of `text[start:end]` ends. No piece is empty."""
    if not len(splitter.classes):
        return joined_end(splitter.joins, text, start, end) if len(splitter.joins.pairs) else end
    if splitter.contractions == CONTRACTIONS_ALONE:
        after = _contraction_end(splitter, text, start, end)
        if after > start:
            return after
    code, second_start = code_point(text, start, end)
    first = splitter.classes[code]
    if splitter.contractions == ANY_ASCII_CONTRACTION and first & SYMBOL and code < 0x80:
        after = _ascii_letters_end(text, second_start, end)
        if after > second_start:
            return after
    zone = first & _ZONES
    second, _ = _character(splitter, text, second_start, end, zone)
    is_word = first & (UPPER | LOWER)
    if is_word or (first & LEAD and second & (UPPER | LOWER)):
        return _word_end(splitter, text, start if is_word else second_start, end, zone)
    is_blank = code == _BLANK
    if first & NUMBER or (is_blank and second & NUMBER and splitter.numbers_take_blank):
        return _number_end(splitter, text, start + is_blank, end, zone)
    if first & SYMBOL or (is_blank and second & SYMBOL):
        after = _run_end(splitter, text, second_start, end, zone, SYMBOL)
        return _run_end(splitter, text, after, end, zone, TAIL)
    if first & SPACE:
        return _whitespace_end(splitter, text, start, end, zone)
    return _other_end(splitter, text, second_start, end, zone)


@entry_point
def settled_end(splitter: Splitter, text: Text) -> int:
    """How much of `text` splits as it does whatever follows: all but its last three pieces.

    More text can complete a surrogate pair in the last, and so lengthen the word before it, which
    in turn can take in a word that was cut short by backtracking.
    """
    third_last = second_last = last = at = 0
    while at < len(text):
        third_last, second_last, last = second_last, last, at
        at = piece_end(splitter, text, at, len(text))
    return third_last
