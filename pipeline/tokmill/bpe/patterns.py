"""The split patterns that the kernels implement, as data. Others go through `regex`.

To add a relative of these, describe it here. The tests hold every entry against its regex, and
every cut rule that it names against splitting the text whole.
"""

import functools
from dataclasses import dataclass

import numpy as np

from tokmill.bpe import unicode
from tokmill.bpe.kernels import cuts, split

_ALWAYS_SAFE = cuts.AFTER_LETTERS | cuts.AFTER_DIGITS | cuts.BEFORE_BLANK
_SYMBOL_RULES = cuts.AFTER_SYMBOLS | cuts.BEFORE_DIGITS
_LINE_RULES = cuts.AFTER_LINE | cuts.AROUND_GAP


@dataclass(frozen=True)
class Pattern:
    """The defaults are what most patterns since GPT-4 share. Categories are given by prefix."""

    regex: str
    lower: tuple[str, ...] = ("L",)
    upper: tuple[str, ...] = ()
    not_symbols: tuple[str, ...] = ("L", "N")
    only_blank_leads: bool = False  # else any character but a letter, number or line break does
    line_breaks: str = "\r\n"
    symbol_tail: str = "\r\n"
    contractions: int = split.CONTRACTIONS_ALONE
    contractions_ignore_case: bool = True
    numbers_take_blank: bool = False
    max_digits: int = 3
    final_whitespace_is_whole: bool = False
    cut_rules: int = _ALWAYS_SAFE | _SYMBOL_RULES | _LINE_RULES


_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEAD = r"[^\r\n\p{L}\p{N}]"
_SYMBOL = r"[^\s\p{L}\p{N}]"
_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WHITESPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"

PATTERNS = {
    "r50k": Pattern(
        rf"'(?:[sdmt]|ll|ve|re)| ?\p{{L}}++| ?\p{{N}}++| ?{_SYMBOL}++|\s++$|\s+(?!\S)|\s",
        only_blank_leads=True,
        line_breaks="",
        symbol_tail="",
        contractions_ignore_case=False,
        numbers_take_blank=True,
        max_digits=2**62,
        cut_rules=_ALWAYS_SAFE | _SYMBOL_RULES,
    ),
    "cl100k": Pattern(
        rf"'(?i:[sdmt]|ll|ve|re)|{_LEAD}?+\p{{L}}++|\p{{N}}{{1,3}}+| ?{_SYMBOL}++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
        final_whitespace_is_whole=True,
    ),
    "o200k": Pattern(
        rf"{_LEAD}?{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}?{_UPPER}+{_LOWER}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}| ?{_SYMBOL}+[\r\n/]*|{_WHITESPACE}",
        upper=("Lu", "Lt", "Lm", "Lo", "M"),
        lower=("Ll", "Lm", "Lo", "M"),
        symbol_tail="\r\n/",
        contractions=split.CONTRACTIONS_END_WORDS,
    ),
}

# For pieces that `regex` has cut: each is taken whole.
ALREADY_SPLIT = split.Splitter(np.zeros(0, np.uint16), 0, False, False, 0, False, 0)


def known_pattern(regex: str) -> Pattern | None:
    return next((pattern for pattern in PATTERNS.values() if pattern.regex == regex), None)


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
        is_symbol = not category.startswith(pattern.not_symbols)
        return (
            split.UPPER * category.startswith(pattern.upper)
            | split.LOWER * category.startswith(pattern.lower)
            | split.NUMBER * category.startswith("N")
            | split.SYMBOL * is_symbol
            | split.LEAD * (is_symbol and not pattern.only_blank_leads)
        )

    categories, lengths = unicode.category_runs()
    classes = np.repeat(np.array([classes_of(name) for name in categories], np.uint16), lengths)
    for space in unicode.WHITESPACE:
        leads = space == " " or not (pattern.only_blank_leads or space in "\r\n")
        is_break = space in pattern.line_breaks
        classes[ord(space)] = split.SPACE | split.LEAD * leads | split.LINE_BREAK * is_break
    for character in pattern.symbol_tail:
        classes[ord(character)] |= split.TAIL
    return classes
