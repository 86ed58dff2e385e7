"""A self-hosted server reads a request as its model's chat template lays it out."""

import contextlib

import numpy as np

from tokmill.base.array_types import I32
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.requests import Request, is_text, parts_of
from tokmill.calls.json_values import Object
from tokmill.prompts.counting import check_choice, renderer_of
from tokmill.prompts.renderer import NO_MESSAGE, Renderer
from tokmill.prompts.template_choice import TemplateChoice
from tokmill.serving.caches.analysis.spans import PART_CODES
from tokmill.serving.caches.content import stand_in, without_markers
from tokmill.tasks.cache.reading.framing import FramedRequest, Framing, encode_bare, tool_set_of
from tokmill.traffic.turns import Turns

# These say why a request's figures are estimates.
_NO_TEMPLATE = "no chat template: give the model's --tokenizer, or a hosted model's --policy"
_OTHER_COUNT = "the log has another count of tokens: check --tokenizer"
_MEDIA_OF_UNKNOWN_SIZE = "media, whose size is not known"
_MEDIA_IN_SERVED_IDS = "media, which the served ids do not tell apart"
_HIDDEN_REPLY = "a reply that the chat template does not show"


class SelfHostedFraming(Framing):
    def __init__(self, encoding: Encoding, choice: TemplateChoice) -> None:
        check_choice(choice, encoding)
        self.encoding = encoding
        self._renderer: Renderer | None = None
        try:
            self._renderer = renderer_of(encoding, choice=choice)
            self.name = self._renderer.framing
            self.fingerprint = self._renderer.fingerprint
        except ValueError as error:
            # A trace needs no template, so this is an error only once a conversation is read.
            self.name = "none"
            self._template_fault = str(error)

    def frame(
        self, model: str, body: Object, request: Request, reply: Object | None
    ) -> FramedRequest:
        renderer = self._renderer
        if not renderer:
            raise UsageError(
                f"--tokenizer: {self._template_fault}. Conversations need a chat template. Name a "
                "tokenizer that has one, give one with --chat-template, or give the prompts as "
                "text or ids with --prompt-column."
            )
        ids, spans = renderer.render_prompt(request)
        reason = _NO_TEMPLATE if self.name == "plain" else None

        # The server tells images apart, though their tokens are all alike. So the first id of a
        # message with media is replaced by one that stands for the media.
        for span in spans:
            if span.message == NO_MESSAGE:
                continue
            if media := _media_of(request.messages[span.message]):
                ids[span.start] = stand_in(media)
                reason = reason or _MEDIA_OF_UNKNOWN_SIZE

        reply_ids = None
        if reply and request.ending == "asking":
            try:
                reply_ids = _reply_ids(renderer, request, reply)
            except ValueError:
                reason = reason or _HIDDEN_REPLY
        return FramedRequest(
            prompt=ids,
            reply=reply_ids,
            prompt_tokens=len(ids),
            reason=reason,
            spans=[(span.end, PART_CODES[span.part], span.message) for span in spans],
            tool_set=tool_set_of(request),
        )

    def frame_bare(self, model: str, body: Object, prompt: Object, reply: str) -> FramedRequest:
        return encode_bare(self.encoding, prompt, reply)

    def with_logged_tokens(self, framed: FramedRequest, tokens: int) -> FramedRequest:
        if tokens == framed.prompt_tokens or framed.reason:
            return framed
        return framed._replace(reason=_OTHER_COUNT)

    def from_served_ids(self, turns: Turns) -> FramedRequest | None:
        served = turns.served_ids()
        if not served:
            return None
        framed = FramedRequest(served.prompt, served.reply, prompt_tokens=len(served.prompt))
        # The ids stand even if the request cannot be read, or the template refuses it.
        with contextlib.suppress(ValueError):
            if request := turns.call.request():
                return self._with_facts_of_request(framed, served.prompt, request)
        return framed

    def _with_facts_of_request(
        self, framed: FramedRequest, served_prompt: I32, request: Request
    ) -> FramedRequest:
        """Mark served ids that have media. Give others spans, if the template has the same ids."""
        if any(map(_media_of, request.messages)):
            return framed._replace(reason=_MEDIA_IN_SERVED_IDS)
        if request.api == "bare" or not self._renderer:
            return framed
        rendered = self.frame("", {}, request, None)
        if rendered.prompt is not None and np.array_equal(rendered.prompt, served_prompt):
            return framed._replace(spans=rendered.spans, tool_set=rendered.tool_set)
        return framed


def _reply_ids(renderer: Renderer, request: Request, reply: Object) -> I32:
    reply_index = len(request.messages)
    (exchange,) = renderer.exchanges(request.followed_by(reply), [reply_index])
    _prompt_ids, reply_ids = exchange
    return reply_ids


def _media_of(message: Object) -> list[Object]:
    if not isinstance(message.get("content"), list):
        return []
    return [without_markers(part) for part in parts_of(message) if not is_text(part)]
