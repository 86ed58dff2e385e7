"""What the jobs that use a tokenizer share."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

import tokmill
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.kernels.misses import InvalidUtf8Error, UnknownByteError
from tokmill.inputs.batch import Batch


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
