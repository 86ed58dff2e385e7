"""Anthropic's Messages API."""

from tokmill.calls.conversations import read_reply
from tokmill.calls.json_values import Object
from tokmill.calls.shape import Api


class Anthropic(Api):
    name = "anthropic"

    def sent(self, response: Object) -> bool:
        return "content" in response

    def takes(self, body: Object) -> bool:
        return "anthropic_version" in body

    def replies(self, response: Object) -> list[Object]:
        return [read_reply({"content": content})] if (content := response.get("content")) else []
