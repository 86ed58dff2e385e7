"""This module reads Bedrock's InvokeModel, for the vendors that have no file of their own.

Those are Titan, Llama, and any whose stream ends in Bedrock's own counts.
"""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, number_in, objects_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import BEDROCK_METRICS, latest

_COUNTS = ("inputTextTokenCount", "prompt_token_count", "generation_token_count")


class BedrockInvoke(Api):
    name = "bedrock-invoke"

    def recognises_response(self, response: Object) -> bool:
        return not response.keys().isdisjoint(_COUNTS)

    def response_of_stream(self, events: list[Object]) -> Object | None:
        if not any(map(self.recognises_response, events)):
            return None
        merged = latest(events)
        return merged | {"results": [{"tokenCount": merged.get("totalOutputTextTokenCount")}]}

    def describe(self, call: Call, response: Object) -> None:
        results = objects_in(response, "results")
        output_tokens = sum(number_in(result.get("tokenCount")) for result in results)
        counts = {name: response[name] for name in _COUNTS if name in response}
        call.usage = response.get(BEDROCK_METRICS) or {"output_tokens": output_tokens, **counts}

    def request(self, body: Object) -> None:
        return None
