"""One request as ids and spans: those that a server reads, or a hosted model's content."""

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I32
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.requests import Request, is_text, parts_of
from tokmill.calls.content.shared_parts import derived
from tokmill.calls.json_values import Object
from tokmill.prompts.counting import renderer_for, renderer_of
from tokmill.prompts.renderer import Renderer
from tokmill.serving import id_lists
from tokmill.serving.caches.content import Content, stand_in, without_markers
from tokmill.serving.caches.providers import BlockEnd, Provider, Terms
from tokmill.tasks.cache.reading.requests import PARTS
from tokmill.traffic.turns import Turns

NO_COUNT = "no public tokenizer, and no logged tokens"
_NO_TEMPLATE = "no chat template: give the model's --tokenizer, or a hosted model's --policy"
_OTHER_COUNT = "the log has another count of tokens: check --tokenizer"
_CODES = {part: code for code, part in enumerate(PARTS)}


class Framed(NamedTuple):
    prompt: I32 | None = None
    reply: I32 | None = None
    prompt_tokens: int | None = None
    reason: str | None = None
    spans: Sequence[tuple[int, int, int]] | None = None
    tool_set: int | None = None
    encoding: str | None = None
    terms: Terms | None = None


class Framing(ABC):
    """Its methods raise ValueError for a request that the model cannot take."""

    name: str
    encoding: Encoding
    fingerprint = ""

    @abstractmethod
    def framed(
        self, model: str, body: Object, request: Request, reply: Object | None
    ) -> Framed: ...

    @abstractmethod
    def bare(self, model: str, body: Object, prompt: Object, reply: str) -> Framed:
        """Of text or ids that were sent with no framing."""

    @abstractmethod
    def as_logged(self, framed: Framed, tokens: int) -> Framed:
        """Given the prompt's tokens as its usage has them."""

    def as_served(self, turns: Turns) -> Framed | None:
        """If the log has the ids that the cache saw."""
        return None


class SelfHostedFraming(Framing):
    def __init__(self, encoding: Encoding) -> None:
        self.encoding, self._renderer = encoding, None
        try:
            self._renderer = renderer_of(encoding)
            self.name, self.fingerprint = self._renderer.framing, self._renderer.fingerprint
        except ValueError as error:  # a trace needs no template
            self.name, self._fault = "none", str(error)

    def framed(self, model: str, body: Object, request: Request, reply: Object | None) -> Framed:
        if not (renderer := self._renderer):
            raise UsageError(
                f"--tokenizer: {self._fault}. Conversations need one; --prompt-column does not."
            )
        ids, spans = renderer.render_prompt(request)
        reason = _NO_TEMPLATE if self.name == "plain" else None
        for span in spans:  # the server tells images apart, though their tokens are all alike
            if span.message >= 0 and (media := _media_of(request.messages[span.message])):
                ids[span.start] = stand_in(media)
                reason = reason or "media, whose size is not known"
        written = None
        if reply and request.ending == "asking":
            try:
                ((_, written),) = renderer.exchanges(
                    request.followed_by(reply), [len(request.messages)]
                )
            except ValueError:
                reason = reason or "a reply that the chat template does not show"
        ends = [(span.end, _CODES[span.part], span.message) for span in spans]
        return Framed(ids, written, len(ids), reason, ends, _tool_set(request))

    def bare(self, model: str, body: Object, prompt: Object, reply: str) -> Framed:
        return _bare(self.encoding, prompt, reply)

    def as_logged(self, framed: Framed, tokens: int) -> Framed:
        is_same = tokens == framed.prompt_tokens
        return framed if is_same or framed.reason else framed._replace(reason=_OTHER_COUNT)

    def as_served(self, turns: Turns) -> Framed | None:
        """Its parts are known only if the template gives the same ids."""
        served = turns.served_ids()
        if not served:
            return None
        prompt, reply = served
        exact = Framed(prompt, reply, len(prompt))
        with contextlib.suppress(ValueError):
            request = turns.call.request()
            if request and any(map(_media_of, request.messages)):
                return exact._replace(reason="media, which the served ids do not tell apart")
            if request and request.api != "bare" and self._renderer:
                own = self.framed("", {}, request, None)
                if own.prompt is not None and np.array_equal(own.prompt, prompt):
                    return exact._replace(spans=own.spans, tool_set=own.tool_set)
        return exact


class _HostedModel(NamedTuple):
    content: Content
    renderer: Renderer
    is_public: bool  # whether the renderer is its own


class HostedFraming(Framing):
    name = "content"

    def __init__(self, provider: Provider, encoding: Encoding) -> None:
        """The encoding stands in for those that are not public."""
        self._provider, self.encoding = provider, encoding
        self._models: dict[str, _HostedModel] = {}

    def framed(self, model: str, body: Object, request: Request, reply: Object | None) -> Framed:
        content, renderer, is_public = self._model(model)
        blocks = list(content.blocks(request, self._provider.settings(request, body)))
        spans, ends, depth, position, run = [], [], 0, 0, ""
        for part, message, block in blocks:
            depth += len(block.ids)
            spans.append((depth, _CODES[part], message))
            if part != "settings":
                position, run = position + (not block.run or block.run != run), block.run
                ends.append(BlockEnd(depth, position, block.marker))
        ids = np.concatenate([placed.block.ids for placed in (*blocks, content.reply_header)])
        framed = Framed(
            ids,
            content.reply(reply) if reply else None,
            len(ids),
            None if is_public else NO_COUNT,
            spans,
            _tool_set(request),
            renderer.encoding.name if is_public else None,
            self._provider.terms(model, body, ends),
        )
        return _scaled(framed, renderer.prompt_tokens(request, set())) if is_public else framed

    def bare(self, model: str, body: Object, prompt: Object, reply: str) -> Framed:
        _, renderer, is_public = self._model(model)
        framed = _bare(renderer.encoding, prompt, reply)
        return framed._replace(
            reason=None if is_public else NO_COUNT,
            encoding=renderer.encoding.name if is_public else None,
            terms=self._provider.terms(model, body, [BlockEnd(framed.prompt_tokens or 0, 1)]),
        )

    def as_logged(self, framed: Framed, tokens: int) -> Framed:
        if framed.encoding:
            return _scaled(framed, tokens)
        return framed._replace(
            prompt_tokens=tokens, reason="no public tokenizer: scaled to the logged tokens"
        )

    def _model(self, name: str) -> _HostedModel:
        if name not in self._models:
            own = renderer_for(self._provider.alias(name), None, "billed")
            renderer = own or renderer_of(self.encoding)
            self._models[name] = _HostedModel(Content(renderer), renderer, own is not None)
        return self._models[name]


def _scaled(framed: Framed, tokens: int) -> Framed:
    assert framed.prompt is not None
    reason = (
        None
        if tokens == len(framed.prompt)
        else "the framing is not public, so prefixes are scaled"
    )
    return framed._replace(prompt_tokens=tokens, reason=reason)


def _bare(encoding: Encoding, prompt: Object, reply: str) -> Framed:
    try:
        ids = id_lists.checked_ids(prompt.get("ids") or encoding.encode_ordinary(prompt["content"]))
    except ValueError as error:
        raise ValueError(f"the prompt {error}") from None
    return Framed(ids, np.array(encoding.encode_ordinary(reply), np.int32), len(ids))


def _media_of(message: Object) -> list[Object]:
    parts = parts_of(message) if isinstance(message.get("content"), list) else []
    return [without_markers(part) for part in parts if not is_text(part)]


def _tool_set(request: Request) -> int:
    def of(tools: list[Object]) -> int:
        definitions = (without_markers(tool.get("function", tool)) for tool in tools)
        return stand_in(sorted(json.dumps(one, sort_keys=True, default=str) for one in definitions))

    return derived(request.tools, _tool_set, of)
