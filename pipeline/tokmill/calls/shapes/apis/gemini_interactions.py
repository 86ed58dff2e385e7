"""Google's Interactions API."""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, first_of, object_in, objects_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import latest


class GeminiInteractions(Api):
    name = "gemini-interactions"
    endpoints = ("/interactions",)

    def sent(self, response: Object) -> bool:
        return response.get("object") == "interaction"

    def folded(self, events: list[Object]) -> Object | None:
        whole = latest([object_in(event, "interaction") for event in events])
        return whole | {"object": "interaction"} if whole else None

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        call.answered_by = call.answered_by or response.get("agent")
        steps = objects_in(first_of(response, "steps", "outputs"))
        if any(step.get("type") == "google_search_call" for step in steps):
            call.reasons += ("fee that the usage does not show: web search",)

    def request(self, body: Object) -> None:
        return None
