"""A framing turns one request into the ids that its cache would match, and the spans of those."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I32
from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.requests import Request
from tokmill.calls.content.shared_parts import derived
from tokmill.calls.json_values import Object
from tokmill.serving import id_lists
from tokmill.serving.caches.content import stand_in, without_markers
from tokmill.serving.caches.providers import Terms
from tokmill.traffic.turns import Turns

StoredSpan = tuple[int, int, int]  # its end, the code of its part, and the index of its message


class FramedRequest(NamedTuple):
    """All fields but `terms` are columns of the table of requests, which explains them."""

    prompt: I32 | None = None
    reply: I32 | None = None
    prompt_tokens: int | None = None
    reason: str | None = None
    spans: Sequence[StoredSpan] | None = None
    tool_set: int | None = None
    encoding: str | None = None
    terms: Terms | None = None


class Framing(ABC):
    """The methods of a framing raise ValueError for a request that the model cannot take."""

    name: str  # for the summary
    encoding: Encoding
    fingerprint = ""  # of its chat template, if it has one

    @abstractmethod
    def frame(
        self, model: str, body: Object, request: Request, reply: Object | None
    ) -> FramedRequest:
        """Frame a request that has messages. `body` is the request as it was logged."""

    @abstractmethod
    def frame_bare(self, model: str, body: Object, prompt: Object, reply: str) -> FramedRequest:
        """Encode a prompt that was sent as plain text or as ids, and so gets no template."""

    @abstractmethod
    def with_logged_tokens(self, framed: FramedRequest, tokens: int) -> FramedRequest:
        """Take account of the number of prompt tokens that the request's usage has."""

    def from_served_ids(self, turns: Turns) -> FramedRequest | None:
        """Return the ids that the cache itself saw, if the log has them."""
        return None


def encode_bare(encoding: Encoding, prompt: Object, reply: str) -> FramedRequest:
    """Encode a prompt that has either `ids` or text as its `content`, and its reply."""
    try:
        ids = id_lists.checked_ids(prompt.get("ids") or encoding.encode_ordinary(prompt["content"]))
    except ValueError as error:
        raise ValueError(f"the prompt {error}") from None
    reply_ids = np.array(encoding.encode_ordinary(reply), np.int32)
    return FramedRequest(prompt=ids, reply=reply_ids, prompt_tokens=len(ids))


def tool_set_of(request: Request) -> int:
    """Return a hash of the request's tools that ignores their order, and that of their keys."""
    return derived(request.tools, tool_set_of, _hash_of_tools)


def _hash_of_tools(tools: list[Object]) -> int:
    definitions = [without_markers(tool.get("function", tool)) for tool in tools]
    texts = [json.dumps(definition, sort_keys=True, default=str) for definition in definitions]
    return stand_in(sorted(texts))
