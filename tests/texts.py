"""This module makes text that is hard for tokenizers."""

import random
import sysconfig
from pathlib import Path

import unicodedata2
from hypothesis import strategies as st

# These are a few characters of every class that some split pattern tells apart, and all the parts
# of contractions.
ATOMS = [
    *"aAzZsStTdDmM019'''   \t\n\n\r/.,(\"_-#\x00\x04\x1c\x7f\x0b",
    *["'s", "'S", "'ll", "'lL", "'re", "'VE", "'\u017f", "'r", "  ", "    ", "\r\n", "123", "the"],
    *["4567", "Ab", "lL"],
    *"\x85\xa0\u1680\u2003\u2028\u202f\u205f\u3000\u200b\u180e\ufeff\xad",
    *"éÉßяЯǅʰʕ中文のカ・\u3099ก\u0e31\u0301\u0903٣½Ⅷ。，€🧭𝐀𠀀\u088f\u0378\ue000\U0010ffff\u212a",
]

# These are Hypothesis strategies.
tricky = st.lists(st.sampled_from(ATOMS), max_size=60).map("".join)
with_runs = st.lists(st.tuples(st.sampled_from(ATOMS), st.integers(1, 150)), max_size=8).map(
    lambda runs: "".join(atom * times for atom, times in runs)
)
any_text = st.one_of(tricky, with_runs, st.text(max_size=80))


def random_texts(seed, count, longest=40):
    """Return texts of up to `longest` atoms, far more quickly than Hypothesis makes them.

    Each text draws on only a few atoms, so that those often stand side by side.
    """
    rng = random.Random(seed)
    texts = []
    for _ in range(count):
        few_atoms = rng.sample(ATOMS, rng.randint(2, 12))
        texts.append("".join(rng.choices(few_atoms, k=rng.randint(0, longest))))
    return texts


def every_code_point():
    """Return a text for each character.

    It stands beside letters, digits and spaces, so that letters of either case, marks, numbers and
    spaces all split differently.
    """
    surrogates = range(0xD800, 0xE000)
    characters = (chr(code) for code in range(0x110000) if code not in surrogates)
    return [f"a{c}A1{c}'s {c}{c}.\n" for c in characters]


def real_documents(count=40):
    """Return the source of some modules of Python's standard library."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:count]
    return [file.read_text("utf-8") for file in files]


def is_stable(character):
    """Tell whether all versions of `tokenizers` treat a character alike.

    Their digits follow whichever Unicode Rust had, and before 1.0 their NFC follows Unicode 9.
    """
    unassigned = "Cn"
    doubled = 2 * character
    composes = unicodedata2.normalize("NFC", doubled) != unicodedata2.normalize("NFD", doubled)
    if composes or unicodedata2.combining(character):
        return unicodedata2.ucd_3_2_0.category(character) != unassigned
    is_assigned = unicodedata2.category(character) != unassigned
    return is_assigned or ord(character) < 0x10000
