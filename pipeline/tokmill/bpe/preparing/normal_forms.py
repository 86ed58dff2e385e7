"""This module builds the tables of NFC and NFKC, by Unicode 16 whichever libraries are installed.

BLANK_MARK counts as a form too: the one that turns that character into a blank.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokmill.bpe import unicode
from tokmill.bpe.preparing.normalizing import CODE_BITS, NormalForm
from tokmill.bpe.preparing.screen import JOINS, MAY_CHANGE, TAKES
from tokmill.bpe.preparing.steps import BLANK_MARK

# Two kinds of mapping, as data/normalization.txt writes them.
_COMPOSES = "="
_COMPATIBILITY = "~"

# Hangul's syllables are numbered by their letters, so the Unicode Standard does not list them.
_SYLLABLES = range(0xAC00, 0xD7A4)
_LEADING = range(0x1100, 0x1113)
_VOWELS = range(0x1161, 0x1176)
_TRAILING = range(0x11A8, 0x11C3)


class _Mapping(NamedTuple):
    kind: str
    parts: list[int]


def tables_of(form: str) -> NormalForm:
    """Build the tables of "NFC", "NFKC" or BLANK_MARK. Those of "" are empty."""
    classes: dict[int, int] = {}
    mappings: dict[int, _Mapping] = {}
    if form == BLANK_MARK:
        mappings = {ord(BLANK_MARK): _Mapping(_COMPATIBILITY, [ord(" ")])}
    elif form:
        classes, mappings = _read_unicode(with_compatibility=form == "NFKC")

    @functools.cache
    def decomposed(code: int) -> list[int]:
        if code not in mappings:
            return [code]
        return [last for part in mappings[code].parts for last in decomposed(part)]

    codes = sorted({*classes, *mappings})
    decompositions = {code: decomposed(code) for code in codes}
    parts = []
    for code in codes:
        parts += [classes.get(part, 0) << CODE_BITS | part for part in decompositions[code]]
    composed = {
        mapping.parts[0] << CODE_BITS | mapping.parts[1]: code
        for code, mapping in mappings.items()
        if mapping.kind == _COMPOSES
    }
    pairs = sorted(composed)
    return NormalForm(
        quick_classes=_quick_classes(classes, mappings, decompositions),
        codes=np.array(codes, np.int64),
        part_starts=np.cumsum([0, *map(len, decompositions.values())], dtype=np.uint32),
        parts=np.array(parts, np.uint32),
        composing_pairs=np.array(pairs, np.int64),
        composites=np.array([composed[pair] for pair in pairs], np.uint32),
    )


def _read_unicode(*, with_compatibility: bool) -> tuple[dict[int, int], dict[int, _Mapping]]:
    """Return the combining classes that are not 0, and the mappings, each by code point."""
    classes = {}
    mappings = dict(_syllable_mappings())
    for line in unicode.data_table("normalization.txt").splitlines():
        hex_code, combining_class, *mapping = line.split()
        code = int(hex_code, 16)
        if combining_class != "0":
            classes[code] = int(combining_class)
        if mapping:
            kind, *parts = mapping
            if with_compatibility or kind != _COMPATIBILITY:
                mappings[code] = _Mapping(kind, [int(part, 16) for part in parts])
    return classes, mappings


def _syllable_mappings() -> Iterator[tuple[int, _Mapping]]:
    syllables = iter(_SYLLABLES)
    for leading in _LEADING:
        for vowel in _VOWELS:
            open_syllable = next(syllables)
            yield open_syllable, _Mapping(_COMPOSES, [leading, vowel])
            for trailing in _TRAILING:
                yield next(syllables), _Mapping(_COMPOSES, [open_syllable, trailing])


def _quick_classes(
    classes: dict[int, int], mappings: dict[int, _Mapping], decompositions: dict[int, list[int]]
) -> np.ndarray:
    """Return each code point's combining class, or what `screen` has in its place."""

    def is_stable(code: int) -> bool:
        """Tell whether the form leaves this character as it is when it stands alone."""
        if code not in mappings:
            return True
        return mappings[code].kind == _COMPOSES and all(map(is_stable, mappings[code].parts))

    stable = set(filter(is_stable, mappings))
    absorbed = {part for code in stable for part in decompositions[code][1:]}
    starts_with_absorbed = {code for code in mappings if decompositions[code][0] in absorbed}

    # A character that is no mark is absorbed only by the one just before it. Hangul is left out,
    # since the screen would then have to look at every syllable of Korean text.
    pairs = (mappings[code].parts for code in stable if code not in _SYLLABLES)
    adjacent = [(first, last) for first, last in pairs if last not in classes]
    firsts = {first for first, _ in adjacent}
    lasts = {last for _, last in adjacent}

    # Each line overrides those before it.
    quick = np.zeros(unicode.CODE_POINTS if mappings else 0, np.uint8)
    quick[list(classes)] = list(classes.values())
    quick[list(absorbed)] = MAY_CHANGE
    quick[list(firsts)] = TAKES
    quick[list(lasts)] = JOINS
    quick[list(firsts & lasts)] = MAY_CHANGE
    quick[list(starts_with_absorbed)] = MAY_CHANGE
    quick[list(mappings.keys() - stable)] = MAY_CHANGE
    return quick
