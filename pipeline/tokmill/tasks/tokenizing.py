"""The jobs that use a tokenizer share these ways to open it and to encode a column with it."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

import tokmill
from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.kernels.misses import InvalidUtf8Error, UnknownByteError
from tokmill.bpe.special_tokens import Selection
from tokmill.bpe.wrapping import Wrapping
from tokmill.inputs.batch import Batch
from tokmill.tasks.row_warnings import RowWarning, WarningFlags
from tokmill.tasks.special_token_options import SpecialTokenOptions


def open_tokenizer(spec: str) -> Encoding:
    try:
        return tokmill.load_encoding(spec)
    except (ValueError, OSError, ImportError) as error:
        raise UsageError(f"--tokenizer: {error}") from None


class TextEncoder:
    """This is an encoding together with what the options say of special tokens."""

    def __init__(self, encoding: Encoding, options: SpecialTokenOptions) -> None:
        """Raise UsageError if the encoding lacks a start or an end token that is asked for."""
        self.encoding = encoding
        self.parses = options.parses_special_tokens()
        self.bos = _added_token_id(encoding, "bos", options.bos, options.bos_token)
        self.eos = _added_token_id(encoding, "eos", options.eos, options.eos_token)
        # A document is wrapped as the model's own tokenizer wraps it, which may take more tokens.
        own_end = encoding.wrapping.end if encoding.ends_with_wrapping else ()
        self.wrapping = Wrapping(
            start=_ids_at_one_end(self.bos, options.bos_token, encoding.wrapping.start),
            end=_ids_at_one_end(self.eos, options.eos_token, own_end),
        )
        self.added = self.wrapping.size

        allowed: Selection = "all" if self.parses else ()
        self.count_arrow = functools.partial(encoding.count_arrow, allowed_special=allowed)
        self.encode_arrow = functools.partial(encoding.encode_arrow, allowed_special=allowed)

    def resolved_options(self) -> dict[str, int]:
        """Return the start and end tokens that are added, by the names that they are stored as."""
        ids = {"bos_id": self.bos, "eos_id": self.eos}
        return {name: token_id for name, token_id in ids.items() if token_id is not None}

    def warm_up(self) -> None:
        text = columns.to_arrow_strings([""])
        self.count_arrow(text)
        self.warning_flags(text)

    def warning_flags(self, text: pa.Array) -> WarningFlags:
        """Flag the rows whose special tokens are probably not encoded as the user means."""
        flags: WarningFlags = {}
        if not self.parses:
            flags[RowWarning.SPECIAL_TOKENS_AS_TEXT] = self.encoding.holds_special(text)
        if self.bos is not None:
            bos_bytes = self.encoding.decode_single_token_bytes(self.bos)
            flags[RowWarning.DOUBLED_BOS] = _starts_with(columns.text_rows(text), bos_bytes)
        return flags


def _added_token_id(encoding: Encoding, flag: str, is_wanted: bool, text: str | None) -> int | None:
    """Return the id to add for `flag`, "bos" or "eos". `text` names another than the usual."""
    is_start = flag == "bos"
    try:
        if text:
            return encoding.encode_single_token(text)
        if not is_wanted:
            return None
        return encoding.bos_token if is_start else encoding.eot_token
    except KeyError:
        noun = "start" if is_start else "end"
        fault = f"has no token {text!r}" if text else f"does not name its {noun} token"
        raise UsageError(
            f"{encoding.name} {fault}. Name one with --{flag}-token, or leave --{flag} out."
        ) from None


def _ids_at_one_end(
    token_id: int | None, given_text: str | None, own_ids: tuple[int, ...]
) -> tuple[int, ...]:
    if token_id is None:
        return ()
    return own_ids if own_ids and not given_text else (token_id,)


def _starts_with(rows: columns.TextRows, prefix: bytes) -> np.ndarray:
    data = np.frombuffer(rows.text, np.uint8)
    starts = rows.offsets[:-1]
    matches = np.diff(rows.offsets) >= len(prefix)
    for index, byte in enumerate(prefix):  # each byte is read only in the rows that still match
        matches[matches] = data[starts[matches] + index] == byte
    return matches


def over_text(
    batch: Batch, name: str, encode: Callable[..., pa.Array]
) -> tuple[pa.Array, pa.Array]:
    """Return a text column, and what `count_arrow` or `encode_arrow` makes of it.

    A row that cannot be encoded is rejected, and is null in both.
    """
    text = batch.text(name)
    with contextlib.suppress(InvalidUtf8Error, UnknownByteError):
        return text, encode(text, threads=1)
    # The kernels notice bad rows for free, so only now are they looked for.
    text = batch.valid_text(name, text)
    for index, cause in list(_unencodable_rows(text, encode)):
        text = batch.without(text, [index], f"{name} cannot be encoded: {cause}")
    return text, encode(text, threads=1)


def _unencodable_rows(
    text: pa.Array, encode: Callable[..., pa.Array], first_index: int = 0
) -> Iterator[tuple[int, str]]:
    """Find, by halving, the index of each row that has a byte with no token, and the error."""
    try:
        encode(text, threads=1)
    except UnknownByteError as error:
        if len(text) == 1:
            yield first_index, str(error)
        else:
            half = len(text) // 2
            yield from _unencodable_rows(text[:half], encode, first_index)
            yield from _unencodable_rows(text[half:], encode, first_index + half)
