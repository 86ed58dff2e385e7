"""Bedrock's Converse API, whose bodies Amazon's Nova also has under InvokeModel."""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.json_values import Object, object_in, objects_in, value_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import by_index, latest, text_of_pieces

_EVENTS = ("messageStart", "contentBlockDelta", "messageStop")


class BedrockConverse(Api):
    name = "bedrock-converse"
    endpoints = ("/converse", "/converse-stream")

    def sent(self, response: Object) -> bool:
        return "stopReason" in response or "message" in object_in(response.get("output") or None)

    def takes(self, body: Object) -> bool:
        return "modelId" in body or "inferenceConfig" in body or "toolConfig" in body

    def folded(self, events: list[Object]) -> Object | None:
        whole = latest(events)
        metadata = object_in(whole, "metadata")
        if whole.keys().isdisjoint(_EVENTS) and "inputTokens" not in object_in(metadata, "usage"):
            return None
        names = ("contentBlockStart", "contentBlockDelta")
        pieces = [piece for event in events for name in names if (piece := object_in(event, name))]
        content = [_block(some) for some in by_index(pieces, "contentBlockIndex")]
        return metadata | {"output": {"message": {"role": "assistant", "content": content}}}

    def describe(self, call: Call, response: Object) -> None:
        body = call.body or {}
        call.model, call.usage = body.get("modelId") or call.model, response.get("usage")
        call.answered_by = routed_model(response)
        call.service = value_in(response or body, "serviceTier", "type")
        if value_in(response, "performanceConfig", "latency") == "optimized":
            call.service = "optimized"
        if "guardrailConfig" in body or object_in(response, "trace", "guardrail"):
            call.reasons += ("fee that the usage does not show: guardrail",)

    def replies(self, response: Object) -> list[Object]:
        content = objects_in(response, "output", "message", "content")
        return [read_reply({"content": content})] if content else []


def routed_model(response: Object | None) -> Any:
    """The model that a prompt router chose."""
    return value_in(response, "trace", "promptRouter", "invokedModelId")


def _block(pieces: list[Object]) -> Object:
    deltas = [object_in(piece, "delta") for piece in pieces]
    if tool := latest([object_in(piece, "start", "toolUse") for piece in pieces]):
        arguments = text_of_pieces([object_in(delta, "toolUse") for delta in deltas], "input")
        return {"toolUse": tool | {"input": arguments or {}}}
    if thought := text_of_pieces([object_in(d, "reasoningContent") for d in deltas], "text"):
        return {"reasoningContent": {"reasoningText": {"text": thought}}}
    return {"text": text_of_pieces(deltas, "text")}
