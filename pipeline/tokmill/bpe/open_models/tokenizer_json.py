"""This module loads a tokenizer.json, on the fastest engine that is exact for it."""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec

from tokmill.bpe.description import Description, UnsupportedError
from tokmill.bpe.open_models import json_sections, post_processor
from tokmill.bpe.open_models.loaded import LoadedTokenizer, TokenizerFacts, load_described
from tokmill.bpe.open_models.sidecars import Sidecars
from tokmill.bpe.preparing.steps import AddedToken

# Only these decide the ids, so only these go into the fingerprint.
_DECIDING_SECTIONS = ("added_tokens", "normalizer", "pre_tokenizer", "model")


def load(content: bytes, source_hash: str, sidecars: Sidecars) -> LoadedTokenizer:
    try:
        return load_described(source_hash, lambda: _describe(content, sidecars))
    except UnsupportedError as feature:
        return _load_with_library(content, sidecars, feature)


def _describe(content: bytes, sidecars: Sidecars) -> tuple[Description, TokenizerFacts]:
    config = _parse(content)
    try:
        description = json_sections.describe(config, sidecars.added_tokens)
        return description, _facts(config, _tokens_only_in_sidecars(config, sidecars))
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        # The library may know this layout. If it does not, it says what is wrong with the file.
        raise UnsupportedError(f"its layout ({error!r})") from None


def _load_with_library(
    content: bytes, sidecars: Sidecars, feature: UnsupportedError
) -> LoadedTokenizer:
    config = _parse(content)
    try:
        from tokmill.bpe.open_models.fallback_engine import FallbackEngine
    except ImportError:
        raise ValueError(
            f"it has a feature that only the `tokenizers` library can run: {feature}. "
            "Install tokmill's `hub` extra to get that library"
        ) from None
    try:
        extra_tokens = _tokens_only_in_sidecars(config, sidecars)
        entries = [*_added_entries(config), *map(_as_entry, extra_tokens)]
        engine = FallbackEngine(config | {"added_tokens": entries}, reason=str(feature))
        return LoadedTokenizer(engine, engine.special_ids, _facts(config, extra_tokens))
    except KeyError as key:
        raise ValueError(f"it is not a valid tokenizer.json: the key {key} is missing") from None
    except TypeError as error:
        raise ValueError(
            f"it is not a valid tokenizer.json: a value has the wrong type ({error})"
        ) from None


def _parse(content: bytes) -> dict[str, Any]:
    try:
        config = msgspec.json.decode(content.decode("utf-8-sig"), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise ValueError(
            "it is not a tokenizer.json, a tekken.json, a SentencePiece model or a GGUF file. "
            f"Reading it as a JSON object failed: {error}"
        ) from None
    if not isinstance(config.get("model"), dict):
        raise ValueError("it is not a tokenizer.json: it has no `model` section")
    if config["model"].get("dropout"):
        raise ValueError("it has BPE dropout, which makes its tokens random. Set `dropout` to null")
    return config


def _added_entries(config: dict[str, Any]) -> list[dict[str, Any]]:
    return config.get("added_tokens") or []


def _as_entry(token: AddedToken) -> dict[str, Any]:
    keys = ("content", "id", *json_sections.ADDED_TOKEN_FLAGS)
    return {key: getattr(token, key) for key in keys}


def _tokens_only_in_sidecars(config: dict[str, Any], sidecars: Sidecars) -> list[AddedToken]:
    in_file = {entry["content"] for entry in _added_entries(config)}
    return [token for token in sidecars.added_tokens if token.content not in in_file]


def _facts(config: dict[str, Any], extra_tokens: Sequence[AddedToken]) -> TokenizerFacts:
    sections = [config.get(name) for name in _DECIDING_SECTIONS]
    deciding = msgspec.json.encode([*sections, *extra_tokens], order="sorted")
    # GPT-2's file names no end token, and has one special token.
    specials = [entry["content"] for entry in _added_entries(config) if entry["special"]]
    return TokenizerFacts(
        fingerprint=hashlib.sha256(deciding).hexdigest(),
        end_token="<|endoftext|>" if specials == ["<|endoftext|>"] else None,
        wrapping=post_processor.wrapping_of(config.get("post_processor")),
    )
