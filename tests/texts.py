"""Text that is hard for tokenizers."""

import random
import sysconfig
from pathlib import Path

import unicodedata2
from hypothesis import strategies as st

# A few of every class that some pattern tells apart, and all that a contraction is made of.
ATOMS = [
    *"aAzZsStTdDmM019'''   \t\n\n\r/.,(\"_-#\x00\x04\x1c\x7f\x0b",
    *["'s", "'S", "'ll", "'lL", "'re", "'VE", "'\u017f", "'r", "  ", "    ", "\r\n", "123", "the"],
    *["4567", "Ab", "lL"],
    *"\x85\xa0\u1680\u2003\u2028\u202f\u205f\u3000\u200b\u180e\ufeff\xad",
    *"éÉßяЯǅʰʕ中文のカ・\u3099ก\u0e31\u0301\u0903٣½Ⅷ。，€🧭𝐀𠀀\u088f\u0378\ue000\U0010ffff\u212a",
]

tricky = st.lists(st.sampled_from(ATOMS), max_size=60).map("".join)
with_runs = st.lists(st.tuples(st.sampled_from(ATOMS), st.integers(1, 150)), max_size=8).map(
    lambda runs: "".join(atom * times for atom, times in runs)
)
any_text = st.one_of(tricky, with_runs, st.text(max_size=80))


def random_texts(seed, count, longest=40):
    """Far more cases a second than Hypothesis makes. Each draws on a few atoms, so they meet."""
    rng = random.Random(seed)
    return [
        "".join(rng.choices(rng.sample(ATOMS, rng.randint(2, 12)), k=rng.randint(0, longest)))
        for _ in range(count)
    ]


def every_code_point():
    """Each in places where letters of either case, marks, numbers and spaces all differ."""
    codes = (code for code in range(0x110000) if not 0xD800 <= code < 0xE000)
    return [f"a{c}A1{c}'s {c}{c}.\n" for c in map(chr, codes)]


def real_documents(count=40):
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:count]
    return [file.read_text("utf-8") for file in files]


def is_stable(character):
    """Whether all versions of `tokenizers` treat it alike.

    Their digits follow whichever Unicode Rust had, and before 1.0 their NFC follows Unicode 9.
    """
    if unicodedata2.combining(character) or unicodedata2.normalize("NFC", 2 * character) != (
        unicodedata2.normalize("NFD", 2 * character)
    ):
        return unicodedata2.ucd_3_2_0.category(character) != "Cn"
    return unicodedata2.category(character) != "Cn" or ord(character) < 0x10000
