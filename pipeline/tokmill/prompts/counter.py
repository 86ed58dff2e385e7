"""What every way of counting a request has in common."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from tokmill.bpe.encoding import Encoding
from tokmill.calls.json_values import Object, compact
from tokmill.calls.requests import Request, calls_of, is_text, parts_of, text_of

_MEDIA = {
    **dict.fromkeys(("input_audio", "output_audio", "audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document"), "file"),
    **dict.fromkeys(("image_url", "input_image", "image"), "image"),
    **dict.fromkeys(("reasoning", "compaction"), "reasoning item"),
    "item_reference": "server-side state",
}


class PlainCosts(NamedTuple):
    """The framing of messages that have only a role and text, for a counter that is additive."""

    per_request: int
    per_message: int
    per_reply: int = 0
    reply_reason: str | None = None  # why a prompt with an assistant's turn is an estimate


class Counter(ABC):
    """Its methods add to `reasons` whatever makes the count an estimate."""

    encoding: Encoding
    input_limit: int | None = None
    plain_costs: PlainCosts | None = None
    reasons: tuple[str, ...] = ()  # why all of its counts are estimates
    fingerprint = ""  # of what decides its counts, beside its encoding

    @abstractmethod
    def prompt_tokens(self, request: Request, reasons: set[str]) -> int: ...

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


def part_reason(part: Object) -> str:
    return _MEDIA.get(str(part.get("type")), "unknown part")
