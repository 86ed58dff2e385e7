"""OpenAI's Responses API."""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.content.requests import parts_of, read_request
from tokmill.calls.json_values import (
    Object,
    identifier,
    identifier_in,
    object_in,
    objects_in,
    value_in,
)
from tokmill.calls.shape import Api
from tokmill.calls.streams import text_of_pieces

_USUAL_IMAGE_MODEL = "gpt-image-1"


class OpenAiResponses(Api):
    name = "openai-responses"
    endpoints = ("/responses",)

    def sent(self, response: Object) -> bool:
        kind = response.get("object")
        has_output = isinstance(response.get("output"), list | str)
        return kind == "response" or (has_output and kind != "realtime.response")

    def takes(self, body: Object) -> bool:
        return "input" in body or "instructions" in body

    def folded(self, events: list[Object]) -> Object | None:
        own = [event for event in events if str(event.get("type")).startswith("response.")]
        if not own or any(event["type"] == "response.done" for event in own):
            return None
        body = next((found for e in reversed(own) if (found := object_in(e, "response"))), {})
        done = [object_in(e, "item") for e in own if e["type"] == "response.output_item.done"]
        text = text_of_pieces(
            [e for e in own if e["type"] == "response.output_text.delta"], "delta"
        )
        errors = next(({"error": e} for e in events if e.get("type") == "error"), {})
        return body | errors | {"output": body.get("output") or done or text}

    def describe(self, call: Call, response: Object) -> None:
        """The fees of built-in tools are not in the usage."""
        super().describe(call, response)
        call.user = call.user or identifier_in(response, "user", "safety_identifier")
        call.session = _conversation_id(response) or _conversation_id(call.body or {})
        items = objects_in(response, "output")
        kinds = [item.get("type") for item in items]
        # Opening a page, or finding words in it, is free.
        searches = value_in(response, "tool_usage", "web_search", "num_requests") or sum(
            item.get("type") == "web_search_call"
            and value_in(item, "action", "type") in (None, "search")
            for item in items
        )
        if searches or "file_search_call" in kinds:
            files = kinds.count("file_search_call")
            call.more_usage += (
                (None, {"web_search_requests": searches, "file_search_requests": files}),
            )
        if searches and _has_dearer_searches(call.answered_by, response):
            call.reasons += ("web_search_preview, whose fee is above the table's",)
        if response.get("status") in ("queued", "in_progress") and not call.usage:
            call.reasons += ("response that is not finished",)
        images = object_in(response, "tool_usage", "image_gen")
        if images.get("total_tokens"):
            tools = [
                t for t in objects_in(response, "tools") if t.get("type") == "image_generation"
            ]
            call.more_usage += (((tools and tools[0].get("model")) or _USUAL_IMAGE_MODEL, images),)
        elif "image_generation_call" in kinds:
            call.reasons += ("fee that the usage does not show: image generation",)
        if "code_interpreter_call" in kinds:
            call.reasons += ("fee that the usage does not show: code interpreter",)

    def replies(self, response: Object) -> list[Object]:
        if not (output := response.get("output")):
            return []
        if isinstance(output, list):
            return read_request({"input": output}).messages
        return [read_reply({"content": output})]

    def first_reply(self, response: Object) -> Object | None:
        """The items of the output are all one reply."""
        if not (items := self.replies(response)):
            return None
        calls = [call for item in items for call in item.get("tool_calls", ())]
        reply = {"role": "assistant", "content": [part for i in items for part in parts_of(i)]}
        return reply | {"tool_calls": calls} if calls else reply


def _conversation_id(body: Object) -> str | None:
    """A request names its conversation by an id or by an object, and a response by an object."""
    conversation = body.get("conversation")
    if isinstance(conversation, dict):
        return identifier(conversation.get("id"))
    return identifier(conversation)


def _has_dearer_searches(model: Any, response: Object) -> bool:
    """The older search tool has a higher fee, and free tokens, on models that do not reason."""
    kinds = (str(tool.get("type")) for tool in objects_in(response, "tools"))
    return str(model).startswith("gpt-4") and any(k.startswith("web_search_preview") for k in kinds)
