"""The two simple formulas that older numbers came from. Both see only the text of messages."""

from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.requests import Request, calls_of, is_text, parts_of, text_of
from tokmill.calls.json_values import expect
from tokmill.prompts.openai.hosted import HostedRenderer
from tokmill.prompts.renderer import Part, PlainCosts, part_of


class _Formula(HostedRenderer):
    def __init__(self, encoding: Encoding, input_limit: int | None, *, is_0301: bool) -> None:
        super().__init__(encoding)
        self.input_limit = input_limit
        self._per_message, self._per_name = (4, -1) if is_0301 else (3, 1)

    def _add_parts(self, request: Request, parts: dict[Part, int], reasons: set[str]) -> None:
        for place, message in enumerate(request.messages):
            tokens = self._per_message + self.encoding.count(text_of(message))
            parts[part_of(request, place)] += tokens
        parts["framing"] = self._framed_tokens(request, reasons) - sum(parts.values())

    def _text_tokens(self, request: Request, reasons: set[str]) -> int:
        has_more = (calls_of(m) or not all(map(is_text, parts_of(m))) for m in request.messages)
        if request.tools or request.json_schema or any(has_more):
            reasons.add("left out by the formula")
        return sum(self._per_message + self.encoding.count(text_of(m)) for m in request.messages)


class Cookbook(_Formula):
    def __init__(self, encoding: Encoding, input_limit: int | None, *, is_0301: bool) -> None:
        super().__init__(encoding, input_limit, is_0301=is_0301)
        if set(map(encoding.count, ("system", "developer", "user", "assistant"))) == {1}:
            self.plain_costs = PlainCosts(3, self._per_message + 1)

    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        tokens = 3 + self._text_tokens(request, reasons)
        for message in request.messages:
            tokens += self.encoding.count(message["role"])
            if name := message.get("name"):
                tokens += self.encoding.count(expect(name, str, "a name")) + self._per_name
        return tokens


class Golc(_Formula):
    def __init__(self, encoding: Encoding, input_limit: int | None, *, is_0301: bool) -> None:
        super().__init__(encoding, input_limit, is_0301=is_0301)
        self.plain_costs = PlainCosts(0, self._per_message)

    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        named = sum(m["role"] == "function" and bool(m.get("name")) for m in request.messages)
        return self._text_tokens(request, reasons) + named * self._per_name


FORMULAS: dict[str, type[Cookbook | Golc]] = {"cookbook": Cookbook, "golc": Golc}
