"""An engine turns text into ids. `Encoding` adds the public interface and special tokens to it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from tokmill.base.array_types import I64, U32
from tokmill.base.columns import TextRows
from tokmill.bpe.kernels.caching.cache import SPARE_IDS
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.bpe.special_tokens import any_of

NO_BUFFER = np.empty(0, np.uint32)

# To find a text's first tokens, `encode_start` reads this much at first, and more as needed.
_CHARACTERS_PER_TOKEN = 8
_EXTRA_CHARACTERS = 64


def new_id_buffer(text_bytes: int) -> U32:
    """Allocate enough for the ids of so much text. Pages that stay unwritten take no memory."""
    return np.empty(text_bytes + SPARE_IDS, np.uint32)


def utf8(text: str) -> bytes:
    """Encode as tiktoken does: a surrogate pair becomes its character, and a lone one U+FFFD."""
    try:
        return str.encode(text)  # unlike `text.encode()`, this raises TypeError for another type
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def decode_row(row: bytes) -> str:
    """Decode UTF-8, and raise the kernels' own error if it is not valid."""
    try:
        return row.decode()
    except UnicodeDecodeError:
        raise InvalidUtf8Error from None


class EncodingEngine(ABC):
    """An engine is safe to share between threads, and across a fork.

    A subclass must give `encode_rows` and `token_bytes`. The other methods are built on those two.
    """

    name: str
    max_id: int
    reason: str | None = None  # the feature that keeps this tokenizer off the kernels

    @abstractmethod
    def encode_rows(
        self, rows: TextRows, keep_ids: bool, buffer: U32 = NO_BUFFER
    ) -> tuple[I64, U32]:
        """Return each row's number of tokens and, with `keep_ids`, all the ids back to back.

        An engine may write the ids to the start of `buffer`, which saves its caller a copy.
        A row that is not UTF-8 raises InvalidUtf8Error.
        """

    @abstractmethod
    def token_bytes(self) -> dict[int, bytes]:
        """Return the bytes of each token by its id. Special tokens may be missing."""

    def ids_by_bytes(self) -> dict[bytes, int]:
        """Return the inverse of `token_bytes`. Of tokens with equal bytes, the highest id wins."""
        return {token: id_ for id_, token in sorted(self.token_bytes().items())}

    def encode(self, text: str) -> list[int]:
        _, ids = self.encode_rows(TextRows.joining([utf8(text)]), keep_ids=True)
        return ids.tolist()  # type: ignore[no-any-return]

    def count(self, text: str) -> int:
        counts, _ = self.encode_rows(TextRows.joining([utf8(text)]), keep_ids=False)
        return int(counts[0])

    def encode_allowing(
        self, text: str, allowed: frozenset[str], special_ids: dict[str, int]
    ) -> list[int]:
        """Encode `text`, and give the `allowed` special tokens in it their ids."""
        # After the first stretch of ordinary text, a token and another stretch come by turns.
        first, *rest = any_of(allowed).split(text)
        ids = self.encode(first)
        for token, ordinary in zip(rest[::2], rest[1::2], strict=True):
            ids.append(special_ids[token])
            ids += self.encode(ordinary)
        return ids

    def encode_start(self, text: str, max_tokens: int) -> list[int]:
        """Return `encode(text)[:max_tokens]`, reading little more text than those tokens cover."""
        size = _CHARACTERS_PER_TOKEN * max_tokens + _EXTRA_CHARACTERS
        while size < len(text):
            ids = self.settled_ids(text[:size])
            if len(ids) >= max_tokens:
                return ids[:max_tokens]
            size *= 4
        return self.encode(text)[:max_tokens]

    def settled_ids(self, start: str) -> list[int]:
        """Return first ids of `start` that stay the same whatever text follows it.

        An engine that cannot tell returns none.
        """
        return []

    def decode(self, ids: Sequence[int], token_bytes: list[bytes]) -> bytes:
        """Return the text of `ids`, given the bytes of each."""
        return b"".join(token_bytes)


class AddedTokenEngine(EncodingEngine):
    """This kind of engine finds its tokenizer's added tokens itself, the special ones too."""

    @abstractmethod
    def allowing(self, allowed: frozenset[str]) -> EncodingEngine:
        """Return an engine like this one, which gives the `allowed` special tokens their ids."""
