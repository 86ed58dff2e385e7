"""A tokenizer.model: the `ModelProto` message of SentencePiece."""

import hashlib
import struct
from collections.abc import Iterator
from typing import Any

from tokmill.bpe.description import Description, Facts, Loaded, UnsupportedError, load_described
from tokmill.bpe.open_models.folder import Beside, with_listed_tokens
from tokmill.bpe.preparing.steps import (
    BLANK_MARK,
    EVERY_STRETCH,
    FIRST_STRETCH,
    NOWHERE,
    AddedToken,
    Steps,
)
from tokmill.bpe.sentencepiece import vocabulary as sentencepiece
from tokmill.bpe.sentencepiece.vocabulary import CONTROL, NORMAL, UNKNOWN, UNUSED, USER_DEFINED

# Field numbers of sentencepiece_model.proto: of the model, and then of each of its three parts.
_PIECE, _TRAINER, _NORMALIZER = 1, 2, 3
_TEXT, _SCORE, _TYPE = 1, 2, 3
_MODEL_TYPE, _BLANK_IS_SUFFIX, _BYTE_FALLBACK, _START_PIECE, _END_PIECE = 3, 24, 35, 46, 47
_NAME, _CHARACTER_MAP, _ADDS_PREFIX, _REMOVES_BLANKS, _MARKS_BLANKS = 1, 2, 3, 4, 5

_MODEL_TYPES = {1: "Unigram", 2: "BPE", 3: "word", 4: "character"}
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def load(content: bytes, source_hash: str, beside: Beside) -> Loaded:
    def read() -> tuple[Description, Facts]:
        try:
            return _describe(content, beside)
        except (LookupError, TypeError, AttributeError, UnicodeError, struct.error):
            raise ValueError("it is not a whole SentencePiece model") from None

    return load_described(source_hash, read)


def _describe(content: bytes, beside: Beside) -> tuple[Description, Facts]:
    parts = list(_fields(content))
    trainer, normalizer = (dict(_fields(dict(parts)[part])) for part in (_TRAINER, _NORMALIZER))
    _check_supported(trainer, normalizer)
    pieces = [dict(_fields(value)) for number, value in parts if number == _PIECE]
    texts = [piece[_TEXT].decode() for piece in pieces]
    types = [piece.get(_TYPE, NORMAL) for piece in pieces]
    if UNUSED in types:
        raise UnsupportedError("pieces that are marked as unused")
    scores = [struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0] for piece in pieces]
    listed_as_special = {token.content for token in beside.added_tokens if token.special}
    own = []
    for id_, (text, kind) in enumerate(zip(texts, types, strict=True)):
        if kind in (CONTROL, UNKNOWN, USER_DEFINED):
            is_special = kind != USER_DEFINED or text in listed_as_special
            own.append(AddedToken(text, id_, is_special, normalized=not is_special))

    is_prefixed = bool(normalizer.get(_ADDS_PREFIX, True))
    prefix = EVERY_STRETCH if beside.prefixes_every_stretch else FIRST_STRETCH
    added = with_listed_tokens(own, beside.added_tokens)
    steps = Steps(added, BLANK_MARK, prefix if is_prefixed else NOWHERE, is_prefixed, is_prefixed)
    start, end = trainer.get(_START_PIECE, b"<s>"), trainer.get(_END_PIECE, b"</s>")
    fingerprint = hashlib.sha256(content + repr(steps).encode()).hexdigest()
    facts = Facts(fingerprint, *(t.decode() if t.decode() in texts else None for t in (start, end)))
    return sentencepiece.describe_scored(texts, scores, types, steps), facts


def _check_supported(trainer: dict[int, Any], normalizer: dict[int, Any]) -> None:
    model_type = _MODEL_TYPES[trainer.get(_MODEL_TYPE, 1)]
    features = {
        f"a {model_type} model": model_type != "BPE",
        "BPE without byte fallback": not trainer.get(_BYTE_FALLBACK),
        "a blank that ends words": trainer.get(_BLANK_IS_SUFFIX),
        f"the normalizer {normalizer.get(_NAME, b'').decode()}": normalizer.get(_CHARACTER_MAP),
        "remove_extra_whitespaces": normalizer.get(_REMOVES_BLANKS, True),
        "blanks that stay blanks": not normalizer.get(_MARKS_BLANKS, True),
    }
    for feature, is_used in features.items():
        if is_used:
            raise UnsupportedError(feature)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, and its integer or its bytes. LookupError if they are not all there."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            value, at = _varint(message, at)
            yield number, value
            continue
        size, start = _varint(message, at) if wire_type == _SIZED else (_FIXED_SIZES[wire_type], at)
        if (at := start + size) > len(message):
            raise IndexError
        yield number, message[start:at]


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for place in range(10):
        value |= (message[at + place] & 0x7F) << 7 * place
        if message[at + place] < 0x80:
            return value, at + place + 1
    raise IndexError
