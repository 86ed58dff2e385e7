"""Normalization form C, by Unicode 16 or later whichever Python runs."""

import itertools

import numpy as np
import unicodedata2

from tokmill.bpe import unicode
from tokmill.bpe.kernels.screen import MAY_CHANGE

_HANGUL_ENDINGS = [*range(0x1161, 0x1176), *range(0x11A8, 0x11C3)]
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
    if text.isascii():
        return text
    # The library orders marks by insertion, which takes quadratic time on a long run of them.
    is_mark = classes[np.frombuffer(text.encode("utf-32-le"), np.uint32)] > 0
    if bytes([True]) * _LONG_RUN in is_mark.tobytes():
        decomposed = "".join(unicodedata2.normalize("NFD", character) for character in text)
        runs = itertools.groupby(
            decomposed, lambda character: unicodedata2.combining(character) > 0
        )
        text = "".join(c for _, run in runs for c in sorted(run, key=unicodedata2.combining))
    return str(unicodedata2.normalize("NFC", text))
