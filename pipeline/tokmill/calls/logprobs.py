"""This module reads the logprobs in a logged response, whichever API gave it.

A fault is a ValueError whose message can follow a subject, such as "the response".
"""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from tokmill.calls.exchanges import response_body
from tokmill.calls.json_values import (
    Object,
    first_of,
    number_in,
    object_in,
    objects_in,
    parsed_if_json,
    shown,
    value_in,
)
from tokmill.calls.streams import events_of, items_of_pieces

LLAMA_CPP_FIELD = "completion_probabilities"
# A response has its logprobs under one of these.
LOGPROB_FIELDS = ("choices", "logprobs", LLAMA_CPP_FIELD, "candidates", "output")
FIELDS_READ = (*LOGPROB_FIELDS, "timings")  # these are all that is read of a response
TOO_UNLIKELY = -9999.0  # what OpenAI and vLLM write for a logprob that they do not give
NOT_LISTED = 0  # the rank of a token that is not in its top list

_Logprob = Annotated[float, msgspec.Meta(le=1e-3)]  # float32 can round it to just above 0
_TokenId = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_LOGPROB_TOLERANCE = 0.1  # between a token's own logprob and that of its entry in the top list
_MASS_ROUNDING = 0.02  # of a sum of probabilities whose logs were bfloat16
_MOST_UNLOGGED_TOKENS = 2**31  # so that the sum of absurd counts still fits in 64 bits


class LoggedToken(msgspec.Struct, gc=False):
    """This is a token as OpenAI's API writes it. Ollama leaves out the fields that are empty."""

    logprob: _Logprob | None  # JSON writers spell -inf as null
    token: str = ""
    bytes: Any = None
    id: _TokenId | None = None

    def is_same(self, other: "LoggedToken") -> bool:
        """Compare by id if both have one, and otherwise by text, and by bytes where that fails."""
        if self.id is not None and other.id is not None:
            return self.id == other.id
        if self.token != other.token:
            return False
        return self.bytes == other.bytes or not self._is_part_of_a_character

    def key_beside(self, other: "LoggedToken") -> object:
        """Return what this token is known by, in a comparison with the server that gave `other`."""
        if self.id is not None and other.id is not None:
            return self.id
        return str(self.bytes) if self._is_part_of_a_character else self.token

    def has_sure_key_beside(self, other: "LoggedToken") -> bool:
        """Say whether no other token can have its key.

        Some servers give the bytes of U+FFFD for every part of a character.
        """
        have_ids = self.id is not None and other.id is not None
        return have_ids or not self._is_part_of_a_character

    @property
    def _is_part_of_a_character(self) -> bool:
        return "\ufffd" in self.token or not self.token


class _Entry(LoggedToken, gc=False):
    """An entry is a token of the reply, with the top list of its position."""

    top_logprobs: list[LoggedToken] | None = None


_Entries = list[_Entry]


class ReplyPosition(msgspec.Struct, gc=False):
    """This is what a log says of one position in a reply."""

    number: int  # from 0
    token: LoggedToken
    logprob: float  # of that token; NaN where the log does not give it
    top: list[LoggedToken]  # the most probable tokens, best first
    top_logprobs: list[float]  # theirs
    rank: int  # of the token among them, from 1, or NOT_LISTED


Reply = list[ReplyPosition]


class ResponseLogprobs(msgspec.Struct):
    replies: list[Reply]  # one for each choice; it is empty if the choice has no logprobs
    unlogged_tokens: int = 0  # that were generated, and have no entry

    @property
    def position_count(self) -> int:
        return sum(map(len, self.replies))


def logprobs_in(value: Any, request: Any = None) -> ResponseLogprobs:
    """Read the logprobs in anything that `as_response` takes."""
    body = as_response(value)
    if "body" in body:  # The output of a Batch has the response in an envelope.
        body = response_body(body["body"]) or body
    response = ResponseLogprobs([_reply(logprobs, request) for logprobs in _choices_logprobs(body)])

    if "timings" in body:
        # llama.cpp logs no token that ends inside a character. It may also leave out the last
        # token, so one alone is not worth a warning.
        generated = int(number_in(value_in(body, "timings", "predicted_n")))
        unlogged = generated - response.position_count
        if unlogged > 1:
            response.unlogged_tokens = min(unlogged, _MOST_UNLOGGED_TOKENS)
    return response


def as_response(value: Any) -> Object:
    """Return a response, a stream or a list of entries as one object, with all its logprobs.

    Any of them may be JSON text. This never raises.
    """
    if type(value) is dict:
        return value
    content = parsed_if_json(value)
    if isinstance(content, list) and content and _is_entry(content[0]):
        return {"logprobs": content}
    return _joined_llama_cpp_stream(content) or response_body(content)


def _is_entry(value: Any) -> bool:
    return isinstance(value, dict) and ("logprob" in value or "token" in value)


def _joined_llama_cpp_stream(content: Any) -> Object | None:
    """Join a stream from llama.cpp's own API, which `response_body` does not know."""
    if isinstance(content, str) and LLAMA_CPP_FIELD not in content:
        return None  # This spares parsing any other stream twice.
    events = events_of(content)
    if not events:
        return None
    entries = items_of_pieces(events, LLAMA_CPP_FIELD)
    return events[-1] | {LLAMA_CPP_FIELD: entries} if entries else None


def _choices_logprobs(body: Object) -> Iterator[Any]:
    """Yield the logprobs of each choice, in their API's layout."""
    if choices := objects_in(body, "choices"):  # Chat Completions, and the older Completions
        for choice in choices:
            yield parsed_if_json(choice.get("logprobs"))
    elif candidates := objects_in(body, "candidates"):  # Gemini
        for candidate in candidates:
            yield first_of(candidate, "logprobsResult", "logprobs_result")
    elif items := objects_in(body, "output"):  # OpenAI's Responses
        yield _entries_of_output(items)
    elif logprobs := parsed_if_json(
        first_of(body, "logprobs", LLAMA_CPP_FIELD)
    ):  # Ollama and llama.cpp
        # A table may have bare numbers in a column of that name, and a request has a switch.
        first = logprobs[0] if isinstance(logprobs, list) else logprobs
        if isinstance(first, dict):
            yield logprobs
    elif _is_logprobs_of_a_choice(body):
        yield body


def _entries_of_output(items: list[Object]) -> list[Any]:
    entries = []
    for item in items:
        for part in objects_in(item, "content"):
            entries += _as_list(part.get("logprobs"))
    return entries


def _is_logprobs_of_a_choice(body: Object) -> bool:
    if "token_logprobs" in body:
        return True
    content = objects_in(body, "content")
    return bool(content) and _is_entry(content[0])


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    if not isinstance(value, list):
        raise ValueError(f"has logprobs that are not a list but {shown(value)}")
    return value


def _reply(logprobs: Any, request: Any) -> Reply:
    """Read the logprobs of one choice, in any layout."""
    if not isinstance(logprobs, dict):
        return _reply_of_entries(_as_list(logprobs))
    if logprobs.get("token_logprobs") is not None:
        return _reply_of_completion(logprobs, request)
    if chosen := first_of(logprobs, "chosenCandidates", "chosen_candidates"):
        tops = _as_list(first_of(logprobs, "topCandidates", "top_candidates"))
        return _reply_of_gemini(_as_list(chosen), tops)
    if any(logprobs.values()) and logprobs.keys().isdisjoint(("content", "refusal")):
        raise ValueError(f"has logprobs in a layout that is not known: {shown(list(logprobs))}")
    entries = _as_list(logprobs.get("content")) + _as_list(logprobs.get("refusal"))
    return _reply_of_entries(entries)


# The entries of Chat Completions. The other layouts are first rewritten as these.


def _reply_of_entries(entries: list[Any]) -> Reply:
    return [_position(number, entry) for number, entry in enumerate(_checked(entries))]


def _checked(entries: list[Any]) -> list[_Entry]:
    try:
        return msgspec.convert(entries, _Entries, strict=False)  # a table may have 7.0 or "7"
    except msgspec.ValidationError as error:
        if isinstance(entries[0], dict) and "prob" in entries[0]:
            raise ValueError(
                "has the probabilities that were left after sampling, which are not the model's. "
                "Request them without post_sampling_probs"
            ) from None
        raise ValueError(f"has logprobs that cannot be read ({error})") from None


def _position(number: int, entry: _Entry) -> ReplyPosition:
    """Sort and check an entry's top list, and find the entry's own token in it."""
    top = entry.top_logprobs or []
    top_logprobs = [TOO_UNLIKELY if token.logprob is None else token.logprob for token in top]
    if top_logprobs != sorted(top_logprobs, reverse=True):
        top, top_logprobs = _best_first(entry, top, top_logprobs)
    mass = sum(map(math.exp, top_logprobs))
    if mass > 1 + _MASS_ROUNDING:
        raise ValueError(
            f"has top logprobs whose probabilities add up to {mass:.3g}, at token {number}"
        )

    logprob = TOO_UNLIKELY if entry.logprob is None else entry.logprob
    is_given = logprob > TOO_UNLIKELY
    rank = NOT_LISTED
    for index, listed_logprob in enumerate(top_logprobs):
        # Without ids two tokens can have the same text, and then their logprobs tell them apart.
        if is_given and abs(listed_logprob - logprob) >= _LOGPROB_TOLERANCE:
            continue
        if entry.is_same(top[index]):
            rank = index + 1
            if not is_given:
                logprob = listed_logprob
            break

    if logprob <= TOO_UNLIKELY:
        logprob = math.nan
    elif logprob > 0:
        logprob = 0.0
    return ReplyPosition(number, entry, logprob, top, top_logprobs, rank)


def _best_first(
    entry: _Entry, top: list[LoggedToken], logprobs: list[float]
) -> tuple[list[LoggedToken], list[float]]:
    """Sort a top list that is out of order.

    vLLM lists the sampled token first, whatever its rank. If it is less probable than all the
    others, its rank is not known, and so it is left out.
    """
    indices = range(len(top))
    if logprobs[0] < min(logprobs[1:]) and entry.is_same(top[0]):
        indices = indices[1:]
    order = sorted(indices, key=logprobs.__getitem__, reverse=True)
    return [top[index] for index in order], [logprobs[index] for index in order]


# The older Completions API has three parallel lists.


def _reply_of_completion(lists: Object, request: Any) -> Reply:
    entries = _checked(_entries_of_completion(lists))
    # These are sorted beforehand, so that `_best_first` does not take a list for vLLM's.
    for entry in entries:
        if entry.top_logprobs:
            entry.top_logprobs.sort(key=lambda token: token.logprob or 0, reverse=True)
    reply = [_position(number, entry) for number, entry in enumerate(entries)]
    _drop_appended_tokens(reply, _requested_top_size(reply, request))

    # Nothing predicts the first token of an echoed prompt, so its logprob is null.
    is_echoed = bool(entries) and entries[0].logprob is None
    return reply[1:] if is_echoed else reply


def _entries_of_completion(lists: Object) -> list[Object]:
    logprobs = _as_list(lists["token_logprobs"])
    tokens = _as_list(lists.get("tokens")) or [""] * len(logprobs)
    tops = _as_list(lists.get("top_logprobs")) or [None] * len(logprobs)
    if not len(tokens) == len(logprobs) == len(tops):
        raise ValueError("has tokens, token_logprobs and top_logprobs of different lengths")

    entries = []
    for token, logprob, top in zip(tokens, logprobs, tops, strict=True):
        if top and not isinstance(top, dict):
            raise ValueError(f"has top_logprobs that are not an object but {shown(top)}")
        listed = [{"token": text, "logprob": value} for text, value in (top or {}).items()]
        entries.append({"token": token, "logprob": logprob, "top_logprobs": listed})
    return entries


def _requested_top_size(reply: Reply, request: Any) -> int:
    """Return how many top tokens the request asked for, or else the most that surely were."""
    requested = object_in(request).get("logprobs")
    if type(requested) is int:
        return requested
    most = 0
    for position in reply:
        size = len(position.top)
        if _is_last_in_its_top(position):
            size -= 1
        most = max(most, size)
    return most


def _drop_appended_tokens(reply: Reply, top_size: int) -> None:
    """Undo the API's habit of adding the sampled token to a top list that lacks it."""
    for position in reply:
        if _is_last_in_its_top(position) and position.rank > top_size:
            position.top = position.top[:-1]
            position.top_logprobs = position.top_logprobs[:-1]
            position.rank = NOT_LISTED


def _is_last_in_its_top(position: ReplyPosition) -> bool:
    return position.rank != NOT_LISTED and position.rank == len(position.top)


# Gemini has two parallel lists, and calls a token a candidate.


def _reply_of_gemini(chosen: list[Any], tops: list[Any]) -> Reply:
    if tops and len(tops) != len(chosen):
        raise ValueError("has chosen and top candidates of different lengths")
    entries = []
    for candidate, top in zip(chosen, tops or [None] * len(chosen), strict=True):
        entry = _token_of_gemini(candidate)
        entry["top_logprobs"] = list(map(_token_of_gemini, objects_in(top, "candidates")))
        entries.append(entry)
    return _reply_of_entries(entries)


def _token_of_gemini(candidate: Any) -> Object:
    if not isinstance(candidate, dict):
        raise ValueError(f"has a candidate token that is not an object but {shown(candidate)}")
    return {
        "token": candidate.get("token") or "",
        # Protobuf's JSON leaves out a 0.
        "logprob": first_of(candidate, "logProbability", "log_probability") or 0.0,
        "id": first_of(candidate, "tokenId", "token_id"),
    }
