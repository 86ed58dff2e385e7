"""What the files beside a tokenizer say of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tokmill.bpe.preparing.steps import AddedToken


class Beside(NamedTuple):
    start_token: str | None = None
    end_token: str | None = None
    added_tokens: tuple[AddedToken, ...] = ()
    prefixes_every_stretch: bool = True  # `legacy`, which matters for a tokenizer.model
    embedded_config: dict[str, Any] | None = None  # a GGUF file's own, which stands for all of them


class _Token(msgspec.Struct):
    content: str
    special: bool = False
    normalized: bool | None = None
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False


class _Config(msgspec.Struct):
    bos_token: str | _Token | None = None
    eos_token: str | _Token | None = None
    added_tokens_decoder: dict[int, _Token] | None = None
    additional_special_tokens: list[str | _Token] | None = None
    unk_token: str | _Token | None = None
    pad_token: str | _Token | None = None
    legacy: bool | None = None


def read_beside(folder: Path) -> Beside:
    """As in transformers, the two older files count only if there is no `added_tokens_decoder`."""
    config = _read(folder / "tokenizer_config.json", _Config)
    configs, listed = [config], config.added_tokens_decoder
    if listed is None:
        configs.insert(0, _read(folder / "special_tokens_map.json", _Config))
        specials = {
            _content(token)
            for c in configs
            for token in (
                c.bos_token,
                c.eos_token,
                c.unk_token,
                c.pad_token,
                *(c.additional_special_tokens or ()),
            )
        }
        ids = _read(folder / "added_tokens.json", dict[str, int])
        listed = {id_: _Token(text, special=text in specials) for text, id_ in ids.items()}
    return Beside(
        next((_content(c.bos_token) for c in configs if c.bos_token), None),
        next((_content(c.eos_token) for c in configs if c.eos_token), None),
        tuple(_added(id_, token) for id_, token in sorted(listed.items()) if token.content),
        config.legacy is not False,
    )


def with_listed_tokens(own: list[AddedToken], listed: Sequence[AddedToken]) -> list[AddedToken]:
    """A tokenizer's own added tokens stand. Those that it lacks get their listed ids."""
    contents, ids = {token.content for token in own}, {token.id for token in own}
    return own + [t for t in listed if t.content not in contents and t.id not in ids]


def _added(id_: int, token: _Token) -> AddedToken:
    normalized = not token.special if token.normalized is None else token.normalized
    flags = token.special, normalized, token.single_word, token.lstrip, token.rstrip
    return AddedToken(token.content, id_, *flags)


def _content(token: str | _Token | None) -> str | None:
    return token.content if isinstance(token, _Token) else token


def _read(path: Path, kind: Any) -> Any:
    try:
        return msgspec.json.decode(
            path.read_text("utf-8-sig") if path.is_file() else "{}", type=kind
        )
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ValueError(f"the {path.name} beside it is not valid: {error}") from None
