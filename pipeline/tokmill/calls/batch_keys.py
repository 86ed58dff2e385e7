"""A Batch's requests and results are in separate files. These keys let a bill pair them."""

import hashlib
from collections.abc import Iterator
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, first_of, identifier

_KEY_BYTES = 8


def pair_by_id(call: Call, provider: str, request_id: Any, *, is_result: bool) -> None:
    """Pair by the id that the user gave the request. Other batches may well have it too."""
    if name := identifier(request_id):
        _set_key(call, f"{provider} {name}", is_result=is_result)


def pair_by_prompt(call: Call, *, is_result: bool) -> None:
    """Pair by the texts of the request, which Vertex and Bedrock repeat beside its result.

    They change the order of its keys, and add others that are null.
    """
    body: Object = call.body or {}
    prompt = first_of(body, "contents", "messages") or body
    texts = "\0".join(sorted(_texts_in(prompt))).encode(errors="replace")
    _set_key(call, hashlib.blake2b(texts, digest_size=_KEY_BYTES).hexdigest(), is_result=is_result)


def _set_key(call: Call, key: str, *, is_result: bool) -> None:
    if is_result:
        call.answers = key
    else:
        call.asks = key


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    elif isinstance(value, str) and value:
        yield value
