"""A tokenizer.json, on the fastest engine that is exact for it."""

import hashlib
from collections.abc import Sequence
from typing import Any

import msgspec

from tokmill.bpe.description import Description, Facts, Loaded, UnsupportedError, load_described
from tokmill.bpe.open_models import json_sections
from tokmill.bpe.open_models.folder import Beside
from tokmill.bpe.preparing.steps import AddedToken

_DECIDING_SECTIONS = ("added_tokens", "normalizer", "pre_tokenizer", "model")


def load(content: bytes, source_hash: str, beside: Beside) -> Loaded:
    def read() -> tuple[Description, Facts]:
        config = _parse(content)
        try:
            description = json_sections.describe(config, beside.added_tokens)
            return description, _facts(config, _lacking(config, beside))
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise UnsupportedError(f"its layout ({error!r})") from None

    try:
        return load_described(source_hash, read)
    except UnsupportedError as feature:
        return _on_library(_parse(content), beside, feature)


def _parse(content: bytes) -> dict[str, Any]:
    try:
        config = msgspec.json.decode(content.decode("utf-8-sig"), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not a tokenizer.json: {error}") from None
    if not isinstance(config.get("model"), dict):
        raise ValueError("it is not a tokenizer.json: it has no `model`")
    if config["model"].get("dropout"):
        raise ValueError("it has BPE dropout, which makes its tokens random. Set `dropout` to null")
    return config


def _lacking(config: dict[str, Any], beside: Beside) -> list[AddedToken]:
    own = {token["content"] for token in config.get("added_tokens") or []}
    return [token for token in beside.added_tokens if token.content not in own]


def _facts(config: dict[str, Any], lacking: Sequence[AddedToken]) -> Facts:
    deciding = [*(config.get(section) for section in _DECIDING_SECTIONS), *lacking]
    fingerprint = hashlib.sha256(msgspec.json.encode(deciding, order="sorted")).hexdigest()
    for step in json_sections.steps_of(config.get("post_processor")):
        if step["type"] == "RobertaProcessing":
            return Facts(fingerprint, step["cls"][0], step["sep"][0])
        if step["type"] == "TemplateProcessing" and step["single"]:
            start, end = (step["single"][at].get("SpecialToken", {}).get("id") for at in (0, -1))
            return Facts(fingerprint, start, None if end == "[SEP]" else end)  # that only separates
    specials = [token["content"] for token in config.get("added_tokens") or [] if token["special"]]
    return Facts(fingerprint, None, specials[0] if specials == ["<|endoftext|>"] else None)


def _on_library(config: dict[str, Any], beside: Beside, feature: Exception) -> Loaded:
    try:
        from tokmill.bpe.open_models.fallback_engine import FallbackEngine
    except ImportError:
        raise ValueError(
            f"the kernels do not implement {feature}, so it needs the `tokenizers` library. "
            "Install tokmill's `hub` extra"
        ) from None
    try:
        lacking = _lacking(config, beside)
        entries = [{k: v for k, v in t._asdict().items() if k != "after_prefix"} for t in lacking]
        added = [*(config.get("added_tokens") or []), *entries]
        engine = FallbackEngine(config | {"added_tokens": added}, str(feature))
        return Loaded(engine, engine.special_ids, _facts(config, lacking))
    except (KeyError, TypeError) as error:
        raise ValueError(f"it is not a valid tokenizer.json ({error!r})") from None
