"""OpenAI's Realtime API. Each `response.done` event is billed. The session names the model."""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, identifier_in, object_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import latest

_DONE = "response.done"


class OpenAiRealtime(Api):
    name = "openai-realtime"

    def sent(self, response: Object) -> bool:
        return response.get("type") == _DONE or response.get("object") == "realtime.response"

    def folded(self, events: list[Object]) -> Object | None:
        if not (done := [event for event in events if event.get("type") == _DONE]):
            return None
        session = latest([object_in(event, "session") for event in events])
        return done[0] | {
            "model": session.get("model"),
            "session_id": session.get("id"),
            "later_responses": done[1:],
        }

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, object_in(response, "response") or response)
        call.answered_by = call.answered_by or response.get("model")
        call.session = identifier_in(response, "session_id")
        if isinstance(later := response.get("later_responses"), list):
            call.more_usage += tuple((None, object_in(one, "response", "usage")) for one in later)

    def request(self, body: Object) -> None:
        return None
