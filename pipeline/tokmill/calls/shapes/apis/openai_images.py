"""OpenAI's images API."""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, object_in, objects_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import latest


class OpenAiImages(Api):
    name = "openai-images"
    endpoints = ("/images/generations", "/images/edits", "/images/variations")

    def sent(self, response: Object) -> bool:
        pictures = objects_in(response, "data")[:1]
        return any("b64_json" in picture or "url" in picture for picture in pictures)

    def takes(self, body: Object) -> bool:
        return "prompt" in body and str(body.get("model")).startswith(("gpt-image", "dall-e"))

    def folded(self, events: list[Object]) -> Object | None:
        own = [event for event in events if str(event.get("type")).startswith("image_")]
        return latest(own) | {"data": [{"b64_json": ""}]} if own else None

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        usage = object_in(call.usage)
        if usage and not usage.get("output_tokens_details"):  # then all of the output is image
            call.usage = usage | {"output_image_tokens": usage.get("output_tokens")}

    def request(self, body: Object) -> None:
        return None
