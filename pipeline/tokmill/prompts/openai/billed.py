"""This renderer counts the prompt tokens that OpenAI bills for a request to a hosted model.

A prompt is billed for three things, and the class below takes them in this order.

- Each *message* is billed by itself, for its text, name and images.
- The *preamble* is what tool definitions, the choice of a tool and a response format add.
- A *tool round* is the tool calls of one turn together with their results.

An agent's requests repeat their earlier messages, so each of these is cached on the message or the
list of tools that it is for.

`benchmarks/counting.py` traces which code of this file recorded bills confirm. It finds the file
by its name, so a rule that moves to another file must be listed there.
"""

import json
import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
from tokmill.prompts.openai.declarations import ToolLayout, declarations
from tokmill.prompts.openai.families import CallFraming, OpenAiModel
from tokmill.prompts.openai.hosted import HostedRenderer
from tokmill.prompts.openai.images import image_tokens
from tokmill.prompts.renderer import Part, PlainFraming, part_of, part_of_role

_KNOWN_ROLES = (*SYSTEM_ROLES, "user", "assistant")
_EARLIER_REPLY = "guessed rule: earlier reply"
_PER_FORMAT_NAME = 2  # the framing of a response format's name, each time that Chat repeats it


@dataclass(slots=True)
class _RoundBill:
    """This is what one tool round costs."""

    call_tokens: int
    result_tokens: int
    reasons: set[str]


@dataclass(slots=True, eq=False)
class _MessageBill:
    """This is what one message costs by itself, without its calls or its result."""

    part: Part
    tokens: int  # for all but its images
    image_tokens: int
    reasons: set[str]
    calls: list[ToolCall]
    result: Object | None  # the message, if it is a tool's result
    answered_call_id: str | None
    # This caches the bill of each tool round that ends with this message.
    round_bills: dict[tuple[object, ...], _RoundBill] = field(default_factory=dict)


# A tool round is the messages that make one turn's calls, and the messages with their results.
_ToolRound = tuple[list[_MessageBill], list[_MessageBill]]


class _Addition(NamedTuple):
    """This is what functions or a response format add to the preamble."""

    tokens: int
    system_text: str | None = None  # this joins the system message, and is not in `tokens`


class BilledRenderer(HostedRenderer):
    def __init__(self, model: OpenAiModel, encoding: Encoding | None = None) -> None:
        """Count by a model's rules, with its own encoding unless another is given."""
        family = model.family
        super().__init__(encoding or family.encoding)
        self._model = model
        self._family = family
        self.input_limit = model.input_limit
        # Renderers with the same key bill a message alike, so they share its cached bill.
        fingerprint = encoding.fingerprint if encoding else None
        self._cache_key = sys.intern(f"{model} {fingerprint}")
        if model.is_unconfirmed:
            self.reasons = ("guessed rule: framing of this model",)
        self.plain_framing = PlainFraming(
            per_request=family.per_request,
            per_message=family.per_message,
            per_reply=family.per_reply,
            reply_reason=_EARLIER_REPLY if "earlier reply" in family.guesses else None,
        )

    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        return sum(self.tokens_by_part(request, reasons).values())

    def _add_parts(self, request: Request, parts: dict[Part, int], reasons: set[str]) -> None:
        cache_key = self._cache_key
        bill_message = self._bill_message
        bills = [derived(message, cache_key, bill_message) for message in request.messages]
        for bill in bills:
            parts[bill.part] += bill.tokens
            if bill.reasons or bill.image_tokens:
                parts["images"] += bill.image_tokens
                reasons |= bill.reasons
        # A cached bill cannot know that its message is the last, so it was added to the history.
        if bills and part_of(request, len(bills) - 1) == "last_message":
            parts["history"] -= bills[-1].tokens
            parts["last_message"] = bills[-1].tokens

        for tool_round in _tool_rounds(bills, is_responses=request.api == "responses"):
            round_bill = self._cached_round_bill(tool_round, request)
            parts["history"] += round_bill.call_tokens
            parts["tool_results"] += round_bill.result_tokens
            reasons |= round_bill.reasons
        parts["tools"] = self._preamble_tokens(request, reasons)
        parts["framing"] = self._family.per_request

    # Messages

    def _bill_message(self, message: Object) -> _MessageBill:
        reasons: set[str] = set()
        images = [part for part in parts_of(message) if part.get("type") in IMAGE_PARTS]
        tokens_of_images = sum(self.part_tokens(image, reasons) for image in images)
        tokens = self.non_text_tokens(message, reasons) - tokens_of_images
        if _is_billed_as_message(message):
            tokens += self._framed_text_tokens(message, reasons)
        part = part_of_role(message["role"])
        # The message will hold this bill, so the bill holds a copy, to avoid a reference cycle.
        result = dict(message) if part == "tool_results" else None
        calls = calls_of(message)
        call_id = answered_call(message)
        return _MessageBill(part, tokens, tokens_of_images, reasons, calls, result, call_id)

    def part_tokens(self, part: Object, reasons: set[str]) -> int:
        if part.get("type") in IMAGE_PARTS:
            return image_tokens(part, self._model, reasons)
        return super().part_tokens(part, reasons)

    def _framed_text_tokens(self, message: Object, reasons: set[str]) -> int:
        """Count a message's text, with its role and its name."""
        family = self._family
        count = self.encoding.count
        tokens = family.per_message + count(text_of(message))
        if message["role"] == "assistant":
            tokens += family.per_reply
            if "earlier reply" in family.guesses:
                reasons.add(_EARLIER_REPLY)
        elif message["role"] not in _KNOWN_ROLES:
            reasons.add("unknown role")
        if name := message.get("name"):
            tokens += family.per_name + count(family.name_prefix + expect(name, str, "a name"))
            if "name" in family.guesses:
                reasons.add("guessed rule: name")
        return tokens

    # The preamble

    def _preamble_tokens(self, request: Request, reasons: set[str]) -> int:
        tokens = self._non_function_tool_tokens(request, reasons)
        additions = []
        if functions := request.functions():
            additions.append(self._functions_addition(request, functions, reasons))
            tokens += self._tool_choice_tokens(request, functions, reasons)
        if request.json_schema:
            additions.append(
                self._format_addition(request, request.json_schema, functions, reasons)
            )
        system_texts = []
        for addition in additions:
            tokens += addition.tokens
            if addition.system_text:
                system_texts.append(addition.system_text)
        if system_texts:
            tokens += self._added_system_tokens(request, system_texts)
        return tokens

    def _added_system_tokens(self, request: Request, texts: list[str]) -> int:
        """Count what these texts add to the leading system message, or cost as a new one."""
        count = self.encoding.count
        system = _leading_system_text(request)
        if system is None:
            return self._family.per_message + count("\n\n".join(texts))
        return count("\n\n".join([system, *texts])) - count(system)

    def _non_function_tool_tokens(self, request: Request, reasons: set[str]) -> int:
        """Estimate each custom or built-in tool as its JSON."""
        tokens = 0
        for tool in request.tools:
            if tool["type"] != "function":
                reasons.add("custom tool" if tool["type"] == "custom" else "built-in tool")
                tokens += self.encoding.count(compact(tool))
        return tokens

    def _functions_addition(
        self, request: Request, functions: list[Object], reasons: set[str]
    ) -> _Addition:
        family = self._family
        if "tools" in family.guesses:
            reasons.add("guessed rule: tools for this model")
        declared = self._cached_declarations(request, functions, reasons)
        if family.lists_definitions:
            return _Addition(self._listed_definitions_tokens(request, declared))
        if request.api == "chat":
            return _Addition(family.merged_tools, system_text=namespace(declared))
        return _Addition(self.encoding.count(namespace(declared)) + family.responses_tools)

    def _cached_declarations(
        self, request: Request, functions: list[Object], reasons: set[str]
    ) -> str:
        layout: ToolLayout
        if self._family.has_2023_functions and request.has_legacy_functions:
            layout = "2023"
        elif request.api == "chat":
            layout = "chat"
        else:
            layout = "responses"

        def declare(_tools: object) -> tuple[str, set[str]]:
            schema_reasons: set[str] = set()
            return declarations(functions, schema_reasons, layout), schema_reasons

        declared, schema_reasons = derived(request.tools, ("declarations", layout), declare)
        reasons |= schema_reasons
        return declared

    def _listed_definitions_tokens(self, request: Request, declared: str) -> int:
        """Count the declarations of a family that lists them apart from the system message."""
        family = self._family
        count = self.encoding.count
        tokens = count("definitions\n" + declared.rstrip())
        if request.api == "responses":
            if not request.allows_parallel_calls and family.serial_responses_tools:
                return tokens + family.serial_responses_tools
            return tokens + family.responses_tools
        system = _leading_system_text(request)
        if system is not None:
            # The system text then ends in a blank line, and bills show one token less of framing.
            tokens += count(system.rstrip() + "\n\n") - count(system) - 1
        return tokens + family.chat_tools

    def _tool_choice_tokens(
        self, request: Request, functions: list[Object], reasons: set[str]
    ) -> int:
        family = self._family
        choice = request.tool_choice
        if request.api == "responses" and choice == "required" and len(functions) == 1:
            choice = functions[0]  # Requiring the only function is billed as naming it.
            if family.named_choice:
                reasons.add("guessed rule: one required tool")
        if choice == "none":
            return family.no_choice

        # Chat has the name under `function`. Responses and the legacy field have it at the top.
        chosen_function = as_schema(as_schema(choice).get("function") or choice)
        name = chosen_function.get("name")
        is_legacy = request.has_legacy_functions
        framing = family.named_legacy_choice if is_legacy else family.named_choice
        if not framing or not isinstance(name, str):
            return 0
        return framing + self.encoding.count(name if is_legacy else f".{name}")

    def _format_addition(
        self, request: Request, json_schema: Object, functions: list[Object], reasons: set[str]
    ) -> _Addition:
        count = self.encoding.count
        text = response_format_text(json_schema, reasons)
        if request.api != "chat":
            return _Addition(count(text) + self._family.responses_format)
        # Chat repeats the format's name in each earlier reply.
        repeats = sum(
            message["role"] == "assistant" and _is_billed_as_message(message)
            for message in request.messages
        )
        if self._family.format_without_tools and not functions:
            repeats += 1
        name_tokens = count(json_schema["name"]) + _PER_FORMAT_NAME
        return _Addition(repeats * name_tokens, system_text=text)

    # Tool rounds

    def _cached_round_bill(self, tool_round: _ToolRound, request: Request) -> _RoundBill:
        """Return a tool round's bill, which is cached on the last of its messages."""
        calling, answering = tool_round
        has_stored_call = False
        if request.stored_calls:
            has_stored_call = any(
                call.id in request.stored_calls for bill in calling for call in bill.calls
            )
        *earlier, last = calling + answering
        key = (request.api, has_stored_call, *earlier)
        round_bill = last.round_bills.get(key)
        if round_bill is None:
            calls = [call for bill in calling for call in bill.calls]
            results = [bill.result for bill in answering if bill.result]
            round_bill = self._bill_round(calls, results, request.api, has_stored_call)
            last.round_bills[key] = round_bill
        return round_bill

    def _bill_round(
        self, calls: list[ToolCall], results: list[Object], api: str, has_stored_call: bool
    ) -> _RoundBill:
        """Bill a tool round. A stored call is a Responses item that has an `id` of its own."""
        reasons = set()
        if len(calls) != len(results):
            reasons.add("guessed rule: tool call or result on its own")
        framing = self._call_framing(calls, results, api)

        if len(calls) > 1 and framing.parallel is not None:
            call_tokens = framing.parallel + self._merged_calls_tokens(calls)
            if framing.parallel_result is None:
                result_tokens = self._merged_results_tokens(results, reasons)
            else:
                result_tokens = framing.parallel_result * len(results)
                result_tokens += self._separate_results_tokens(calls, results, framing)
            return _RoundBill(call_tokens, result_tokens, reasons)

        call_tokens = framing.call * len(calls) + self._separate_calls_tokens(calls, framing)
        result_tokens = framing.result * len(results)
        result_tokens += self._separate_results_tokens(calls, results, framing)
        if has_stored_call and framing.stored and len(calls) == 1:
            reasons.add("guessed rule: call item with an id")  # Some bills lack these tokens.
            call_tokens += framing.stored
        return _RoundBill(call_tokens, result_tokens, reasons)

    def _call_framing(self, calls: list[ToolCall], results: list[Object], api: str) -> CallFraming:
        has_legacy_call = any(call.is_legacy for call in calls)
        is_legacy = has_legacy_call or any(result["role"] == "function" for result in results)
        if is_legacy and len(calls) <= 1:
            return self._family.legacy_calls
        return self._family.chat_calls if api == "chat" else self._family.responses_calls

    def _merged_calls_tokens(self, calls: list[ToolCall]) -> int:
        """Count parallel calls as the single call that they are billed as."""
        uses = [
            {"recipient_name": f"functions.{call.name}", "parameters": _from_json(call.arguments)}
            for call in calls
        ]
        return self.encoding.count(compact({"tool_uses": uses}))

    def _merged_results_tokens(self, results: list[Object], reasons: set[str]) -> int:
        """Count the results of parallel calls as the single JSON list that they are billed as."""
        outputs = [_from_json(text_of(result)) for result in results]
        text = json.dumps(outputs, ensure_ascii=False)
        if not text.isascii():  # Bills from 2025 have such text escaped, and later ones do not.
            reasons.add("guessed rule: escaping in parallel results")
        return self.encoding.count(text)

    def _separate_calls_tokens(self, calls: list[ToolCall], framing: CallFraming) -> int:
        """Count the name and the arguments of each call."""
        count = self.encoding.count
        tokens = 0
        for call in calls:
            if framing.as_sent:
                tokens += count(call.name) + count(call.arguments)
            else:
                tokens += count(f"functions.{call.name}") + count(_compacted(call.arguments))
        return tokens

    def _separate_results_tokens(
        self, calls: list[ToolCall], results: list[Object], framing: CallFraming
    ) -> int:
        """Count the text of each result, and the name of the function that it is from."""
        count = self.encoding.count
        names_by_id = {call.id: call.name for call in calls}
        tokens = 0
        for result in results:
            name = names_by_id.get(answered_call(result)) or str(result.get("name", ""))
            if not name and calls:
                name = calls[0].name
            tokens += count(f"functions.{name}" if framing.names_namespace else name)
            tokens += count(text_of(result, "\n\n"))
        return tokens


def _is_billed_as_message(message: Object) -> bool:
    """Tell whether a message has framing of its own, and is not only part of a tool round."""
    if message.get("tool_calls") or message.get("function_call"):
        return bool(text_of(message))
    return message["role"] not in RESULT_ROLES


def _tool_rounds(bills: list[_MessageBill], *, is_responses: bool) -> list[_ToolRound]:
    """Group calls with their results. A result whose call is not found joins the latest round."""
    rounds: list[_ToolRound] = []
    results_by_call_id: dict[str | None, list[_MessageBill]] = {}
    follows_call = False
    for bill in bills:
        if bill.calls:
            # In Responses each call is an item of its own, so a run of calls is one turn.
            if not (follows_call and is_responses):
                rounds.append(([], []))
            calling, answering = rounds[-1]
            calling.append(bill)
            for call in bill.calls:
                results_by_call_id[call.id] = answering
        elif bill.result:
            if not rounds:
                rounds.append(([], []))
            _, latest_results = rounds[-1]
            results_by_call_id.get(bill.answered_call_id, latest_results).append(bill)
        follows_call = bool(bill.calls)
    return rounds


def _leading_system_text(request: Request) -> str | None:
    return text_of(request.messages[0]) if request.system_messages() else None


def _from_json(text: str) -> Any:
    """Return the value that a text holds, or the very same text if it is not JSON."""
    try:
        return json.loads(text)
    except ValueError:
        return text


def _compacted(arguments: str) -> str:
    """Return arguments without their spacing, if they are JSON."""
    value = _from_json(arguments)
    return arguments if value is arguments else compact(value)
