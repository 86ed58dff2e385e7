"""This module reads OpenAI's embeddings API, which other providers speak too."""

from tokmill.calls.call import Call
from tokmill.calls.content.requests import Request, bare_request
from tokmill.calls.json_values import Object, object_in, objects_in
from tokmill.calls.shape import Api


class OpenAiEmbeddings(Api):
    name = "openai-embeddings"
    endpoints = ("/embeddings",)

    def recognises_response(self, response: Object) -> bool:
        items = objects_in(response, "data")
        return bool(items) and "embedding" in items[0]

    def recognises_request(self, body: Object) -> bool:
        return "input" in body and "embed" in str(body.get("model"))

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        usage = object_in(call.usage)
        if usage.keys() == {"total_tokens"}:  # as Voyage has it
            call.usage = {"prompt_tokens": usage["total_tokens"]}

    def request(self, body: Object) -> Request | None:
        return bare_request(body["input"]) if "input" in body else None
