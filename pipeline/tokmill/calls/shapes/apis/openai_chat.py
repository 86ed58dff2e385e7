"""OpenAI's Chat Completions, which many other providers and servers speak too."""

from typing import Any

from tokmill.calls.conversations import read_reply
from tokmill.calls.json_values import Object, expect, present_fields
from tokmill.calls.shape import Api


class OpenAiChat(Api):
    name = "openai-chat"

    def sent(self, response: Object) -> bool:
        return "choices" in response

    def takes(self, body: Object) -> bool:
        return "messages" in body

    def replies(self, response: Object) -> list[Object]:
        choices = expect(response.get("choices") or [], list, "the response's choices")
        return [_chosen(choice) for choice in choices]


def _chosen(choice: Any) -> Object:
    choice = present_fields(choice, "a choice")
    message = choice.get("message") or choice.get("delta") or {"content": choice.get("text")}
    return read_reply(present_fields(message, "the message of a choice"))
