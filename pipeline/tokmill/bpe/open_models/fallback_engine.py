"""Every other tokenizer.json, through the `tokenizers` library: 0.20 and later, 1.x too."""

import copy
import itertools
import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import tokenizers

from tokmill.base.array_types import I64, U32
from tokmill.base.columns import TextRows
from tokmill.bpe.byte_level.vocabulary import spelt_bytes
from tokmill.bpe.engine import NO_ROOM, AddedTokenEngine, Engine, decoded
from tokmill.bpe.kernels.misses import UnknownByteError
from tokmill.bpe.open_models.json_sections import steps_of

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_KEPT_VARIANTS = 4
_IS_COMPILED = hasattr(tokenizers.Tokenizer, "compile")


class FallbackEngine(AddedTokenEngine):
    name = "tokenizers"

    def __init__(self, config: dict[str, Any], reason: str) -> None:
        self.reason = reason
        self._added = config.get("added_tokens") or []
        self._decoders = {step["type"] for step in steps_of(config.get("decoder"))}
        plain = config | {"truncation": None, "padding": None}
        self._sections = {name: msgspec.Raw(msgspec.json.encode(v)) for name, v in plain.items()}
        self._variants: dict[frozenset[str], Any] = {}
        self._tokenizer = self._build(frozenset())
        # Version 1.0 takes this with each call, and earlier ones as an attribute.
        self._options = {"encode_special_tokens": True} if _IS_COMPILED else {}
        self.max_id = max(self._tokenizer.get_vocab().values())
        self.special_ids = {
            token["content"]: self._tokenizer.token_to_id(token["content"])
            for token in self._added
            if token["special"]
        }

    def _build(self, allowed: frozenset[str]) -> Any:
        """A tokenizer that takes special tokens for text; to it, the allowed are not special."""
        added = [t | {"special": t["special"] and t["content"] not in allowed} for t in self._added]
        spelt = msgspec.json.encode(self._sections | {"added_tokens": added}).decode()
        try:
            tokenizer = tokenizers.Tokenizer.from_str(spelt)
            if _IS_COMPILED:
                return tokenizer.compile()
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(f"tokenizers {tokenizers.__version__} refuses it: {error}") from None
        tokenizer.encode_special_tokens = True
        return tokenizer

    def _encode_each(self, tokenizer: Any, texts: list[str]) -> list[list[int]]:
        # One text to a call, so that the library starts no threads beside ours. Before 1.0, only
        # the batch calls release the GIL.
        encode = tokenizer.encode_batch if _IS_COMPILED else tokenizer.encode_batch_fast
        try:
            return [encode([t], add_special_tokens=False, **self._options)[0].ids for t in texts]
        except Exception as error:
            raise UnknownByteError(str(error)) from None

    def encode_rows(self, rows: TextRows, keep_ids: bool, room: U32 = NO_ROOM) -> tuple[I64, U32]:
        encoded = self._encode_each(self._tokenizer, list(map(decoded, rows.rows())))
        ids = np.fromiter(itertools.chain.from_iterable(encoded if keep_ids else ()), np.uint32)
        return np.fromiter(map(len, encoded), np.int64), ids

    def encode_allowing(self, text: str, allowed: frozenset[str], ids: dict[str, int]) -> list[int]:
        return self.allowing(allowed).encode(text)

    def allowing(self, allowed: frozenset[str]) -> Engine:
        if not (tokenizer := self._variants.get(allowed)):
            tokenizer = self._build(allowed)
            self._variants = dict([*self._variants.items(), (allowed, tokenizer)][-_KEPT_VARIANTS:])
        engine = copy.copy(self)
        engine._tokenizer = tokenizer
        return engine

    def decode(self, ids: Sequence[int], token_bytes: list[bytes]) -> bytes:
        if "ByteLevel" in self._decoders:
            return super().decode(ids, token_bytes)
        return self._text_of(list(map(int, ids))).encode()

    def _text_of(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def token_bytes(self) -> dict[int, bytes]:
        """What each token adds to a text. A decoder treats the first apart, so one goes before."""
        vocab, added = self._tokenizer.get_vocab(), {token["content"] for token in self._added}
        first = self._encode_each(self._tokenizer, ["a"])[0]
        skipped = len(self._text_of(first))

        def bytes_of(token: str, id_: int) -> bytes:
            if token in added:
                return token.encode()
            if "ByteFallback" in self._decoders and (byte := _BYTE_TOKEN.fullmatch(token)):
                return bytes.fromhex(byte[1])
            if "ByteLevel" in self._decoders:
                return spelt_bytes(token) or token.encode()
            return self._text_of([*first, id_])[skipped:].encode()

        return {id_: bytes_of(token, id_) for token, id_ in vocab.items()}
