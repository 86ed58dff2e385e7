"""This module reads OpenAI's speech and transcription, billed by tokens, seconds or characters."""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object
from tokmill.calls.shape import Api

_TRANSCRIPT_FIELDS = {"text", "usage", "duration", "language", "segments", "words", "task", "type"}


class OpenAiAudio(Api):
    name = "openai-audio"
    endpoints = ("/audio/speech", "/audio/transcriptions", "/audio/translations")

    def recognises_response(self, response: Object) -> bool:
        return "text" in response and response.keys() <= _TRANSCRIPT_FIELDS

    def recognises_request(self, body: Object) -> bool:
        return "voice" in body and "input" in body

    def describe(self, call: Call, response: Object) -> None:
        super().describe(call, response)
        if call.usage:
            return
        spoken = call.body.get("input") if call.body else None
        if response.get("duration"):
            call.usage = {"seconds": response["duration"]}
        elif isinstance(spoken, str):
            call.usage = {"characters": len(spoken)}

    def request(self, body: Object) -> None:
        return None
