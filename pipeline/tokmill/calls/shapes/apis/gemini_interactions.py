"""This module reads Google's Interactions API."""

from tokmill.calls.call import Call
from tokmill.calls.fees import hidden_fee
from tokmill.calls.json_values import Object, first_of, objects_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import latest, objects_of_pieces

_TOOLS_WITH_FEES = {"google_search_call": "web search", "google_maps_call": "grounding with Maps"}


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
        for kind, tool in _TOOLS_WITH_FEES.items():
            if any(step.get("type") == kind for step in steps):
                call.reasons += (hidden_fee(tool),)

    def request(self, body: Object) -> None:
        return None
