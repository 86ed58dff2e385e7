"""This module reads OpenAI's Chat Completions, which many other providers and servers speak too."""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.fees import hidden_fee
from tokmill.calls.json_values import (
    Object,
    expect,
    number_in,
    object_in,
    objects_in,
    present_fields,
    value_in,
)
from tokmill.calls.shape import Api
from tokmill.calls.steps import ALL_CHOICES, EventSign, Stage, Step
from tokmill.calls.streams import (
    by_index,
    items_of_pieces,
    latest,
    objects_of_pieces,
    text_of_pieces,
)

_CHUNK = "chat.completion.chunk"
_STREAMED_TEXT = ("content", "refusal", "reasoning", "reasoning_content")
_SEARCH_MODELS = ("gpt-4o-search", "gpt-4o-mini-search", "gpt-5-search")  # They always search.


class OpenAiChat(Api):
    name = "openai-chat"
    endpoints = ("/completions",)
    event_signs = (
        EventSign(("choices.0.delta",), lacks=("choices.0.message",)),
        # Perplexity has both a delta and a message, in its chunks and in its whole responses.
        EventSign(("choices.0.delta",), lacks=("choices.0.finish_reason",)),
        EventSign(("choices.0.delta",), is_doubtful=True),
        EventSign(("usage", "choices"), lacks=("choices.0",), is_doubtful=True),
        EventSign(("object", "usage"), starts_of_type=(_CHUNK,), is_doubtful=True),
    )
    event_fields = ("id", "object", "created", "choices", "usage", "x_groq", "prompt_token_ids")

    def recognises_response(self, response: Object) -> bool:
        return "choices" in response

    def recognises_request(self, body: Object) -> bool:
        return "messages" in body

    def response_of_stream(self, events: list[Object]) -> Object | None:
        if not any("choices" in event for event in events):
            return None
        pieces = [piece for event in events for piece in objects_in(event, "choices")]
        body = latest(events) | {"choices": [_joined_choice(choice) for choice in by_index(pieces)]}
        return body | {"usage": _usage_of_chunk(body, pieces)}

    def step_of(self, event: Object) -> Step | None:
        choices = objects_in(event, "choices")
        usage = _usage_of_chunk(event, choices)
        if not choices:
            is_chunk = "choices" in event or event.get("object") == _CHUNK
            if not (usage and is_chunk):
                return None
            return Step(Stage.FINISHES, event.get("id"), ALL_CHOICES, usage=usage, is_response=True)
        choice = choices[0]
        has_output = _has_output(choice)
        # Some servers give no reason, and only the usage in an empty chunk shows the end.
        has_only_usage = usage and not has_output and _output_tokens(event)
        is_finished = bool(choice.get("finish_reason") or has_only_usage)
        return Step(
            Stage.FINISHES if is_finished else Stage.GOES_ON,
            event.get("id"),
            int(number_in(choice.get("index"))),
            has_output=has_output or not (is_finished or usage),
            usage=usage,
            is_response=bool("message" in choice or (is_finished and usage)),
        )

    def starts_anew(self, event: Object, previous: Object) -> bool:
        """Running usage cannot fall, and a bare role does not follow output that has none."""
        choices = objects_in(event, "choices")
        earlier = objects_in(previous, "choices")
        if choices and earlier and choices[0].get("index") != earlier[0].get("index"):
            return False
        if event.get("usage") and _output_tokens(event) < _output_tokens(previous):
            return bool(value_in(event, "usage", "prompt_tokens"))
        if not (choices and earlier) or value_in(earlier[0], "delta", "role"):
            return False
        is_bare = not (_has_output(choices[0]) or choices[0].get("finish_reason"))
        return bool(is_bare and value_in(choices[0], "delta", "role") and not event.get("usage"))

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        if "provider" in response and not call.host and str(response.get("id")).startswith("gen-"):
            call.host = "openrouter"
        is_search_model = str(call.answered_by or call.model).startswith(_SEARCH_MODELS)
        if is_search_model or "web_search_options" in (call.body or {}):
            call.reasons += (hidden_fee("web search"),)
        for choice in objects_in(response, "choices"):
            if value_in(choice, "message", "executed_tools"):  # Groq has run them.
                call.reasons += (hidden_fee("built-in tools"),)

    def replies(self, response: Object) -> list[Object]:
        choices = expect(response.get("choices") or [], list, "the response's choices")
        return [_reply_of(choice) for choice in choices]


def _usage_of_chunk(chunk: Object, choices: list[Object]) -> Any:
    """Groq has the usage under a key of its own, and Moonshot in a choice."""
    usage = chunk.get("usage") or value_in(chunk, "x_groq", "usage")
    return usage or latest(choices).get("usage")


def _output_tokens(chunk: Object) -> float:
    return number_in(value_in(chunk, "usage", "completion_tokens"))


def _has_output(choice: Object) -> bool:
    delta = object_in(choice, "delta")
    return bool(choice.get("text") or any(map(delta.get, (*_STREAMED_TEXT, "tool_calls"))))


def _reply_of(choice: Any) -> Object:
    choice = present_fields(choice, "a choice")
    message = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
    return read_reply(present_fields(message, "the message of a choice"))


def _joined_choice(pieces: list[Object]) -> Object:
    choice = latest(pieces) | {"message": _joined_message(pieces)}
    choice.pop("delta", None)
    choice.pop("text", None)
    if ids := items_of_pieces(pieces, "token_ids"):
        choice["token_ids"] = ids
    logprobs = objects_of_pieces(pieces, "logprobs")
    if any(logprobs):
        choice["logprobs"] = {name: items_of_pieces(logprobs, name) for name in latest(logprobs)}
    return choice


def _joined_message(pieces: list[Object]) -> Object:
    # A piece of the older Completions API has `text` in place of a delta.
    deltas = [object_in(piece, "delta") or {"content": piece.get("text")} for piece in pieces]
    message: Object = {"role": "assistant", "content": ""}
    for name in _STREAMED_TEXT:
        if text := text_of_pieces(deltas, name):
            message[name] = text
    call_pieces = [piece for delta in deltas for piece in objects_in(delta, "tool_calls")]
    if call_pieces:
        message["tool_calls"] = joined_tool_calls(call_pieces)
    if executed := items_of_pieces(deltas, "executed_tools"):
        message["executed_tools"] = executed
    return message


def joined_tool_calls(pieces: list[Object]) -> list[Object]:
    """Join the streamed pieces of tool calls, each of which has the index of its call."""
    calls = []
    for call_pieces in by_index(pieces):
        functions = objects_of_pieces(call_pieces, "function")
        function = {
            "name": latest(functions).get("name", ""),
            "arguments": text_of_pieces(functions, "arguments"),
        }
        calls.append(
            {"id": latest(call_pieces).get("id"), "type": "function", "function": function}
        )
    return calls
