"""The normal forms NFC and NFKC, by Unicode 16 or later whichever Python runs, and BLANK_MARK."""

import itertools

import numpy as np
import unicodedata2

from tokmill.bpe import unicode
from tokmill.bpe.preparing.screen import JOINS, MAY_CHANGE, TAKES
from tokmill.bpe.preparing.steps import BLANK_MARK

_HANGUL_ENDINGS = [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]
_DECOMPOSED = {"NFC": "NFD", "NFKC": "NFKD"}
_NEAR = 16
_LONG_RUN = 128


def combining_classes(form: str) -> np.ndarray:
    """Each code point's combining class, or what `screen` has in its place. Empty for no form."""
    classes = np.zeros(unicode.CODE_POINTS if form else 0, np.uint8)
    if form not in _DECOMPOSED:
        classes[list(map(ord, form))] = MAY_CHANGE
        return classes
    characters = list(map(chr, np.flatnonzero(~unicode.in_categories("Cs", "Co")).tolist()))
    for character in filter(unicodedata2.combining, characters):
        classes[ord(character)] = unicodedata2.combining(character)
    composite = list(filter(unicodedata2.decomposition, characters))
    decomposed = {c: unicodedata2.normalize(_DECOMPOSED[form], c) for c in composite}
    stable = [c for c in composite if unicodedata2.normalize(form, c) == c]
    absorbed = {part for c in stable for part in decomposed[c][1:]}
    leads_absorbed = [c for c in composite if decomposed[c][0] in absorbed]
    classes[[*map(ord, absorbed), *_HANGUL_ENDINGS]] = MAY_CHANGE
    # A character that is no mark is absorbed only by the one just before it.
    spellings = (unicodedata2.decomposition(character).split() for character in stable)
    pairs = ([int(code, 16) for code in codes] for codes in spellings if codes[0][0] != "<")
    adjacent = [(first, last) for first, last in pairs if not unicodedata2.combining(chr(last))]
    firsts, lasts = map(set, zip(*adjacent, strict=True))
    classes[list(firsts)], classes[list(lasts)] = TAKES, JOINS
    unstable = set(composite) - set(stable)
    classes[[*map(ord, [*leads_absorbed, *unstable]), *firsts & lasts]] = MAY_CHANGE
    return classes


def normalize(text: str, form: str, classes: np.ndarray) -> str:
    """Only the stretches around marks go to the library: a plain character always starts afresh."""
    if text.isascii() or not form:
        return text
    if form == BLANK_MARK:
        return text.replace(BLANK_MARK, " ")
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    marks = np.flatnonzero(codes >= 0x80)
    marks = marks[classes[codes[marks]] > 0]
    if not len(marks):
        return text
    # The quick check again, of each group of marks that lie near one another.
    kinds, gaps = classes[codes[marks]], np.diff(marks)
    is_suspect, before, after = kinds == MAY_CHANGE, kinds[:-1], kinds[1:]
    is_pair = np.where(before < TAKES, after < before, (before == TAKES) & (after == JOINS))
    is_suspect[1:] |= (gaps == 1) & is_pair
    bounds = np.concatenate([[0], np.flatnonzero(gaps > _NEAR) + 1, [len(marks)]])
    groups = np.flatnonzero(np.logical_or.reduceat(is_suspect, bounds[:-1]))
    parts, done = list[str](), 0
    for first, last in zip(bounds[groups].tolist(), bounds[groups + 1].tolist(), strict=True):
        near = marks[first:last]
        start, end = max(0, near[0] - 1), near[-1] + 1
        stretch = text[start:end]
        if len(near) > _LONG_RUN and np.any(near[_LONG_RUN:] - near[:-_LONG_RUN] == _LONG_RUN):
            stretch = _with_marks_in_order(stretch, _DECOMPOSED[form])
        parts += text[done:start], unicodedata2.normalize(form, stretch)
        done = end
    return "".join([*parts, text[done:]])


def _with_marks_in_order(text: str, form: str) -> str:
    """The library orders marks by insertion, which takes quadratic time on a long run of them."""
    decomposed = "".join(unicodedata2.normalize(form, character) for character in text)
    runs = itertools.groupby(decomposed, lambda character: unicodedata2.combining(character) > 0)
    return "".join(c for _, run in runs for c in sorted(run, key=unicodedata2.combining))
