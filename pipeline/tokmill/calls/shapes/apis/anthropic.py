"""Anthropic's Messages API, also as Bedrock and Vertex serve it."""

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.json_values import Object, object_in, value_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import by_index, latest, text_of_pieces

_RESELLERS = {"msg_bdrk": "bedrock", "msg_vrtx": "vertex"}  # by how a message's id starts
_INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_CUT_SHORT = "_is_cut_short"


class Anthropic(Api):
    name = "anthropic"
    endpoints = ("/messages", ":rawPredict", ":streamRawPredict")

    def sent(self, response: Object) -> bool:
        return "content" in response or response.get("type") == "message"

    def takes(self, body: Object) -> bool:
        return "anthropic_version" in body

    def folded(self, events: list[Object]) -> Object | None:
        ends = [event for event in events if event.get("type") == "message_delta"]
        starts = [object_in(e, "message") for e in events if e.get("type") == "message_start"]
        if not (starts or ends):
            return None
        blocks = [e for e in events if str(e.get("type")).startswith("content_block_")]
        return latest(starts) | {
            "content": [_block(pieces) for pieces in by_index(blocks)],
            "usage": _usage([object_in(event, "usage") for event in starts + ends]),
            "stop_reason": value_in(latest(ends), "delta", "stop_reason"),
            "error": latest(events).get("error"),
            _CUT_SHORT: not ends,
        }

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        if response.get(_CUT_SHORT):
            call.reasons += ("stream that is cut short",)
        if response.get("stop_reason") == "refusal" and not response.get("content"):
            call.reasons += ("refusal before any output, which may be free",)
        if not call.host and (reseller := _RESELLERS.get(str(response.get("id"))[:8])):
            call.host = reseller
            call.reasons += ("endpoint that may be global or regional",)

    def replies(self, response: Object) -> list[Object]:
        return [read_reply({"content": content})] if (content := response.get("content")) else []


def _usage(usages: list[Object]) -> Object | None:
    """Each is cumulative, so a later figure takes the place of an earlier one."""
    whole: Object = {}
    for usage in usages:
        given = {name: value for name, value in usage.items() if value is not None}
        if not any(map(given.get, _INPUT)):  # a gateway fills in what it does not know with 0
            given = {name: value for name, value in given.items() if name not in whole or value}
        if given.get("cache_creation_input_tokens") == 0:
            whole.pop("cache_creation", None)
        whole |= given
    return whole or None


def _block(pieces: list[Object]) -> Object:
    block = latest([object_in(piece, "content_block") for piece in pieces])
    deltas = [object_in(piece, "delta") for piece in pieces]
    if arguments := text_of_pieces(deltas, "partial_json"):
        return {"type": "tool_use", "name": ""} | block | {"input": arguments}
    if thinking := text_of_pieces(deltas, "thinking"):
        return {"type": "thinking", "thinking": thinking}
    is_text = block.get("type", "text") == "text"
    return {"type": "text", "text": text_of_pieces(deltas, "text")} if is_text else block
