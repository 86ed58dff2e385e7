"""This module reads OpenAI's images API."""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, object_in, objects_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import latest


class OpenAiImages(Api):
    name = "openai-images"
    endpoints = ("/images/generations", "/images/edits", "/images/variations")

    def recognises_response(self, response: Object) -> bool:
        images = objects_in(response, "data")
        return bool(images) and ("b64_json" in images[0] or "url" in images[0])

    def recognises_request(self, body: Object) -> bool:
        return "prompt" in body and str(body.get("model")).startswith(("gpt-image", "dall-e"))

    def response_of_stream(self, events: list[Object]) -> Object | None:
        image_events = [event for event in events if str(event.get("type")).startswith("image_")]
        if not image_events:
            return None
        # The empty image is there so that the response is recognised.
        return latest(image_events) | {"data": [{"b64_json": ""}]}

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        usage = object_in(call.usage)
        if usage and not usage.get("output_tokens_details"):  # then all of the output is image
            call.usage = usage | {"output_image_tokens": usage.get("output_tokens")}

    def request(self, body: Object) -> None:
        return None
