"""This module reads OpenAI's Realtime API.

Each `response.done` event is billed. Only the session names the model.
"""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.fees import hidden_fee
from tokmill.calls.json_values import Object, identifier_in, object_in, objects_in, value_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import latest, objects_of_pieces

_DONE = "response.done"
TRANSCRIBED = "conversation.item.input_audio_transcription.completed"  # by a model of its own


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
            "transcriber": transcriber_of(session),
            "transcriptions": [event for event in events if event.get("type") == TRANSCRIBED],
        }

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, object_in(response, "response") or response)
        call.answered_by = call.answered_by or response.get("model")
        call.session = identifier_in(response, "session_id")
        later = response.get("later_responses")
        if isinstance(later, list):
            usages = objects_of_pieces(later, "response", "usage")
            call.more_usage += tuple((None, usage) for usage in usages)
        for transcription in objects_in(response, "transcriptions"):
            usage = usage_of_transcription(transcription)
            if usage and response.get("transcriber"):
                call.more_usage += ((response["transcriber"], usage),)
            else:
                call.reasons += (hidden_fee("transcription"),)

    def request(self, body: Object) -> None:
        return None


def transcriber_of(session: Object) -> Any:
    """Return the model that transcribes a session's input, which the beta has in another place."""
    model = value_in(session, "audio", "input", "transcription", "model")
    return model or value_in(session, "input_audio_transcription", "model")


def usage_of_transcription(event: Object) -> Object:
    """Its `type` only says whether it has tokens or seconds."""
    return {name: value for name, value in object_in(event, "usage").items() if name != "type"}
