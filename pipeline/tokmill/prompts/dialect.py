"""A chat template's *dialect* is the form in which it wants its messages.

One wants content as text and another as a list of parts. One wants a tool call's arguments as an
object and another as JSON text. Given the wrong form, a template prints a message wrongly or not at
all. No template declares its form, so each is tried on made-up messages.
"""

import contextlib
import functools
import json
import weakref
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.media import without_media
from tokmill.calls.content.requests import RESULT_ROLES, Request, calls_of, is_text, text_of
from tokmill.calls.json_values import Object, parsed
from tokmill.prompts.renderer import part_reason
from tokmill.prompts.sandbox import TemplateOutput
from tokmill.prompts.template_choice import NO_CHOICE, TemplateChoice
from tokmill.prompts.templates import ChatTemplate

# Made-up messages have this text, which no template writes by itself.
PROBE_TEXT = "tokmill_probe"
_PROBE_WORDS = "tokmill_words"
_PROBE_PARTS = [{"type": "text", "text": PROBE_TEXT}]
PROBE_QUESTION = {"role": "user", "content": "?"}
PROBE_CALL: Object = {
    "role": "assistant",
    "tool_calls": [{"id": "a1b2c3d4e", "name": PROBE_TEXT, "arguments": '{"a": 1}'}],
}
PROBE_RESULT = {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "."}
PROBE_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": PROBE_TEXT,
            "description": "?",
            "parameters": {"type": "object", "properties": {}},
        },
    }
]
_ROLES = ("system", "user", "assistant")

_MAX_DIALECTS_OF_AN_ENCODING = 16
_dialects: "weakref.WeakKeyDictionary[Encoding, dict[TemplateChoice, Dialect]]" = (
    weakref.WeakKeyDictionary()
)


class _CallForm(NamedTuple):
    """This says how a template wants a message that calls tools."""

    empty_content: str | None  # the content of such a message, if it has no text
    parses_arguments: bool  # the arguments are an object, and not JSON text


# The first of these in which a template prints a call is used.
_CALL_FORMS = (
    _CallForm(empty_content="", parses_arguments=True),
    _CallForm(empty_content=None, parses_arguments=True),
    _CallForm(empty_content="", parses_arguments=False),
    _CallForm(empty_content=None, parses_arguments=False),
)


class Dialect:
    """A dialect puts messages in the form that one template takes."""

    def __init__(self, template: ChatTemplate, special_tokens: Collection[str] = ()) -> None:
        self.template = template
        self._special_tokens = special_tokens

    @classmethod
    def of(cls, encoding: Encoding, *, choice: TemplateChoice = NO_CHOICE) -> "Dialect":
        """Return an encoding's dialect. Raise ValueError if it has no valid template."""
        by_choice = _dialects.setdefault(encoding, {})
        dialect = by_choice.get(choice)
        if dialect is None:
            dialect = cls(ChatTemplate.of(encoding, choice), encoding.special_tokens_set)
            if len(by_choice) < _MAX_DIALECTS_OF_AN_ENCODING:
                by_choice[choice] = dialect
        return dialect

    def adapt_all(self, request: Request, *, keeps_arguments: bool = False) -> Request:
        """Adapt each message, and put the tools where the template looks for them."""
        messages = [self.adapt(item, keeps_arguments=keeps_arguments) for item in request.messages]
        if request.tools and messages and messages[0]["role"] == "system" and self._tools_form:
            messages[0] = messages[0] | {"tools": self._tools_form(request.tools)}
        return request if messages == request.messages else replace(request, messages=messages)

    def write(self, adapted: Request, *, add_generation_prompt: bool = False) -> TemplateOutput:
        """Run the template. Raise ValueError if it refuses the request."""
        return self.template.write(
            adapted.messages,
            tools=adapted.tools or None,
            add_generation_prompt=add_generation_prompt,
            keywords=adapted.template_keywords,
        )

    def attempt(self, request: Request, *, keeps_arguments: bool = False) -> str:
        """Adapt and write a request. Return nothing if the template refuses it."""
        try:
            return self.write(self.adapt_all(request, keeps_arguments=keeps_arguments)).text
        except ValueError:
            return ""

    def adapt(self, message: Object, *, keeps_arguments: bool = False) -> Object:
        """Return a message as vLLM would give it to the template.

        Its parts are joined by newlines if the template takes only text, and a call's arguments
        become an object. With `keeps_arguments`, arguments that are JSON text stay so if the
        template writes such text unchanged, as they do in transformers.
        """
        if message["role"] in RESULT_ROLES:
            message = message | {"role": self._roles_of_results[message["role"]]}
        content = message.get("content")
        if type(content) is str:
            if self._needs_parts:
                content = [{"type": "text", "text": content}]
                message = message | {"content": content}
            elif len(message) == 2:  # It has only a role and text.
                return message

        if isinstance(content, list) and content and message["role"] in self._roles_with_parts:
            content = [_adapt_part(part) for part in content]
        else:
            content = text_of(message, "\n")
        if not calls_of(message):
            adapted = message | {"content": content}
            adapted.pop("tool_calls", None)
            return adapted

        empty_content, parses_arguments = self._call_form
        if keeps_arguments and parses_arguments and self._takes_text_arguments:
            parses_arguments = not _has_only_text_arguments(message)
        return _with_calls(message, content or empty_content, parses_arguments)

    @functools.cached_property
    def takes_preamble_for_reasoning(self) -> bool:
        """Tell whether the text beside a call is written only until a reply follows the call."""
        calling = [PROBE_QUESTION, PROBE_CALL | {"content": _PROBE_WORDS}]
        answered = [*calling, PROBE_RESULT, {"role": "assistant", "content": "!"}]
        is_written_at_first = _PROBE_WORDS in self.attempt(Request(calling))
        return is_written_at_first and _PROBE_WORDS not in self.attempt(Request(answered))

    @functools.cached_property
    def _roles_of_results(self) -> dict[str, str]:
        """Return the template's role for a tool's result, by the role that the result has."""
        empty_content, parses_arguments = self._call_form
        call = _with_calls(PROBE_CALL, empty_content, parses_arguments)

        def written_as(role: str) -> str:
            result = PROBE_RESULT | {"role": role, "content": _PROBE_WORDS}
            return self._try([PROBE_QUESTION, call, result])

        # GLM-4's template makes a token of any role, and only `observation` is one.
        if "<|observation|>" in self._special_tokens and "<|tool|>" in written_as("tool"):
            return dict.fromkeys(RESULT_ROLES, "observation")
        knows_function = _PROBE_WORDS in written_as("function")
        return {"tool": "tool", "function": "function" if knows_function else "tool"}

    @functools.cached_property
    def _tools_form(self) -> Callable[[list[Object]], object] | None:
        """Return how to give tools to a template that reads them only from the system message."""
        system: Object = {"role": "system", "content": "."}
        with contextlib.suppress(ValueError):
            if PROBE_TEXT in self.write(Request([system, PROBE_QUESTION], tools=PROBE_TOOLS)).text:
                return None
        for form in (list, _as_json):
            if PROBE_TEXT in self._try([system | {"tools": form(PROBE_TOOLS)}, PROBE_QUESTION]):
                return form
        return None

    @functools.cached_property
    def _needs_parts(self) -> bool:
        """Tell whether the template ignores content that is plain text, as some for images do."""
        from_text = self._try_message("user", PROBE_TEXT)
        from_parts = self._try_message("user", _PROBE_PARTS)
        return PROBE_TEXT not in from_text and PROBE_TEXT in from_parts

    @functools.cached_property
    def _roles_with_parts(self) -> set[str]:
        """Return the roles whose content may be a list of parts."""
        if self._needs_parts:
            return set(_ROLES)
        roles = set()
        for role in _ROLES:
            from_text = self._try_message(role, PROBE_TEXT)
            if from_text and from_text == self._try_message(role, _PROBE_PARTS):
                roles.add(role)
        return roles

    @functools.cached_property
    def _call_form(self) -> _CallForm:
        for form in _CALL_FORMS:
            if PROBE_TEXT in self._try_call(form):
                return form
        return _CALL_FORMS[0]

    @functools.cached_property
    def _takes_text_arguments(self) -> bool:
        """Tell whether the template writes the same for arguments as text and as an object."""
        from_text = self._try_call(self._call_form._replace(parses_arguments=False))
        from_object = self._try_call(self._call_form._replace(parses_arguments=True))
        return from_text == from_object

    def _try_message(self, role: str, content: object) -> str:
        """Render a message in the shortest conversation that allows its role."""
        message = {"role": role, "content": content}
        if role == "system":
            return self._try([message, PROBE_QUESTION])
        if role == "assistant":
            return self._try([PROBE_QUESTION, message])
        return self._try([message])

    def _try_call(self, form: _CallForm) -> str:
        call = _with_calls(PROBE_CALL, form.empty_content, form.parses_arguments)
        return self._try([PROBE_QUESTION, call])

    def _try(self, messages: list[Object]) -> str:
        """Return what the template writes for some messages, or nothing if it refuses them."""
        try:
            return self.template.render(messages, add_generation_prompt=False)
        except ValueError:
            return ""


def _as_json(tools: list[Object]) -> str:
    return json.dumps(tools, ensure_ascii=False)


def _adapt_part(part: Object) -> Object:
    """Give a content part one of the types that transformers' templates know, if any fits."""
    if is_text(part):
        return {"type": "text", "text": text_of({"content": [part]})}
    kind = part_reason(part)
    if kind in ("image", "audio"):
        return {"type": kind}
    return dict(without_media(part, []))


def _has_only_text_arguments(message: Object) -> bool:
    functions = (call.get("function", call) for call in message.get("tool_calls", ()))
    return all(isinstance(function.get("arguments"), str) for function in functions)


def _with_calls(message: Object, content: object, parses_arguments: bool) -> Object:
    """Return a message with this content, and with its calls in the shape of Chat Completions."""
    calls = []
    for call in calls_of(message):
        function: Object = {"name": call.name, "arguments": call.arguments}
        if parses_arguments:
            with contextlib.suppress(ValueError):  # Models do write arguments that are not JSON.
                function["arguments"] = parsed(call.arguments or "{}", "arguments")
        id_field = {} if call.id is None else {"id": call.id}
        calls.append(id_field | {"type": "function", "function": function})
    return message | {"content": content, "tool_calls": calls}
