"""What the jobs that use a tokenizer share."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

import tokmill
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.datasets.batch import Batch
from tokmill.datasets.errors import UsageError


def open_tokenizer(spec: str) -> Encoding:
    try:
        return tokmill.load_encoding(spec)
    except (ValueError, OSError, ImportError) as error:
        raise UsageError(f"--tokenizer: {error}") from None


def describe(encoding: Encoding) -> dict[str, Any]:
    return {
        "name": encoding.name,
        "engine": encoding.engine.name,
        "fingerprint": encoding.fingerprint,
    }


def over_text(
    batch: Batch, name: str, encode: Callable[..., pa.Array]
) -> tuple[pa.Array, pa.Array]:
    """A text column, and `count_arrow` or `encode_arrow` of it. Bad rows are rejected, and null."""
    text = batch.text(name)
    try:
        return text, encode(text, threads=1)
    except InvalidUtf8Error:  # the kernels notice this for free, so it is not checked beforehand
        text = batch.valid_text(name, text)
        return text, encode(text, threads=1)
