"""The logprobs in a logged response, whichever API gave it. A fault is a ValueError."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from tokmill.calls.exchanges import response_body
from tokmill.calls.json_values import (
    Object,
    first_of,
    held_by,
    number_in,
    object_in,
    objects_in,
    shown,
    value_in,
)
from tokmill.calls.streams import events_of, items_of_pieces

OF_LLAMA_CPP = "completion_probabilities"
# A row with one of these is itself a response.
FIELDS = ("choices", "logprobs", OF_LLAMA_CPP, "candidates", "output")
OTHER_FIELDS = ("timings",)
TOO_UNLIKELY = -9999.0  # what OpenAI and vLLM write for a logprob that they do not give

_Logprob = Annotated[float, msgspec.Meta(le=1e-3)]  # float32 can round it to just above 0
_SAME_LOGPROB = 0.1
_ROUNDING = 0.02  # of the sum of probabilities whose logs were bfloat16


class Token(msgspec.Struct, gc=False):
    """Ollama leaves out what is empty. JSON writers spell -inf as null."""

    logprob: _Logprob | None
    token: str = ""
    bytes: Any = None
    id: Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None = None

    def key_for(self, other: "Token") -> object:
        """What it is known by, beside a token that may be another server's."""
        if self.id is not None and other.id is not None:
            return self.id
        return str(self.bytes) if self._is_partial else self.token

    def is_told_apart_from(self, other: "Token") -> bool:
        """Some servers give the bytes of U+FFFD for every part of a character."""
        has_ids = self.id is not None and other.id is not None
        return has_ids or not self._is_partial

    def is_same(self, other: "Token") -> bool:
        if self.id is not None and other.id is not None:
            return self.id == other.id
        return self.token == other.token and (self.bytes == other.bytes or not self._is_partial)

    @property
    def _is_partial(self) -> bool:
        return "\ufffd" in self.token or not self.token


class _Entry(Token, gc=False):
    top_logprobs: list[Token] | None = None


class Position(msgspec.Struct, gc=False):
    number: int
    token: Token
    logprob: float  # NaN where the log does not give it
    top: list[Token]  # the most probable tokens, best first
    top_logprobs: list[float]
    rank: int  # 0 if it is not among them


Reply = list[Position]


class Logged(msgspec.Struct):
    replies: list[Reply]  # one for each choice
    unlogged_tokens: int = 0  # that were generated, and have no entry


def logged_in(value: Any, request: Any = None) -> Logged:
    """`value` is a response, a stream, or the logprobs alone."""
    held = held_by(value)
    if isinstance(held, list) and (not held or _is_entry(held[0])):
        return Logged([_of_entries(held)])
    if (events := events_of(held)) and (entries := items_of_pieces(events, OF_LLAMA_CPP)):
        body = events[-1] | {OF_LLAMA_CPP: entries}
    else:
        body = response_body(held)
        body = response_body(body.get("body")) or body  # as in the output of a Batch
    asked = object_in(request).get("logprobs")
    replies = [_reply(found, asked) for found in _logprobs_of(body)]
    # llama.cpp logs no token that ends inside a character, and may leave out the last.
    unlogged = int(number_in(value_in(body, "timings", "predicted_n"))) - sum(map(len, replies))
    return Logged(replies, min(unlogged, 2**31) if unlogged > 1 else 0)


def _is_entry(value: Any) -> bool:
    return isinstance(value, dict) and ("logprob" in value or "token" in value)


def _logprobs_of(body: Object) -> Iterator[Any]:
    if choices := objects_in(body, "choices"):
        yield from (held_by(choice.get("logprobs")) for choice in choices)
    elif candidates := objects_in(body, "candidates"):
        yield from (first_of(one, "logprobsResult", "logprobs_result") for one in candidates)
    elif items := objects_in(body, "output"):
        parts = (part for item in items for part in objects_in(item, "content"))
        yield [entry for part in parts for entry in _listed(part.get("logprobs"))]
    elif found := held_by(first_of(body, "logprobs", OF_LLAMA_CPP)):
        # A table may have a column of that name with bare numbers, and a request has a switch.
        if isinstance(found, dict) or (isinstance(found, list) and isinstance(found[0], dict)):
            yield found
    elif "token_logprobs" in body or any(map(_is_entry, objects_in(body, "content")[:1])):
        yield body


def _listed(value: Any) -> list[Any]:
    if value is None or isinstance(value, list):
        return value or []
    raise ValueError(f"has logprobs that are not a list but {shown(value)}")


def _reply(found: Any, asked: Any) -> Reply:
    if not isinstance(found, dict):
        return _of_entries(_listed(found))
    if found.get("token_logprobs") is not None:
        return _of_completion(found, asked)
    if chosen := first_of(found, "chosenCandidates", "chosen_candidates"):
        tops = _listed(first_of(found, "topCandidates", "top_candidates"))
        return _of_gemini(_listed(chosen), tops)
    if any(found.values()) and not found.keys() & {"content", "refusal"}:
        raise ValueError(f"has logprobs in a layout that is not known: {shown(list(found))}")
    return _of_entries(_listed(found.get("content")) + _listed(found.get("refusal")))


def _converted(entries: list[Any]) -> list[_Entry]:
    try:
        return msgspec.convert(entries, list[_Entry], strict=False)  # a table may have 7.0 or "7"
    except msgspec.ValidationError as error:
        if isinstance(entries[0], dict) and "prob" in entries[0]:
            raise ValueError(
                "has the probabilities that were left after sampling, which are not the model's. "
                "Request them without post_sampling_probs"
            ) from None
        raise ValueError(f"has logprobs that cannot be read ({error})") from None


def _of_entries(entries: list[Any]) -> Reply:
    return [_position(number, entry) for number, entry in enumerate(_converted(entries))]


def _position(number: int, entry: _Entry) -> Position:
    top, rank = entry.top_logprobs or [], 0
    logprobs = [TOO_UNLIKELY if one.logprob is None else one.logprob for one in top]
    # vLLM lists the sampled token first, whatever its rank, and has that much less room for others.
    if len(top) > 1 and logprobs[0] < min(logprobs[1:]) and entry.is_same(top[0]):
        top, logprobs = top[1:], logprobs[1:]
    if logprobs != sorted(logprobs, reverse=True):
        order = sorted(range(len(top)), key=logprobs.__getitem__, reverse=True)
        top, logprobs = [top[place] for place in order], [logprobs[place] for place in order]
    if (mass := sum(map(math.exp, logprobs))) > 1 + _ROUNDING:
        raise ValueError(
            f"has top logprobs whose probabilities add up to {mass:.3g}, at token {number}"
        )
    logprob = TOO_UNLIKELY if entry.logprob is None else entry.logprob
    is_given = logprob > TOO_UNLIKELY
    for place, listed in enumerate(logprobs):
        # Without ids two tokens can be spelt alike, and then their logprobs tell them apart.
        if (not is_given or abs(listed - logprob) < _SAME_LOGPROB) and entry.is_same(top[place]):
            rank, logprob = place + 1, logprob if is_given else listed
            break
    known = min(logprob, 0.0) if logprob > TOO_UNLIKELY else math.nan
    return Position(number, entry, known, top, logprobs, rank)


def _of_completion(found: Object, asked: Any) -> Reply:
    """The lists of the older Completions API. Each top has the sampled token too, as one more."""
    logprobs = _listed(found["token_logprobs"])
    tokens = _listed(found.get("tokens")) or [""] * len(logprobs)
    tops = _listed(found.get("top_logprobs")) or [None] * len(logprobs)
    if not len(tokens) == len(logprobs) == len(tops):
        raise ValueError("has tokens, token_logprobs and top_logprobs of different lengths")
    if odd := [top for top in tops if top and not isinstance(top, dict)]:
        raise ValueError(f"has top_logprobs that are not an object but {shown(odd[0])}")
    entries = _converted(
        [
            {
                "token": token,
                "logprob": logprob,
                "top_logprobs": [{"token": t, "logprob": p} for t, p in (top or {}).items()],
            }
            for token, logprob, top in zip(tokens, logprobs, tops, strict=True)
        ]
    )
    for entry in entries:  # sorted here, so that the sampled token is not taken for vLLM's first
        (entry.top_logprobs or []).sort(key=lambda one: -(one.logprob or 0))
    reply = [_position(number, entry) for number, entry in enumerate(entries)]
    if type(asked) is not int:
        asked = max((len(one.top) - (0 < one.rank == len(one.top)) for one in reply), default=0)
    for one in reply:
        if asked < one.rank == len(one.top):
            one.top, one.top_logprobs, one.rank = one.top[:-1], one.top_logprobs[:-1], 0
    return reply[logprobs[:1] == [None] :]  # nothing predicts the first token of an echoed prompt


def _of_gemini(chosen: list[Any], tops: list[Any]) -> Reply:
    def token(candidate: Any) -> Object:
        if not isinstance(candidate, dict):
            raise ValueError(f"has a candidate token that is not an object but {shown(candidate)}")
        return {  # protobuf's JSON leaves out a 0
            "token": candidate.get("token") or "",
            "logprob": first_of(candidate, "logProbability", "log_probability") or 0.0,
            "id": first_of(candidate, "tokenId", "token_id"),
        }

    if tops and len(tops) != len(chosen):
        raise ValueError("has chosen and top candidates of different lengths")
    return _of_entries(
        [
            token(one) | {"top_logprobs": list(map(token, objects_in(top, "candidates")))}
            for one, top in zip(chosen, tops or [None] * len(chosen), strict=True)
        ]
    )
