"""This module loads a tokenizer.model, which is SentencePiece's `ModelProto` message."""

import hashlib
import struct
from typing import Any

from tokmill.bpe.description import Description, UnsupportedError
from tokmill.bpe.open_models.loaded import LoadedTokenizer, TokenizerFacts, load_described
from tokmill.bpe.open_models.protobuf import read_fields
from tokmill.bpe.open_models.sidecars import Sidecars, with_sidecar_tokens
from tokmill.bpe.preparing.steps import (
    BLANK_MARK,
    EVERY_STRETCH,
    FIRST_STRETCH,
    NOWHERE,
    AddedToken,
    Steps,
)
from tokmill.bpe.sentencepiece import vocabulary as sentencepiece
from tokmill.bpe.sentencepiece.vocabulary import ADDED_TYPES, NORMAL, UNUSED, USER_DEFINED


# These four classes have the field numbers of sentencepiece_model.proto.
class _ModelProto:
    PIECES = 1
    TRAINER_SPEC = 2
    NORMALIZER_SPEC = 3


class _Piece:
    TEXT = 1
    SCORE = 2
    TYPE = 3


class _TrainerSpec:
    MODEL_TYPE = 3
    TREAT_WHITESPACE_AS_SUFFIX = 24
    BYTE_FALLBACK = 35
    BOS_PIECE = 46
    EOS_PIECE = 47


class _NormalizerSpec:
    NAME = 1
    PRECOMPILED_CHARSMAP = 2
    ADD_DUMMY_PREFIX = 3
    REMOVE_EXTRA_WHITESPACES = 4
    ESCAPE_WHITESPACES = 5


_MODEL_TYPES = {1: "Unigram", 2: "BPE", 3: "word", 4: "character"}
_DEFAULT_MODEL_TYPE = 1
_ZERO_SCORE = struct.pack("<f", 0)


def load(content: bytes, source_hash: str, sidecars: Sidecars) -> LoadedTokenizer:
    def describe() -> tuple[Description, TokenizerFacts]:
        try:
            return _describe(content, sidecars)
        except (LookupError, TypeError, AttributeError, UnicodeError, struct.error):
            raise ValueError(
                "it starts as a SentencePiece model, but is cut short or damaged. Download it again"
            ) from None

    return load_described(source_hash, describe)


def _describe(content: bytes, sidecars: Sidecars) -> tuple[Description, TokenizerFacts]:
    fields = list(read_fields(content))
    by_number = dict(fields)
    trainer = dict(read_fields(by_number[_ModelProto.TRAINER_SPEC]))
    normalizer = dict(read_fields(by_number[_ModelProto.NORMALIZER_SPEC]))
    _check_supported(trainer, normalizer)

    pieces = [dict(read_fields(value)) for number, value in fields if number == _ModelProto.PIECES]
    texts = [piece[_Piece.TEXT].decode() for piece in pieces]
    types = [piece.get(_Piece.TYPE, NORMAL) for piece in pieces]
    if UNUSED in types:
        raise UnsupportedError("pieces that are marked as unused")
    scores = [struct.unpack("<f", piece.get(_Piece.SCORE, _ZERO_SCORE))[0] for piece in pieces]

    steps = _steps(_added_tokens(texts, types, sidecars), normalizer, sidecars)
    start_token = trainer.get(_TrainerSpec.BOS_PIECE, b"<s>").decode()
    end_token = trainer.get(_TrainerSpec.EOS_PIECE, b"</s>").decode()
    facts = TokenizerFacts(
        fingerprint=hashlib.sha256(content + repr(steps).encode()).hexdigest(),
        start_token=start_token if start_token in texts else None,
        end_token=end_token if end_token in texts else None,
    )
    return sentencepiece.describe_scored(texts, scores, types, steps), facts


def _check_supported(trainer: dict[int, Any], normalizer: dict[int, Any]) -> None:
    model_type = _MODEL_TYPES[trainer.get(_TrainerSpec.MODEL_TYPE, _DEFAULT_MODEL_TYPE)]
    normalizer_name = normalizer.get(_NormalizerSpec.NAME, b"").decode()
    if model_type != "BPE":
        raise UnsupportedError(f"a {model_type} model")
    if not trainer.get(_TrainerSpec.BYTE_FALLBACK):
        raise UnsupportedError("BPE without byte fallback")
    if trainer.get(_TrainerSpec.TREAT_WHITESPACE_AS_SUFFIX):
        raise UnsupportedError("a blank that ends words")
    if normalizer.get(_NormalizerSpec.PRECOMPILED_CHARSMAP):
        raise UnsupportedError(f"the normalizer {normalizer_name}")
    if normalizer.get(_NormalizerSpec.REMOVE_EXTRA_WHITESPACES, True):
        raise UnsupportedError("remove_extra_whitespaces")
    if not normalizer.get(_NormalizerSpec.ESCAPE_WHITESPACES, True):
        raise UnsupportedError("blanks that stay blanks")


def _added_tokens(texts: list[str], types: list[int], sidecars: Sidecars) -> list[AddedToken]:
    special_in_sidecars = {token.content for token in sidecars.added_tokens if token.special}
    tokens = []
    for id_, (text, token_type) in enumerate(zip(texts, types, strict=True)):
        if token_type in ADDED_TYPES:
            is_special = token_type != USER_DEFINED or text in special_in_sidecars
            tokens.append(AddedToken(text, id_, special=is_special, normalized=not is_special))
    return with_sidecar_tokens(tokens, sidecars.added_tokens)


def _steps(added: list[AddedToken], normalizer: dict[int, Any], sidecars: Sidecars) -> Steps:
    if not normalizer.get(_NormalizerSpec.ADD_DUMMY_PREFIX, True):
        return Steps(added, BLANK_MARK, NOWHERE)
    prefix = EVERY_STRETCH if sidecars.prefixes_every_stretch else FIRST_STRETCH
    return Steps(added, BLANK_MARK, prefix, prefix_is_normal_form=True, decoding_drops_prefix=True)
