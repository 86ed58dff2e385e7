"""Mistral's tekken.json: ranks as tiktoken has them, whose ids follow the special tokens'."""

import hashlib

import msgspec

from tokmill.bpe.byte_level.patterns import Split
from tokmill.bpe.description import Description, Facts, Loaded, load_described
from tokmill.bpe.open_models.folder import Beside
from tokmill.bpe.preparing.steps import AddedToken, Steps
from tokmill.bpe.tables import vocabulary_from_ranks

SIGN = b'"default_num_special_tokens"'

# Up to version 7 a file need not list its special tokens, and has these.
_UNLISTED = """<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS]
[/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX]
[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"""
_VERSIONS_WITHOUT_LIST = ("v1", "v2", "v3", "v7")
_MOST_SPECIALS = 1 << 16


class _Config(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int
    version: str


class _Token(msgspec.Struct):
    rank: int
    token_bytes: bytes


class _Special(msgspec.Struct):
    rank: int
    token_str: str


class _File(msgspec.Struct):
    config: _Config
    vocab: list[_Token]
    special_tokens: list[_Special] | None = None


def load(content: bytes, source_hash: str, beside: Beside) -> Loaded:
    return load_described(source_hash, lambda: _describe(content))


def _describe(content: bytes) -> tuple[Description, Facts]:
    try:
        file = msgspec.json.decode(content.decode("utf-8-sig"), type=_File)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not a valid tekken.json: {error}") from None
    config, specials = file.config, _special_tokens(file)
    used = file.vocab[: max(0, config.default_vocab_size - len(specials))]
    ids = {token.token_bytes: token.rank + len(specials) for token in used}
    if len(ids) < 256 or list(ids.values()) != list(
        range(len(specials), config.default_vocab_size)
    ):
        raise ValueError(
            "its `vocab` does not have one token for each rank in `default_vocab_size`"
        )
    steps = Steps([AddedToken(text, id_, special=True) for id_, text in enumerate(specials)])
    fingerprint = hashlib.sha256(msgspec.json.encode([config, used, specials])).hexdigest()
    splits = [Split(config.pattern, keeps_rest=False)]
    return Description(vocabulary_from_ranks(ids), steps, splits), Facts(fingerprint, "<s>", "</s>")


def _special_tokens(file: _File) -> list[str]:
    if file.special_tokens is not None:
        named = {token.rank: token.token_str for token in file.special_tokens}
    elif file.config.version in _VERSIONS_WITHOUT_LIST:
        named = dict(enumerate(_UNLISTED.split()))
    else:
        raise ValueError(f"it has no `special_tokens`, which version {file.config.version} needs")
    count = file.config.default_num_special_tokens
    if count > _MOST_SPECIALS or not all(0 <= id_ < count and text for id_, text in named.items()):
        raise ValueError(f"its special tokens do not fit `default_num_special_tokens`, {count}")
    return [named.get(id_, f"<SPECIAL_{id_}>") for id_ in range(count)]
