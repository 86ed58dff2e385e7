"""This module reads Google's `generateContent`, at the Gemini API and at Vertex.

The API writes its keys in camel case, and its SDKs in snake case.
"""

import itertools
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.content.conversations import read_reply
from tokmill.calls.fees import hidden_fee
from tokmill.calls.json_values import Object, first_of, number_in, object_in, objects_in
from tokmill.calls.reasons import AtMost
from tokmill.calls.shape import Api
from tokmill.calls.steps import ALL_CHOICES, EventSign, Stage, Step
from tokmill.calls.streams import (
    by_index,
    items_of_pieces,
    latest,
    objects_of_pieces,
    text_of_pieces,
)

_USAGE = ("usageMetadata", "usage_metadata")
_IDS = ("responseId", "response_id")
_FINISH_REASONS = ("finishReason", "finish_reason")
_PROMPT_COUNTS = ("promptTokenCount", "prompt_token_count")
_OUTPUT_COUNTS = ("candidatesTokenCount", "candidates_token_count")
_FIRST_GUESS = "_first_guess"  # the response of a stream has this key, for `describe`
_ENUMS = {
    "modality": {1: "TEXT", 2: "IMAGE", 3: "VIDEO", 4: "AUDIO", 5: "DOCUMENT"},
    "trafficType": {1: "ON_DEMAND", 2: "PROVISIONED_THROUGHPUT"},
}


class Gemini(Api):
    name = "gemini"
    endpoints = (":generateContent", ":streamGenerateContent")
    event_signs = (  # The last chunk looks just like a whole response.
        EventSign(
            ("candidates.0.content.parts",),
            lacks=("candidates.0.finishReason", "candidates.0.finish_reason"),
        ),
        EventSign(("usageMetadata",), is_doubtful=True),
        EventSign(("candidates.0.finishReason",), is_doubtful=True),
        EventSign(("candidates.0.finish_reason",), is_doubtful=True),
    )
    event_fields = (
        *("candidates", *_USAGE, *_IDS),
        *("modelVersion", "model_version", "createTime", "create_time"),
    )

    def recognises_response(self, response: Object) -> bool:
        if "usage_metadata" in response and ("content" in response or "choices" in response):
            return False  # LangChain and LangSmith have that name too
        return "candidates" in response or not response.keys().isdisjoint(_USAGE)

    def recognises_request(self, body: Object) -> bool:
        return "contents" in body

    def response_of_stream(self, events: list[Object]) -> Object | None:
        if not any(map(self.recognises_response, events)):
            return None
        pieces = [piece for event in events for piece in objects_in(event, "candidates")]
        candidates = [_joined_candidate(candidate) for candidate in by_index(pieces)]
        usage = latest([object_in(first_of(event, *_USAGE)) for event in events])
        return latest(events) | {
            "candidates": candidates,
            "usageMetadata": usage or None,
            _FIRST_GUESS: _count(events[0], _PROMPT_COUNTS),
        }

    def step_of(self, event: Object) -> Step | None:
        if not self.recognises_response(event):
            return None
        stream_id = first_of(event, *_IDS)
        usage = first_of(event, *_USAGE)
        candidates = objects_in(event, "candidates")
        if not candidates:  # It has only usage, or says that the prompt was blocked.
            return Step(Stage.FINISHES, stream_id, ALL_CHOICES, usage=usage, is_response=True)
        is_finished = bool(first_of(candidates[0], *_FINISH_REASONS))
        return Step(
            Stage.FINISHES if is_finished else Stage.GOES_ON,
            stream_id,
            int(number_in(candidates[0].get("index"))),
            has_output=True,
            usage=usage,
            is_response=is_finished or bool(_count(event, _OUTPUT_COUNTS) and not stream_id),
        )

    def starts_anew(self, event: Object, previous: Object) -> bool:
        """The output's count cannot fall. With no id to go by, only the last chunk is excused more.

        That one may add no output, and may correct the prompt's count.
        """
        output = _count(event, _OUTPUT_COUNTS)
        earlier_output = _count(previous, _OUTPUT_COUNTS)
        if 0 < output < earlier_output:
            return True
        step = self.step_of(event)
        if not step or step.is_final():
            return False
        if step.stream_id:
            return output > 0 and event == previous
        prompt = _count(event, _PROMPT_COUNTS)
        earlier_prompt = _count(previous, _PROMPT_COUNTS)
        has_other_prompt = bool(prompt and earlier_prompt) and prompt != earlier_prompt
        return has_other_prompt or 0 < output == earlier_output

    def describe(self, call: Call, response: Object) -> None:
        call.answered_by = first_of(response, "modelVersion", "model_version", "model")
        call.usage = _with_enums_named(first_of(response, *_USAGE))
        call.time = first_of(response, "createTime", "create_time")
        if _FIRST_GUESS in response:  # The last chunk may lower the prompt's count.
            call.superseded_tokens = number_in(response[_FIRST_GUESS]) + _count(
                response, _OUTPUT_COUNTS
            )
        elif _is_unfinished_chunk(response):
            call.reasons += ("chunk of a stream, whose other chunks may repeat its usage",)
        for candidate in objects_in(response, "candidates"):
            grounding = object_in(first_of(candidate, "groundingMetadata", "grounding_metadata"))
            if not grounding:
                continue
            call.reasons += _other_fees(grounding)
            if searches := _billed_searches(grounding, str(call.answered_by)):
                call.more_usage += ((None, {"web_search_requests": searches}),)
                call.reasons += (AtMost("search grounding, which has a free allowance"),)

    def replies(self, response: Object) -> list[Object]:
        replies = []
        for candidate in objects_in(response, "candidates"):
            if parts := objects_in(candidate, "content", "parts"):
                replies.append(read_reply({"parts": parts}))
        return replies


def _is_unfinished_chunk(response: Object) -> bool:
    """A response that has been abridged may lack its reason too, but then it has no id."""
    candidates = objects_in(response, "candidates")
    if not candidates or first_of(candidates[0], *_FINISH_REASONS):
        return False
    return bool(first_of(response, *_IDS))


def _count(response: Object, names: tuple[str, ...]) -> float:
    return number_in(first_of(object_in(first_of(response, *_USAGE)), *names))


def _other_fees(grounding: Object) -> tuple[str, ...]:
    sources = objects_in(first_of(grounding, "groundingChunks", "grounding_chunks"))
    if any(source.get("maps") for source in sources):
        return (hidden_fee("grounding with Maps"),)
    if first_of(grounding, "retrievalQueries", "retrieval_queries"):
        return (hidden_fee("grounding with your data"),)
    if first_of(grounding, "imageSearchQueries", "image_search_queries"):
        return (hidden_fee("image search"),)
    return ()


def _billed_searches(grounding: Object, model: str) -> int:
    """Up to Gemini 2.5 a grounded prompt is billed once, and since then for each query."""
    queries = first_of(grounding, "webSearchQueries", "web_search_queries")
    if not isinstance(queries, list):
        return 0
    searches = len([query for query in queries if query])
    is_billed_once = "gemini-1" in model or "gemini-2" in model
    return min(searches, 1) if is_billed_once else searches


def _with_enums_named(value: Any, key: str = "") -> Any:
    """Google's older clients ask for enums as numbers."""
    if isinstance(value, dict):
        return {name: _with_enums_named(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_enums_named(item) for item in value]
    if key in _ENUMS and type(value) is int:
        return _ENUMS[key].get(value, str(value))
    return value


def _joined_candidate(pieces: list[Object]) -> Object:
    parts = [part for piece in pieces for part in objects_in(piece, "content", "parts")]
    candidate = latest(pieces) | {"content": {"role": "model", "parts": _with_text_joined(parts)}}
    for name in candidate.keys() & {"logprobsResult", "logprobs_result"}:
        results = objects_of_pieces(pieces, name)
        candidate[name] = {field: items_of_pieces(results, field) for field in latest(results)}
    return candidate


def _with_text_joined(parts: list[Object]) -> list[Object]:
    """Make each run of text, or of thought, one part, as it is where it is not streamed."""
    joined: list[Object] = []
    for _, group in itertools.groupby(parts, lambda part: ("text" in part, part.get("thought"))):
        run = list(group)
        if "text" in run[0]:
            joined.append(latest(run) | {"text": text_of_pieces(run, "text")})
        else:
            joined += run
    return joined
