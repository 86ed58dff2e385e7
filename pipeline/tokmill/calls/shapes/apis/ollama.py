"""This module reads Ollama's own chat and generate APIs, whose responses have flat counts."""

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.json_values import Object, is_true, object_in
from tokmill.calls.shape import Api
from tokmill.calls.steps import EventSign, Stage, Step
from tokmill.calls.streams import items_of_pieces, latest, text_of_pieces

_COUNTS = ("prompt_eval_count", "eval_count")


class Ollama(Api):
    name = "ollama"
    event_signs = (
        EventSign(("done", "model", "created_at")),
        EventSign(("done", "model", "message.content")),
        EventSign(("done", "model", "eval_count")),
    )
    event_fields = ("done", "created_at", "message", "response", "logprobs", *_COUNTS)

    def recognises_response(self, response: Object) -> bool:
        return "done" in response and "model" in response

    def response_of_stream(self, events: list[Object]) -> Object | None:
        if not self.recognises_response(events[-1]):
            return None
        messages = [_message(event) for event in events]
        message = latest(messages) | {"content": text_of_pieces(messages, "content")}
        logprobs = items_of_pieces(events, "logprobs")
        return events[-1] | {"message": message, "logprobs": logprobs or None}

    def step_of(self, event: Object) -> Step | None:
        if not self.recognises_response(event):
            return None
        return Step(Stage.CLOSES if is_true(event["done"]) else Stage.GOES_ON, event["model"])

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        call.usage = {name: response[name] for name in _COUNTS if name in response} or None
        call.host = call.host or self.name

    def replies(self, response: Object) -> list[Object]:
        return [read_reply(_message(response))]


def _message(response: Object) -> Object:
    """The chat API gives a message, and the generate API only text."""
    return object_in(response, "message") or {"content": response.get("response") or ""}
