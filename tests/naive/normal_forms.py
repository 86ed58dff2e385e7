"""NFC and NFKC as Unicode's annex 15 words them, on the whole text."""

import functools
import itertools

import unicodedata2


def parts_of(character, form):
    if "가" <= character <= "힣":
        return list(unicodedata2.normalize("NFD", character))
    fields = unicodedata2.decomposition(character).split()
    if not fields or (fields[0].startswith("<") and form == "NFC"):
        return [character]
    mapped = [chr(int(field, 16)) for field in fields if not field.startswith("<")]
    return [part for one in mapped for part in parts_of(one, form)]


@functools.cache
def composites():
    pairs = {}
    for character in map(chr, range(0x30000)):
        fields = unicodedata2.decomposition(character).split()
        is_canonical = len(fields) == 2 and not fields[0].startswith("<")
        if is_canonical and unicodedata2.normalize("NFC", character) == character:
            pairs[chr(int(fields[0], 16)), chr(int(fields[1], 16))] = character
    for syllable in map(chr, range(0xAC00, 0xD7A4)):
        *first, last = unicodedata2.normalize("NFD", syllable)
        pairs[pairs.get(tuple(first), first[0]), last] = syllable
    return pairs


def normalize(text, form):
    combining = unicodedata2.combining
    parts = [part for character in text for part in parts_of(character, form)]
    runs = itertools.groupby(parts, lambda part: combining(part) > 0)
    out = []
    for part in (part for _, run in runs for part in sorted(run, key=combining)):
        starters = [at for at, earlier in enumerate(out) if not combining(earlier)]
        if starters and (out[starters[-1]], part) in composites():
            between = out[starters[-1] + 1 :]
            if all(combining(other) < combining(part) for other in between):
                out[starters[-1]] = composites()[out[starters[-1]], part]
                continue
        out.append(part)
    return "".join(out)
