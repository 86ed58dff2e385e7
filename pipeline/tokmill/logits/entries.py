"""This module lays logprobs out as the JSON of an API, with the text of each token."""

import functools
from collections.abc import Callable
from typing import Any

from tokmill.logits.logprobs import Logprobs

_LOWEST_LOGPROB = -9999.0  # JSON has no -inf, and this is what OpenAI writes


def logprob_entries(result: Logprobs, decoder: Any) -> list[dict[str, Any]]:
    """Return a `{token, logprob, bytes, top_logprobs}` for each row, as OpenAI and ollama do.

    `decoder` is an Encoding, an object with `decode(ids)`, or a function from an id to its text
    or bytes. An id with no text, as in a padded vocabulary, has the token "" and null bytes.
    """
    bytes_of = functools.cache(token_bytes(decoder))

    def entry_for(id_: int, logprob: float) -> dict[str, Any]:
        data = bytes_of(id_)
        return {
            "token": data.decode(errors="replace"),
            "logprob": max(logprob, _LOWEST_LOGPROB),
            "bytes": list(data) or None,
        }

    row_count = result.selected.size
    top_k = result.top_ids.shape[-1]
    rows = zip(
        result.selected_ids.ravel().tolist(),
        result.selected.ravel().tolist(),
        result.top_ids.reshape(row_count, top_k).tolist(),
        result.top_logprobs.reshape(row_count, top_k).tolist(),
        strict=True,
    )
    entries = []
    for id_, logprob, top_ids, top_logprobs in rows:
        entry = entry_for(id_, logprob)
        entry["top_logprobs"] = list(map(entry_for, top_ids, top_logprobs))
        entries.append(entry)
    return entries


def token_bytes(decoder: Any) -> Callable[[int], bytes]:
    """Return a function from an id to its bytes, which are empty if the id has no text."""
    decode = _decoding_function(decoder)

    def bytes_of(id_: int) -> bytes:
        try:
            token = decode(id_)
        except LookupError:
            return b""
        if token is None:
            return b""
        if isinstance(token, str):
            return token.encode(errors="surrogateescape")
        return bytes(memoryview(token))  # `bytes` alone would accept an int, and give zeros

    return bytes_of


def _decoding_function(decoder: Any) -> Any:
    """Return a function of one id, for any of the decoders that `logprob_entries` takes."""
    if hasattr(decoder, "decode_single_token_bytes"):
        return decoder.decode_single_token_bytes
    # This comes before the test below, since a Transformers tokenizer is callable too, to encode.
    if hasattr(decoder, "decode") and not isinstance(decoder, bytes):
        return lambda id_: decoder.decode([id_])
    if callable(decoder):
        return decoder
    raise TypeError(f"decoder must be an Encoding or a function, not {type(decoder).__name__}")
