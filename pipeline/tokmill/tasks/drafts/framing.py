"""The tokens that a server saw, and generated, for each assistant turn of a conversation."""

import contextlib
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from tokmill.bpe.encoding import Encoding
from tokmill.calls.json_values import Object, compact, parsed
from tokmill.calls.requests import calls_of, text_of
from tokmill.jit.arrays import I32
from tokmill.prompts.templates import ChatTemplate

_FIRST_FRAME_ID = 200_264  # unless the vocabulary reaches it


class Framing(Protocol):
    name: str
    fingerprint: str

    def exchanges(
        self, messages: list[Object], tools: list[Object] | None, places: Sequence[int]
    ) -> Iterator[tuple[I32, I32]]:
        """The prompt and the reply of the message at each place. ValueError says why not."""


def message_text(message: Object) -> str:
    """Its text parts alone, joined as vLLM joins them."""
    return text_of(message, "\n")


def _as_served(message: Object) -> Object:
    """As a server gives it to a template. Many print parts, or arguments in JSON text, wrongly."""
    served = {key: value for key, value in message.items() if key != "tool_calls"}
    served["content"] = message_text(message)
    for call in calls_of(message):
        function: Object = {"name": call.name, "arguments": call.arguments}
        with contextlib.suppress(ValueError):  # models do write arguments that are not JSON
            function["arguments"] = parsed(call.arguments or "{}", "arguments")
        served.setdefault("tool_calls", []).append(
            {"id": call.id, "type": "function", "function": function}
        )
    return served


class PlainFraming:
    """For encodings with no template. A message is START, its role and a newline, its text, END
    and a newline. A reply is the text and END."""

    name = fingerprint = "plain"

    def __init__(self, encoding: Encoding) -> None:
        self._encoding = encoding
        self._start = max(_FIRST_FRAME_ID, encoding.n_vocab)
        self._end = self._start + 1

    def exchanges(
        self, messages: list[Object], tools: list[Object] | None, places: Sequence[int]
    ) -> Iterator[tuple[I32, I32]]:
        encode, ids, bounds = self._encoding.encode_ordinary, list[int](), []
        listing = [{"role": "system", "content": compact(tools)}] if tools else []
        for message in (*listing, *messages[: places[-1] + 1]):
            ids += self._start, *encode(f"{message['role']}\n")
            text_start = len(ids)
            ids += *encode(self._with_calls(message)), self._end
            bounds.append((text_start, len(ids)))
            ids += encode("\n")
        tokens = np.array(ids, np.int32)
        for place in places:
            start, end = bounds[len(listing) + place]
            yield tokens[:start], tokens[start:end]

    @staticmethod
    def _with_calls(message: Object) -> str:
        calls = (f"{call.name}({call.arguments})" for call in calls_of(message))
        return "\n".join(filter(None, [message_text(message), *calls]))


class TemplateFraming:
    """A reply is what the template adds to the prompt, through its end-of-turn token."""

    name = "chat template"

    def __init__(self, encoding: Encoding, template: ChatTemplate) -> None:
        self._encoding, self._template = encoding, template
        self.fingerprint = template.fingerprint

    def exchanges(
        self, messages: list[Object], tools: list[Object] | None, places: Sequence[int]
    ) -> Iterator[tuple[I32, I32]]:
        served = list(map(_as_served, messages[: places[-1] + 1]))

        def rendered(count: int, asks: bool) -> str:
            return self._template.render(served[:count], tools=tools, add_generation_prompt=asks)

        for place in places:
            prompt, whole = rendered(place, True), rendered(place + 1, False)
            prompt_ids = self._encode(prompt)
            if whole.startswith(prompt):
                reply = self._through_its_end(whole[len(prompt) :])
            elif whole.startswith(rendered(place, False)):
                # The prompt ends with something, such as <think>, that finished turns do not show.
                whole_ids = self._through_its_end(whole)
                shared = sum(itertools.takewhile(bool, map(operator.eq, prompt_ids, whole_ids)))
                reply = whole_ids[shared:]
            else:
                raise ValueError(
                    f"the chat template changes earlier messages when message {place + 1} is "
                    "added, so that reply cannot be told from its prompt"
                )
            calls = calls_of(messages[place])
            if calls and calls[0].name not in self._encoding.decode(reply):
                raise ValueError(
                    f"the chat template leaves out the tool call in message {place + 1}"
                )
            yield np.array(prompt_ids, np.int32), np.array(reply, np.int32)

    def _encode(self, text: str) -> list[int]:
        return self._encoding.encode(text, allowed_special="all")

    def _through_its_end(self, text: str) -> list[int]:
        """Generation stops at the end-of-turn token, before the template's newline."""
        ids = self._encode(text.rstrip())
        return ids if ids and self._encoding.is_special_token(ids[-1]) else self._encode(text)
