"""This module describes the split patterns that the kernels know. Others go to `bpe.matching`.

To add a relative of these, describe it here. The tests compare every entry with its regex, and
check that each of its cut rules leaves the pieces as they are in the whole text.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tokmill.bpe import unicode
from tokmill.bpe.kernels import cuts, split


class Split(NamedTuple):
    """A split cuts text by a regex. It keeps the matches as pieces, the rest, or both."""

    regex: str
    keeps_matches: bool = True
    keeps_rest: bool = True


@dataclass(frozen=True)
class Pattern:
    """A pattern is a regex, and the settings that make the scanner in `kernels/split.py` equal it.

    The defaults are what most patterns since GPT-4 share. Unicode's general categories are given
    by prefix, so "L" stands for all letters.
    """

    regex: str
    isolated_first: tuple[str, ...] = ()  # regexes whose matches are cut out before `regex` applies
    numbers_are_isolated: bool = False  # one of those cuts out numbers
    isolated_script: tuple[range, ...] = ()  # one of those cuts out runs of these code points
    # A word is `upper`* `lower`+, or else `upper`+. A pattern that ignores case has only `lower`.
    lower: tuple[str, ...] = ("L",)
    upper: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ("M", "P", "S", "C")
    # One of these may come first in a word's piece. So may whitespace other than CR and LF.
    leads: tuple[str, ...] = ("M", "P", "S", "C")
    only_blank_leads: bool = False  # of whitespace, only U+0020 may
    line_breaks: str = "\r\n"  # a run of whitespace is cut after the last of these
    symbol_tail: str = "\r\n"  # a run of symbols takes these in after it
    contractions: int = split.CONTRACTIONS_ALONE
    contractions_ignore_case: bool = True
    numbers_take_blank: bool = False
    max_digits: int = 3
    final_whitespace_is_whole: bool = False  # at the end of the text, line breaks do not cut it

    @property
    def cut_rules(self) -> int:
        """Return a mask of the rules in `kernels/cuts.py` that hold for this pattern."""
        rules = (
            cuts.AFTER_LETTERS
            | cuts.AFTER_DIGITS
            | cuts.BEFORE_BLANK
            | cuts.AFTER_SYMBOLS
            | cuts.BEFORE_DIGITS
        )
        if self.line_breaks:
            rules |= cuts.AFTER_LINE | cuts.AROUND_GAP
        if "Lu" in self.upper:
            rules |= cuts.BEFORE_CAPITAL
        if self.max_digits in (1, 3):
            rules |= cuts.EVERY_THIRD_DIGIT
        return rules


_ANY_NUMBER = 2**62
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
    max_digits=_ANY_NUMBER,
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

# This splitter is for pieces that a regex has cut already. It takes each one whole.
ALREADY_SPLIT = split.without_pattern()


def known_pattern(splits: Sequence[Split]) -> Pattern | None:
    """Return the pattern that does what these splits do one after the other, if there is one."""
    if not all(step.keeps_matches for step in splits):
        return None
    # A pattern that stands alone matches every character, so there is no rest to keep.
    if len(splits) > 1 and not all(step.keeps_rest for step in splits):
        return None
    regexes = tuple(step.regex.replace("\r", r"\r").replace("\n", r"\n") for step in splits)
    for pattern in PATTERNS.values():
        if regexes == (*pattern.isolated_first, pattern.regex):
            return pattern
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
    """Return the scanner's classes of each code point, as bit masks."""
    categories, run_lengths = unicode.category_runs()
    by_category = {name: _classes_of_category(pattern, name) for name in set(categories)}
    by_run = np.array([by_category[name] for name in categories], np.uint16)
    classes = np.repeat(by_run, run_lengths)
    for space in unicode.WHITESPACE:
        classes[ord(space)] = _classes_of_whitespace(pattern, space)
    for character in pattern.symbol_tail:
        classes[ord(character)] |= split.TAIL
    for script in pattern.isolated_script:
        classes[script.start : script.stop] |= split.SCRIPT_ZONE
    return classes


def _classes_of_category(pattern: Pattern, category: str) -> int:
    is_number = category.startswith("N")
    classes = 0
    if category.startswith(pattern.upper):
        classes |= split.UPPER
    if category.startswith(pattern.lower):
        classes |= split.LOWER
    if is_number:
        classes |= split.NUMBER
    if category.startswith(pattern.symbols):
        classes |= split.SYMBOL
    if not classes:
        classes = split.OTHER

    if category.startswith(pattern.leads):
        classes |= split.LEAD
    if is_number and pattern.numbers_are_isolated:
        classes |= split.NUMBER_ZONE
    return classes


def _classes_of_whitespace(pattern: Pattern, space: str) -> int:
    classes = split.SPACE
    can_lead = space == " " if pattern.only_blank_leads else space not in "\r\n"
    if can_lead:
        classes |= split.LEAD
    if space in pattern.line_breaks:
        classes |= split.LINE_BREAK
    return classes
