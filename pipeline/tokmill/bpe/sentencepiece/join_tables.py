"""This module finds the characters that tokens have side by side, for `kernels/joins.py`."""

from collections.abc import Iterable

import numpy as np

from tokmill.base.array_types import I64
from tokmill.bpe.kernels import joins
from tokmill.bpe.preparing.steps import BLANK_MARK

_PAIR_WORDS = 1 << 15
_BEYOND_ASCII = 0x80  # this code point stands for all later ones too, which are of one kind
_JOINED = -1  # all ones


def joins_of(tokens: Iterable[str]) -> joins.Joins:
    joined = _adjacent_pairs([token.replace(BLANK_MARK, " ") for token in tokens])
    pair_bits = np.zeros(_PAIR_WORDS, np.int64)
    joins.add_joined(pair_bits, joined)

    lefts, rights = np.minimum(np.divmod(joined, 1 << joins.CODE_BITS), _BEYOND_ASCII)
    usual_kinds = np.array([_kind_of(chr(code)) for code in range(_BEYOND_ASCII + 1)])

    def joined_kinds(odd_symbol: int) -> I64:
        """Tabulate the kinds that are joined, if this symbol is a kind of its own."""
        kinds = usual_kinds.copy()
        kinds[odd_symbol] = joins.ODD_SYMBOL
        table = np.zeros((joins.KINDS, joins.KINDS), np.int64)
        table[kinds[lefts], kinds[rights]] = _JOINED
        table[joins.WIDE, joins.WIDE] = _JOINED  # the bytes of one character are never cut apart
        return table

    def cuts_lost(odd_symbol: int) -> tuple[bool, int]:
        """Rank a choice by the cuts after other symbols that it rules out. A blank matters most."""
        is_joined = joined_kinds(odd_symbol)[joins.SYMBOL] == _JOINED
        return bool(is_joined[joins.BLANK]), int(is_joined.sum())

    symbols = np.flatnonzero(usual_kinds == joins.SYMBOL).tolist()
    odd_symbol = min(symbols, key=cuts_lost)
    return joins.Joins(pair_bits, joined_kinds(odd_symbol).ravel(), odd_symbol)


def _adjacent_pairs(texts: list[str]) -> I64:
    """Return the distinct pairs of neighbours in the texts, each as `left << CODE_BITS | right`."""
    codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32).astype(np.int64)
    pairs = codes[:-1] << joins.CODE_BITS | codes[1:]
    across_texts = np.cumsum([len(text) for text in texts[:-1]], dtype=np.int64) - 1
    return np.unique(np.delete(pairs, across_texts))


def _kind_of(character: str) -> int:
    if not character.isascii():
        return joins.WIDE
    if character.isdigit():
        return joins.DIGIT
    if character.isalpha():
        return joins.LETTER
    if character == " ":
        return joins.BLANK
    if character == "\n":
        return joins.LINE_FEED
    return joins.SYMBOL if character.isprintable() else joins.CONTROL
