"""Normalization form C, by Unicode 16 or later whichever Python runs."""

import itertools

import numpy as np
import unicodedata2

from tokmill.bpe import unicode
from tokmill.bpe.kernels.screen import MAY_CHANGE

_HANGUL_ENDINGS = [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]
_FIRST_MARK = 0x300
_NEAR = 512
_LONG_RUN = 128


def combining_classes() -> np.ndarray:
    """For each code point its canonical combining class, or MAY_CHANGE."""
    classes = np.zeros(unicode.CODE_POINTS, np.uint8)
    characters = list(map(chr, np.flatnonzero(~unicode.in_categories("Cs", "Co")).tolist()))
    for character in filter(unicodedata2.combining, characters):
        classes[ord(character)] = unicodedata2.combining(character)
    composite = list(filter(unicodedata2.decomposition, characters))
    decomposed = {c: unicodedata2.normalize("NFD", c) for c in composite}
    stable = [c for c in composite if unicodedata2.normalize("NFC", c) == c]
    absorbed = {part for c in stable for part in decomposed[c][1:]}
    leads_absorbed = [c for c in composite if decomposed[c][0] in absorbed]
    changing = {*absorbed, *leads_absorbed, *(set(composite) - set(stable))}
    classes[[*map(ord, changing), *_HANGUL_ENDINGS]] = MAY_CHANGE
    return classes


def normalize(text: str, classes: np.ndarray) -> str:
    """Only the stretches around marks go to the library: a plain character always starts afresh."""
    if text.isascii():
        return text
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    marks = np.flatnonzero(codes >= _FIRST_MARK)
    marks = marks[classes[codes[marks]] > 0]
    if not len(marks):
        return text
    parts, done = list[str](), 0
    for near in np.split(marks, np.flatnonzero(np.diff(marks) > _NEAR) + 1):
        start, end = max(0, near[0] - 1), near[-1] + 1
        stretch = text[start:end]
        if np.any(near[_LONG_RUN:] - near[:-_LONG_RUN] == _LONG_RUN):
            stretch = _with_marks_in_order(stretch)
        parts += text[done:start], unicodedata2.normalize("NFC", stretch)
        done = end
    return "".join([*parts, text[done:]])


def _with_marks_in_order(text: str) -> str:
    """The library orders marks by insertion, which takes quadratic time on a long run of them."""
    decomposed = "".join(unicodedata2.normalize("NFD", character) for character in text)
    runs = itertools.groupby(decomposed, lambda character: unicodedata2.combining(character) > 0)
    return "".join(c for _, run in runs for c in sorted(run, key=unicodedata2.combining))
