"""Google's `generateContent`, at the Gemini API and at Vertex. Its SDKs use snake case."""

import itertools
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.json_values import Object, first_of, object_in, objects_in
from tokmill.calls.shape import Api
from tokmill.calls.streams import by_index, items_of_pieces, latest, text_of_pieces

_USAGE = ("usageMetadata", "usage_metadata")
_ENUMS = {
    "modality": {1: "TEXT", 2: "IMAGE", 3: "VIDEO", 4: "AUDIO", 5: "DOCUMENT"},
    "trafficType": {1: "ON_DEMAND", 2: "PROVISIONED_THROUGHPUT"},
}


class Gemini(Api):
    name = "gemini"
    endpoints = (":generateContent", ":streamGenerateContent")

    def sent(self, response: Object) -> bool:
        if "usage_metadata" in response and ("content" in response or "choices" in response):
            return False  # LangChain and LangSmith have that name too
        return "candidates" in response or not response.keys().isdisjoint(_USAGE)

    def takes(self, body: Object) -> bool:
        return "contents" in body

    def folded(self, events: list[Object]) -> Object | None:
        if not any(map(self.sent, events)):
            return None
        pieces = [one for event in events for one in objects_in(event, "candidates")]
        usage = latest([object_in(first_of(event, *_USAGE)) for event in events])
        candidates = [_candidate(some) for some in by_index(pieces)]
        return latest(events) | {"candidates": candidates, "usageMetadata": usage or None}

    def describe(self, call: Call, response: Object) -> None:
        call.answered_by = first_of(response, "modelVersion", "model_version", "model")
        call.usage = _with_enums_named(first_of(response, *_USAGE))
        call.time = first_of(response, "createTime", "create_time")
        for candidate in objects_in(response, "candidates"):
            grounding = object_in(first_of(candidate, "groundingMetadata", "grounding_metadata"))
            queries = first_of(grounding, "webSearchQueries", "web_search_queries")
            if isinstance(queries, list) and any(queries):
                # Up to Gemini 2.5 a grounded prompt is billed, and since then each query.
                is_by_prompt = any(f"gemini-{n}" in f"{call.answered_by}" for n in (1, 2))
                searches = 1 if is_by_prompt else sum(map(bool, queries))
                call.more_usage += ((None, {"web_search_requests": searches}),)
                call.reasons += ("search grounding, which has a free allowance",)

    def replies(self, response: Object) -> list[Object]:
        parts = (objects_in(one, "content", "parts") for one in objects_in(response, "candidates"))
        return [read_reply({"parts": some}) for some in parts if some]


def _with_enums_named(value: Any, name: str = "") -> Any:
    """Google's older clients ask for enums as numbers."""
    if isinstance(value, dict):
        return {key: _with_enums_named(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_enums_named(item) for item in value]
    return _ENUMS[name].get(value, str(value)) if name in _ENUMS and type(value) is int else value


def _candidate(pieces: list[Object]) -> Object:
    """Text that came in pieces is one part, as it is where it is not streamed."""
    streamed = (part for piece in pieces for part in objects_in(piece, "content", "parts"))
    parts: list[Object] = []
    for (is_text, _), run in itertools.groupby(streamed, lambda p: ("text" in p, p.get("thought"))):
        some = list(run)
        parts += [latest(some) | {"text": text_of_pieces(some, "text")}] if is_text else some
    candidate = latest(pieces) | {"content": {"role": "model", "parts": parts}}
    for name in candidate.keys() & {"logprobsResult", "logprobs_result"}:
        results = [object_in(piece, name) for piece in pieces]
        candidate[name] = {field: items_of_pieces(results, field) for field in latest(results)}
    return candidate
