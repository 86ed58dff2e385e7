"""This module reads a tokenizer's *sidecars*: the files beside it, as tokenizer_config.json."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from tokmill.bpe.preparing.steps import AddedToken


class Sidecars(NamedTuple):
    start_token: str | None = None
    end_token: str | None = None
    # These say whether every text gets that token. They are None if no file says.
    adds_start_token: bool | None = None
    adds_end_token: bool | None = None
    added_tokens: tuple[AddedToken, ...] = ()
    prefixes_every_stretch: bool = True  # `legacy`, which matters for a tokenizer.model
    embedded_config: dict[str, Any] | None = None  # what a GGUF file has in place of sidecars


class _Token(msgspec.Struct):
    content: str
    special: bool = False
    normalized: bool | None = None
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False


class _Config(msgspec.Struct):
    """These are keys of tokenizer_config.json. special_tokens_map.json has some of them too."""

    bos_token: str | _Token | None = None
    eos_token: str | _Token | None = None
    add_bos_token: Any = None
    add_eos_token: Any = None
    added_tokens_decoder: dict[int, _Token] | None = None
    additional_special_tokens: list[str | _Token] | None = None
    unk_token: str | _Token | None = None
    pad_token: str | _Token | None = None
    legacy: bool | None = None

    def special_contents(self) -> set[str | None]:
        named = [self.bos_token, self.eos_token, self.unk_token, self.pad_token]
        additional = self.additional_special_tokens or []
        return {_content(token) for token in [*named, *additional]}


def read_sidecars(folder: Path) -> Sidecars:
    config = _read_json(folder / "tokenizer_config.json", _Config)
    start_token = config.bos_token
    end_token = config.eos_token
    tokens_by_id = config.added_tokens_decoder
    # As in transformers, the two older files count only if there is no `added_tokens_decoder`.
    if tokens_by_id is None:
        token_map = _read_json(folder / "special_tokens_map.json", _Config)
        start_token = token_map.bos_token or start_token
        end_token = token_map.eos_token or end_token
        specials = token_map.special_contents() | config.special_contents()
        ids = _read_json(folder / "added_tokens.json", dict[str, int])
        tokens_by_id = {id_: _Token(text, special=text in specials) for text, id_ in ids.items()}

    added = [_as_added(id_, token) for id_, token in sorted(tokens_by_id.items()) if token.content]
    return Sidecars(
        start_token=_content(start_token) or None,
        end_token=_content(end_token) or None,
        adds_start_token=_as_switch(config.add_bos_token),
        adds_end_token=_as_switch(config.add_eos_token),
        added_tokens=tuple(added),
        prefixes_every_stretch=config.legacy is not False,
    )


def with_sidecar_tokens(
    tokens: list[AddedToken], from_sidecars: Sequence[AddedToken]
) -> list[AddedToken]:
    """Add to a tokenizer's added tokens those of its sidecars whose text and id are both new."""
    contents = {token.content for token in tokens}
    ids = {token.id for token in tokens}
    new = [
        token for token in from_sidecars if token.content not in contents and token.id not in ids
    ]
    return tokens + new


def _as_added(id_: int, token: _Token) -> AddedToken:
    normalized = token.normalized
    if normalized is None:
        normalized = not token.special
    return AddedToken(
        token.content,
        id_,
        special=token.special,
        normalized=normalized,
        single_word=token.single_word,
        lstrip=token.lstrip,
        rstrip=token.rstrip,
    )


def _as_switch(value: object) -> bool | None:
    return None if value is None else bool(value)


def _content(token: str | _Token | None) -> str | None:
    return token.content if isinstance(token, _Token) else token


def _read_json(path: Path, expected_type: Any) -> Any:
    """Read a file as that type. A missing file is read as an empty object."""
    try:
        text = path.read_text("utf-8-sig") if path.is_file() else "{}"
        return msgspec.json.decode(text, type=expected_type)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise ValueError(f"the {path.name} beside it is not valid: {error}") from None
