"""Counting an open model's prompt through its own chat template."""

import weakref
from pathlib import Path

from tokmill.bpe.encoding import Encoding
from tokmill.bpe.special_tokens import any_of
from tokmill.calls.json_values import Object, compact
from tokmill.calls.requests import Request, text_of
from tokmill.prompts.counter import Counter, part_reason
from tokmill.prompts.templates import ChatTemplate

_templates = weakref.WeakKeyDictionary[Encoding, ChatTemplate]()


class TemplateCounter(Counter):
    def __init__(self, encoding: Encoding, folder: Path) -> None:
        if encoding not in _templates:
            _templates[encoding] = ChatTemplate(folder)
        self.encoding, self._template = encoding, _templates[encoding]
        self.input_limit = self._template.max_length
        self.fingerprint = self._template.fingerprint
        self._control_tokens = frozenset(encoding.special_tokens_set)

    def prompt_tokens(self, request: Request, reasons: set[str]) -> int:
        return self._tokens(request, request.messages, reasons, add_generation_prompt=True)

    def reply_tokens(self, request: Request, reply: Object, reasons: set[str]) -> int:
        """With the prompt's, these add up to the whole conversation as it is trained on."""
        messages = [*request.messages, reply]
        whole = self._tokens(request, messages, reasons, add_generation_prompt=False)
        return max(0, whole - self.prompt_tokens(request, reasons))

    def has_control_token(self, request: Request) -> bool:
        tokens = self._control_tokens
        return bool(tokens and any_of(tokens).search(compact([request.messages, request.tools])))

    def part_tokens(self, part: Object, reasons: set[str]) -> int:
        reasons.add(part_reason(part))
        return 0  # beyond what the template writes for it

    def _tokens(
        self,
        request: Request,
        messages: list[Object],
        reasons: set[str],
        *,
        add_generation_prompt: bool,
    ) -> int:
        for message in messages:
            self.other_part_tokens(message, reasons)
        if request.api == "responses":  # no template knows its kinds of part
            messages = [message | {"content": text_of(message)} for message in messages]
        text = self._template.render(
            messages, tools=request.tools or None, add_generation_prompt=add_generation_prompt
        )
        return len(self.encoding.encode(text, allowed_special="all"))
