"""Cohere's chat, embed and rerank APIs. Only the request names the model."""

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.content.requests import Request, read_request
from tokmill.calls.json_values import Object, object_in
from tokmill.calls.shape import Api
from tokmill.calls.shapes.apis.openai_chat import streamed_tool_call
from tokmill.calls.streams import by_index, latest, text_of_pieces


class Cohere(Api):
    name = "cohere"
    endpoints = ("/v2/chat", "/v1/chat", "/embed", "/rerank")

    def sent(self, response: Object) -> bool:
        return any("billed_units" in object_in(response, name) for name in ("usage", "meta"))

    def folded(self, events: list[Object]) -> Object | None:
        if events[-1].get("event_type") == "stream-end":  # version 1
            return object_in(events[-1], "response")
        if not any(event.get("type") in ("message-start", "message-end") for event in events):
            return None
        pieces = [object_in(event, "delta", "message") for event in events]
        message: Object = {
            "content": text_of_pieces([object_in(p, "content") for p in pieces], "text")
        }
        calls = [
            call | {"index": event.get("index")}
            for event, piece in zip(events, pieces, strict=True)
            if (call := object_in(piece, "tool_calls"))
        ]
        if calls:
            message["tool_calls"] = [streamed_tool_call(some) for some in by_index(calls)]
        return latest([object_in(event, "delta") for event in events]) | {"message": message}

    def describe(self, call: Call, response: Object) -> None:
        meta = object_in(response, "meta")
        billed = {name: meta[name] for name in ("billed_units", "tokens") if name in meta}
        call.usage = response.get("usage") or billed or None

    def request(self, body: Object) -> Request | None:
        return read_request(body) if "messages" in body else None

    def replies(self, response: Object) -> list[Object]:
        message = object_in(response, "message") or {"content": response.get("text") or ""}
        return [read_reply(message)] if any(message.values()) else []
