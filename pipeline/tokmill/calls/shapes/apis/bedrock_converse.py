"""This module reads Bedrock's Converse API. Amazon's Nova has the same bodies under InvokeModel."""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.fees import hidden_fee
from tokmill.calls.json_values import Object, object_in, objects_in, value_in
from tokmill.calls.shape import Api
from tokmill.calls.steps import EventSign, Stage, Step
from tokmill.calls.streams import (
    BEDROCK_METRICS,
    by_index,
    latest,
    objects_of_pieces,
    text_of_pieces,
)

_EVENTS = ("messageStart", "contentBlockDelta", "messageStop")
_BUILT_IN_TOOLS = ("nova_grounding", "nova_code_interpreter")


class BedrockConverse(Api):
    name = "bedrock-converse"
    endpoints = ("/converse", "/converse-stream")
    event_signs = (
        *(EventSign((name,)) for name in (*_EVENTS, "contentBlockStart")),
        EventSign(("metadata.usage.inputTokens", "metadata.metrics")),
        EventSign(("metadata.usage.inputTokens",), is_doubtful=True),
    )
    event_fields = (*_EVENTS, "contentBlockStart", "metadata", BEDROCK_METRICS)

    def recognises_response(self, response: Object) -> bool:
        return "stopReason" in response or "message" in object_in(response, "output")

    def recognises_request(self, body: Object) -> bool:
        return "modelId" in body or "inferenceConfig" in body or "toolConfig" in body

    def response_of_stream(self, events: list[Object]) -> Object | None:
        merged = latest(events)
        metadata = object_in(merged, "metadata")
        if merged.keys().isdisjoint(_EVENTS) and "inputTokens" not in object_in(metadata, "usage"):
            return None
        pieces = []
        for event in events:
            for name in ("contentBlockStart", "contentBlockDelta"):
                if piece := object_in(event, name):
                    pieces.append(piece)
        content = [_joined_block(block) for block in by_index(pieces, "contentBlockIndex")]
        return metadata | {"output": {"message": {"role": "assistant", "content": content}}}

    def step_of(self, event: Object) -> Step | None:
        if "messageStart" in event:
            return Step(Stage.OPENS)
        if "contentBlockStart" in event or "contentBlockDelta" in event:
            return Step(Stage.GOES_ON, has_output=True)
        if "messageStop" in event:
            return Step(Stage.FINISHES)
        return Step(Stage.CLOSES) if value_in(event, "metadata", "usage") else None

    def describe(self, call: Call, response: Object) -> None:
        body = call.body or {}
        call.model = body.get("modelId") or call.model
        call.answered_by = routed_model(response)
        call.usage = response.get("usage")
        call.service = value_in(response or body, "serviceTier", "type")
        if value_in(response, "performanceConfig", "latency") == "optimized":
            call.service = "optimized"
        if "guardrailConfig" in body or object_in(response, "trace", "guardrail"):
            call.reasons += (hidden_fee("guardrail"),)
        if call.answered_by:
            call.reasons += (hidden_fee("prompt router"),)
        for block in objects_in(response, "output", "message", "content"):
            if value_in(block, "toolUse", "name") in _BUILT_IN_TOOLS:
                call.reasons += (hidden_fee("built-in tools"),)

    def replies(self, response: Object) -> list[Object]:
        content = objects_in(response, "output", "message", "content")
        return [read_reply({"content": content})] if content else []


def routed_model(response: Object | None) -> Any:
    """Return the model that a prompt router chose, or None."""
    return value_in(response, "trace", "promptRouter", "invokedModelId")


def _joined_block(pieces: list[Object]) -> Object:
    deltas = objects_of_pieces(pieces, "delta")
    if tool := latest(objects_of_pieces(pieces, "start", "toolUse")):
        arguments = text_of_pieces(objects_of_pieces(deltas, "toolUse"), "input")
        return {"toolUse": tool | {"input": arguments or {}}}
    if thought := text_of_pieces(objects_of_pieces(deltas, "reasoningContent"), "text"):
        return {"reasoningContent": {"reasoningText": {"text": thought}}}
    return {"text": text_of_pieces(deltas, "text")}
