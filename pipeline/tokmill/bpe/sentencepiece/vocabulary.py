"""A SentencePiece vocabulary as one that merges bytes, so that the same kernels run it.

`▁` becomes a blank. The first rules put each character together from its bytes. Where that ends
at something with no id, its bytes get theirs, which is SentencePiece's byte fallback.
"""

import collections
import re
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np

from tokmill.bpe.description import NEVER_IN_UTF8, Description, UnsupportedError
from tokmill.bpe.kernels import joins
from tokmill.bpe.kernels.build import ANY_SPLIT
from tokmill.bpe.preparing.steps import BLANK_MARK, NOWHERE, AddedToken, Steps
from tokmill.bpe.tables import build_vocabulary

Rule = tuple[str, int]  # a token, and the characters of its left part or ANY_SPLIT

# The types of token, as SentencePiece and GGUF number them.
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)

BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_PAIR_WORDS = 1 << 15


def describe(ids: Mapping[str, int], rules: Sequence[Rule], steps: Steps) -> Description:
    """The rules are in order of priority."""
    if BLANK_MARK not in ids:
        raise UnsupportedError(f"a vocabulary with no {BLANK_MARK}")
    rules, steps = _with_runs_as_rules(ids, [rule for rule in rules if " " not in rule[0]], steps)
    texts = sorted(ids, key=ids.__getitem__)
    fallbacks = {text: int(byte[1], 16) for text in texts if (byte := BYTE_TOKEN.fullmatch(text))}
    tokens = [bytes([fallbacks[text]]) if text in fallbacks else _spelt(text) for text in texts]
    characters = {text for text in texts if len(text) == 1 and text != " "}
    ids_of_bytes = {byte: ids[text] for text, byte in fallbacks.items()}
    ids_of_bytes |= {_spelt(text)[0]: ids[text] for text in characters if len(_spelt(text)) == 1}
    if set(range(256)) - NEVER_IN_UTF8 - set(ids_of_bytes):
        raise UnsupportedError("SentencePiece-style BPE without a token for every byte")

    merged = {text for text, _ in rules}
    index_of = {text: index for index, text in enumerate(texts)}
    assembled = {_spelt(character): index_of[character] for character in sorted(characters)}
    for data in map(_spelt, sorted(characters.union("".join(merged)))):
        for start in (data[:size] for size in range(2, len(data) + 1)):
            if assembled.setdefault(start, len(tokens)) == len(tokens):
                tokens.append(start)
    listed = [(index, ANY_SPLIT) for index in assembled.values()]
    listed += [(index_of[text], len(_spelt(text[:split]))) for text, split in rules]
    vocabulary = build_vocabulary(
        tokens,
        [ids[text] for text in texts],
        rules=np.array(listed, np.int64),
        whole_tokens=np.zeros(0, np.int64),
        ids_of_bytes=ids_of_bytes,
    )
    return Description(vocabulary, steps, joins=_joins_of(merged))


def describe_scored(
    texts: Sequence[str], scores: Sequence[float], types: Sequence[int], steps: Steps
) -> Description:
    """For tokens in order of id, that have scores in place of merges."""
    tokens = zip(texts, scores, types, strict=True)
    rules = _rules_by_score({text: score for text, score, kind in tokens if kind == NORMAL})
    return describe({text: id_ for id_, text in enumerate(texts)}, rules, steps)


def _rules_by_score(scores: Mapping[str, float]) -> list[Rule]:
    """SentencePiece merges the two parts that spell the best token, and of equals the leftmost.

    Rules are never equal. But among runs of one character, as Llama's runs of blanks, the leftmost
    merge is always the longest, and tokens that share no character never compete.
    """
    tied = collections.defaultdict(list)
    for text, score in scores.items():
        if len(text) > 1:
            tied[score].append(text)
    for texts in tied.values():
        if len(texts) > 1:  # a token that no two parts spell competes with none
            texts[:] = [text for text in texts if _has_parts(text, scores)]
        seen: dict[str, str] = {}
        for text in texts if len(texts) > 1 else ():
            for other in {seen.setdefault(character, text) for character in text} - {text}:
                if len(set(text + other)) > 1:
                    raise UnsupportedError(f"the tokens {other!r} and {text!r}, with one score")
    by_score = (tied[score] for score in sorted(tied, reverse=True))
    return [(text, ANY_SPLIT) for texts in by_score for text in sorted(texts, key=len)[::-1]]


def _has_parts(text: str, tokens: Container[str]) -> bool:
    halves = ((text[:at], text[at:]) for at in range(1, len(text)))
    return any(all(len(part) == 1 or part in tokens for part in parts) for parts in halves)


def _spelt(text: str) -> bytes:
    return text.replace(BLANK_MARK, " ").encode()


def _with_runs_as_rules(
    ids: Mapping[str, int], rules: list[Rule], steps: Steps
) -> tuple[list[Rule], Steps]:
    """Gemma has added tokens for each run of up to 31 line feeds. As rules they need no seeking.

    Rules that come first, the longest first, take such runs from the left just as seeking does.
    No other token can then have the shortest run in it.
    """
    added = steps.added_tokens
    if any(token.lstrip or token.rstrip or token.single_word for token in added):
        return rules, steps
    for character in "\n\t" + BLANK_MARK:
        alike = set(character + " " * (character == BLANK_MARK))
        runs = [token for token in added if not alike.isdisjoint(token.content)]
        texts = sorted((token.content for token in runs), key=len, reverse=True)
        shortest = 1 if character in texts else 2
        is_whole_set = texts == [character * (shortest + n) for n in range(len(texts))][::-1]
        if runs and is_whole_set and all(_acts_as_rule(token, ids, steps) for token in runs):
            others = [rule for rule in rules if character * shortest not in rule[0]]
            rules = [(text, ANY_SPLIT) for text in texts] + others
            added = [token for token in added if token not in runs]
    return rules, steps._replace(added_tokens=added)


def _acts_as_rule(token: AddedToken, ids: Mapping[str, int], steps: Steps) -> bool:
    if token.special or token.after_prefix or ids.get(token.content) != token.id:
        return False
    if token.normalized:
        return steps.prefix == NOWHERE or steps.prefix_is_normal_form
    return steps.prefix == NOWHERE and BLANK_MARK not in token.content


def _joins_of(tokens: Iterable[str]) -> joins.Joins:
    texts = [token.replace(BLANK_MARK, " ") for token in tokens]
    codes = np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32).astype(np.int64)
    ends = np.cumsum([len(text) for text in texts[:-1]], dtype=np.int64)
    joined = np.unique(np.delete(codes[:-1] << joins.CODE_BITS | codes[1:], ends - 1))
    pairs = np.zeros(_PAIR_WORDS, np.int64)
    joins.add_joined(pairs, joined)

    kinds = np.array([_kind(chr(code)) for code in range(0x81)])
    left, right = (np.minimum(side, 0x80) for side in np.divmod(joined, 1 << joins.CODE_BITS))

    def joined_kinds(odd_symbol: int) -> np.ndarray:
        kind = np.where(np.arange(len(kinds)) == odd_symbol, joins.ODD_SYMBOL, kinds)
        table = np.zeros((joins.KINDS, joins.KINDS), np.int64)
        table[kind[left], kind[right]] = table[joins.WIDE, joins.WIDE] = -1
        return table

    def cuts_lost(odd_symbol: int) -> tuple[int, int]:
        after_symbols = -joined_kinds(odd_symbol)[joins.SYMBOL]
        return after_symbols[joins.BLANK], after_symbols.sum()

    odd_symbol = min(np.flatnonzero(kinds == joins.SYMBOL).tolist(), key=cuts_lost)
    return joins.Joins(pairs, joined_kinds(odd_symbol).ravel(), odd_symbol)


def _kind(character: str) -> int:
    if not character.isascii():
        return joins.WIDE
    if character.isalnum():
        return joins.DIGIT if character.isdigit() else joins.LETTER
    other = joins.SYMBOL if character.isprintable() else joins.CONTROL
    return {" ": joins.BLANK, "\n": joins.LINE_FEED}.get(character, other)
