"""OpenAI's Responses API."""

from tokmill.calls.conversations import read_reply
from tokmill.calls.json_values import Object
from tokmill.calls.requests import parts_of, read_request
from tokmill.calls.shape import Api


class OpenAiResponses(Api):
    name = "openai-responses"

    def sent(self, response: Object) -> bool:
        return isinstance(response.get("output"), list | str)

    def takes(self, body: Object) -> bool:
        return "input" in body or "instructions" in body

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
