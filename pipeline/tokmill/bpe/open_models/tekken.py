"""This module loads Mistral's tekken.json: tiktoken's ranks, with the special tokens' ids first."""

import hashlib

import msgspec

from tokmill.bpe.byte_level.patterns import Split
from tokmill.bpe.description import Description
from tokmill.bpe.open_models.loaded import LoadedTokenizer, TokenizerFacts, load_described
from tokmill.bpe.open_models.sidecars import Sidecars
from tokmill.bpe.preparing.steps import AddedToken, Steps
from tokmill.bpe.tables import vocabulary_from_ranks

# No tokenizer.json has this key.
DISTINCTIVE_KEY = b'"default_num_special_tokens"'

# Up to version 7 a file need not list its special tokens, and has these.
_DEFAULT_SPECIALS = """
<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS]
[/TOOL_RESULTS] [TOOL_CALLS] [IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX]
[SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]
"""
_VERSIONS_WITHOUT_LIST = ("v1", "v2", "v3", "v7")
_MOST_SPECIALS = 1 << 16


# The fingerprint is a hash of `_Config` and `_Token`, so their fields must stay as they are.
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


def load(content: bytes, source_hash: str, sidecars: Sidecars) -> LoadedTokenizer:
    return load_described(source_hash, lambda: _describe(content))


def _describe(content: bytes) -> tuple[Description, TokenizerFacts]:
    try:
        file = msgspec.json.decode(content.decode("utf-8-sig"), type=_File)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not a valid tekken.json: {error}") from None
    config = file.config
    specials = _special_tokens(file)

    # The file may list more tokens than the model uses.
    used_count = max(0, config.default_vocab_size - len(specials))
    used_tokens = file.vocab[:used_count]
    ids = {token.token_bytes: len(specials) + token.rank for token in used_tokens}
    are_in_order = all(token.rank == rank for rank, token in enumerate(used_tokens))
    if len(ids) < 256 or len(ids) != used_count or not are_in_order:
        raise ValueError(
            f"its `default_vocab_size` is {config.default_vocab_size}, with {len(specials)} "
            f"special tokens. So its `vocab` must start with {used_count} different tokens, at "
            f"least 256, with ranks from 0 up. It has {len(file.vocab)} tokens"
        )

    steps = Steps([AddedToken(text, id_, special=True) for id_, text in enumerate(specials)])
    splits = [Split(config.pattern, keeps_rest=False)]
    fingerprint = hashlib.sha256(msgspec.json.encode([config, used_tokens, specials])).hexdigest()
    facts = TokenizerFacts(fingerprint, start_token="<s>", end_token="</s>")
    return Description(vocabulary_from_ranks(ids), steps, splits), facts


def _special_tokens(file: _File) -> list[str]:
    """List the special tokens in order of id. One that the file does not name gets a filler."""
    if file.special_tokens is not None:
        named = {token.rank: token.token_str for token in file.special_tokens}
    elif file.config.version in _VERSIONS_WITHOUT_LIST:
        named = dict(enumerate(_DEFAULT_SPECIALS.split()))
    else:
        raise ValueError(f"it has no `special_tokens`, which version {file.config.version} needs")
    count = file.config.default_num_special_tokens
    if count > _MOST_SPECIALS:
        raise ValueError(
            f"its `default_num_special_tokens` is {count}, over the limit of {_MOST_SPECIALS}"
        )
    for rank, text in named.items():
        if not (text and 0 <= rank < count):
            raise ValueError(
                f"its special token {text!r} has the rank {rank}, but each needs some text and a "
                f"rank from 0 to {count - 1}, by its `default_num_special_tokens`"
            )
    return [named.get(id_, f"<SPECIAL_{id_}>") for id_ in range(count)]
