"""This module does NFC and NFKC on the whole text, step by step as Unicode's annex 15 has them."""

import functools
import itertools

import unicodedata2
from unicodedata2 import combining

HANGUL_SYLLABLES = range(0xAC00, 0xD7A4)


def normalize(text, form):
    parts = [part for character in text for part in decompose(character, form)]
    return "".join(compose(order_marks(parts)))


def mapping_of(character):
    """Return the characters that this one maps to, and whether that is only for compatibility."""
    fields = unicodedata2.decomposition(character).split()
    codes = [field for field in fields if not field.startswith("<")]  # a tag is like `<font>`
    return [chr(int(code, 16)) for code in codes], codes != fields


def decompose(character, form):
    if ord(character) in HANGUL_SYLLABLES:
        return list(unicodedata2.normalize("NFD", character))
    mapping, is_for_compatibility = mapping_of(character)
    if not mapping or (is_for_compatibility and form == "NFC"):
        return [character]
    return [part for mapped in mapping for part in decompose(mapped, form)]


def order_marks(parts):
    ordered = []
    for _, run in itertools.groupby(parts, lambda part: combining(part) > 0):
        ordered += sorted(run, key=combining)
    return ordered


def compose(parts):
    composed = []
    for part in parts:
        starters = [at for at, earlier in enumerate(composed) if not combining(earlier)]
        if starters:
            starter = starters[-1]
            composite = composites().get((composed[starter], part))
            between = composed[starter + 1 :]
            is_blocked = any(combining(other) >= combining(part) for other in between)
            if composite and not is_blocked:
                composed[starter] = composite
                continue
        composed.append(part)
    return composed


@functools.cache
def composites():
    """Map each pair of characters that compose to the character that they make."""
    by_pair = {}
    for character in map(chr, range(0x30000)):
        mapping, is_for_compatibility = mapping_of(character)
        is_canonical_pair = len(mapping) == 2 and not is_for_compatibility
        if is_canonical_pair and unicodedata2.normalize("NFC", character) == character:
            by_pair[tuple(mapping)] = character
    for syllable in map(chr, HANGUL_SYLLABLES):
        leading, vowel, *trailing = unicodedata2.normalize("NFD", syllable)
        if trailing:
            open_syllable = by_pair[leading, vowel]
            by_pair[open_syllable, trailing[0]] = syllable
        else:
            by_pair[leading, vowel] = syllable
    return by_pair
