"""The rows that no tool wrote: a conversation, or a request, a response and usage in columns."""

import contextlib
import re
from decimal import Decimal
from typing import Any

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.content.requests import SETTINGS
from tokmill.calls.exchanges import fail, only_messages, read_exchange, read_status, response_body
from tokmill.calls.json_values import (
    Object,
    first_of,
    is_given,
    is_true,
    number_in,
    object_in,
    parsed,
    parsed_or,
    shown,
)
from tokmill.calls.shape import SOURCES, Api
from tokmill.calls.usage.keys import key_of

PLAIN = "plain"  # what --shape calls all of these
CONVERSATION, USAGE_TABLE, OPENAI_BATCH = "conversation", "usage-table", "openai-batch"

INPUT = "input"  # the source of a Responses body whose fields are the columns of the row
PROMPT_COUNTS = ("prompt_tokens", "input_tokens", "promptTokens", "inputTokens")
COUNTS = (
    *PROMPT_COUNTS,
    *("completion_tokens", "output_tokens", "completionTokens", "outputTokens"),
    *("total_tokens", "totalTokens", "reasoning_tokens", "thinking_tokens", "thoughts_tokens"),
    *("cached", "cached_tokens", "cached_input_tokens", "input_cached_tokens"),
    *("cache_read_tokens", "cache_write_tokens", "cache_creation_tokens", "cache_write_1h_tokens"),
    *("cache_read_input_tokens", "cache_creation_input_tokens"),
    *("input_audio_tokens", "output_audio_tokens", "web_search_requests"),
    *("requests", "num_requests", "num_model_requests"),
)
ANY_COUNT = "*token*"  # what a job must ask for too, if no count is to go unread
TIMES = ("timestamp", "created", "created_at")
URLS = ("url", "api_base", "base_url")
COSTS = ("cost_usd", "cost")
ID = "_id"  # there only if --map names it: an API's own ids repeat in recordings and mocks
_OUTCOMES = ("status", "status_code", "error", "cache_hit")
# A row with one of the first is itself a response, of which the others are read too.
_RESPONSE_SIGNS = ("usage", "usageMetadata", "usage_metadata", "object")
RESPONSE_FIELDS = (
    *("id", "choices", "content", "output", "candidates", "tool_usage"),
    *("modelVersion", "model_version", "createTime"),
)
_BESIDE_MESSAGES = (*SETTINGS, "system")
_BESIDE_INPUT = (
    *("instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("previous_response_id", "conversation"),
)
# Read only as objects, so that a dataset's own `text`, `reasoning` or `prompt` is not mistaken.
_OBJECTS_BESIDE_INPUT = ("text.format", "reasoning.effort", "reasoning.mode", "prompt.id")
_ALPACA = "instruction"
_NO_ERROR = ("", "0", "0.0", "false", "none", "null", "nan", "{}", "[]")
_MISSING = ("", "na", "nan", "none", "null")
_TOKEN_COUNTS = tuple(name for name in COUNTS if name.lower().endswith("tokens"))
_COUNT_NAME = re.compile(
    r"(?!.*(max|limit|budget|per|first|last|cost|price)).*token", re.IGNORECASE
)
_NUMBER = re.compile(r"\s*-?\d")


class OwnLog:
    """`column` names the request's or the conversation's, and `usage_column` the usage's."""

    def __init__(self, column: str | None, usage_column: str | None, api: Api | None) -> None:
        self._column, self.usage_column, self.api = column, usage_column, api
        self.sources = (column,) if column else SOURCES
        parent, dot, last = (column or "").rpartition(".")
        self._beside = parent + dot  # what starts the names of the columns beside the source
        self._input = column if last == INPUT else None if column else INPUT
        beside: tuple[str, ...] = ("model", *_BESIDE_MESSAGES)
        if self._input:
            beside += (INPUT, _ALPACA, *_BESIDE_INPUT, *_OBJECTS_BESIDE_INPUT)
        usages = (usage_column,) if usage_column else (*_RESPONSE_SIGNS, *COUNTS)
        # With none of these, a row is only what its source and its model say.
        self.deciding_columns = (
            *(*usages, "custom_id", "response", "service_tier", "provider", ID, *_OUTCOMES, *COSTS),
            *(self._beside + name for name in beside if self._beside + name != "model"),
        )
        self.columns = (
            *(*self.sources, "model", *self.deciding_columns),
            *(*TIMES, *URLS, *RESPONSE_FIELDS),
        )

    def other_counts(self, fields: Fields) -> list[str]:
        """Those columns of a file that may be usage, beside the ones that are always read."""
        taken = {name for column in self.columns for name in (column, fields.path(column))}
        others = () if self.usage_column else fields.batch.names()
        return [name for name in others if name not in taken and _is_count_name(name)]

    def calls(self, row: Object) -> list[Call]:
        source = next((name for name in self.sources if row.get(name) is not None), None)
        is_alone = source != self._input and row.keys() <= {source, "id"}
        if source and is_alone and type(row[source]) is list and not self.api:
            return [only_messages(row[source], CONVERSATION)]  # as below, in a tenth of the time
        # Instruction datasets have an `input` too. They name no model, or have Alpaca's column.
        if not (source or self._column) and {INPUT, "model"} <= row.keys() and _ALPACA not in row:
            source = INPUT
        request = source and (self._flat_body(row) if source == self._input else row[source])
        response = response_body(row.get("response"))
        if not response and not row.keys().isdisjoint(_RESPONSE_SIGNS):
            response = _as_response(row)
        # A Batch's output has it in an envelope, as an HTTP client's log does.
        inner, url = response_body(response.get("body")), str(first_of(row, *URLS) or "")
        call = read_exchange(request, inner or response, url, response.get("status_code"), self.api)
        if call.is_conversation and call.body:
            call.body |= self._fields(row, _BESIDE_MESSAGES)
        call.model = self._model(row, call)
        call.usage = self._usage(row, call)
        call.service = row.get("service_tier") or call.service
        call.time = first_of(row, *TIMES) or call.time
        call.tool_cost, call.identity = first_of(row, *COSTS), _text(row.get(ID))
        if "://" not in url or not (response or call.usage):  # a dataset's `url` is its source
            call.host = _text(row.get("provider")) or ("" if url else call.host)
        _read_outcome(call, row)
        if not call.usage and call.response and not (call.api and call.api.sent(call.response)):
            call.reasons += ("response that is not understood",)
        if not response:
            call.shape = (
                CONVERSATION if call.is_conversation else call.shape if source else USAGE_TABLE
            )
        if "custom_id" in row and (inner or not source or source.rpartition(".")[2] == "body"):
            call.service, call.shape = "batch", OPENAI_BATCH
        return [call] if source or self._is_call(row, call, inner or response) else []

    def _is_call(self, row: Object, call: Call, response: Object) -> bool:
        """Of a row with no request."""
        is_chunk = str(response.get("object")).endswith(".chunk")
        if call.usage or (
            call.answered_by and not is_chunk and ("response" in row or "choices" in row)
        ):
            return True
        if call.outcome != "ok" and (call.model or call.host or response or "custom_id" in row):
            return True
        counts = (row.get(name) for name in _TOKEN_COUNTS if key_of(name).meaning == "completion")
        if call.model and not self._column and any(map(number_in, counts)):
            raise ValueError(
                f"the prompt's tokens are {shown(first_of(row, *PROMPT_COUNTS) or '')}, not a count"
            )
        looks_like_usage = any(is_given(row.get(name)) for name in PROMPT_COUNTS)
        if not self._column and (looks_like_usage or "instructions" in row):
            raise ValueError(
                "there is neither a request nor usage. Name the request's column with --column, "
                "as in --column input for a Responses body that names no model"
            )
        return False

    def _model(self, row: Object, call: Call) -> Any:
        if call.model and "/model/" in call.host:  # Bedrock's id says more than the model's name
            return call.model
        return row.get("model") or row.get(self._beside + "model") or call.model

    def _fields(self, row: Object, names: tuple[str, ...]) -> Object:
        return {name: row[self._beside + name] for name in names if self._beside + name in row}

    def _flat_body(self, row: Object) -> Object:
        if self._beside + _ALPACA in row:
            raise ValueError(
                "instruction and input are Alpaca-style data, not a request. Leave --column out"
            )
        if isinstance(value := _unpacked(row[self._beside + INPUT]), dict):
            return value
        body = {INPUT: value} | self._fields(row, _BESIDE_INPUT)
        for path, setting in self._fields(row, _OBJECTS_BESIDE_INPUT).items():
            name, _, inner = path.partition(".")
            body.setdefault(name, {})[inner] = setting
        return body

    def _usage(self, row: Object, call: Call) -> Any:
        usage = parsed_or(row.get(self.usage_column or "usage"), "usage", None)
        if not (usage or self.usage_column):
            return parsed_or(call.usage, "usage", None) or _flat_usage(row)
        return (
            call.usage if "response" not in row and not self.usage_column and call.usage else usage
        )


def _as_response(row: Object) -> Object:
    """The fields of the row that a response has. A row of a model and its usage is not one."""
    fields = {name: row[name] for name in (*_RESPONSE_SIGNS, *RESPONSE_FIELDS) if name in row}
    if not is_given(fields.get("usage")) and "model" not in row and "modelVersion" not in row:
        fields.pop("object", None)  # any table may have a column of that name
    if fields.keys() <= {"usage", "id"} or not any(map(fields.get, _RESPONSE_SIGNS)):
        return {}
    return fields | {name: row[name] for name in ("model", "tools") if name in row}


def _read_outcome(call: Call, row: Object) -> None:
    if row.keys().isdisjoint(_OUTCOMES) and call.outcome == "ok":
        return
    if call.outcome == "failed" and call.usage and "status_code" not in object_in(row, "response"):
        call.outcome = "ok"  # the response alone showed no usage
        fail(call)
    read_status(call, first_of(row, "status_code", "status"))
    if str(row.get("error")).strip().lower() not in _NO_ERROR:
        fail(call)
    if is_true(row.get("cache_hit")) and call.outcome == "ok":
        call.reasons += ("cache hit, which may be a gateway's and free",)


def _is_count_name(name: str) -> bool:
    return name in COUNTS or bool(_COUNT_NAME.match(name))


def _flat_usage(row: Object) -> Object | None:
    """From columns of the row itself. One of them must give the prompt's tokens."""
    usage = {
        name: value for name, value in row.items() if _is_count(value) and _is_count_name(name)
    }
    if not any(key_of(name).meaning in ("prompt", "input") for name in usage):
        return None
    # In a row of usage, a word in place of a count is a fault, which its reader will name.
    words = {n: row[n] for n in _TOKEN_COUNTS if isinstance(row.get(n), str) and n not in usage}
    return usage | {n: word for n, word in words.items() if word.strip().lower() not in _MISSING}


def _is_count(value: Any) -> bool:
    """A column that is named like a count may hold something else, such as token ids."""
    if isinstance(value, str):
        return bool(_NUMBER.match(value))
    return type(value) in (int, float, Decimal) and is_given(value)


def _text(value: Any) -> str | None:
    return str(value) if is_given(value) else None


def _unpacked(value: Any) -> Any:
    """Text is what the user said, unless it is the JSON of items or of a whole body."""
    with contextlib.suppress(ValueError):
        held = parsed(value, INPUT)
        if isinstance(held, dict) and held.keys() & {"messages", INPUT}:
            return held
        first = held[0] if isinstance(held, list) and held else None
        if isinstance(first, dict) and first.keys() & {"role", "from", "type"}:
            return held
    return value
