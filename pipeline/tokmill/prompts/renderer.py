"""A request as the ids that its model reads. Counting is the case that keeps no ids."""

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

# `tools` are their definitions, with any response format. `last_message` is a user's.
Part = Literal[
    "system", "tools", "history", "tool_results", "images", "last_message", "framing", "reply"
]
PROMPT_PARTS: tuple[Part, ...] = tuple(part for part in get_args(Part) if part != "reply")
NO_MESSAGE = -1

_MEDIA = {
    **dict.fromkeys(AUDIO_PARTS, "audio"),
    **dict.fromkeys(FILE_PARTS, "file"),
    **dict.fromkeys(IMAGE_PARTS, "image"),
    **dict.fromkeys(("reasoning", "compaction"), "reasoning item"),
    "item_reference": "server-side state",
}


class PlainCosts(NamedTuple):
    """The framing of messages that have only a role and text, for a count that is additive."""

    per_request: int
    per_message: int
    per_reply: int = 0
    reply_reason: str | None = None  # why a prompt with an assistant's turn is an estimate


class Span(NamedTuple):
    part: Part
    message: int  # its place among the request's messages
    start: int
    end: int


class Rendered(NamedTuple):
    """The spans are in order, and cover all of the ids."""

    ids: I32
    spans: list[Span]

    @classmethod
    def joining(cls, pieces: Iterable[tuple[Part, int, Sequence[int]]]) -> "Rendered":
        ids, spans = list[int](), []
        for part, message, some in pieces:
            spans += [Span(part, message, len(ids), len(ids) + len(some))] * bool(some)
            ids += some
        return cls(np.array(ids, np.int32), spans)


class Renderer(ABC):
    """Its methods raise ValueError for a request that the model cannot take. Those that count add
    to `reasons` whatever makes the count an estimate.
    """

    framing: str
    input_limit: int | None = None
    plain_costs: PlainCosts | None = None
    reasons: tuple[str, ...] = ()  # why all of its counts are estimates
    fingerprint = ""  # of what decides its ids, beside its encoding

    def __init__(self, encoding: Encoding | str) -> None:
        """A built-in encoding's name will do. A bill from logged usage then never loads it."""
        self._encoding = encoding

    @property
    def encoding(self) -> Encoding:
        if isinstance(self._encoding, str):
            self._encoding = get_encoding(self._encoding)
        return self._encoding

    def render(self, request: Request, reply: Object | None = None) -> Rendered:
        """The prompt, and then what the model would have to generate for that reply."""
        ids, spans = self.render_prompt(request)
        if reply is None:
            return Rendered(ids, spans)
        place = len(request.messages)
        ((_, written),) = self.exchanges(request.followed_by(reply), [place])
        last = Span("reply", place, len(ids), len(ids) + len(written))
        return Rendered(np.concatenate([ids, written]), [*spans, last])

    @abstractmethod
    def render_prompt(self, request: Request) -> Rendered: ...

    @abstractmethod
    def exchanges(self, whole: Request, places: Sequence[int]) -> Iterator[tuple[I32, I32]]:
        """For the assistant's message at each of these rising places: the ids of its prompt, and
        its own through the token that ends its turn. This takes less time than finding spans.
        """

    def prompt_tokens(self, request: Request, reasons: set[str]) -> int:
        if request.api == "bare":
            return sum(self.tokens_by_part(request, reasons).values())
        return self._framed_tokens(request, reasons)

    def tokens_by_part(self, request: Request, reasons: set[str]) -> dict[Part, int]:
        """For each of PROMPT_PARTS. They add up to `prompt_tokens`."""
        parts = dict.fromkeys(PROMPT_PARTS, 0)
        if request.api == "bare":
            for message in request.messages:
                parts["last_message"] += len(message.get("ids", ()))
                parts["last_message"] += self.encoding.count(message["content"])
        else:
            self._add_parts(request, parts, reasons)
        return parts

    @abstractmethod
    def _framed_tokens(self, request: Request, reasons: set[str]) -> int: ...

    def _add_parts(self, request: Request, parts: dict[Part, int], reasons: set[str]) -> None:
        """What is counted beyond the ids is about the messages' other parts, so it is history."""
        ids, spans = self.render_prompt(request)
        for span in spans:
            parts[span.part] += span.end - span.start
        parts["history"] += self._framed_tokens(request, reasons) - len(ids)

    def reply_tokens(self, request: Request, reply: Object, reasons: set[str]) -> int:
        """What the model would have to write, after that prompt."""
        count = self.encoding.count
        tokens = count(text_of(reply)) + self.other_part_tokens(reply, reasons)
        for call in calls_of(reply):
            reasons.add("guessed rule: reply with a tool call")
            tokens += count(call.name) + count(call.arguments)
        return tokens

    def has_control_token(self, request: Request) -> bool:
        """Whether text of the request would be read as a control token."""
        return False

    def other_part_tokens(self, message: Object, reasons: set[str]) -> int:
        """Of the parts that are not text."""
        if message.get("audio"):
            reasons.add("audio")
        if not isinstance(message.get("content"), list):
            return 0
        others = (part for part in parts_of(message) if not is_text(part))
        return sum(self.part_tokens(part, reasons) for part in others)

    def part_tokens(self, part: Object, reasons: set[str]) -> int:
        """The bytes of media say nothing of its tokens. Another part is about its JSON."""
        reasons.add(reason := part_reason(part))
        return self.encoding.count(compact(part)) if reason == "unknown part" else 0


def part_of(request: Request, place: int) -> Part:
    """What the message at that place is to its prompt."""
    role = request.messages[place]["role"]
    is_last = role == "user" and place == len(request.messages) - 1
    return "last_message" if is_last else part_of_role(role)


def part_of_role(role: str) -> Part:
    return (
        "system" if role in SYSTEM_ROLES else "tool_results" if role in RESULT_ROLES else "history"
    )


def part_reason(part: Object) -> str:
    return _MEDIA.get(str(part.get("type")), "unknown part")
