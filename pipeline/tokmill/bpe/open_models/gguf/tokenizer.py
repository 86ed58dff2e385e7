"""This module loads a GGUF file's tokenizer, to run as it does in llama.cpp."""

import hashlib
import string
from pathlib import Path
from typing import Any

import msgspec

from tokmill.bpe.byte_level import vocabulary as byte_level
from tokmill.bpe.description import Description, UnsupportedError
from tokmill.bpe.open_models.gguf import pre_tokenizers
from tokmill.bpe.open_models.gguf.metadata import read_metadata
from tokmill.bpe.open_models.loaded import LoadedTokenizer, TokenizerFacts, load_described
from tokmill.bpe.open_models.sidecars import Sidecars
from tokmill.bpe.preparing.steps import BLANK_MARK, EVERY_STRETCH, NOWHERE, AddedToken, Steps
from tokmill.bpe.sentencepiece import vocabulary as sentencepiece
from tokmill.bpe.sentencepiece.vocabulary import ADDED_TYPES, NORMAL, USER_DEFINED

_KEY_PREFIX = "tokenizer.ggml."
_TEMPLATE_KEY = "tokenizer.chat_template"
# Each key of a tokenizer_config.json names a token whose id GGUF has under another.
_ID_KEYS = {
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "unk_token": "unknown_token_id",
    "pad_token": "padding_token_id",
}
_SENTENCEPIECE_DEFAULT_IDS = {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_PHI3_KEEPS_BLANKS_AFTER = ("<unk>", "<s>", "<|endoftext|>")


class _Tokenizer(msgspec.Struct):
    """These values decide the ids. Their names are their keys after `tokenizer.ggml.`.

    The fingerprint is a hash of this struct, so its fields must stay as they are.
    """

    model: str
    tokens: list[str]
    pre: str = ""
    token_type: list[int] = []
    scores: list[float] = []
    merges: list[str] = []
    add_space_prefix: bool = True
    is_phi3: bool = False  # llama.cpp tells this from the model's name


def extract(path: Path, max_bytes: int) -> tuple[bytes, dict[str, Any]]:
    """Return the content for `load`, and what a tokenizer_config.json would say of the model."""
    with path.open("rb") as file:
        metadata = read_metadata(file, max_bytes)
    values = {
        key.removeprefix(_KEY_PREFIX): value
        for key, value in metadata.items()
        if key.startswith(_KEY_PREFIX)
    }
    if "tokens" not in values:
        raise ValueError("it holds no tokenizer. If the model is in several files, give the first")
    model_name = str(metadata.get("general.name")).lower()
    values["is_phi3"] = "phi-3" in model_name or "phi3" in model_name
    try:
        tokenizer = msgspec.convert(values, _Tokenizer)
    except msgspec.ValidationError as error:
        raise ValueError(f"its tokenizer is not valid: {error}") from None

    architecture = metadata.get("general.architecture")
    config = {
        "model_max_length": metadata.get(f"{architecture}.context_length"),
        "chat_template": _chat_templates(metadata),
        "add_bos_token": bool(values.get("add_bos_token", _usually_adds_start_token(tokenizer))),
        "add_eos_token": bool(values.get("add_eos_token")),
        **_named_tokens(tokenizer, values),
    }
    return msgspec.msgpack.encode(tokenizer), config


def _usually_adds_start_token(tokenizer: _Tokenizer) -> bool:
    return tokenizer.model == "llama" or tokenizer.pre in pre_tokenizers.ADD_START_TOKEN


def _chat_templates(metadata: dict[str, Any]) -> list[dict[str, Any]]:
    templates = []
    for key, template in metadata.items():
        if key == _TEMPLATE_KEY or key.startswith(f"{_TEMPLATE_KEY}."):
            name = key.removeprefix(_TEMPLATE_KEY).removeprefix(".")
            templates.append({"name": name or "default", "template": template})
    return templates


def _named_tokens(tokenizer: _Tokenizer, values: dict[str, Any]) -> dict[str, str]:
    if tokenizer.model == "llama":
        values = _SENTENCEPIECE_DEFAULT_IDS | values
    tokens = {}
    for config_key, id_key in _ID_KEYS.items():
        id_ = values.get(id_key)
        if isinstance(id_, int) and 0 <= id_ < len(tokenizer.tokens):
            tokens[config_key] = tokenizer.tokens[id_]
    return tokens


def load(content: bytes, source_hash: str, sidecars: Sidecars) -> LoadedTokenizer:
    def describe() -> tuple[Description, TokenizerFacts]:
        tokenizer = msgspec.msgpack.decode(content, type=_Tokenizer)
        start_and_end = {sidecars.start_token, sidecars.end_token}
        facts = TokenizerFacts(fingerprint=hashlib.sha256(content).hexdigest())
        return _describe(tokenizer, start_and_end), facts

    return load_described(source_hash, describe)


def _describe(tokenizer: _Tokenizer, start_and_end: set[str | None]) -> Description:
    texts = [text or f"[EMPTY_{id_}]" for id_, text in enumerate(tokenizer.tokens)]
    types = tokenizer.token_type or [NORMAL] * len(texts)
    ids = {text: id_ for id_, text in enumerate(texts)}
    if len(types) != len(texts):
        raise ValueError(f"each of its {len(texts)} tokens needs a type, but it has {len(types)}")
    if len(ids) != len(texts):
        repeated = next(text for id_, text in enumerate(texts) if ids[text] != id_)
        raise ValueError(f"its tokens must all differ, but {repeated!r} is listed more than once")

    added = []
    for id_, (text, token_type) in enumerate(zip(texts, types, strict=True)):
        if token_type in ADDED_TYPES or text in start_and_end:
            is_special = token_type != USER_DEFINED or text in start_and_end
            takes_blanks = tokenizer.is_phi3 and text not in _PHI3_KEEPS_BLANKS_AFTER
            added.append(AddedToken(text, id_, special=is_special, rstrip=takes_blanks))

    match tokenizer.model:
        case "llama":
            return _describe_scored(tokenizer, texts, types, added)
        case "gemma4":
            rules = [(left + right, len(left)) for left, right in _merges(tokenizer, ids)]
            return sentencepiece.describe(ids, rules, Steps(added, BLANK_MARK))
        case "gpt2":
            return _describe_byte_level(tokenizer, ids, added)
        case _:
            raise UnsupportedError(f"the tokenizer model {tokenizer.model!r}")


def _describe_scored(
    tokenizer: _Tokenizer, texts: list[str], types: list[int], added: list[AddedToken]
) -> Description:
    if len(tokenizer.scores) != len(texts):
        raise ValueError(
            f"each of its {len(texts)} tokens needs a score, but it has {len(tokenizer.scores)}"
        )
    steps = Steps(
        added,
        normal_form=BLANK_MARK,
        prefix=EVERY_STRETCH if tokenizer.add_space_prefix else NOWHERE,
        prefix_is_normal_form=tokenizer.add_space_prefix,
        decoding_drops_prefix=tokenizer.add_space_prefix,
        stripped=string.whitespace,  # llama.cpp strips only ASCII whitespace
    )
    return sentencepiece.describe_scored(texts, tokenizer.scores, types, steps)


def _describe_byte_level(
    tokenizer: _Tokenizer, ids: dict[str, int], added: list[AddedToken]
) -> Description:
    merges = _merges(tokenizer, ids)
    splits = pre_tokenizers.splits_of(tokenizer.pre or "default")
    vocabulary, dropped_bytes = byte_level.from_merges(
        ids, merges, tokens_match_whole=tokenizer.pre in pre_tokenizers.MATCH_WHOLE_TOKENS
    )
    steps = Steps(added, dropped_bytes=dropped_bytes, dropped_bytes_divide=True)
    return Description(vocabulary, steps, splits)


def _merges(tokenizer: _Tokenizer, ids: dict[str, int]) -> list[tuple[str, str]]:
    if not tokenizer.merges:
        raise ValueError(
            f"a tokenizer of the kind {tokenizer.model!r} needs merges, but it has none"
        )
    merges = []
    for merge in dict.fromkeys(tokenizer.merges):  # of one that is listed twice, the first counts
        # A left part may be a blank, so the first character is never the separator.
        rest_of_left, _, right = merge[1:].partition(" ")
        left = merge[:1] + rest_of_left
        if left + right not in ids:
            raise UnsupportedError("a merge that leaves the vocabulary")
        merges.append((left, right))
    return merges
