"""A provider does not publish the ids that its model reads, so requests are matched by content."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.requests import Request
from tokmill.calls.json_values import Object
from tokmill.prompts.counting import renderer_for, renderer_of
from tokmill.prompts.renderer import Renderer
from tokmill.serving.caches.analysis.spans import PART_CODES
from tokmill.serving.caches.content import Content, PromptBlock
from tokmill.serving.caches.providers import BlockEnd, Provider, Terms
from tokmill.tasks.cache.reading.framing import (
    FramedRequest,
    Framing,
    StoredSpan,
    encode_bare,
    tool_set_of,
)

# These say why a request's figures are estimates.
NO_TOKEN_COUNT = "no public tokenizer, and no logged tokens"
_SCALED_TO_LOG = "no public tokenizer: scaled to the logged tokens"
_SCALED_FOR_FRAMING = "the framing is not public, so prefixes are scaled"


class _HostedModel(NamedTuple):
    content: Content
    renderer: Renderer
    has_public_tokenizer: bool  # If it has none, the renderer is that of --tokenizer.


class HostedFraming(Framing):
    name = "content"

    def __init__(self, provider: Provider, encoding: Encoding) -> None:
        """`encoding` is used for the models whose own tokenizer is not public."""
        self.encoding = encoding
        self._provider = provider
        self._models: dict[str, _HostedModel] = {}

    def frame(
        self, model: str, body: Object, request: Request, reply: Object | None
    ) -> FramedRequest:
        content, renderer, has_public_tokenizer = self._model(model)
        blocks = list(content.blocks(request, self._provider.settings(request, body)))
        spans, block_ends = _spans_and_block_ends(blocks)
        ids = np.concatenate([placed.block.ids for placed in (*blocks, content.reply_header)])
        framed = FramedRequest(
            prompt=ids,
            reply=content.reply(reply) if reply else None,
            prompt_tokens=len(ids),
            reason=None if has_public_tokenizer else NO_TOKEN_COUNT,
            spans=spans,
            tool_set=tool_set_of(request),
            encoding=renderer.encoding.name if has_public_tokenizer else None,
            terms=self._provider.terms(model, body, block_ends),
        )
        if has_public_tokenizer:
            return _scaled(framed, renderer.prompt_tokens(request, set()))
        return framed

    def frame_bare(self, model: str, body: Object, prompt: Object, reply: str) -> FramedRequest:
        _, renderer, has_public_tokenizer = self._model(model)
        framed = encode_bare(renderer.encoding, prompt, reply)
        terms = terms_of_bare_prompt(self._provider, model, body, framed.prompt_tokens or 0)
        if has_public_tokenizer:
            return framed._replace(terms=terms, encoding=renderer.encoding.name)
        return framed._replace(terms=terms, reason=NO_TOKEN_COUNT)

    def with_logged_tokens(self, framed: FramedRequest, tokens: int) -> FramedRequest:
        has_public_tokenizer = framed.encoding is not None
        if has_public_tokenizer:
            return _scaled(framed, tokens)
        return framed._replace(prompt_tokens=tokens, reason=_SCALED_TO_LOG)

    def _model(self, name: str) -> _HostedModel:
        if name not in self._models:
            public_renderer = renderer_for(self._provider.alias(name), None, "billed")
            renderer = public_renderer or renderer_of(self.encoding)
            is_public = public_renderer is not None
            self._models[name] = _HostedModel(Content(renderer), renderer, is_public)
        return self._models[name]


def terms_of_bare_prompt(provider: Provider, model: str, body: Object, depth: int) -> Terms:
    """Return the terms of a prompt that has no messages, and so is a single block."""
    return provider.terms(model, body, [BlockEnd(depth, position=1)])


def _spans_and_block_ends(blocks: Sequence[PromptBlock]) -> tuple[list[StoredSpan], list[BlockEnd]]:
    """Return a span for each block, and the ends after which a breakpoint can stand."""
    spans = []
    block_ends = []
    depth = 0
    position = 0
    previous_run = ""
    for part, message, block in blocks:
        depth += len(block.ids)
        spans.append((depth, PART_CODES[part], message))
        if part == "settings":  # They are no block of the request, so no breakpoint follows them.
            continue
        continues_run = block.run and block.run == previous_run
        if not continues_run:
            position += 1
        previous_run = block.run
        block_ends.append(BlockEnd(depth, position, block.marker))
    return spans, block_ends


def _scaled(framed: FramedRequest, tokens: int) -> FramedRequest:
    """Give a prompt its true tokens. Its prefixes are exact only if it has as many ids."""
    assert framed.prompt is not None
    reason = None if tokens == len(framed.prompt) else _SCALED_FOR_FRAMING
    return framed._replace(prompt_tokens=tokens, reason=reason)
