"""Older counts often came from one of these two formulas. Both see only the text of messages."""

from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.requests import Request, calls_of, is_text, parts_of, text_of
from tokmill.calls.json_values import Object, expect
from tokmill.prompts.openai.hosted import HostedRenderer
from tokmill.prompts.renderer import Part, PlainFraming, part_of

_COOKBOOK_PER_REQUEST = 3
_USUAL_ROLES = ("system", "developer", "user", "assistant")


class _Formula(HostedRenderer):
    def __init__(self, encoding: Encoding, input_limit: int | None, *, is_0301: bool) -> None:
        """Both formulas have other constants for gpt-3.5-turbo-0301, which `is_0301` selects."""
        super().__init__(encoding)
        self.input_limit = input_limit
        self._per_message = 4 if is_0301 else 3
        self._per_name = -1 if is_0301 else 1

    def _add_parts(self, request: Request, parts: dict[Part, int], reasons: set[str]) -> None:
        for index, message in enumerate(request.messages):
            tokens = self._per_message + self.encoding.count(text_of(message))
            parts[part_of(request, index)] += tokens
        parts["framing"] = self._framed_tokens(request, reasons) - sum(parts.values())

    def _text_tokens(self, request: Request, reasons: set[str]) -> int:
        """Count what the formulas share: each message's text, and a constant for each."""
        messages = request.messages
        if request.tools or request.json_schema or any(map(_has_more_than_text, messages)):
            reasons.add("left out by the formula")
        text_tokens = sum(self.encoding.count(text_of(message)) for message in messages)
        return text_tokens + self._per_message * len(messages)


class Cookbook(_Formula):
    """This is the formula of OpenAI's cookbook. It also counts roles and names."""

    def __init__(self, encoding: Encoding, input_limit: int | None, *, is_0301: bool) -> None:
        super().__init__(encoding, input_limit, is_0301=is_0301)
        # Plain messages share one framing only if each role is a single token.
        if all(encoding.count(role) == 1 for role in _USUAL_ROLES):
            self.plain_framing = PlainFraming(_COOKBOOK_PER_REQUEST, self._per_message + 1)

    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        tokens = _COOKBOOK_PER_REQUEST + self._text_tokens(request, reasons)
        for message in request.messages:
            tokens += self.encoding.count(message["role"])
            if name := message.get("name"):
                tokens += self.encoding.count(expect(name, str, "a name")) + self._per_name
        return tokens


class Golc(_Formula):
    """This is the formula of the Go library golc. It counts neither roles nor the text of names."""

    def __init__(self, encoding: Encoding, input_limit: int | None, *, is_0301: bool) -> None:
        super().__init__(encoding, input_limit, is_0301=is_0301)
        self.plain_framing = PlainFraming(per_request=0, per_message=self._per_message)

    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        tokens = self._text_tokens(request, reasons)
        for message in request.messages:
            if message["role"] == "function" and message.get("name"):
                tokens += self._per_name
        return tokens


def _has_more_than_text(message: Object) -> bool:
    return bool(calls_of(message)) or not all(map(is_text, parts_of(message)))


FORMULAS: dict[str, type[Cookbook | Golc]] = {"cookbook": Cookbook, "golc": Golc}
