"""A renderer turns a request into the ids that its model reads, or only counts them.

*Framing* is what a model reads around the text of messages, such as their roles.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from tokmill.base.array_types import I32
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.registry import get_encoding
from tokmill.calls.content.media import IMAGE_PARTS
from tokmill.calls.content.parts import AUDIO_PARTS, FILE_PARTS
from tokmill.calls.content.requests import (
    RESULT_ROLES,
    SYSTEM_ROLES,
    Request,
    calls_of,
    is_text,
    parts_of,
    text_of,
)
from tokmill.calls.json_values import Object, compact

# A prompt's tokens are broken down into these parts. `tools` has the tools' definitions and any
# response format. `last_message` has the last message only if that is the user's.
Part = Literal["system", "tools", "history", "tool_results", "images", "last_message", "framing"]
PROMPT_PARTS: tuple[Part, ...] = get_args(Part)
NO_MESSAGE = -1  # This is the message index of ids that belong to no message.

# A content part of one of these types makes a count an estimate, for this reason.
_REASONS_BY_CONTENT_TYPE = {
    **dict.fromkeys(AUDIO_PARTS, "audio"),
    **dict.fromkeys(FILE_PARTS, "file"),
    **dict.fromkeys(IMAGE_PARTS, "image"),
    "reasoning": "reasoning item",
    "compaction": "reasoning item",
    "item_reference": "server-side state",
}
_UNKNOWN_PART = "unknown part"


class PlainFraming(NamedTuple):
    """These are the tokens of framing for plain messages, which have only a role and text."""

    per_request: int
    per_message: int
    per_reply: int = 0  # more for each of the assistant's messages
    reply_reason: str | None = None  # why a prompt with an assistant's message is an estimate


class Span(NamedTuple):
    """A span says what the ids from `start` to `end` are."""

    part: Part
    message: int  # an index among the request's messages, or NO_MESSAGE
    start: int
    end: int


class Segment(NamedTuple):
    """A segment is the ids of a span whose position in the prompt is not yet known."""

    part: Part
    message: int
    ids: Sequence[int]


class Rendered(NamedTuple):
    """The spans are in order, and cover all of the ids."""

    ids: I32
    spans: list[Span]

    @classmethod
    def joining(cls, segments: Iterable[Segment]) -> "Rendered":
        """Put segments end to end. An empty one gets no span."""
        ids: list[int] = []
        spans = []
        for segment in segments:
            if segment.ids:
                start = len(ids)
                ids += segment.ids
                spans.append(Span(segment.part, segment.message, start, len(ids)))
        return cls(np.array(ids, np.int32), spans)


class Renderer(ABC):
    """A renderer knows how one kind of model frames its prompts.

    Its methods raise ValueError for a request that the model cannot take. A method that counts
    takes a set of `reasons`, and adds to it whatever makes the count an estimate.
    """

    framing: str  # the name of this kind of framing, for summaries
    input_limit: int | None = None  # the most tokens that a prompt may have
    plain_framing: PlainFraming | None = (
        None  # None unless plain messages can be counted one by one
    )
    reasons: tuple[str, ...] = ()  # why all of its counts are estimates
    fingerprint = ""  # a hash of whatever decides its ids, other than its encoding

    def __init__(self, encoding: Encoding | str) -> None:
        """Take an encoding, or the name of a built-in one.

        A name is loaded on first use, so a bill that needs only logged usage never loads it.
        """
        self._encoding = encoding

    @property
    def encoding(self) -> Encoding:
        if isinstance(self._encoding, str):
            self._encoding = get_encoding(self._encoding)
        return self._encoding

    @abstractmethod
    def render_prompt(self, request: Request) -> Rendered:
        """Return the ids of a request's prompt, with the spans that say what they are."""

    @abstractmethod
    def exchanges(
        self, conversation: Request, reply_indices: Sequence[int]
    ) -> Iterator[tuple[I32, I32]]:
        """Yield the ids of the prompt and of the reply, for some of the assistant's messages.

        The indices must rise. A reply runs through the token that ends its turn. This is quicker
        than `render_prompt` for each reply, where finding spans takes time.
        """

    @abstractmethod
    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        """Count the prompt of a request that has messages, with their framing."""

    def prompt_tokens(self, request: Request, reasons: set[str]) -> int:
        if request.api == "bare":
            return self._bare_tokens(request)
        return self._framed_tokens(request, reasons)

    def tokens_by_part(self, request: Request, reasons: set[str]) -> dict[Part, int]:
        """Count the tokens of each of PROMPT_PARTS, in that order. They sum to `prompt_tokens`."""
        parts = dict.fromkeys(PROMPT_PARTS, 0)
        if request.api == "bare":
            parts["last_message"] = self._bare_tokens(request)
        else:
            self._add_parts(request, parts, reasons)
        return parts

    def _bare_tokens(self, request: Request) -> int:
        """Count texts or ids that are sent without framing, as they are for an embedding."""
        tokens = 0
        for message in request.messages:
            tokens += len(message.get("ids", ())) + self.encoding.count(message["content"])
        return tokens

    def _add_parts(self, request: Request, parts: dict[Part, int], reasons: set[str]) -> None:
        """Add the tokens of a request that has messages to `parts`, which starts at zero."""
        ids, spans = self.render_prompt(request)
        for span in spans:
            parts[span.part] += span.end - span.start
        # The count may exceed the ids, by what it allows for content that is not text.
        parts["history"] += self._framed_tokens(request, reasons) - len(ids)

    def reply_tokens(self, request: Request, reply: Object, reasons: set[str]) -> int:
        """Count what the model would have to generate, to give this reply to this request."""
        count = self.encoding.count
        tokens = count(text_of(reply)) + self.non_text_tokens(reply, reasons)
        for call in calls_of(reply):
            reasons.add("guessed rule: reply with a tool call")
            tokens += count(call.name) + count(call.arguments)
        return tokens

    def has_control_token(self, request: Request) -> bool:
        """Tell whether the model would read any of a request's text as a control token."""
        return False

    def non_text_tokens(self, message: Object, reasons: set[str]) -> int:
        """Count the parts of a message's content that are not text."""
        if message.get("audio"):
            reasons.add("audio")
        if not isinstance(message.get("content"), list):
            return 0
        non_text = (part for part in parts_of(message) if not is_text(part))
        return sum(self.part_tokens(part, reasons) for part in non_text)

    def part_tokens(self, part: Object, reasons: set[str]) -> int:
        """Estimate the tokens of a content part that is not text.

        A part of an unknown type counts as its JSON. Media count as nothing, since their bytes do
        not tell how many tokens they take.
        """
        reason = part_reason(part)
        reasons.add(reason)
        return self.encoding.count(compact(part)) if reason == _UNKNOWN_PART else 0


def part_of(request: Request, index: int) -> Part:
    """Return the part of the prompt that the message at this index belongs to."""
    role = request.messages[index]["role"]
    if role == "user" and index == len(request.messages) - 1:
        return "last_message"
    return part_of_role(role)


def part_of_role(role: str) -> Part:
    """Return the part of the prompt that a message belongs to, unless it is the last message."""
    if role in SYSTEM_ROLES:
        return "system"
    if role in RESULT_ROLES:
        return "tool_results"
    return "history"


def part_reason(part: Object) -> str:
    """Return why a content part that is not text makes a count an estimate."""
    return _REASONS_BY_CONTENT_TYPE.get(str(part.get("type")), _UNKNOWN_PART)


def is_media(part: Object) -> bool:
    return part.get("type") in (*AUDIO_PARTS, *FILE_PARTS, *IMAGE_PARTS)
