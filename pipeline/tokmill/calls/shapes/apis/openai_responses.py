"""This module reads OpenAI's Responses API. The fees of its built-in tools are not in its usage."""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply, reasoning_of
from tokmill.calls.content.masks import may_be_mask
from tokmill.calls.content.requests import parts_of, read_request
from tokmill.calls.fees import hidden_fee
from tokmill.calls.json_values import (
    Object,
    identifier,
    identifier_in,
    object_in,
    objects_in,
    value_in,
)
from tokmill.calls.reasons import Unfinished
from tokmill.calls.shape import Api
from tokmill.calls.steps import EventSign, Stage, Step
from tokmill.calls.streams import objects_of_pieces, text_of_pieces

_DEFAULT_IMAGE_MODEL = "gpt-image-1"
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_TOOLS_WITH_FEES = {
    "web_search_call": "web search",
    "image_generation_call": "image generation",
    "code_interpreter_call": "code interpreter",
    "x_search_call": "search of X",
}


class OpenAiResponses(Api):
    name = "openai-responses"
    endpoints = ("/responses",)
    event_signs = (  # The events of the Realtime API have the same types, and an id.
        EventSign(("type",), lacks=("event_id", "response.usage"), starts_of_type=("response.",)),
        EventSign(("type",), lacks=("event_id",), starts_of_type=("response.",), is_doubtful=True),
    )
    event_fields = ("type", "response", "item", "delta")

    def recognises_response(self, response: Object) -> bool:
        kind = response.get("object")
        has_output = isinstance(response.get("output"), list | str)
        return kind == "response" or (has_output and kind != "realtime.response")

    def recognises_request(self, body: Object) -> bool:
        return "input" in body or "instructions" in body

    def response_of_stream(self, events: list[Object]) -> Object | None:
        steps = [event for event in events if str(event.get("type")).startswith("response.")]
        if not steps or _of_type(steps, "response.done"):  # only the Realtime API has that event
            return None
        bodies = (object_in(event, "response") for event in reversed(steps))
        body = dict(next(filter(None, bodies), {}))
        if errors := _of_type(events, "error"):
            body["error"] = errors[0]
        # A stream that is cut short has only the items that were done, or only some text.
        items = objects_of_pieces(_of_type(steps, "response.output_item.done"), "item")
        text = text_of_pieces(_of_type(steps, "response.output_text.delta"), "delta")
        body["output"] = body.get("output") or items or text
        return body

    def step_of(self, event: Object) -> Step | None:
        kind = str(event.get("type"))
        if not kind.startswith("response.") or kind == "response.done":
            return None
        response = object_in(event, "response")
        if kind in _LAST_EVENTS:
            return Step(Stage.CLOSES, response.get("id"), is_response=True)
        stage = Stage.OPENS if kind == "response.created" else Stage.GOES_ON
        return Step(stage, response.get("id"), usage=response.get("usage"))

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        call.user = call.user or identifier_in(response, "user", "safety_identifier")
        call.session = _conversation_id(response) or _conversation_id(call.body or {})
        items = objects_in(response, "output")
        item_types = [item.get("type") for item in items]
        _add_searches(call, response, _web_searches(response, items), item_types)
        if response.get("status") in ("queued", "in_progress") and not call.usage:
            call.reasons += (Unfinished("response that is not finished"),)
        charged = ["web_search_call"]
        image_usage = object_in(response, "tool_usage", "image_gen")
        if image_usage.get("total_tokens"):
            call.more_usage += ((_image_model(response), image_usage),)
            charged.append("image_generation_call")
        fees = [hidden_fee_of(item) for item in items if item.get("type") not in charged]
        call.reasons += tuple(dict.fromkeys(filter(None, fees)))

    def replies(self, response: Object) -> list[Object]:
        output = response.get("output")
        if not output:
            return []
        if isinstance(output, list):
            return read_request({"input": output}).messages
        return [read_reply({"content": output})]

    def first_reply(self, response: Object) -> Object | None:
        """Merge the items of the output, which are all one reply."""
        items = self.replies(response)
        if not items:
            return None
        parts: list[Object] = []
        for item in items:
            masks = {key: value for key, value in item.items() if may_be_mask(key)}
            parts += (masks | part for part in parts_of(item))
        calls = [call for item in items for call in item.get("tool_calls", ())]
        reply = {"role": "assistant", "content": parts}
        if calls:
            reply["tool_calls"] = calls
        if thoughts := list(filter(None, map(reasoning_of, items))):
            reply["reasoning_content"] = "\n".join(map(str, thoughts))
        return reply


def hidden_fee_of(item: Object) -> str | None:
    """Return the reason for an item of the output whose tool has a fee, or else None."""
    kind = str(item.get("type"))
    if kind == "web_search_call" and not _is_search(item):
        return None
    if kind == "shell_call" and "container" in str(value_in(item, "environment", "type")):
        return hidden_fee("hosted shell")
    return hidden_fee(_TOOLS_WITH_FEES[kind]) if kind in _TOOLS_WITH_FEES else None


def _is_search(item: Object) -> bool:
    """Opening a page, or finding words in it, is free."""
    return value_in(item, "action", "type") in (None, "search")


def _of_type(objects: list[Object], kind: str) -> list[Object]:
    return [fields for fields in objects if fields.get("type") == kind]


def _conversation_id(body: Object) -> str | None:
    """A request names its conversation by an id or by an object, and a response by an object."""
    conversation = body.get("conversation")
    if isinstance(conversation, dict):
        return identifier(conversation.get("id"))
    return identifier(conversation)


def _web_searches(response: Object, items: list[Object]) -> Any:
    if logged := value_in(response, "tool_usage", "web_search", "num_requests"):
        return logged
    return sum(map(_is_search, _of_type(items, "web_search_call")))


def _add_searches(call: Call, response: Object, web_searches: Any, item_types: list[Any]) -> None:
    file_searches = item_types.count("file_search_call")
    if web_searches or file_searches:
        usage = {"web_search_requests": web_searches, "file_search_requests": file_searches}
        call.more_usage += ((None, usage),)
    if web_searches and _has_dearer_searches(call.answered_by, response):
        call.reasons += ("web_search_preview, whose fee is above the table's",)


def _has_dearer_searches(model: Any, response: Object) -> bool:
    """The older search tool has a higher fee, and free tokens, on models that do not reason."""
    if not str(model).startswith("gpt-4"):
        return False
    tools = objects_in(response, "tools")
    return any(str(tool.get("type")).startswith("web_search_preview") for tool in tools)


def _image_model(response: Object) -> Any:
    tools = _of_type(objects_in(response, "tools"), "image_generation")
    model = tools[0].get("model") if tools else None
    return model or _DEFAULT_IMAGE_MODEL
