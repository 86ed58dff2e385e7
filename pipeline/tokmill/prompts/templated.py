"""An open model's prompt, through its own chat template."""

import bisect
import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tokmill.base.array_types import I32
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.special_tokens import any_of
from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.requests import Request, calls_of, is_text, parts_of, text_of
from tokmill.calls.json_values import Object, compact
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.renderer import NO_MESSAGE, Rendered, Renderer, Span, part_of, part_reason

_END = "tokmill_end_of_text "


class TemplateRenderer(Renderer):
    framing = "chat template"

    def __init__(self, encoding: Encoding, folder: Path) -> None:
        super().__init__(encoding)
        self._dialect = Dialect.of(encoding, folder)
        self.input_limit = self._dialect.template.max_length
        self.fingerprint = self._dialect.template.fingerprint
        self._control_tokens = frozenset(encoding.special_tokens_set)

    def render_prompt(self, request: Request) -> Rendered:
        """A message's span runs from its text through the next control token. Tools have what
        they add to the prompt. All else, such as the header of a message, is framing.
        """
        served = self._served(request)
        ids = self._encode(self._prompt(served))
        found = self._message_spans(request, ids)
        if request.tools:
            bare = self._encode(self._prompt(replace(served, tools=[])))
            found = _with_tools(found, ids, bare)
        spans, done = list[Span](), 0
        for span in (*found, Span("framing", NO_MESSAGE, len(ids), len(ids))):
            spans += Span("framing", NO_MESSAGE, done, span.start), span
            done = span.end
        return Rendered(np.array(ids, np.int32), [s for s in spans if s.start < s.end])

    def exchanges(self, whole: Request, places: Sequence[int]) -> Iterator[tuple[I32, I32]]:
        """A reply is what the template adds to its prompt."""
        served = self._served(whole.before(places[-1] + 1))
        for place in places:
            prompt = self._text(served.before(place), asks=True)
            answered = self._text(served.before(place + 1), asks=False)
            prompt_ids = self._encode(prompt)
            if answered.startswith(prompt):
                reply = self._through_its_end(answered[len(prompt) :])
            elif answered.startswith(self._text(served.before(place), asks=False)):
                # The prompt ends with something, such as <think>, that finished turns do not show.
                all_ids = self._through_its_end(answered)
                reply = all_ids[_shared(prompt_ids, all_ids) :]
            else:
                raise ValueError(
                    f"the chat template changes earlier messages when message {place + 1} is "
                    "added, so that reply cannot be told from its prompt"
                )
            calls = calls_of(whole.messages[place])
            if calls and calls[0].name not in self.encoding.decode(reply):
                raise ValueError(
                    f"the chat template leaves out the tool call in message {place + 1}"
                )
            yield np.array(prompt_ids, np.int32), np.array(reply, np.int32)

    def _framed_tokens(self, request: Request, reasons: set[str]) -> int:
        for message in request.messages:
            self.other_part_tokens(message, reasons)
        return self._count(self._prompt(self._served(request)))

    def reply_tokens(self, request: Request, reply: Object, reasons: set[str]) -> int:
        """With the prompt's, these add up to the whole conversation as it is trained on."""
        self.other_part_tokens(reply, reasons)
        if request.api == "bare" or request.ending == "open":  # it goes on with the same text
            return self.encoding.count(text_of(reply))
        whole = self._count(self._text(self._served(request.followed_by(reply)), asks=False))
        return max(0, whole - self.prompt_tokens(request, reasons))

    def has_control_token(self, request: Request) -> bool:
        tokens = self._control_tokens
        return bool(tokens and any_of(tokens).search(compact([request.messages, request.tools])))

    def part_tokens(self, part: Object, reasons: set[str]) -> int:
        reasons.add(part_reason(part))
        return 0  # beyond what the template writes for it

    def _served(self, request: Request) -> Request:
        return replace(request, messages=list(map(self._dialect.served, request.messages)))

    def _text(self, served: Request, *, asks: bool) -> str:
        return self._dialect.template.render(
            served.messages,
            tools=served.tools or None,
            add_generation_prompt=asks,
            keywords=served.template_keywords,
        )

    def _prompt(self, served: Request) -> str:
        if served.ending != "open" or not served.messages:
            return self._text(served, asks=served.ending == "asking")
        last = served.messages[-1]
        content: Any = last["content"] or ""
        marked = content + ([{"type": "text", "text": _END}] if isinstance(content, list) else _END)
        text = self._text(served.before(-1).followed_by(last | {"content": marked}), asks=False)
        before, found, after = text.rpartition(_END.strip())
        if not found:
            raise ValueError("the chat template leaves out the message that is to be continued")
        return before if after.startswith(" ") else before.rstrip()  # as the template trims

    def _count(self, text: str) -> int:
        return len(self._encode(text))

    def _encode(self, text: str) -> list[int]:
        return self.encoding.encode(text, allowed_special="all")

    def _through_its_end(self, text: str) -> list[int]:
        """Generation stops at the end-of-turn token, before the template's newline."""
        ids = self._encode(text.rstrip())
        return ids if ids and self.encoding.is_special_token(ids[-1]) else self._encode(text)

    def _message_spans(self, request: Request, ids: list[int]) -> list[Span]:
        """The last message is sought first, as a template's own words come before the messages."""
        tokens = self.encoding.decode_tokens_bytes(ids)
        text, starts = b"".join(tokens), [0, *itertools.accumulate(map(len, tokens))]
        controls = [at for at, token in enumerate(ids) if self.encoding.is_special_token(token)]
        spans, limit = [], len(ids)
        for place in reversed(range(len(request.messages))):
            first, last = starts[limit], 0
            for words in reversed(_words_of(request.messages[place])):
                if (at := text.rfind(words, 0, first)) >= 0:
                    first, last = at, max(last, at + len(words))
            if last:
                control = bisect.bisect_left(controls, bisect.bisect_left(starts, last))
                end = min(limit, controls[control] + 1 if control < len(controls) else limit)
                limit = bisect.bisect_right(starts, first) - 1
                spans.append(Span(part_of(request, place), place, limit, end))
        return spans[::-1]


def _words_of(message: Object) -> list[bytes]:
    """What a template would write of it as it is."""
    texts = [part["text"] for part in parts_of(message) if is_text(part)]
    words = [reasoning_of(message), *texts, *(call.name for call in calls_of(message))]
    return [w.strip().encode(errors="replace") for w in words if isinstance(w, str) and w.strip()]


def _with_tools(spans: list[Span], ids: list[int], bare: list[int]) -> list[Span]:
    """Tools get the longest run between messages that the `bare` prompt does not have."""
    first = _shared(ids, bare)
    last = len(ids) - _shared(ids[first:][::-1], bare[first:][::-1])
    spans = [s._replace(end=first) if s.start < first < s.end else s for s in spans]
    bounds = [0, *(bound for span in spans for bound in (span.start, span.end)), len(ids)]
    gaps = [(max(first, a), min(last, b)) for a, b in zip(bounds[::2], bounds[1::2], strict=True)]
    start, end = max(gaps, key=lambda gap: gap[1] - gap[0])
    tools = [Span("tools", NO_MESSAGE, start, end)] * (start < end)
    return sorted([*spans, *tools], key=lambda span: span.start)


def _shared(one: list[int], other: list[int]) -> int:
    """How many ids the two start with alike."""
    return sum(itertools.takewhile(bool, map(operator.eq, one, other)))
