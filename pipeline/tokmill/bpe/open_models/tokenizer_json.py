"""From a tokenizer.json to an `Encoding`, on the fastest engine that is exact for it."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import unicodedata2

from tokmill.bpe.byte_level import description, nfc
from tokmill.bpe.byte_level.prepared_engine import PreparedEngine
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.engine import Engine
from tokmill.bpe.tables import Tables, cached_tables

_DECIDING_SECTIONS = ("added_tokens", "normalizer", "pre_tokenizer", "model")
_USUAL_END_TOKENS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>")


def from_content(name: str, content: bytes, folder: Path, end_token: str | None) -> Encoding:
    """ValueError says what is wrong with the file. Nothing in it is ever run."""
    try:
        engine, specials, fingerprint = _on_kernels(content)
    except description.UnsupportedError as feature:
        engine, specials, fingerprint = _on_library(_parse(content), feature)
    reload = from_content, (name, content, folder, end_token)
    encoding = Encoding._loaded(reload, name, engine, specials, fingerprint, "")
    encoding.folder = folder
    encoding._end_token = end_token or next(filter(specials.__contains__, _USUAL_END_TOKENS), "")
    return encoding


def configured_end_token(folder: Path) -> str | None:
    path = folder / "tokenizer_config.json"
    if not path.is_file():
        return None
    try:
        token = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict).get("eos_token")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the tokenizer_config.json beside it is not valid: {error}") from None
    return token.get("content") if isinstance(token, dict) else token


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


def _fingerprint(config: dict[str, Any]) -> str:
    deciding = [config.get(section) for section in _DECIDING_SECTIONS]
    return hashlib.sha256(msgspec.json.encode(deciding, order="sorted")).hexdigest()


def _on_kernels(content: bytes) -> tuple[Engine, dict[str, int], str]:
    def build() -> Tables:
        config = _parse(content)
        try:
            vocabulary, settings = description.read(config)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise description.UnsupportedError(f"its layout ({error!r})") from None
        described = np.frombuffer(msgspec.json.encode((settings, _fingerprint(config))), np.uint8)
        classes = nfc.combining_classes() if settings.nfc else np.zeros(0, np.uint8)
        return Tables(vocabulary, {"described": described, "combining_classes": classes})

    source = hashlib.sha256(content).hexdigest() + unicodedata2.unidata_version
    vocabulary, others = cached_tables(source, build)
    described = others["described"].data
    settings, fingerprint = msgspec.json.decode(described, type=tuple[description.Settings, str])
    specials = {token.content: token.id for token in settings.added_tokens if token.special}
    return PreparedEngine(vocabulary, settings, others["combining_classes"]), specials, fingerprint


def _on_library(config: dict[str, Any], feature: Exception) -> tuple[Engine, dict[str, int], str]:
    try:
        from tokmill.bpe.open_models.fallback_engine import FallbackEngine
    except ImportError:
        raise ValueError(
            f"the kernels do not implement {feature}, so it needs the `tokenizers` library. "
            "Install tokmill's `hub` extra"
        ) from None
    try:
        engine = FallbackEngine(config, str(feature))
    except (KeyError, TypeError) as error:
        raise ValueError(f"it is not a valid tokenizer.json ({error!r})") from None
    return engine, engine.special_ids, _fingerprint(config)
