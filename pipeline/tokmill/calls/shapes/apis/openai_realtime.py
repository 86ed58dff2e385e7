"""This module reads OpenAI's Realtime API.

Each `response.done` event is billed. Only the session names the model.
"""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, identifier_in, object_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import latest, objects_of_pieces

_DONE = "response.done"


class OpenAiRealtime(Api):
    name = "openai-realtime"

    def recognises_response(self, response: Object) -> bool:
        return response.get("type") == _DONE or response.get("object") == "realtime.response"

    def response_of_stream(self, events: list[Object]) -> Object | None:
        responses = [event for event in events if event.get("type") == _DONE]
        if not responses:
            return None
        first, *later = responses
        session = latest(objects_of_pieces(events, "session"))
        return first | {
            "model": session.get("model"),
            "session_id": session.get("id"),
            "later_responses": later,
        }

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, object_in(response, "response") or response)
        call.answered_by = call.answered_by or response.get("model")
        call.session = identifier_in(response, "session_id")
        later = response.get("later_responses")
        if isinstance(later, list):
            usages = objects_of_pieces(later, "response", "usage")
            call.more_usage += tuple((None, usage) for usage in usages)

    def request(self, body: Object) -> None:
        return None
