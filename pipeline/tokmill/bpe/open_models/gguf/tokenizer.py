"""A GGUF file's tokenizer, as llama.cpp runs it."""

import hashlib
import string
from pathlib import Path
from typing import Any

import msgspec

from tokmill.bpe.byte_level import vocabulary as byte_level
from tokmill.bpe.description import Description, Facts, Loaded, UnsupportedError, load_described
from tokmill.bpe.open_models.folder import Beside
from tokmill.bpe.open_models.gguf import pre_tokenizers
from tokmill.bpe.open_models.gguf.metadata import read_metadata
from tokmill.bpe.preparing.steps import BLANK_MARK, EVERY_STRETCH, NOWHERE, AddedToken, Steps
from tokmill.bpe.sentencepiece import vocabulary as sentencepiece
from tokmill.bpe.sentencepiece.vocabulary import CONTROL, NORMAL, UNKNOWN, USER_DEFINED

_PREFIX, _TEMPLATE = "tokenizer.ggml.", "tokenizer.chat_template"
_NAMED_TOKENS = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
_SENTENCEPIECE_IDS = {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_PHI3_KEEPS_BLANKS_AFTER = ("<unk>", "<s>", "<|endoftext|>")


class _Tokenizer(msgspec.Struct):
    """The values that decide the ids, by their keys after `tokenizer.ggml.`."""

    model: str
    tokens: list[str]
    pre: str = ""
    token_type: list[int] = []
    scores: list[float] = []
    merges: list[str] = []
    add_space_prefix: bool = True
    is_phi3: bool = False  # llama.cpp tells this from the model's name


def extract(path: Path, most_bytes: int) -> tuple[bytes, dict[str, Any]]:
    """The content for `load`, and what a tokenizer_config.json would say of the model."""
    with path.open("rb") as file:
        metadata = read_metadata(file, most_bytes)
    own = {key.removeprefix(_PREFIX): v for key, v in metadata.items() if key.startswith(_PREFIX)}
    if "tokens" not in own:
        raise ValueError("it holds no tokenizer. Of a model in several files, give the first")
    name = str(metadata.get("general.name")).lower()
    try:
        tokenizer = msgspec.convert(
            own | {"is_phi3": "phi-3" in name or "phi3" in name}, _Tokenizer
        )
    except msgspec.ValidationError as error:
        raise ValueError(f"its tokenizer is not valid: {error}") from None

    config = {
        "model_max_length": metadata.get(f"{metadata.get('general.architecture')}.context_length"),
        "chat_template": [
            {"name": key[len(_TEMPLATE) + 1 :] or "default", "template": template}
            for key, template in metadata.items()
            if f"{key}.".startswith(f"{_TEMPLATE}.")
        ],
    }
    ids = _SENTENCEPIECE_IDS | own if tokenizer.model == "llama" else own
    for short, key in _NAMED_TOKENS.items():
        if isinstance(id_ := ids.get(f"{key}_token_id"), int) and 0 <= id_ < len(tokenizer.tokens):
            config[f"{short}_token"] = tokenizer.tokens[id_]
    return msgspec.msgpack.encode(tokenizer), config


def load(content: bytes, source_hash: str, beside: Beside) -> Loaded:
    def read() -> tuple[Description, Facts]:
        tokenizer = msgspec.msgpack.decode(content, type=_Tokenizer)
        ends = {beside.start_token, beside.end_token}
        return _describe(tokenizer, ends), Facts(hashlib.sha256(content).hexdigest())

    return load_described(source_hash, read)


def _describe(tokenizer: _Tokenizer, ends: set[str | None]) -> Description:
    texts = [text or f"[EMPTY_{id_}]" for id_, text in enumerate(tokenizer.tokens)]
    types, ids = tokenizer.token_type or [NORMAL] * len(texts), {t: n for n, t in enumerate(texts)}
    if not len(texts) == len(types) == len(ids):
        raise ValueError("its tokens are not all different, or do not each have a type")
    added = [
        AddedToken(
            text,
            id_,
            special=kind != USER_DEFINED or text in ends,
            rstrip=tokenizer.is_phi3 and text not in _PHI3_KEEPS_BLANKS_AFTER,
        )
        for id_, (text, kind) in enumerate(zip(texts, types, strict=True))
        if kind in (CONTROL, UNKNOWN, USER_DEFINED) or text in ends
    ]
    if tokenizer.model == "llama":
        if len(tokenizer.scores) != len(texts):
            raise ValueError("its tokens do not each have a score")
        is_prefixed = tokenizer.add_space_prefix
        prefix = EVERY_STRETCH if is_prefixed else NOWHERE
        steps = Steps(
            added, BLANK_MARK, prefix, is_prefixed, is_prefixed, stripped=string.whitespace
        )
        return sentencepiece.describe_scored(texts, tokenizer.scores, types, steps)
    if tokenizer.model not in ("gpt2", "gemma4"):
        raise UnsupportedError(f"the tokenizer model {tokenizer.model!r}")

    if not tokenizer.merges:
        raise ValueError("its tokenizer has no merges")
    # Of a merge that is listed twice, the first counts. A left part may be a blank.
    halves = ((merge[:1], *merge[1:].partition(" ")) for merge in dict.fromkeys(tokenizer.merges))
    merges = [(first + rest, right) for first, rest, _, right in halves]
    if any(left + right not in ids for left, right in merges):
        raise UnsupportedError("a merge that leaves the vocabulary")
    if tokenizer.model == "gemma4":
        rules = [(left + right, len(left)) for left, right in merges]
        return sentencepiece.describe(ids, rules, Steps(added, BLANK_MARK))
    splits = pre_tokenizers.splits_of(tokenizer.pre or "default")
    matches_whole = tokenizer.pre in pre_tokenizers.MATCH_WHOLE_TOKENS
    vocabulary, dropped = byte_level.from_merges(ids, merges, tokens_match_whole=matches_whole)
    return Description(
        vocabulary, Steps(added, dropped_bytes=dropped, dropped_bytes_divide=True), splits
    )
