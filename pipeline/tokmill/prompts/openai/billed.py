"""The prompt tokens that OpenAI bills for a request to a hosted model."""

import json
import sys
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.media import IMAGE_PARTS
from tokmill.calls.content.requests import (
    RESULT_ROLES,
    SYSTEM_ROLES,
    Request,
    ToolCall,
    answered_call,
    calls_of,
    parts_of,
    text_of,
)
from tokmill.calls.content.schemas import as_schema, namespace, response_format_text
from tokmill.calls.content.shared_parts import derived
from tokmill.calls.json_values import Object, compact, expect
from tokmill.prompts.openai.declarations import Layout, declarations
from tokmill.prompts.openai.families import CallCosts, OpenAiModel
from tokmill.prompts.openai.hosted import HostedRenderer
from tokmill.prompts.openai.images import image_tokens
from tokmill.prompts.renderer import Part, PlainCosts, part_of, part_of_role

_ROLES = (*SYSTEM_ROLES, "user", "assistant")
_EARLIER_REPLY = "guessed rule: earlier reply"


@dataclass(slots=True, eq=False)
class _Bill:
    """What one message costs by itself. Calls and results cost more together."""

    part: Part
    tokens: int
    images: int
    reasons: set[str]
    calls: list[ToolCall]
    result: Object | None  # the message, if it is one
    answers: str | None  # the id of its call
    # The tokens of each exchange that it is the last message of.
    ended: dict[tuple[object, ...], tuple[int, int, set[str]]] = field(default_factory=dict)


_Exchange = tuple[list[_Bill], list[_Bill]]  # the calls of one turn, and their results


class BilledRenderer(HostedRenderer):
    def __init__(self, model: OpenAiModel, encoding: Encoding | None = None) -> None:
        """With no encoding, it is the model's own."""
        super().__init__(encoding or model.family.encoding)
        self._model = model
        self._family = model.family
        self.input_limit = model.input_limit
        # The name of all that decides a bill.
        self._name = sys.intern(f"{model} {encoding and encoding.fingerprint}")
        if model.is_unconfirmed:
            self.reasons = ("guessed rule: framing of this model",)
        self.plain_costs = PlainCosts(
            model.family.per_request,
            model.family.per_message,
            model.family.per_reply,
            _EARLIER_REPLY if "earlier reply" in model.family.guesses else None,
        )

    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        return sum(self.tokens_by_part(request, reasons).values())

    def _add_parts(self, request: Request, parts: dict[Part, int], reasons: set[str]) -> None:
        name, bill_of = self._name, self._bill_of
        bills = [derived(message, name, bill_of) for message in request.messages]
        for bill in bills:
            parts[bill.part] += bill.tokens
            if bill.reasons or bill.images:
                parts["images"] += bill.images
                reasons |= bill.reasons
        if bills and part_of(request, len(bills) - 1) == "last_message":
            parts["history"] -= bills[-1].tokens
            parts["last_message"] = bills[-1].tokens
        for exchange in _exchanges(bills, is_responses=request.api == "responses"):
            calls, results, unsettled = self._exchange_tokens(exchange, request)
            parts["history"] += calls
            parts["tool_results"] += results
            reasons |= unsettled
        parts["tools"] = self._preamble(request, reasons)
        parts["framing"] = self._family.per_request

    def _bill_of(self, message: Object) -> _Bill:
        reasons: set[str] = set()
        images = [part for part in parts_of(message) if part.get("type") in IMAGE_PARTS]
        of_images = sum(self.part_tokens(part, reasons) for part in images)
        others = self.other_part_tokens(message, reasons) - of_images
        tokens = others + (self._spoken(message, reasons) if _is_spoken(message) else 0)
        part = part_of_role(message["role"])
        result = dict(message) if part == "tool_results" else None
        return _Bill(
            part, tokens, of_images, reasons, calls_of(message), result, answered_call(message)
        )

    def part_tokens(self, part: Object, reasons: set[str]) -> int:
        if part.get("type") in IMAGE_PARTS:
            return image_tokens(part, self._model, reasons)
        return super().part_tokens(part, reasons)

    def _spoken(self, message: Object, reasons: set[str]) -> int:
        family, count = self._family, self.encoding.count
        tokens = family.per_message + count(text_of(message))
        if message["role"] == "assistant":
            tokens += family.per_reply
            if "earlier reply" in family.guesses:
                reasons.add(_EARLIER_REPLY)
        elif message["role"] not in _ROLES:
            reasons.add("unknown role")
        if name := message.get("name"):
            tokens += family.per_name + count(family.name_prefix + expect(name, str, "a name"))
            if "name" in family.guesses:
                reasons.add("guessed rule: name")
        return tokens

    def _preamble(self, request: Request, reasons: set[str]) -> int:
        """What tool definitions and a response format add."""
        family, count, is_chat = self._family, self.encoding.count, request.api == "chat"
        tokens, sections = self._other_tools(request, reasons), []
        if functions := request.functions():
            as_in_2023 = family.has_2023_functions and request.has_legacy_functions
            layout: Layout = "2023" if as_in_2023 else "chat" if is_chat else "responses"
            if "tools" in family.guesses:
                reasons.add("guessed rule: tools for this model")

            def written(_: object) -> tuple[str, set[str]]:
                own: set[str] = set()
                return declarations(functions, own, layout), own

            declared, unsettled = derived(request.tools, ("declarations", layout), written)
            reasons |= unsettled
            tokens += self._choice(request, reasons)
            if family.lists_definitions:
                tokens += self._definitions(request, declared)
            elif is_chat:
                sections.append(namespace(declared))
                tokens += family.merged_tools
            else:
                tokens += count(namespace(declared)) + family.responses_tools
        if request.json_schema:
            text = response_format_text(request.json_schema, reasons)
            if is_chat:
                sections.append(text)
                times = sum(m["role"] == "assistant" and _is_spoken(m) for m in request.messages)
                times += family.format_without_tools and not functions
                tokens += times * (count(request.json_schema["name"]) + 2)
            else:
                tokens += count(text) + family.responses_format
        if not sections:
            return tokens
        if (system := _leading_system_text(request)) is None:
            return tokens + family.per_message + count("\n\n".join(sections))
        return tokens + count("\n\n".join([system, *sections])) - count(system)

    def _definitions(self, request: Request, declared: str) -> int:
        family, count = self._family, self.encoding.count
        tokens = count("definitions\n" + declared.rstrip())
        if request.api == "responses":
            serial = None if request.allows_parallel_calls else family.serial_responses_tools
            return tokens + (serial or family.responses_tools)
        if (system := _leading_system_text(request)) is not None:
            tokens += count(system.rstrip() + "\n\n") - count(system) - 1
        return tokens + family.chat_tools

    def _other_tools(self, request: Request, reasons: set[str]) -> int:
        others = [tool for tool in request.tools if tool["type"] != "function"]
        reasons.update("custom tool" if t["type"] == "custom" else "built-in tool" for t in others)
        return sum(self.encoding.count(compact(tool)) for tool in others)

    def _choice(self, request: Request, reasons: set[str]) -> int:
        family, choice = self._family, request.tool_choice
        functions = request.functions()
        if request.api == "responses" and choice == "required" and len(functions) == 1:
            choice = functions[0]
            if family.named_choice:
                reasons.add("guessed rule: one required tool")
        if choice == "none":
            return family.no_choice
        name = as_schema(as_schema(choice).get("function") or choice).get("name")
        extra = family.named_legacy_choice if request.has_legacy_functions else family.named_choice
        if not (extra and isinstance(name, str)):
            return 0
        return extra + self.encoding.count(name if request.has_legacy_functions else f".{name}")

    def _exchange_tokens(self, exchange: _Exchange, request: Request) -> tuple[int, int, set[str]]:
        """Of the calls and of their results, with the reasons. The last of them keeps these."""
        calling, answering = exchange
        stored = 0
        if request.stored_calls:
            stored = sum(call.id in request.stored_calls for one in calling for call in one.calls)
        *earlier, last = *calling, *answering
        if (found := last.ended.get(key := (request.api, stored, *earlier))) is None:
            calls = [call for bill in calling for call in bill.calls]
            results = [bill.result for bill in answering if bill.result]
            reasons: set[str] = set()
            tokens = self._traffic(calls, results, stored, request.api, reasons)
            found = last.ended[key] = (*tokens, reasons)
        return found

    def _traffic(
        self, calls: list[ToolCall], results: list[Object], stored: int, api: str, reasons: set[str]
    ) -> tuple[int, int]:
        family = self._family
        costs = family.chat_calls if api == "chat" else family.responses_calls
        if len(calls) != len(results):
            reasons.add("guessed rule: tool call or result on its own")
        if any(c.is_legacy for c in calls) or any(r["role"] == "function" for r in results):
            costs = family.legacy_calls if len(calls) < 2 else costs
        if len(calls) > 1 and costs.parallel is not None:
            called = costs.parallel + self._as_one_call(calls)
            if costs.parallel_result is None:
                return called, self._as_one_result(results, reasons)
            apart = structs.replace(costs, result=costs.parallel_result)
            return called, self._one_by_one(calls, results, apart)[1]
        called, answered = self._one_by_one(calls, results, costs)
        if stored and costs.stored and len(calls) == 1:
            reasons.add("guessed rule: call item with an id")  # some bills lack these tokens
            called += costs.stored
        return called, answered

    def _as_one_call(self, calls: list[ToolCall]) -> int:
        uses = [
            {"recipient_name": f"functions.{call.name}", "parameters": _loaded(call.arguments)}
            for call in calls
        ]
        return self.encoding.count(compact({"tool_uses": uses}))

    def _as_one_result(self, results: list[Object], reasons: set[str]) -> int:
        outputs = json.dumps([_loaded(text_of(result)) for result in results], ensure_ascii=False)
        if not outputs.isascii():  # bills from 2025 have it escaped, and later ones do not
            reasons.add("guessed rule: escaping in parallel results")
        return self.encoding.count(outputs)

    def _one_by_one(
        self, calls: list[ToolCall], results: list[Object], costs: CallCosts
    ) -> tuple[int, int]:
        count = self.encoding.count
        called, answered = costs.call * len(calls), costs.result * len(results)
        for call in calls:
            if costs.as_sent:
                called += count(call.name) + count(call.arguments)
            else:
                called += count(f"functions.{call.name}") + count(_respaced(call.arguments))
        names = {call.id: call.name for call in calls}
        for result in results:
            name = names.get(answered_call(result)) or str(result.get("name", ""))
            name = name or (calls[0].name if calls else "")
            answered += count(f"functions.{name}" if costs.names_namespace else name)
            answered += count(text_of(result, "\n\n"))
        return called, answered


def _is_spoken(message: Object) -> bool:
    """Whether it is billed as a message, and not only as a call or a result."""
    if message.get("tool_calls") or message.get("function_call"):
        return bool(text_of(message))
    return message["role"] not in RESULT_ROLES


def _exchanges(bills: list[_Bill], *, is_responses: bool) -> list[_Exchange]:
    exchanges: list[_Exchange] = []
    results_by_id: dict[str | None, list[_Bill]] = {}
    follows_call = False
    for bill in bills:
        if bill.calls:
            if not (follows_call and is_responses):  # where each call is an item
                exchanges.append(([], []))
            calling, answering = exchanges[-1]
            calling.append(bill)
            for call in bill.calls:
                results_by_id[call.id] = answering
        elif bill.result:
            if not exchanges:
                exchanges.append(([], []))
            results_by_id.get(bill.answers, exchanges[-1][1]).append(bill)
        follows_call = bool(bill.calls)
    return exchanges


def _leading_system_text(request: Request) -> str | None:
    return text_of(request.messages[0]) if request.system_messages() else None


def _loaded(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _respaced(arguments: str) -> str:
    value = _loaded(arguments)
    return arguments if value is arguments else compact(value)
