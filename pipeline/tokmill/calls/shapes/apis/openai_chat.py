"""OpenAI's Chat Completions, which many other providers and servers speak too."""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.json_values import Object, expect, object_in, objects_in, present_fields
from tokmill.calls.shape import Api
from tokmill.calls.streams import by_index, items_of_pieces, latest, text_of_pieces

_STREAMED_TEXT = ("content", "refusal", "reasoning", "reasoning_content")


class OpenAiChat(Api):
    name = "openai-chat"
    endpoints = ("/completions",)

    def sent(self, response: Object) -> bool:
        return "choices" in response

    def takes(self, body: Object) -> bool:
        return "messages" in body

    def folded(self, events: list[Object]) -> Object | None:
        if not any("choices" in event for event in events):
            return None
        choices = [choice for event in events for choice in objects_in(event, "choices")]
        body = latest(events) | {"choices": [_choice(pieces) for pieces in by_index(choices)]}
        # Groq and Moonshot have places of their own for it.
        usage = body.get("usage") or object_in(body, "x_groq", "usage")
        return body | {"usage": usage or latest(choices).get("usage")}

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        if "provider" in response and not call.host and str(response.get("id")).startswith("gen-"):
            call.host = "openrouter"
        if call.body and "web_search_options" in call.body:
            call.reasons += ("fee that the usage does not show: web search",)

    def replies(self, response: Object) -> list[Object]:
        choices = expect(response.get("choices") or [], list, "the response's choices")
        return [_chosen(choice) for choice in choices]


def _choice(pieces: list[Object]) -> Object:
    deltas = [object_in(piece, "delta") or {"content": piece.get("text")} for piece in pieces]
    message: Object = {
        name: text for name in _STREAMED_TEXT if (text := text_of_pieces(deltas, name))
    }
    if calls := [call for delta in deltas for call in objects_in(delta, "tool_calls")]:
        message["tool_calls"] = [streamed_tool_call(some) for some in by_index(calls)]
    choice = latest(pieces) | {"message": {"role": "assistant", "content": ""} | message}
    if ids := items_of_pieces(pieces, "token_ids"):
        choice["token_ids"] = ids
    if logprobs := [found for piece in pieces if (found := object_in(piece, "logprobs"))]:
        choice["logprobs"] = {name: items_of_pieces(logprobs, name) for name in latest(logprobs)}
    return {name: value for name, value in choice.items() if name not in ("delta", "text")}


def streamed_tool_call(pieces: list[Object]) -> Object:
    functions = [object_in(piece, "function") for piece in pieces]
    function = {
        "name": latest(functions).get("name", ""),
        "arguments": text_of_pieces(functions, "arguments"),
    }
    return {"id": latest(pieces).get("id"), "type": "function", "function": function}


def _chosen(choice: Any) -> Object:
    choice = present_fields(choice, "a choice")
    message = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
    return read_reply(present_fields(message, "the message of a choice"))
