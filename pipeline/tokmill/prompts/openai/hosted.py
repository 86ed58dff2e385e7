"""OpenAI does not publish the ids of a hosted model's prompt, so a plain framing stands in."""

from collections.abc import Iterator, Sequence

from tokmill.base.array_types import I32
from tokmill.calls.content.requests import Request, calls_of, text_of
from tokmill.calls.json_values import Object, compact
from tokmill.prompts.renderer import NO_MESSAGE, Rendered, Renderer, Segment, part_of

# START has this id, or the first one past the vocabulary if that is larger. END has the next.
_USUAL_START_ID = 200_264


class HostedRenderer(Renderer):
    """This base class gives the ids of a hosted model's prompt, in the plain framing.

    A message is START, its role, a newline, its text, END and a newline. A reply is its text and
    END. Counts do not come from these ids: each subclass counts by its own rules.
    """

    framing = "plain"

    def render_prompt(self, request: Request) -> Rendered:
        generation_prompt = Segment("framing", NO_MESSAGE, self._header_ids("assistant"))
        return Rendered.joining([*self._segments(request), generation_prompt])

    def exchanges(
        self, conversation: Request, reply_indices: Sequence[int]
    ) -> Iterator[tuple[I32, I32]]:
        through_last_reply = conversation.before(reply_indices[-1] + 1)
        ids, spans = Rendered.joining(self._segments(through_last_reply))
        message_spans = spans[1:] if conversation.tools else spans
        header_length = len(self._header_ids("assistant"))
        newline_length = self.encoding.count("\n")
        for index in reply_indices:
            span = message_spans[index]
            reply_start = span.start + header_length
            reply_end = span.end - newline_length
            yield ids[:reply_start], ids[reply_start:reply_end]

    def _segments(self, request: Request) -> Iterator[Segment]:
        """Yield a segment for the tools if there are any, and then one for each message."""
        if request.tools:
            as_message = {"role": "system", "content": compact(request.tools)}
            yield Segment("tools", NO_MESSAGE, self._message_ids(as_message))
        for index, message in enumerate(request.messages):
            yield Segment(part_of(request, index), index, self._message_ids(message))

    def _header_ids(self, role: str) -> list[int]:
        start_id = max(_USUAL_START_ID, self.encoding.n_vocab)
        return [start_id, *self.encoding.encode_ordinary(f"{role}\n")]

    def _message_ids(self, message: Object) -> list[int]:
        lines = [f"{call.name}({call.arguments})" for call in calls_of(message)]
        if text := text_of(message, "\n"):
            lines.insert(0, text)
        header = self._header_ids(message["role"])
        end_id = header[0] + 1
        encode = self.encoding.encode_ordinary
        return [*header, *encode("\n".join(lines)), end_id, *encode("\n")]
