"""What the jobs that use a tokenizer share."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

import tokmill
from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.kernels.misses import InvalidUtf8Error, UnknownByteError
from tokmill.bpe.special_tokens import Selection
from tokmill.inputs.batch import Batch
from tokmill.tasks.special_token_options import SpecialTokenOptions


def open_tokenizer(spec: str) -> Encoding:
    try:
        return tokmill.load_encoding(spec)
    except (ValueError, OSError, ImportError) as error:
        raise UsageError(f"--tokenizer: {error}") from None


def describe(encoding: Encoding) -> dict[str, Any]:
    return {
        "name": encoding.name,
        "engine": encoding.engine.name,
        "engine_reason": encoding.engine.reason,
        "fingerprint": encoding.fingerprint,
    }


class TextEncoder:
    """An encoding with what the options say of special tokens. UsageError if it lacks one."""

    def __init__(self, encoding: Encoding, options: SpecialTokenOptions) -> None:
        self.encoding, self.parses = encoding, options.parses_special_tokens()
        self.bos = _token_id(encoding, "bos", options.bos, options.bos_token)
        self.eos = _token_id(encoding, "eos", options.eos, options.eos_token)
        self.added = (self.bos is not None) + (self.eos is not None)  # to each document
        allowed: Selection = "all" if self.parses else ()
        self.count_arrow = functools.partial(encoding.count_arrow, allowed_special=allowed)
        self.encode_arrow = functools.partial(encoding.encode_arrow, allowed_special=allowed)

    def resolved_options(self) -> dict[str, int]:
        """The ids that are added."""
        ids = {"bos_id": self.bos, "eos_id": self.eos}
        return {name: id_ for name, id_ in ids.items() if id_ is not None}

    def warm_up(self) -> None:
        text = columns.to_arrow_strings([""])
        self.count_arrow(text)
        self.notes(text)

    def notes(self, text: pa.Array) -> dict[str, np.ndarray]:
        """For `notes.breakdown`."""
        flags = {} if self.parses else {"special_tokens_as_text": self.encoding.holds_special(text)}
        if self.bos is not None:
            spelt = self.encoding.decode_single_token_bytes(self.bos)
            flags["doubled_bos"] = _starts_with(columns.text_rows(text), spelt)
        return flags


def _token_id(encoding: Encoding, kind: str, is_wanted: bool, text: str | None) -> int | None:
    try:
        if text:
            return encoding.encode_single_token(text)
        return (encoding.bos_token if kind == "bos" else encoding.eot_token) if is_wanted else None
    except KeyError:
        noun = "start" if kind == "bos" else "end"
        fault = f"has no token {text!r}" if text else f"does not name its {noun} token"
        raise UsageError(
            f"{encoding.name} {fault}. Name one with --{kind}-token, or leave --{kind} out."
        ) from None


def _starts_with(rows: columns.TextRows, start: bytes) -> np.ndarray:
    data, matches = np.frombuffer(rows.text, np.uint8), np.diff(rows.offsets) >= len(start)
    for place, byte in enumerate(start):
        matches[matches] = data[rows.offsets[:-1][matches] + place] == byte
    return matches


def over_text(
    batch: Batch, name: str, encode: Callable[..., pa.Array]
) -> tuple[pa.Array, pa.Array]:
    """A text column, and `count_arrow` or `encode_arrow` of it. Bad rows are rejected, and null."""
    text = batch.text(name)
    with contextlib.suppress(InvalidUtf8Error, UnknownByteError):
        return text, encode(text, threads=1)
    # The kernels notice bad rows for free, so only now are they looked for.
    text = batch.valid_text(name, text)
    for index, cause in list(_unencodable(text, encode)):
        text = batch.without(text, [index], f"{name} cannot be encoded: {cause}")
    return text, encode(text, threads=1)


def _unencodable(
    text: pa.Array, encode: Callable[..., pa.Array], first: int = 0
) -> Iterator[tuple[int, str]]:
    try:
        encode(text, threads=1)
    except UnknownByteError as error:
        if len(text) == 1:
            yield first, str(error)
        else:
            half = len(text) // 2
            yield from _unencodable(text[:half], encode, first)
            yield from _unencodable(text[half:], encode, first + half)
