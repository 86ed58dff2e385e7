"""This module reads Google's Interactions API."""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, first_of, objects_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import latest, objects_of_pieces


class GeminiInteractions(Api):
    name = "gemini-interactions"
    endpoints = ("/interactions",)

    def recognises_response(self, response: Object) -> bool:
        return response.get("object") == "interaction"

    def response_of_stream(self, events: list[Object]) -> Object | None:
        interaction = latest(objects_of_pieces(events, "interaction"))
        return interaction | {"object": "interaction"} if interaction else None

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        call.answered_by = call.answered_by or response.get("agent")
        steps = objects_in(first_of(response, "steps", "outputs"))
        if any(step.get("type") == "google_search_call" for step in steps):
            call.reasons += ("fee that the usage does not show: web search",)

    def request(self, body: Object) -> None:
        return None
