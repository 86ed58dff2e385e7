"""This engine hands a tokenizer.json to the `tokenizers` library, from 0.20 to 1.x."""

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
from tokmill.bpe.byte_level.vocabulary import bytes_from_alphabet
from tokmill.bpe.engine import NO_BUFFER, AddedTokenEngine, EncodingEngine, decode_row
from tokmill.bpe.kernels.misses import UnknownByteError
from tokmill.bpe.open_models.json_sections import steps_of

_BYTE_TOKEN = re.compile(r"<0x[0-9A-Fa-f]{2}>")
_KEPT_VARIANTS = 4
_IS_VERSION_1 = hasattr(tokenizers.Tokenizer, "compile")


class FallbackEngine(AddedTokenEngine):
    name = "tokenizers"

    def __init__(self, config: dict[str, Any], reason: str) -> None:
        self.reason = reason
        self._added_tokens = config.get("added_tokens") or []
        self._decoder_types = {step["type"] for step in steps_of(config.get("decoder"))}
        # The sections are kept as JSON, which takes far less memory than Python's objects.
        sections = config | {"truncation": None, "padding": None}
        self._sections = {
            name: msgspec.Raw(msgspec.json.encode(section)) for name, section in sections.items()
        }
        self._tokenizer = self._build(allowed=frozenset())
        self._variants: dict[frozenset[str], Any] = {}  # by the special tokens that each allows
        # Version 1.0 takes this with each call, and earlier ones as an attribute.
        self._options = {"encode_special_tokens": True} if _IS_VERSION_1 else {}
        self.max_id = max(self._tokenizer.get_vocab().values())
        self.special_ids = {
            token["content"]: self._tokenizer.token_to_id(token["content"])
            for token in self._added_tokens
            if token["special"]
        }

    def _build(self, allowed: frozenset[str]) -> Any:
        """Build a tokenizer that reads special tokens as text, but for the allowed ones.

        The library has no such choice, so it is told that the allowed tokens are not special.
        """
        added_tokens = [
            token | {"special": token["special"] and token["content"] not in allowed}
            for token in self._added_tokens
        ]
        json_text = msgspec.json.encode(self._sections | {"added_tokens": added_tokens}).decode()
        try:
            tokenizer = tokenizers.Tokenizer.from_str(json_text)
            if _IS_VERSION_1:
                return tokenizer.compile()
        except Exception as error:  # the library raises nothing narrower
            raise ValueError(
                f"the `tokenizers` library, version {tokenizers.__version__}, refuses it: {error}"
            ) from None
        tokenizer.encode_special_tokens = True
        return tokenizer

    def _encode_each(self, texts: list[str]) -> list[list[int]]:
        # Each text is a batch of its own, so that the library starts no threads beside ours. Before
        # 1.0, only the batch calls release the GIL.
        tokenizer = self._tokenizer
        encode_batch = tokenizer.encode_batch if _IS_VERSION_1 else tokenizer.encode_batch_fast
        ids = []
        try:
            for text in texts:
                (encoded,) = encode_batch([text], add_special_tokens=False, **self._options)
                ids.append(encoded.ids)
        except Exception as error:
            raise UnknownByteError(str(error)) from None
        return ids

    def encode_rows(
        self, rows: TextRows, keep_ids: bool, buffer: U32 = NO_BUFFER
    ) -> tuple[I64, U32]:
        ids_by_row = self._encode_each(list(map(decode_row, rows.rows())))
        counts = np.fromiter(map(len, ids_by_row), np.int64)
        kept = itertools.chain.from_iterable(ids_by_row) if keep_ids else ()
        return counts, np.fromiter(kept, np.uint32)

    def encode_allowing(
        self, text: str, allowed: frozenset[str], special_ids: dict[str, int]
    ) -> list[int]:
        return self.allowing(allowed).encode(text)

    def allowing(self, allowed: frozenset[str]) -> EncodingEngine:
        tokenizer = self._variants.get(allowed)
        if tokenizer is None:
            tokenizer = self._build(allowed)
            # The dict is replaced and never changed, since other threads may be reading it.
            oldest_first = [*self._variants.items(), (allowed, tokenizer)]
            self._variants = dict(oldest_first[-_KEPT_VARIANTS:])
        engine = copy.copy(self)
        engine._tokenizer = tokenizer
        return engine

    def decode(self, ids: Sequence[int], token_bytes: list[bytes]) -> bytes:
        if "ByteLevel" in self._decoder_types:
            return super().decode(ids, token_bytes)
        return self._text_of(list(map(int, ids))).encode()

    def _text_of(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def token_bytes(self) -> dict[int, bytes]:
        added_contents = {token["content"] for token in self._added_tokens}
        # A decoder treats a text's first token apart. So each is decoded after another one, to see
        # what it adds to a text.
        (lead_ids,) = self._encode_each(["a"])
        lead_length = len(self._text_of(lead_ids))

        def bytes_of(token: str, id_: int) -> bytes:
            if token in added_contents:
                return token.encode()
            if "ByteFallback" in self._decoder_types and _BYTE_TOKEN.fullmatch(token):
                return bytes.fromhex(token.removeprefix("<0x").removesuffix(">"))
            if "ByteLevel" in self._decoder_types:
                return bytes_from_alphabet(token) or token.encode()
            return self._text_of([*lead_ids, id_])[lead_length:].encode()

        return {id_: bytes_of(token, id_) for token, id_ in self._tokenizer.get_vocab().items()}
