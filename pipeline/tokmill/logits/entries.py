"""`logprob_entries`, and the text of token ids."""

import functools
from collections.abc import Callable
from typing import Any

from tokmill.logits.logprobs import Logprobs

_LOWEST_LOGPROB = -9999.0  # JSON has no -inf, and this is what OpenAI writes


def logprob_entries(result: Logprobs, decoder: Any) -> list[dict[str, Any]]:
    """A `{token, logprob, bytes, top_logprobs}` for each row, as OpenAI and ollama write them.

    `decoder` is an Encoding, an object with `decode(ids)`, or a function from an id to its text
    or bytes. An id with no text, as in a padded vocabulary, has the token "" and null bytes.
    """
    bytes_of = functools.cache(token_bytes(decoder))

    def entry(id_: int, logprob: float) -> dict[str, Any]:
        data = bytes_of(id_)
        return {
            "token": data.decode(errors="replace"),
            "logprob": max(logprob, _LOWEST_LOGPROB),
            "bytes": list(data) or None,
        }

    by_row = result.selected.size, result.top_ids.shape[-1]
    rows = zip(
        result.selected_ids.ravel().tolist(),
        result.selected.ravel().tolist(),
        result.top_ids.reshape(by_row).tolist(),
        result.top_logprobs.reshape(by_row).tolist(),
        strict=True,
    )
    return [
        entry(id_, logprob) | {"top_logprobs": list(map(entry, top_ids, top_logprobs))}
        for id_, logprob, top_ids, top_logprobs in rows
    ]


def token_bytes(decoder: Any) -> Callable[[int], bytes]:
    """A function from an id to its bytes, which are empty if it has no text."""
    decode = getattr(decoder, "decode_single_token_bytes", decoder)
    takes_lists = hasattr(decode, "decode")  # a Transformers tokenizer is callable too, to encode
    if not (takes_lists or callable(decode)) or isinstance(decoder, bytes):
        raise TypeError(f"decoder must be an Encoding or a function, not {type(decoder).__name__}")

    def bytes_of(id_: int) -> bytes:
        try:
            token = decode.decode([id_]) if takes_lists else decode(id_)
        except LookupError:
            return b""
        if isinstance(token, str):
            return token.encode(errors="surrogateescape")
        return b"" if token is None else bytes(memoryview(token))

    return bytes_of
