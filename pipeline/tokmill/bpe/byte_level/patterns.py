"""The split patterns that the kernels implement, as data. Others go to `bpe.matching`.

To add a relative of these, describe it here. The tests hold every entry against its regex, and
every cut rule that follows from it against splitting the text whole.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tokmill.bpe import unicode
from tokmill.bpe.kernels import cuts, split


class Split(NamedTuple):
    """One regex of a tokenizer, and whether its matches and the text between them are pieces."""

    regex: str
    keeps_matches: bool = True
    keeps_rest: bool = True


@dataclass(frozen=True)
class Pattern:
    """The defaults are what most patterns since GPT-4 share. Categories are given by prefix."""

    regex: str
    isolated_first: tuple[str, ...] = ()  # regexes whose matches are cut out before it applies
    numbers_are_isolated: bool = False
    isolated_script: tuple[range, ...] = ()
    lower: tuple[str, ...] = ("L",)
    upper: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ("M", "P", "S", "C")
    leads: tuple[str, ...] = ("M", "P", "S", "C")  # as does whitespace, but for line breaks
    only_blank_leads: bool = False
    line_breaks: str = "\r\n"
    symbol_tail: str = "\r\n"
    contractions: int = split.CONTRACTIONS_ALONE
    contractions_ignore_case: bool = True
    numbers_take_blank: bool = False
    max_digits: int = 3
    final_whitespace_is_whole: bool = False

    @property
    def cut_rules(self) -> int:
        rules = cuts.AFTER_LETTERS | cuts.AFTER_DIGITS | cuts.BEFORE_BLANK
        rules |= cuts.AFTER_SYMBOLS | cuts.BEFORE_DIGITS
        rules |= (cuts.AFTER_LINE | cuts.AROUND_GAP) * bool(self.line_breaks)
        rules |= cuts.BEFORE_CAPITAL * ("Lu" in self.upper)
        return rules | cuts.EVERY_THIRD_DIGIT * (self.max_digits in (1, 3))


_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]"
_SYMBOL = r"[^\s\p{L}\p{N}]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WHITESPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"

_GPT2 = Pattern(
    rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?{_SYMBOL}+|\s+(?!\S)|\s+",
    leads=(),
    only_blank_leads=True,
    line_breaks="",
    symbol_tail="",
    contractions_ignore_case=False,
    numbers_take_blank=True,
    max_digits=2**62,
)
_O200K = Pattern(
    rf"{_LEAD}?{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}?{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}| ?{_SYMBOL}+[\r\n/]*|{_WHITESPACE}",
    upper=("Lu", "Lt", "Lm", "Lo", "M"),
    lower=("Ll", "Lm", "Lo", "M"),
    symbol_tail="\r\n/",
    contractions=split.CONTRACTIONS_END_WORDS,
)

PATTERNS = {
    "gpt2": _GPT2,
    "r50k": replace(
        _GPT2,
        regex=rf"'(?:[sdmt]|ll|ve|re)| ?\p{{L}}++| ?\p{{N}}++| ?{_SYMBOL}++|\s++$|\s+(?!\S)|\s",
    ),
    "smollm": replace(_GPT2, isolated_first=(r"\p{N}",), numbers_are_isolated=True, max_digits=1),
    "cl100k": Pattern(
        rf"'(?i:[sdmt]|ll|ve|re)|{_LEAD}?+\p{{L}}++|\p{{N}}{{1,3}}+| ?{_SYMBOL}++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
        final_whitespace_is_whole=True,
    ),
    "llama3": Pattern(
        rf"{_CONTRACTION}|{_LEAD}?\p{{L}}+|\p{{N}}{{1,3}}| ?{_SYMBOL}+[\r\n]*|{_WHITESPACE}"
    ),
    "qwen2": Pattern(
        rf"{_CONTRACTION}|{_LEAD}?\p{{L}}+|\p{{N}}| ?{_SYMBOL}+[\r\n]*|{_WHITESPACE}", max_digits=1
    ),
    "qwen3.5": Pattern(
        rf"{_CONTRACTION}|{_LEAD}?[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*"
        rf"|{_WHITESPACE}",
        lower=("L", "M"),
        symbols=("P", "S", "C"),
        max_digits=1,
    ),
    "o200k": _O200K,
    "tekken": replace(
        _O200K,
        regex=rf"{_LEAD}?{_UPPER}*{_LOWER}+|{_LEAD}?{_UPPER}+{_LOWER}*|\p{{N}}"
        rf"| ?{_SYMBOL}+[\r\n/]*|{_WHITESPACE}",
        contractions=split.NO_CONTRACTIONS,
        max_digits=1,
    ),
    "deepseek3": Pattern(
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _WHITESPACE,
        isolated_first=(r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"),
        numbers_are_isolated=True,
        isolated_script=(range(0x4E00, 0x9FA6), range(0x3040, 0x3100)),
        lower=("L", "M"),
        symbols=("P", "S"),
        leads=("C",),
        contractions=split.ANY_ASCII_CONTRACTION,
    ),
}

# For pieces that `regex` has cut: each is taken whole.
ALREADY_SPLIT = split.without_pattern()


def known_pattern(splits: Sequence[Split]) -> Pattern | None:
    """The pattern that does what these splits do one after the other."""
    spelt = tuple(split.regex.replace("\r", r"\r").replace("\n", r"\n") for split in splits)
    found = next((p for p in PATTERNS.values() if (*p.isolated_first, p.regex) == spelt), None)
    if found and all(split.keeps_matches for split in splits):
        # A pattern that stands alone matches every character, so there is no rest to keep.
        return found if len(splits) == 1 or all(split.keeps_rest for split in splits) else None
    return None


@functools.cache
def splitter_for(pattern: Pattern) -> split.Splitter:
    return split.Splitter(
        classes=_character_classes(pattern),
        contractions=pattern.contractions,
        contractions_ignore_case=pattern.contractions_ignore_case,
        numbers_take_blank=pattern.numbers_take_blank,
        max_digits=pattern.max_digits,
        final_whitespace_is_whole=pattern.final_whitespace_is_whole,
        cut_rules=pattern.cut_rules,
    )


def _character_classes(pattern: Pattern) -> np.ndarray:
    @functools.cache
    def classes_of(category: str) -> int:
        kinds = (
            split.UPPER * category.startswith(pattern.upper)
            | split.LOWER * category.startswith(pattern.lower)
            | split.NUMBER * category.startswith("N")
            | split.SYMBOL * category.startswith(pattern.symbols)
        )
        zone = split.NUMBER_ZONE * (pattern.numbers_are_isolated and category.startswith("N"))
        return (kinds or split.OTHER) | split.LEAD * category.startswith(pattern.leads) | zone

    categories, lengths = unicode.category_runs()
    classes = np.repeat(np.array([classes_of(name) for name in categories], np.uint16), lengths)
    for space in unicode.WHITESPACE:
        leads = space == " " or not (pattern.only_blank_leads or space in "\r\n")
        is_break = space in pattern.line_breaks
        classes[ord(space)] = split.SPACE | split.LEAD * leads | split.LINE_BREAK * is_break
    for character in pattern.symbol_tail:
        classes[ord(character)] |= split.TAIL
    for script in pattern.isolated_script:
        classes[script.start : script.stop] |= split.SCRIPT_ZONE
    return classes
