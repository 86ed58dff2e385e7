"""Templates differ in how they want a message, and print it wrongly, or not at all, otherwise."""

import contextlib
import functools
import weakref
from pathlib import Path
from typing import Any

from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.media import without_media
from tokmill.calls.content.requests import calls_of, is_text, text_of
from tokmill.calls.json_values import Object, parsed
from tokmill.prompts.renderer import part_reason
from tokmill.prompts.templates import ChatTemplate

_dialects = weakref.WeakKeyDictionary[Encoding, "Dialect"]()

_WORDS = "tokmill_probe"
_ASKED = {"role": "user", "content": "?"}
_CALL = {"id": "a1b2c3d4e", "name": _WORDS, "arguments": '{"a": 1}'}


class Dialect:
    """What one template takes, found by trying it on made-up messages."""

    def __init__(self, template: ChatTemplate) -> None:
        self.template = template

    @classmethod
    def of(cls, encoding: Encoding, folder: Path) -> "Dialect":
        """ValueError if the encoding's folder has no valid template."""
        if encoding not in _dialects:
            _dialects[encoding] = cls(ChatTemplate(folder, encoding.embedded_config))
        return _dialects[encoding]

    def served(self, message: Object, *, keeps_arguments: bool = False) -> Object:
        """As vLLM gives it to the template: parts are joined by newlines for one that takes only
        text, and a call's arguments are an object. With `keeps_arguments`, those that are JSON
        text stay so for a template that writes such text as it is, as they do in transformers.
        """
        content = message.get("content")
        if type(content) is str and self._needs_parts:
            message = message | {"content": [{"type": "text", "text": content}]}
            content = message["content"]
        elif type(content) is str and len(message) == 2:
            return message
        if isinstance(content, list) and content and message["role"] in self._roles_with_parts:
            content = [_as_typed(part) for part in content]
        else:
            content = text_of(message, "\n")
        if not calls_of(message):
            return {k: v for k, v in message.items() if k != "tool_calls"} | {"content": content}
        no_content, parses_arguments = self._form_of_calls
        if keeps_arguments and parses_arguments and self._takes_text_arguments:
            given = (call.get("function", call) for call in message.get("tool_calls", ()))
            parses_arguments = not all(isinstance(one.get("arguments"), str) for one in given)
        return _with_calls(message, content or no_content, parses_arguments)

    @functools.cached_property
    def _takes_text_arguments(self) -> bool:
        calling = {"role": "assistant", "tool_calls": [_CALL]}
        as_text, as_object = (
            self._tried([_ASKED, _with_calls(calling, self._form_of_calls[0], parses)])
            for parses in (False, True)
        )
        return as_text == as_object

    @functools.cached_property
    def _roles_with_parts(self) -> set[str]:
        def shown(role: str, content: object) -> str:
            said = {"role": role, "content": content}
            around: dict[str, list[Any]] = {
                "system": [said, _ASKED],
                "user": [said],
                "assistant": [_ASKED, said],
            }
            return self._tried(around[role])

        parts = [{"type": "text", "text": _WORDS}]
        roles = ("system", "user", "assistant")
        return {
            role
            for role in roles
            if self._needs_parts or shown(role, parts) == shown(role, _WORDS) != ""
        }

    @functools.cached_property
    def _needs_parts(self) -> bool:
        """Some templates for images write nothing of content that is only text."""
        as_text, as_parts = (
            self._tried([{"role": "user", "content": content}])
            for content in (_WORDS, [{"type": "text", "text": _WORDS}])
        )
        return _WORDS not in as_text and _WORDS in as_parts

    @functools.cached_property
    def _form_of_calls(self) -> tuple[str | None, bool]:
        """The content of a message that has only calls, and whether arguments are parsed."""
        forms = [("", True), (None, True), ("", False), (None, False)]
        calling = {"role": "assistant", "tool_calls": [_CALL]}
        shows = (f for f in forms if _WORDS in self._tried([_ASKED, _with_calls(calling, *f)]))
        return next(shows, forms[0])

    def _tried(self, messages: list[Object]) -> str:
        try:
            return self.template.render(messages, add_generation_prompt=False)
        except ValueError:
            return ""


def _as_typed(part: Object) -> Object:
    """With the types that transformers' templates know."""
    if is_text(part):
        return {"type": "text", "text": text_of({"content": [part]})}
    kind = part_reason(part)
    return {"type": kind} if kind in ("image", "audio") else dict(without_media(part, []))


def _with_calls(message: Object, content: object, parses_arguments: bool) -> Object:
    calls = []
    for call in calls_of(message):
        function: Object = {"name": call.name, "arguments": call.arguments}
        if parses_arguments:
            with contextlib.suppress(ValueError):  # models do write arguments that are not JSON
                function["arguments"] = parsed(call.arguments or "{}", "arguments")
        named = {} if call.id is None else {"id": call.id}
        calls.append(named | {"type": "function", "function": function})
    return message | {"content": content, "tool_calls": calls}
