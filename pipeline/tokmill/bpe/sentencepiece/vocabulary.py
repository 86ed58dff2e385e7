"""This module rewrites a SentencePiece vocabulary to merge bytes, so that the same kernels run it.

`▁` becomes a blank. The first rules put each character together from its bytes. Where merging ends
at something with no id, each of its bytes becomes a token, which is SentencePiece's byte fallback.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from tokmill.bpe.description import UTF8_BYTES, Description, UnsupportedError
from tokmill.bpe.kernels.build import ANY_SPLIT
from tokmill.bpe.preparing.steps import BLANK_MARK, Steps
from tokmill.bpe.sentencepiece.join_tables import joins_of
from tokmill.bpe.sentencepiece.rules import Rule, rules_from_scores, with_runs_as_rules
from tokmill.bpe.tables import build_vocabulary

# The types of token, as SentencePiece and GGUF number them.
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
ADDED_TYPES = (CONTROL, UNKNOWN, USER_DEFINED)

BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


def describe_scored(
    texts: Sequence[str], scores: Sequence[float], types: Sequence[int], steps: Steps
) -> Description:
    """Describe a vocabulary that has scores in place of merges. Its tokens are in order of id."""
    normal_scores = {
        text: score
        for text, score, token_type in zip(texts, scores, types, strict=True)
        if token_type == NORMAL
    }
    ids = {text: id_ for id_, text in enumerate(texts)}
    return describe(ids, rules_from_scores(normal_scores), steps)


def describe(ids: Mapping[str, int], rules: Sequence[Rule], steps: Steps) -> Description:
    """Describe a vocabulary whose rules are in order of priority."""
    if BLANK_MARK not in ids:
        raise UnsupportedError(f"a vocabulary with no {BLANK_MARK}")
    # SentencePiece turns every blank into `▁`, so it never reaches a token with a true blank.
    rules = [(text, split) for text, split in rules if " " not in text]
    rules, steps = with_runs_as_rules(ids, rules, steps)
    texts = sorted(ids, key=ids.__getitem__)
    characters = {text for text in texts if len(text) == 1 and text != " "}

    tokens = []
    ids_of_bytes = {}
    for text in texts:
        if fallback := BYTE_TOKEN.fullmatch(text):
            byte = int(fallback[1], 16)
            tokens.append(bytes([byte]))
            ids_of_bytes[byte] = ids[text]
        else:
            tokens.append(_bytes_of(text))
    # A character of one byte has no need of its fallback.
    for character in characters:
        data = _bytes_of(character)
        if len(data) == 1:
            ids_of_bytes[data[0]] = ids[character]
    if not UTF8_BYTES.issubset(ids_of_bytes):
        raise UnsupportedError("SentencePiece-style BPE without a token for every byte")

    index_of = {text: index for index, text in enumerate(texts)}
    merged_texts = {text for text, _ in rules}
    characters_in_rules = set("".join(merged_texts))
    # The rules that assemble characters come first. They make the characters that are tokens, and
    # some new tokens with no id: the other characters that rules need, and the starts of them all.
    assembled = {_bytes_of(character): index_of[character] for character in sorted(characters)}
    for data in _starts_of_characters(characters | characters_in_rules):
        if data not in assembled:
            assembled[data] = len(tokens)
            tokens.append(data)
    byte_rules = [(index, ANY_SPLIT) for index in assembled.values()]
    byte_rules += [(index_of[text], len(_bytes_of(text[:split]))) for text, split in rules]

    vocabulary = build_vocabulary(
        tokens,
        [ids[text] for text in texts],
        rules=np.array(byte_rules, np.int64),
        whole_tokens=np.zeros(0, np.int64),
        ids_of_bytes=ids_of_bytes,
    )
    return Description(vocabulary, steps, joins=joins_of(merged_texts))


def _starts_of_characters(characters: set[str]) -> list[bytes]:
    """List the first two, three and four bytes of each character, as far as it has so many."""
    starts = []
    for character in sorted(characters):
        data = _bytes_of(character)
        for size in range(2, len(data) + 1):
            starts.append(data[:size])
    return starts


def _bytes_of(text: str) -> bytes:
    return text.replace(BLANK_MARK, " ").encode()
