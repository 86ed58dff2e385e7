"""OpenAI does not publish the ids of a hosted model's prompt, so a plain framing stands in."""

from collections.abc import Iterator, Sequence

from tokmill.base.array_types import I32
from tokmill.calls.content.requests import Request, calls_of, text_of
from tokmill.calls.json_values import Object, compact
from tokmill.prompts.renderer import NO_MESSAGE, Part, Rendered, Renderer, part_of

_FIRST_FRAME_ID = 200_264  # unless the vocabulary reaches it


class HostedRenderer(Renderer):
    """A message is START, its role and a newline, its text, END and a newline. A reply is the
    text and END. The counts are not these ids' but a subclass's, which follow the bills.
    """

    framing = "plain"

    def render_prompt(self, request: Request) -> Rendered:
        asking = ("framing", NO_MESSAGE, self._header("assistant"))
        return Rendered.joining([*self._pieces(request), asking])  # type: ignore[list-item]

    def exchanges(self, whole: Request, places: Sequence[int]) -> Iterator[tuple[I32, I32]]:
        ids, spans = Rendered.joining(self._pieces(whole.before(places[-1] + 1)))
        header, newline = len(self._header("assistant")), self.encoding.count("\n")
        for place in places:
            *_, start, end = spans[bool(whole.tools) + place]
            yield ids[: start + header], ids[start + header : end - newline]

    def _pieces(self, request: Request) -> Iterator[tuple[Part, int, list[int]]]:
        if request.tools:
            listing = {"role": "system", "content": compact(request.tools)}
            yield "tools", NO_MESSAGE, self._framed(listing)
        for place, message in enumerate(request.messages):
            yield part_of(request, place), place, self._framed(message)

    def _header(self, role: str) -> list[int]:
        start = max(_FIRST_FRAME_ID, self.encoding.n_vocab)
        return [start, *self.encoding.encode_ordinary(f"{role}\n")]

    def _framed(self, message: Object) -> list[int]:
        calls = (f"{call.name}({call.arguments})" for call in calls_of(message))
        text = "\n".join(filter(None, [text_of(message, "\n"), *calls]))
        encode, header = self.encoding.encode_ordinary, self._header(message["role"])
        return [*header, *encode(text), header[0] + 1, *encode("\n")]
