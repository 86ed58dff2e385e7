"""This renderer lays an open model's prompt out with the model's own chat template."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tokmill.base.array_types import I32
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.special_tokens import any_of
from tokmill.calls.content.requests import Request, calls_of, text_of
from tokmill.calls.json_values import Object, compact
from tokmill.prompts import template_spans
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.renderer import Rendered, Renderer, part_reason
from tokmill.prompts.template_choice import TemplateChoice

# This is added to a message, to find where its text ends in the template's output.
_END_MARKER = "tokmill_end_of_text"


class TemplateRenderer(Renderer):
    """A request is called `adapted` here once its messages are in the template's dialect."""

    framing = "chat template"

    def __init__(self, encoding: Encoding, choice: TemplateChoice) -> None:
        super().__init__(encoding)
        self._dialect = Dialect.of(encoding, choice=choice)
        self.input_limit = self._dialect.template.max_length
        self.fingerprint = self._dialect.template.fingerprint
        self._control_tokens = frozenset(encoding.special_tokens_set)

    def render_prompt(self, request: Request) -> Rendered:
        adapted = self._dialect.adapt_all(request)
        ids = self._encode(self._prompt_text(adapted))
        spans = template_spans.message_spans(request, ids, self.encoding)
        if request.tools:
            without_tools = self._dialect.adapt_all(replace(request, tools=[]))
            ids_without_tools = self._encode(self._prompt_text(without_tools))
            spans = template_spans.with_tools_span(spans, ids, ids_without_tools)
        spans = template_spans.with_framing_spans(spans, len(ids))
        return Rendered(np.array(ids, np.int32), spans)

    def exchanges(
        self, conversation: Request, reply_indices: Sequence[int]
    ) -> Iterator[tuple[I32, I32]]:
        adapted = self._dialect.adapt_all(conversation.before(reply_indices[-1] + 1))
        for index in reply_indices:
            prompt_ids, reply_ids = self._exchange(adapted, index)
            calls = calls_of(conversation.messages[index])
            if calls and calls[0].name not in self.encoding.decode(reply_ids):
                raise ValueError(
                    f"the chat template leaves out the tool call in message {index + 1}"
                )
            yield np.array(prompt_ids, np.int32), np.array(reply_ids, np.int32)

    def _exchange(self, adapted: Request, index: int) -> tuple[list[int], list[int]]:
        """Return the ids of a reply's prompt, and the ids that the reply adds to it."""
        earlier = adapted.before(index)
        prompt = self._text(earlier, add_generation_prompt=True)
        with_reply = self._text(adapted.before(index + 1), add_generation_prompt=False)
        prompt_ids = self._encode(prompt)
        if with_reply.startswith(prompt):
            return prompt_ids, self._encode_through_end_of_turn(with_reply[len(prompt) :])
        if with_reply.startswith(self._text(earlier, add_generation_prompt=False)):
            # The prompt ends with something, such as <think>, that finished turns do not show.
            all_ids = self._encode_through_end_of_turn(with_reply)
            reply_start = template_spans.common_prefix_length(prompt_ids, all_ids)
            return prompt_ids, all_ids[reply_start:]
        raise ValueError(
            f"the chat template changes earlier messages when message {index + 1} is "
            "added, so that reply cannot be told from its prompt"
        )

    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        for message in request.messages:
            self.non_text_tokens(message, reasons)  # This only adds reasons.
        return len(self._encode(self._prompt_text(self._dialect.adapt_all(request))))

    def reply_tokens(self, request: Request, reply: Object, reasons: set[str]) -> int:
        """Count what a reply adds to its prompt, so that the two sum to the training sequence."""
        self.non_text_tokens(reply, reasons)  # This only adds reasons.
        if request.api == "bare" or request.ending == "open":  # The reply continues the same text.
            return self.encoding.count(text_of(reply))
        conversation = self._dialect.adapt_all(request.followed_by(reply))
        all_ids = self._encode(self._text(conversation, add_generation_prompt=False))
        return max(0, len(all_ids) - self.prompt_tokens(request, reasons))

    def has_control_token(self, request: Request) -> bool:
        if not self._control_tokens:
            return False
        all_text = compact([request.messages, request.tools])
        return any_of(self._control_tokens).search(all_text) is not None

    def part_tokens(self, part: Object, reasons: set[str]) -> int:
        """Count nothing for a part that is not text, beyond what the template writes for it."""
        reasons.add(part_reason(part))
        return 0

    def _text(self, adapted: Request, *, add_generation_prompt: bool) -> str:
        return self._dialect.write(adapted, add_generation_prompt=add_generation_prompt).text

    def _prompt_text(self, adapted: Request) -> str:
        if adapted.ending == "open" and adapted.messages:
            return self._text_to_continue(adapted)
        return self._text(adapted, add_generation_prompt=adapted.ending == "asking")

    def _text_to_continue(self, adapted: Request) -> str:
        """Return a prompt that stops at the end of its last message's text, within that turn."""
        last = adapted.messages[-1]
        content = last["content"] or ""
        # The space after the marker shows whether the template trims a message.
        marker = f"{_END_MARKER} "
        if isinstance(content, list):
            content = [*content, {"type": "text", "text": marker}]
        else:
            content += marker
        marked = adapted.before(-1).followed_by(last | {"content": content})
        text = self._text(marked, add_generation_prompt=False)
        before, found, after = text.rpartition(_END_MARKER)
        if not found:
            raise ValueError("the chat template leaves out the message that is to be continued")
        is_trimmed = not after.startswith(" ")
        return before.rstrip() if is_trimmed else before

    def _encode(self, text: str) -> list[int]:
        return self.encoding.encode(text, allowed_special="all")

    def _encode_through_end_of_turn(self, text: str) -> list[int]:
        """Encode a text without the newline after its end-of-turn token, where generation stops."""
        ids = self._encode(text.rstrip())
        if ids and self.encoding.is_special_token(ids[-1]):
            return ids
        return self._encode(text)
