"""`Encoding` is tiktoken's class, with counting, truncation and Arrow columns added."""

import bisect
import hashlib
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import U32
from tokmill.base.columns import Column, as_arrow
from tokmill.base.threads import map_in_threads, usable_cores
from tokmill.bpe import arrow_rows
from tokmill.bpe.byte_level.engines import engine_for_pattern
from tokmill.bpe.engine import AddedTokenEngine, EncodingEngine
from tokmill.bpe.preparing.screen import RAW, Screen, SoughtToken, new_screen
from tokmill.bpe.special_tokens import Selection, SpecialTokens
from tokmill.bpe.tables import vocabulary_from_ranks
from tokmill.bpe.wrapping import Wrapping

_CHARACTERS_WORTH_A_THREAD = 1 << 18
_START_OF_TEXT = "<|startoftext|>"
_END_OF_TEXT = "<|endoftext|>"

# A function and its arguments, as `__reduce__` returns them.
_Reload: TypeAlias = tuple[Callable[..., Any], tuple[Any, ...]]


def fingerprint_of(ranks_hash: str, pat_str: str, special_tokens: dict[str, int]) -> str:
    """Return the fingerprint of an encoding that is made of ranks and a pattern."""
    contents = (ranks_hash, pat_str, sorted(special_tokens.items()))
    return hashlib.sha256(repr(contents).encode()).hexdigest()


class Encoding:
    """An encoding is a tokenizer. One can serve any number of threads, and survives a fork."""

    def __init__(
        self,
        name: str,
        *,
        pat_str: str,
        mergeable_ranks: dict[bytes, int],
        special_tokens: dict[str, int],
        explicit_n_vocab: int | None = None,
    ) -> None:
        """`pat_str` splits text into pieces. A token's rank is both its id and its priority."""
        if not mergeable_ranks:
            raise ValueError("mergeable_ranks is empty, but an encoding needs at least one token")
        vocabulary = vocabulary_from_ranks(mergeable_ranks)
        ranks_hash = hashlib.sha256()
        for array in (vocabulary.token_ids, vocabulary.token_starts, vocabulary.token_bytes):
            ranks_hash.update(array.tobytes())
        fingerprint = fingerprint_of(ranks_hash.hexdigest(), pat_str, special_tokens)
        engine = engine_for_pattern(vocabulary, pat_str)
        self._set_up(name, engine, special_tokens, fingerprint, pat_str)

        token_count = len(mergeable_ranks) + len(special_tokens)
        if explicit_n_vocab and not explicit_n_vocab == token_count == self.n_vocab:
            # tiktoken asserts this, so its callers expect that type of error.
            raise AssertionError(
                f"explicit_n_vocab is {explicit_n_vocab}, so the ids must be 0 to "
                f"{explicit_n_vocab - 1}, but the number of tokens is {token_count} and the "
                f"highest id is {self.max_token_value}"
            )

    @classmethod
    def _from_engine(
        cls,
        name: str,
        engine: EncodingEngine,
        *,
        special_tokens: dict[str, int],
        fingerprint: str,
        pat_str: str = "",
        reload: _Reload,
    ) -> Self:
        """Make an encoding from an engine that exists already. It pickles as the call `reload`."""
        encoding = cls.__new__(cls)
        encoding._set_up(name, engine, special_tokens, fingerprint, pat_str)
        encoding._reload = reload
        return encoding

    def _set_up(
        self,
        name: str,
        engine: EncodingEngine,
        special_tokens: dict[str, int],
        fingerprint: str,
        pat_str: str,
    ) -> None:
        self.name = name
        self.engine = engine
        self.fingerprint = fingerprint
        self.max_token_value = max(engine.max_id, *special_tokens.values(), 0)
        self.special_tokens_set = set(special_tokens)

        # tiktoken's README builds new encodings from these two and `_mergeable_ranks`.
        self._pat_str = pat_str
        self._special_tokens = dict(special_tokens)

        self._special_rules = SpecialTokens(special_tokens)
        self._special_ids = frozenset(special_tokens.values())
        self._reload: _Reload | None = None

        # The loader of an open model sets these from its files.
        self.folder: Path | None = None  # where the model's other files are
        self.embedded_config: dict[str, Any] | None = None  # what a GGUF file has in their place
        self._start_token = _START_OF_TEXT if _START_OF_TEXT in special_tokens else None
        self._end_token: str | None = _END_OF_TEXT
        self.wrapping = Wrapping()  # what the model's own tokenizer puts around every text
        self.ends_with_wrapping = True  # unless the model's config turns the end token off

        # These are made on first use. In Python 3.11 `cached_property` takes a lock, which a fork
        # could copy while it is locked.
        self._special_screen: Screen | None = None
        self._ranks: dict[bytes, int] | None = None
        self._token_bytes: dict[int, bytes] | None = None
        # The two are one tuple, so that a thread never sees one without the other.
        self._last_allowed_and_engine: tuple[frozenset[str], EncodingEngine] = (frozenset(), engine)

    def __repr__(self) -> str:
        return f"<Encoding {self.name!r}>"

    def __reduce__(self) -> _Reload:
        if self._reload:
            return self._reload
        parts = (self.name, self._pat_str, self._special_tokens, self._mergeable_ranks)
        return _unpickle_from_ranks, (type(self), *parts)

    @property
    def _mergeable_ranks(self) -> dict[bytes, int]:
        if self._ranks is None:
            self._ranks = {
                token: id_
                for token, id_ in self.engine.ids_by_bytes().items()
                if not self.is_special_token(id_)
            }
        return self._ranks

    def encode_ordinary(self, text: str, *, max_tokens: int | None = None) -> list[int]:
        """Return the ids of `text`, in which special tokens are ordinary text.

        With `max_tokens`, return only the first so many ids, and leave the rest of the text unread.
        """
        if max_tokens is None:
            return self.engine.encode(text)
        _check_limit(max_tokens)
        return self.engine.encode_start(text, max_tokens)

    def encode(
        self, text: str, *, allowed_special: Selection = (), disallowed_special: Selection = "all"
    ) -> list[int]:
        """Return the ids of `text`.

        The string of a special token becomes its id if it is allowed, raises ValueError if it is
        disallowed, and is ordinary text if it is neither.
        """
        if allowed := self._special_rules.allowed_in(text, allowed_special, disallowed_special):
            return self.engine.encode_allowing(text, allowed, self._special_tokens)
        return self.engine.encode(text)

    def encode_to_numpy(
        self, text: str, *, allowed_special: Selection = (), disallowed_special: Selection = "all"
    ) -> U32:
        """Return the ids that `encode` gives, as an array."""
        ids = self.encode(
            text, allowed_special=allowed_special, disallowed_special=disallowed_special
        )
        return np.array(ids, np.uint32)

    def encode_ordinary_batch(
        self, text: Iterable[str], *, num_threads: int = 8
    ) -> list[list[int]]:
        """Return what `encode_ordinary` gives for each text."""
        return _encode_in_threads(self.engine.encode, text, num_threads)

    def encode_batch(
        self,
        text: Iterable[str],
        *,
        num_threads: int = 8,
        allowed_special: Selection = (),
        disallowed_special: Selection = "all",
    ) -> list[list[int]]:
        """Return what `encode` gives for each text."""

        def encode(document: str) -> list[int]:
            return self.encode(
                document, allowed_special=allowed_special, disallowed_special=disallowed_special
            )

        return _encode_in_threads(encode, text, num_threads)

    def encode_single_token(self, text_or_bytes: str | bytes) -> int:
        """Return the id of the one token, special or not, with this text, or raise KeyError."""
        token = text_or_bytes.encode() if isinstance(text_or_bytes, str) else text_or_bytes
        id_ = self._special_tokens.get(token.decode(errors="surrogateescape"))
        if id_ is None:
            id_ = self._mergeable_ranks.get(token)
        if id_ is None:
            raise KeyError(token)
        return id_

    def count(self, text: str) -> int:
        """Return `len(encode_ordinary(text))`, without making the list."""
        return self.engine.count(text)

    def truncate(self, text: str, max_tokens: int) -> str:
        """Return the start of `text` that its first `max_tokens` tokens cover, in whole characters.

        The result is a true prefix, and counts at most `max_tokens` on its own.
        """
        _check_limit(max_tokens)
        ids = self.engine.encode_start(text, max_tokens + 1)
        if len(ids) <= max_tokens:
            return text
        # A prefix can have more tokens alone than it has in the text. Then a shorter one is tried.
        for kept in range(max_tokens, -1, -1):
            prefix = self.decode(ids[:kept], errors="ignore")
            if not text.startswith(prefix):
                break  # encoding changed the text, so its tokens do not say where to cut
            if self.count(prefix) <= max_tokens:
                return prefix
        return self._truncate_by_search(text, max_tokens, guessed_size=len(prefix) + 1)

    def _truncate_by_search(self, text: str, max_tokens: int, guessed_size: int) -> str:
        def tokens_in(size: int) -> int:
            return self.count(text[:size])

        too_long = guessed_size
        while too_long < len(text) and tokens_in(too_long) <= max_tokens:
            too_long *= 2
        longest_fitting = bisect.bisect(range(1, too_long), max_tokens, key=tokens_in)
        return text[:longest_fitting]

    def chunks(self, text: str, max_tokens: int, *, overlap: int = 0) -> list[tuple[int, int]]:
        """Return the start and end of pieces of `text` that each count at most `max_tokens` alone.

        That includes the tokens that the model's own tokenizer puts around a text. The pieces end
        at a paragraph, line or word where one is near. Each repeats at most `overlap` tokens of the
        one before. Raise ValueError if one character alone is over the limit.
        """
        from tokmill.bpe.chunker import Chunker  # its patterns take a while to compile

        chunker = Chunker(self, max_tokens, overlap)
        if not 0 <= overlap < chunker.room:
            added = (
                f", less the {chunker.reserved} that {self.name} adds," if chunker.reserved else ""
            )
            raise ValueError(
                f"max_tokens{added} must be 1 or more, and overlap 0 or more and less than it, "
                f"not {max_tokens} and {overlap}"
            )
        return chunker.bounds(text)

    def count_arrow(
        self, array: Column, *, threads: int | None = None, allowed_special: Selection = ()
    ) -> pa.Array:
        """Count the tokens of each row of strings or UTF-8 bytes, as int64. A null stays null.

        The rows may also be a list, or a column of NumPy, pandas, Polars, DuckDB or `datasets`.
        The string of a special token is ordinary text unless it is allowed.
        """
        engine = self._engine_allowing(allowed_special)
        return arrow_rows.count_column(engine, as_arrow(array), threads)

    def encode_arrow(
        self, array: Column, *, threads: int | None = None, allowed_special: Selection = ()
    ) -> pa.Array:
        """Return the ids that `count_arrow` counts, as lists of uint32. A null stays null."""
        engine = self._engine_allowing(allowed_special)
        return arrow_rows.encode_column(engine, as_arrow(array), threads)

    def _engine_allowing(self, allowed_special: Selection) -> EncodingEngine:
        allowed = self._special_rules.allowed_in("", allowed_special, disallowed=())
        if not allowed:
            return self.engine
        last_allowed, engine = self._last_allowed_and_engine
        if allowed != last_allowed:
            engine = self._new_engine_allowing(allowed)
            self._last_allowed_and_engine = (allowed, engine)
        return engine

    def _new_engine_allowing(self, allowed: frozenset[str]) -> EncodingEngine:
        if isinstance(self.engine, AddedTokenEngine):
            return self.engine.allowing(allowed)
        # Most runs allow no special token, and start sooner without these modules.
        from tokmill.bpe.preparing.engine import PreparedEngine
        from tokmill.bpe.preparing.steps import AddedToken, Steps

        tokens = [AddedToken(text, self._special_tokens[text]) for text in allowed]
        return PreparedEngine(self.engine, Steps(tokens))

    def holds_special(self, array: Column) -> np.ndarray:
        """Return for each row whether it has the string of a special token in it."""
        if self._special_screen is None:
            any_token = SoughtToken(outcome=0, round=RAW)  # which one was found does not matter
            tokens = {text.encode(): any_token for text in self._special_tokens if text}
            self._special_screen = new_screen(
                tokens, dropped_bytes=b"", combining_classes=np.zeros(0, np.uint8)
            )
        return arrow_rows.rows_with_tokens(self._special_screen, as_arrow(array))

    def decode_tokens_bytes(self, tokens: Iterable[int]) -> list[bytes]:
        """Return the bytes of each token. Raise KeyError for an id that no token has."""
        if self._token_bytes is None:
            # Of special tokens that share an id, the first one listed wins.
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
        """Return the text of `tokens`.

        Tokens can end inside a character. `errors` says what to do then, as in `bytes.decode`.
        """
        return self.decode_bytes(tokens).decode(errors=errors)

    def decode_with_offsets(self, tokens: Sequence[int]) -> tuple[str, list[int]]:
        """Return the text, and for each token the index of the first character it has bytes of."""
        parts = self.decode_tokens_bytes(tokens)
        data = b"".join(parts)
        # The extra byte gives an empty token at the end a character to point to.
        starts_character = (np.frombuffer(data + b" ", np.uint8) & 0xC0) != 0x80
        character_of_byte = np.cumsum(starts_character) - 1
        byte_offsets = list(itertools.accumulate(map(len, parts), initial=0))[:-1]
        offsets = character_of_byte[byte_offsets]
        # SentencePiece's decoders drop the blank that encoding put first.
        if data.startswith(b" ") and self.engine.decode(tokens, parts) == data[1:]:
            data = data[1:]
            offsets -= 1
        return data.decode(), np.maximum(offsets, 0).tolist()

    def decode_batch(
        self, batch: Sequence[Sequence[int]], *, errors: str = "replace", num_threads: int = 8
    ) -> list[str]:
        """Decode each list of ids. Decoding holds the GIL, so `num_threads` changes nothing."""
        return [self.decode(tokens, errors) for tokens in batch]

    def decode_bytes_batch(
        self, batch: Sequence[Sequence[int]], *, num_threads: int = 8
    ) -> list[bytes]:
        return [self.decode_bytes(tokens) for tokens in batch]

    def token_byte_values(self) -> list[bytes]:
        """Return the bytes of every token that is not special, sorted."""
        return sorted(self._mergeable_ranks)

    def is_special_token(self, token: int) -> bool:
        return token in self._special_ids

    @property
    def eot_token(self) -> int:
        """Return the end token's id. Raise KeyError if the tokenizer's files name none."""
        if self._end_token:
            return self.encode_single_token(self._end_token)
        if not self.wrapping.end:
            raise KeyError("the tokenizer's files name no end token")
        return self.wrapping.end[-1]

    @property
    def bos_token(self) -> int:
        """Return the start token's id. Raise KeyError if the tokenizer's files name none."""
        if self._start_token:
            return self.encode_single_token(self._start_token)
        if not self.wrapping.start:
            raise KeyError("the tokenizer's files name no start token")
        return self.wrapping.start[0]

    @property
    def n_vocab(self) -> int:
        return self.max_token_value + 1


def _unpickle_from_ranks(
    cls: type[Encoding], name: str, pat_str: str, specials: dict[str, int], ranks: dict[bytes, int]
) -> Encoding:
    # A subclass's own `__init__` may take other arguments.
    encoding = cls.__new__(cls)
    Encoding.__init__(
        encoding, name, pat_str=pat_str, mergeable_ranks=ranks, special_tokens=specials
    )
    return encoding


def _check_limit(max_tokens: int) -> None:
    if operator.index(max_tokens) < 0:
        raise ValueError(f"max_tokens must be 0 or more, not {max_tokens}")


def _encode_in_threads(
    encode: Callable[[str], list[int]], texts: Iterable[str], threads: int
) -> list[list[int]]:
    """Encode the texts in groups, each of which is worth handing to a thread."""
    texts = list(texts)
    groups = sum(map(len, texts)) // _CHARACTERS_WORTH_A_THREAD + 1
    group_size = len(texts) // groups + 1

    def encode_group(first: int) -> list[list[int]]:
        return [encode(text) for text in texts[first : first + group_size]]

    group_starts = range(0, len(texts), group_size)
    encoded = map_in_threads(encode_group, group_starts, min(threads, usable_cores()))
    return list(itertools.chain.from_iterable(encoded))
