"""What a model wrote, from the body of its response."""

from typing import Any

from tokmill.calls.conversations import read_message
from tokmill.calls.json_values import Object, expect, present_fields
from tokmill.calls.requests import read_request

REPLY_FIELDS = ("choices", "output", "content")


def read_replies(response: Object) -> list[Object]:
    """A message for each choice, or for each item of the output. ValueError names what is wrong."""
    if choices := response.get("choices"):
        return [_chosen(choice) for choice in expect(choices, list, "the response's choices")]
    if isinstance(output := response.get("output"), list) and output:
        return read_request({"input": output}).messages
    return [_reply({"content": output or response.get("content")})]


def _chosen(choice: Any) -> Object:
    choice = present_fields(choice, "a choice")
    message = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
    return _reply(present_fields(message, "the message of a choice"))


def _reply(message: Object) -> Object:
    return read_message(message | {"role": "assistant"}, "the reply")
