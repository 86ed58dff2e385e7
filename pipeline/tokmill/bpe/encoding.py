"""`Encoding`: tiktoken's class, with counting, truncation and Arrow columns added."""

import bisect
import hashlib
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import U32
from tokmill.base.columns import Column, as_arrow
from tokmill.base.threads import map_in_threads, usable_cores
from tokmill.bpe import arrow_rows
from tokmill.bpe.byte_level import patterns
from tokmill.bpe.chunks import cut
from tokmill.bpe.engine import AddedTokenEngine, Engine, KernelEngine
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.bpe.preparing.screen import RAW, Screen, new_screen
from tokmill.bpe.special_tokens import Selection, SpecialTokens
from tokmill.bpe.tables import vocabulary_from_ranks

_CHARACTERS_WORTH_A_THREAD = 1 << 18


def engine_for_splits(vocabulary: Vocabulary, splits: Sequence[patterns.Split]) -> Engine:
    if pattern := patterns.known_pattern(splits):
        return KernelEngine(vocabulary, patterns.splitter_for(pattern))
    from tokmill.bpe.matching.engine import RegexEngine

    return RegexEngine(vocabulary, splits)


def engine_for_pattern(vocabulary: Vocabulary, pat_str: str) -> Engine:
    """As in tiktoken, text that the pattern does not match is left out."""
    return engine_for_splits(vocabulary, [patterns.Split(pat_str, keeps_rest=False)])


def fingerprint_of(*contents: object) -> str:
    return hashlib.sha256(repr(contents).encode()).hexdigest()


class Encoding:
    """A tokenizer. One instance can serve any number of threads, and survives a fork."""

    def __init__(
        self,
        name: str,
        *,
        pat_str: str,
        mergeable_ranks: dict[bytes, int],
        special_tokens: dict[str, int],
        explicit_n_vocab: int | None = None,
    ) -> None:
        """`pat_str` splits text into pieces; a token's rank is both its id and its priority."""
        if not mergeable_ranks:
            raise ValueError("mergeable_ranks is empty")
        vocabulary = vocabulary_from_ranks(mergeable_ranks)
        tokens = (vocabulary.token_ids, vocabulary.token_starts, vocabulary.token_bytes)
        table_hash = hashlib.sha256(b"".join(array.tobytes() for array in tokens)).hexdigest()
        self._set_up(
            name,
            engine_for_pattern(vocabulary, pat_str),
            special_tokens,
            fingerprint_of(table_hash, pat_str, sorted(special_tokens.items())),
            pat_str,
        )
        sizes = {len(mergeable_ranks) + len(special_tokens), self.n_vocab}
        if explicit_n_vocab and sizes != {explicit_n_vocab}:  # tiktoken asserts this
            raise AssertionError(f"the tokens do not have the ids 0 to {explicit_n_vocab - 1}")

    @classmethod
    def _loaded(cls, reload: tuple[Callable[..., Any], tuple[Any, ...]], *parts: Any) -> Self:
        """An encoding from tables that exist already. It pickles as the call `reload`."""
        encoding = cls.__new__(cls)
        encoding._set_up(*parts)
        encoding._reload = reload
        return encoding

    def _set_up(
        self, name: str, engine: Engine, specials: dict[str, int], fingerprint: str, pat_str: str
    ) -> None:
        self.name = name
        self.engine = engine
        self.fingerprint = fingerprint
        self.folder: Path | None = None  # where an open model's other files are
        self.embedded_config: dict[str, Any] | None = None  # in their place, a GGUF file's
        self._start_token = "<|startoftext|>" if "<|startoftext|>" in specials else None
        self._end_token: str | None = "<|endoftext|>"
        self.max_token_value = max(engine.max_id, *specials.values(), 0)
        self.special_tokens_set = set(specials)
        # tiktoken's README builds new encodings from these two and `_mergeable_ranks`.
        self._pat_str, self._special_tokens = pat_str, dict(specials)
        self._specials = SpecialTokens(self._special_tokens)
        self._special_ids = frozenset(specials.values())
        self._reload: tuple[Callable[..., Any], tuple[Any, ...]] | None = None
        self._allowing: tuple[frozenset[str], Engine] = frozenset(), engine
        self._special_screen: Screen | None = None
        self._ranks: dict[bytes, int] | None = None
        self._token_bytes: dict[int, bytes] | None = None

    def __repr__(self) -> str:
        return f"<Encoding {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reload:
            return self._reload
        parts = (self.name, self._pat_str, self._special_tokens, self._mergeable_ranks)
        return _construct, (type(self), *parts)

    @property
    def _mergeable_ranks(self) -> dict[bytes, int]:
        # Not `cached_property`: in Python 3.11 that holds a lock, which a fork could copy.
        if self._ranks is None:
            ids = self.engine.ids_by_bytes().items()
            self._ranks = {token: id_ for token, id_ in ids if not self.is_special_token(id_)}
        return self._ranks

    def encode_ordinary(self, text: str, *, max_tokens: int | None = None) -> list[int]:
        """The ids of `text`, in which special tokens are ordinary text.

        With `max_tokens`, the first so many of those ids; the rest of the text is not read.
        """
        if max_tokens is None:
            return self.engine.encode(text)
        return self.engine.encode_start(text, _checked_limit(max_tokens))

    def encode(
        self, text: str, *, allowed_special: Selection = (), disallowed_special: Selection = "all"
    ) -> list[int]:
        """The ids of `text`. The string of a special token becomes its id if it is allowed,
        raises ValueError if it is disallowed, and is ordinary text if it is neither.
        """
        if allowed := self._specials.allowed_in(text, allowed_special, disallowed_special):
            return self.engine.encode_allowing(text, allowed, self._special_tokens)
        return self.engine.encode(text)

    def encode_to_numpy(
        self, text: str, *, allowed_special: Selection = (), disallowed_special: Selection = "all"
    ) -> U32:
        """As `encode`, in an array."""
        options = {"allowed_special": allowed_special, "disallowed_special": disallowed_special}
        return np.array(self.encode(text, **options), np.uint32)

    def encode_ordinary_batch(
        self, text: Iterable[str], *, num_threads: int = 8
    ) -> list[list[int]]:
        """`encode_ordinary` for each text."""
        return _encode_each(self.engine.encode, text, num_threads)

    def encode_batch(
        self,
        text: Iterable[str],
        *,
        num_threads: int = 8,
        allowed_special: Selection = (),
        disallowed_special: Selection = "all",
    ) -> list[list[int]]:
        """`encode` for each text."""
        options = {"allowed_special": allowed_special, "disallowed_special": disallowed_special}
        return _encode_each(lambda one: self.encode(one, **options), text, num_threads)

    def encode_single_token(self, text_or_bytes: str | bytes) -> int:
        """The id of the one token, special or not, with this text. KeyError if there is none."""
        token = text_or_bytes.encode() if isinstance(text_or_bytes, str) else text_or_bytes
        found = self._special_tokens.get(token.decode(errors="surrogateescape"))
        if found is None:
            found = self._mergeable_ranks.get(token)
        if found is None:
            raise KeyError(token)
        return found

    def count(self, text: str) -> int:
        """`len(encode_ordinary(text))`, without making the list."""
        return self.engine.count(text)

    def truncate(self, text: str, max_tokens: int) -> str:
        """The start of `text` that its first `max_tokens` tokens cover, in whole characters.

        The result is a true prefix, and counts at most `max_tokens` on its own.
        """
        ids = self.engine.encode_start(text, _checked_limit(max_tokens) + 1)
        if len(ids) <= max_tokens:
            return text
        for kept in range(max_tokens, -1, -1):
            start = self.decode(ids[:kept], errors="ignore")
            if not text.startswith(start):
                break
            if self.count(start) <= max_tokens:
                return start
        # Encoding changed the text, so tokens do not say where to cut. Search for the place.
        size = len(start) + 1
        while size < len(text) and self.count(text[:size]) <= max_tokens:
            size *= 2
        return text[: bisect.bisect(range(1, size), max_tokens, key=lambda n: self.count(text[:n]))]

    def chunks(self, text: str, max_tokens: int, *, overlap: int = 0) -> list[tuple[int, int]]:
        """The start and end of pieces of `text` that each count at most `max_tokens` alone.

        They end at a paragraph, line or word where one is near. Each repeats at most `overlap`
        tokens of the one before. ValueError if one character alone is over the limit.
        """
        return cut(text, self.count, max_tokens, overlap)

    def count_arrow(
        self, array: Column, *, threads: int | None = None, allowed_special: Selection = ()
    ) -> pa.Array:
        """`count` for each row of strings or UTF-8 bytes, as int64; null for null.

        The rows may also be a list, or a column of NumPy, pandas, Polars, DuckDB or `datasets`.
        The string of a special token is ordinary text unless it is allowed.
        """
        return arrow_rows.count_column(self._engine_for(allowed_special), as_arrow(array), threads)

    def encode_arrow(
        self, array: Column, *, threads: int | None = None, allowed_special: Selection = ()
    ) -> pa.Array:
        """The ids that `count_arrow` counts, as lists of uint32; null for null."""
        return arrow_rows.encode_column(self._engine_for(allowed_special), as_arrow(array), threads)

    def _engine_for(self, allowed_special: Selection) -> Engine:
        if not (allowed := self._specials.allowed_in("", allowed_special, ())):
            return self.engine
        if (last := self._allowing)[0] != allowed:
            last = self._allowing = allowed, self._new_engine_allowing(allowed)
        return last[1]

    def _new_engine_allowing(self, allowed: frozenset[str]) -> Engine:
        if isinstance(self.engine, AddedTokenEngine):
            return self.engine.allowing(allowed)
        # Most runs allow no special token, and start sooner without these modules.
        from tokmill.bpe.preparing.engine import PreparedEngine
        from tokmill.bpe.preparing.steps import AddedToken, Steps

        tokens = [AddedToken(text, self._special_tokens[text]) for text in allowed]
        return PreparedEngine(self.engine, Steps(tokens))

    def holds_special(self, array: Column) -> np.ndarray:
        """For each row, whether it has the string of a special token in it."""
        if self._special_screen is None:
            tokens = {text.encode(): (0, RAW) for text in self._special_tokens if text}
            self._special_screen = new_screen(tokens, b"", np.zeros(0, np.uint8))
        return arrow_rows.rows_with_tokens(self._special_screen, as_arrow(array))

    def decode_tokens_bytes(self, tokens: Iterable[int]) -> list[bytes]:
        """The bytes of each token. KeyError for an id that is not one."""
        if self._token_bytes is None:
            specials = {id_: text.encode() for text, id_ in reversed(self._special_tokens.items())}
            self._token_bytes = self.engine.token_bytes() | specials
        try:
            return list(map(self._token_bytes.__getitem__, tokens))
        except KeyError as error:
            raise KeyError(f"Invalid token for decoding: {error.args[0]}") from None

    def decode_single_token_bytes(self, token: int) -> bytes:
        return self.decode_tokens_bytes([token])[0]

    def decode_bytes(self, tokens: Sequence[int]) -> bytes:
        return self.engine.decode(tokens, self.decode_tokens_bytes(tokens))

    def decode(self, tokens: Sequence[int], errors: str = "replace") -> str:
        """The text of `tokens`, which can end inside a character: see `bytes.decode`."""
        return self.decode_bytes(tokens).decode(errors=errors)

    def decode_with_offsets(self, tokens: Sequence[int]) -> tuple[str, list[int]]:
        """The text, and for each token the index of the first character that it has bytes of."""
        parts = self.decode_tokens_bytes(tokens)
        data = b"".join(parts)
        # SentencePiece's decoders drop the blank that encoding put first.
        dropped = int(data[:1] == b" " and self.engine.decode(tokens, parts) == data[1:])
        character_at = np.cumsum(np.frombuffer(data + b" ", np.uint8) & 0xC0 != 0x80) - 1
        starts = list(itertools.accumulate(map(len, parts), initial=0))[:-1]
        return data[dropped:].decode(), np.maximum(character_at[starts] - dropped, 0).tolist()

    def decode_batch(
        self, batch: Sequence[Sequence[int]], *, errors: str = "replace", num_threads: int = 8
    ) -> list[str]:
        """`decode` for each list. It holds the GIL, so `num_threads` changes nothing."""
        return [self.decode(tokens, errors) for tokens in batch]

    def decode_bytes_batch(
        self, batch: Sequence[Sequence[int]], *, num_threads: int = 8
    ) -> list[bytes]:
        return [self.decode_bytes(tokens) for tokens in batch]

    def token_byte_values(self) -> list[bytes]:
        """The bytes of every token that is not special, sorted."""
        return sorted(self._mergeable_ranks)

    def is_special_token(self, token: int) -> bool:
        return token in self._special_ids

    @property
    def eot_token(self) -> int:
        """KeyError if the tokenizer's files name no end token."""
        return self._named_token(self._end_token)

    @property
    def bos_token(self) -> int:
        """KeyError if the tokenizer's files name no start token."""
        return self._named_token(self._start_token)

    def _named_token(self, text: str | None) -> int:
        if not text:
            raise KeyError("the tokenizer names no such token")
        return self.encode_single_token(text)

    @property
    def n_vocab(self) -> int:
        return self.max_token_value + 1


def _construct(
    kind: type[Encoding], name: str, pattern: str, specials: dict[str, int], ranks: dict[bytes, int]
) -> Encoding:
    encoding = kind.__new__(kind)
    Encoding.__init__(
        encoding, name, pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials
    )
    return encoding


def _checked_limit(max_tokens: int) -> int:
    if operator.index(max_tokens) < 0:
        raise ValueError(f"max_tokens must be 0 or more, not {max_tokens}")
    return max_tokens


def _encode_each(
    encode: Callable[[str], list[int]], texts: Iterable[str], threads: int
) -> list[list[int]]:
    texts = list(texts)
    groups = sum(map(len, texts)) // _CHARACTERS_WORTH_A_THREAD + 1
    size = len(texts) // groups + 1
    encoded = map_in_threads(
        lambda first: [encode(text) for text in texts[first : first + size]],
        range(0, len(texts), size),
        min(threads, usable_cores()),
    )
    return list(itertools.chain.from_iterable(encoded))
