"""This module reads Anthropic's Messages API, also as Bedrock and Vertex serve it."""

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.fees import hidden_fee
from tokmill.calls.json_values import Object, object_in, objects_in, value_in
from tokmill.calls.reasons import AtMost
from tokmill.calls.shape import Api
from tokmill.calls.steps import EventSign, Stage, Step
from tokmill.calls.streams import (
    BEDROCK_METRICS,
    by_index,
    latest,
    objects_of_pieces,
    text_of_pieces,
)

_RESELLERS_BY_ID_PREFIX = {"msg_bdrk": "bedrock", "msg_vrtx": "vertex"}
_ID_PREFIX_LENGTH = 8
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class Anthropic(Api):
    name = "anthropic"
    endpoints = ("/messages", ":rawPredict", ":streamRawPredict")
    event_signs = (
        # An agent may have events of that name too, with usage under other keys.
        EventSign(("type", "message.usage.input_tokens"), starts_of_type=("message_start",)),
        EventSign(("type", "index"), starts_of_type=("content_block_",)),
        EventSign(("type", "usage"), starts_of_type=("message_delta",)),
        EventSign(("type",), starts_of_type=("message_stop",), is_doubtful=True),
    )
    event_fields = ("type", "message", "index", "content_block", "delta", "usage", BEDROCK_METRICS)

    def recognises_response(self, response: Object) -> bool:
        return "content" in response or response.get("type") == "message"

    def recognises_request(self, body: Object) -> bool:
        return "anthropic_version" in body

    def response_of_stream(self, events: list[Object]) -> Object | None:
        starts = [event for event in events if event.get("type") == "message_start"]
        ends = [event for event in events if event.get("type") == "message_delta"]
        if not (starts or ends):
            return None
        messages = objects_of_pieces(starts, "message")
        pieces = [event for event in events if str(event.get("type")).startswith("content_block_")]
        return latest(messages) | {
            "content": [_joined_block(block) for block in by_index(pieces)],
            "usage": _final_usage(objects_of_pieces(messages + ends, "usage")),
            "stop_reason": value_in(latest(ends), "delta", "stop_reason"),
            "container": value_in(latest(ends), "delta", "container"),
            "error": latest(events).get("error"),
        }

    def step_of(self, event: Object) -> Step | None:
        kind = str(event.get("type"))
        if kind == "message_start":
            message = object_in(event, "message")
            return Step(Stage.OPENS, message.get("id"), usage=message.get("usage"))
        if kind == "message_delta":
            return Step(Stage.FINISHES, usage=event.get("usage"))
        if kind == "message_stop":
            return Step(Stage.CLOSES)
        return Step(Stage.GOES_ON, has_output=True) if kind.startswith("content_block_") else None

    def starts_anew(self, event: Object, previous: Object) -> bool:
        """A log may have kept only the events that give the reason for stopping."""
        return all(value_in(each, "delta", "stop_reason") for each in (event, previous))

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        if response.get("stop_reason") == "refusal" and not response.get("content"):
            call.reasons += (AtMost("refusal before any output, which may be free"),)
        if "container" in response and _pays_for_code_execution(response):
            call.reasons += (hidden_fee("code execution"),)
        reseller = _RESELLERS_BY_ID_PREFIX.get(str(response.get("id"))[:_ID_PREFIX_LENGTH])
        if reseller and not call.host:
            call.host = reseller
            call.reasons += ("endpoint that may be global or regional",)

    def replies(self, response: Object) -> list[Object]:
        content = response.get("content")
        return [read_reply({"content": content})] if content else []


def _pays_for_code_execution(response: Object) -> bool:
    """A container is billed by the hour, but is free where it serves the tools for the web."""
    blocks = objects_in(response, "content")
    tools = [str(block.get("name")) for block in blocks if block.get("type") == "server_tool_use"]
    if any(tool.startswith("web_") for tool in tools):
        return False
    return any(tool.endswith("code_execution") for tool in tools)


def _final_usage(usages: list[Object]) -> Object | None:
    """Merge a stream's usages. Each is cumulative, so a later figure replaces an earlier one."""
    merged: Object = {}
    for usage in usages:
        figures = {name: value for name, value in usage.items() if value is not None}
        if not any(map(figures.get, _INPUT_COUNTS)):
            # A gateway fills in what it does not know with 0, which must replace nothing.
            figures = {
                name: value for name, value in figures.items() if value or name not in merged
            }
        if figures.get("cache_creation_input_tokens") == 0:
            merged.pop("cache_creation", None)
        merged |= figures
    return merged or None


def _joined_block(pieces: list[Object]) -> Object:
    block = latest(objects_of_pieces(pieces, "content_block"))
    deltas = objects_of_pieces(pieces, "delta")
    if arguments := text_of_pieces(deltas, "partial_json"):
        return {"type": "tool_use", "name": ""} | block | {"input": arguments}
    if thinking := text_of_pieces(deltas, "thinking"):
        return {"type": "thinking", "thinking": thinking}
    if block.get("type", "text") == "text":
        return {"type": "text", "text": text_of_pieces(deltas, "text")}
    return block
