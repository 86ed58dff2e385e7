"""The normal forms NFC and NFKC, by Unicode 16 or later whichever Python runs, and BLANK_MARK."""

import itertools

import numpy as np
import unicodedata2

from tokmill.bpe import unicode
from tokmill.bpe.preparing.screen import MAY_CHANGE
from tokmill.bpe.preparing.steps import BLANK_MARK

_HANGUL_ENDINGS = [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]
_DECOMPOSED = {"NFC": "NFD", "NFKC": "NFKD"}
_NEAR = 512
_LONG_RUN = 128


def combining_classes(form: str) -> np.ndarray:
    """For each code point its canonical combining class, or MAY_CHANGE. Empty for no form."""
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
    changing = {*absorbed, *leads_absorbed, *(set(composite) - set(stable))}
    classes[[*map(ord, changing), *_HANGUL_ENDINGS]] = MAY_CHANGE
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
    parts, done = list[str](), 0
    for near in np.split(marks, np.flatnonzero(np.diff(marks) > _NEAR) + 1):
        start, end = max(0, near[0] - 1), near[-1] + 1
        stretch = text[start:end]
        if np.any(near[_LONG_RUN:] - near[:-_LONG_RUN] == _LONG_RUN):
            stretch = _with_marks_in_order(stretch, _DECOMPOSED[form])
        parts += text[done:start], unicodedata2.normalize(form, stretch)
        done = end
    return "".join([*parts, text[done:]])


def _with_marks_in_order(text: str, form: str) -> str:
    """The library orders marks by insertion, which takes quadratic time on a long run of them."""
    decomposed = "".join(unicodedata2.normalize(form, character) for character in text)
    runs = itertools.groupby(decomposed, lambda character: unicodedata2.combining(character) > 0)
    return "".join(c for _, run in runs for c in sorted(run, key=unicodedata2.combining))
