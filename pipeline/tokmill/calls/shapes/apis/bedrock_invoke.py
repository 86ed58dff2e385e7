"""Bedrock's InvokeModel, for the vendors whose bodies have no file of their own: Titan, Llama and
any whose stream ends in Bedrock's own counts.
"""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, number_in, objects_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import BEDROCK_METRICS, latest

_COUNTS = ("inputTextTokenCount", "prompt_token_count", "generation_token_count")


class BedrockInvoke(Api):
    name = "bedrock-invoke"

    def sent(self, response: Object) -> bool:
        return not response.keys().isdisjoint(_COUNTS)

    def folded(self, events: list[Object]) -> Object | None:
        if not any(map(self.sent, events)):
            return None
        whole = latest(events)
        return whole | {"results": [{"tokenCount": whole.get("totalOutputTextTokenCount")}]}

    def describe(self, call: Call, response: Object) -> None:
        results = objects_in(response, "results")
        written = sum(number_in(result.get("tokenCount")) for result in results)
        call.usage = response.get(BEDROCK_METRICS) or {
            "output_tokens": written,
            **{name: response[name] for name in _COUNTS if name in response},
        }

    def request(self, body: Object) -> None:
        return None
