"""This module reads Vertex's text embeddings, where each vector has its own count."""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, number_in, object_in, objects_in
from tokmill.calls.shape import Api


class VertexEmbeddings(Api):
    name = "vertex-embeddings"

    def recognises_response(self, response: Object) -> bool:
        return any(_statistics(response))

    def describe(self, call: Call, response: Object) -> None:
        counts = (number_in(vector.get("token_count")) for vector in _statistics(response))
        call.usage = {"prompt_tokens": sum(counts)}

    def request(self, body: Object) -> None:
        return None


def _statistics(response: Object) -> list[Object]:
    predictions = objects_in(response, "predictions")
    return [object_in(prediction, "embeddings", "statistics") for prediction in predictions]
