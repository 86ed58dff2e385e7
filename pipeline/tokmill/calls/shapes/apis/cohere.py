"""This module reads Cohere's chat, embed and rerank APIs. Only the request names the model."""

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.content.requests import Request, read_request
from tokmill.calls.json_values import Object, object_in
from tokmill.calls.shape import Api
from tokmill.calls.shapes.apis.openai_chat import joined_tool_calls
from tokmill.calls.steps import EventSign, Stage, Step
from tokmill.calls.streams import latest, objects_of_pieces, text_of_pieces

_PIECES = ("content-", "tool-call", "tool-plan-", "text-generation")  # how their types start


class Cohere(Api):
    name = "cohere"
    endpoints = ("/v2/chat", "/v1/chat", "/embed", "/rerank")
    event_signs = (
        EventSign(("type", "delta"), starts_of_type=("message-start", "message-end", *_PIECES)),
        EventSign(("type", "id"), lacks=("delta",), starts_of_type=("message-start",)),
        EventSign(("event_type",), starts_of_type=("stream-start", "stream-end", *_PIECES)),
    )
    event_fields = ("type", "id", "index", "delta", "event_type", "generation_id", "response")

    def recognises_response(self, response: Object) -> bool:
        return any("billed_units" in object_in(response, name) for name in ("usage", "meta"))

    def response_of_stream(self, events: list[Object]) -> Object | None:
        if events[-1].get("event_type") == "stream-end":  # version 1 ends with the whole response
            return object_in(events[-1], "response")
        if not any(event.get("type") in ("message-start", "message-end") for event in events):
            return None
        contents = objects_of_pieces(events, "delta", "message", "content")
        message: Object = {"content": text_of_pieces(contents, "text")}
        call_pieces = []
        for event in events:
            if piece := object_in(event, "delta", "message", "tool_calls"):
                call_pieces.append(piece | {"index": event.get("index")})
        if call_pieces:
            message["tool_calls"] = joined_tool_calls(call_pieces)
        return latest(objects_of_pieces(events, "delta")) | {"message": message}

    def step_of(self, event: Object) -> Step | None:
        kind = str(event.get("event_type") or event.get("type"))
        if kind in ("message-start", "stream-start"):
            return Step(Stage.OPENS, event.get("id") or event.get("generation_id"))
        if kind in ("message-end", "stream-end"):
            return Step(Stage.CLOSES)
        return Step(Stage.GOES_ON, has_output=True) if kind.startswith(_PIECES) else None

    def describe(self, call: Call, response: Object) -> None:
        meta = object_in(response, "meta")
        billed = {name: meta[name] for name in ("billed_units", "tokens") if name in meta}
        call.usage = response.get("usage") or billed or None

    def request(self, body: Object) -> Request | None:
        return read_request(body) if "messages" in body else None

    def replies(self, response: Object) -> list[Object]:
        message = object_in(response, "message") or {"content": response.get("text") or ""}
        return [read_reply(message)] if any(message.values()) else []
