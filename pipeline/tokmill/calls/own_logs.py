"""This module reads the rows that no tool wrote.

Such a row has a conversation, or any of a request, a response and usage, in columns.
"""

import contextlib
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from tokmill.calls.batch_keys import pair_by_id, pair_by_prompt
from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.content.requests import SETTINGS
from tokmill.calls.exchanges import fail, only_messages, read_exchange, read_status, response_body
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    first_of,
    is_given,
    is_list,
    is_true,
    number_in,
    object_in,
    parsed_cell,
    parsed_or,
    shown,
)
from tokmill.calls.reasons import AtMost
from tokmill.calls.shape import SOURCES, Api
from tokmill.calls.text_columns import beside, replies, unread_beside
from tokmill.calls.usage.keys import PROMPT_MEANINGS, key_of

# A call of these rows has the shape of its API, or else one of these. --shape plain means any.
PLAIN = "plain"
CONVERSATION = "conversation"
USAGE_TABLE = "usage-table"
OPENAI_BATCH = "openai-batch"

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
TIMES = ("timestamp", "created", "created_at")
ANY_TIMES = (*TIMES, "time", "ts", "createdAt", "start_time", "startTime")  # for a row of no shape
URLS = ("url", "api_base", "base_url")
COSTS = ("cost_usd", "cost")
# A row has this field only if --map names it, since an API's ids repeat in recordings and mocks.
ID = "_id"
# A row with this column is an event of some tool that is not known, and not a table of the user's.
# So what cannot be priced in it is no mistake for the user to mend, and must not stop the run.
_EVENT_KIND = "type"
_OUTCOMES = ("status", "status_code", "error", "cache_hit")

# A row with one of these columns may itself be a response, and then RESPONSE_FIELDS belong to it.
_RESPONSE_MARKERS = ("usage", "usageMetadata", "usage_metadata", "object")
RESPONSE_FIELDS = (
    *("id", "choices", "content", "output", "candidates", "tool_usage"),
    *("modelVersion", "model_version", "createTime", "responseId"),
)

# These columns belong to the request, where they stand beside its messages or its input.
_BESIDE_MESSAGES = (*SETTINGS, *beside.SYSTEMS, *beside.OTHER_TOOLS)
_BESIDE_INPUT = (
    *("instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("previous_response_id", "conversation"),
)
# These are read only inside objects, so that a dataset's own `text` or `prompt` is not mistaken.
_NESTED_BESIDE_INPUT = ("text.format", "reasoning.effort", "reasoning.mode", "prompt.id")
_ALPACA_INSTRUCTION = "instruction"
_TEXTS_BESIDE_A_SOURCE = (
    *(INPUT, "input.output", "instructions", "system.text", "prompt", "completion"),
    *beside.SYSTEMS,
)
# In a Responses body this is an id, so it is a source only where it has a list.
_CONVERSATION = "conversation"

_WORDS_FOR_NO_ERROR = ("", "0", "0.0", "false", "none", "null", "nan", "{}", "[]")
_WORDS_FOR_NO_COUNT = ("", "na", "nan", "none", "null")
_TOKEN_COUNTS = tuple(name for name in COUNTS if name.lower().endswith("tokens"))
_COUNT_NAME = re.compile(
    r"(?!.*(max|limit|budget|per|first|last|cost|price)).*token", re.IGNORECASE
)
_START_OF_NUMBER = re.compile(r"\s*-?\d")


class OwnLog:
    """This reads the calls of the user's own rows. A row's *source* is the column of its request.

    `column` is the only source to read, and `usage_column` the only column of usage. `api` is the
    API of all the calls, where --shape names one.
    """

    def __init__(self, column: str | None, usage_column: str | None, api: Api | None) -> None:
        self._column = column
        self.usage_column = usage_column
        self.api = api
        self.sources = (column,) if column else (*SOURCES, _CONVERSATION)

        # With --column body.input, the request's other fields are body.model, body.tools and so on.
        parent, dot, last_name = (column or INPUT).rpartition(".")
        self._prefix = parent + dot
        self._input_column = self._prefix + INPUT if last_name == INPUT else None

        # With none of these columns, a row's call is only what its source and its model say.
        self.deciding_columns = (
            *((usage_column,) if usage_column else (*_RESPONSE_MARKERS, *COUNTS)),
            *("custom_id", "response", "service_tier", "provider", ID, *_OUTCOMES, *COSTS),
            *beside.REPLIES,
            *self._columns_beside_source(),
        )
        self.columns = (
            *(*self.sources, "model", *self.deciding_columns),
            *(*TIMES, *URLS, *RESPONSE_FIELDS, _EVENT_KIND),
            *(*beside.UNREAD_COLUMNS, *replies.THOUGHTS),
        )

    def _columns_beside_source(self) -> list[str]:
        names = ["model"] if self._prefix else []
        names += _BESIDE_MESSAGES
        if self._input_column:
            names += (INPUT, _ALPACA_INSTRUCTION, *_BESIDE_INPUT, *_NESTED_BESIDE_INPUT)
        return [self._prefix + name for name in names]

    def accounts(self, path_of: Callable[[str], str]) -> Accounts:
        """Return what the figures of a row are. `path_of` gives the column of a field."""
        usages = ("usage", self.usage_column or "usage")
        texts = [f"{source}.*" for source in self.sources]
        texts += (self._prefix + name for name in _TEXTS_BESIDE_A_SOURCE)
        # A message may have usage beside its content, so their list is searched even as JSON text.
        texts += (source for source in self.sources if not source.endswith(beside.MESSAGE_LISTS))
        return Accounts(
            charged=(
                *(f"{_pattern(path_of(name))}.*" for name in usages),
                *(_pattern(path_of(name)) for name in (*COUNTS, *COSTS)),
            ),
            responses=("", *(_pattern(path_of(name)) for name in ("response", "response.body"))),
            said_texts=tuple(_pattern(path_of(name)) for name in texts),
        )

    def other_counts(self, fields: Fields) -> list[str]:
        """Return a file's columns that may be usage, other than those that are always read."""
        if self.usage_column:
            return []
        known = {*self.columns, *map(fields.path, self.columns)}
        return [name for name in fields.batch.names() if name not in known and _is_count_name(name)]

    def calls(self, row: Object) -> list[Call]:
        """Return the row's call, if it has one. A ValueError makes the row bad."""
        source = self._source_of(row)
        if source and self._has_only_messages(row, source):
            call = only_messages(row[source], CONVERSATION)  # as below, in a tenth of the time
            call.read_columns = (source,)
            return [call]
        given_row = row
        # --column prompt asks for a dataset's prompts without their replies.
        if source and source != "prompt" and not row.keys().isdisjoint(beside.REPLIES):
            row = beside.with_reply_placed(row, source)

        response = response_body(row.get("response")) or _row_as_response(row)
        # A Batch's output has the body in an envelope, as an HTTP client's log does.
        enclosed = response_body(response.get("body"))
        call = self._call(row, source, response, enclosed)
        if _EVENT_KIND in row and call.shape == USAGE_TABLE and call.outcome == "ok":
            if _has_foreign_usage(call):
                return []  # The search for figures makes it an unpriced call.
            call.may_lack_model = True
        if source:
            call.unread = unread_beside.unread_beside(call, given_row, source)
            call.read_columns = (source,)
        if source or _is_call_without_request(call, row, enclosed or response):
            return [call]
        self._check_is_no_call(call, row)
        return []

    def call_beside(self, row: Object, response: Object) -> Call:
        """Return the call of a response, with what the row's columns say of it."""
        return self._call(row | {"response": response}, None, response, enclosed={})

    def _call(self, row: Object, source: str | None, response: Object, enclosed: Object) -> Call:
        request = self._request(row, source) if source else None
        url = str(first_of(row, *URLS) or "")
        status = response.get("status_code")
        call = read_exchange(request, enclosed or response, url, status, self.api)

        self._read_other_columns(call, row)
        if "://" not in url or not (response or call.usage):  # a dataset's `url` is its origin
            call.host = _text(row.get("provider")) or ("" if url else call.host)
        _read_outcome(call, row)
        if not call.usage and _has_unknown_response(call):
            call.reasons += ("response that is not understood",)

        if "custom_id" in row and (enclosed or not source or source.rpartition(".")[2] == "body"):
            call.service = "batch"
            call.shape = OPENAI_BATCH
            is_result = bool(response or call.usage) or call.outcome != "ok"
            pair_by_id(call, "openai", row["custom_id"], is_result=is_result)
        elif row.keys() == {"request"} and "contents" in (call.body or {}):
            # It may be a request of a Batch at Vertex, which names no model until its result.
            pair_by_prompt(call, is_result=False)
            call.is_exported = True
        elif not response and call.is_conversation:
            call.shape = CONVERSATION
        elif not response and not source:
            call.shape = USAGE_TABLE
        return call

    def _source_of(self, row: Object) -> str | None:
        for name in self.sources:
            value = row.get(name)
            if value is not None and (self._column or name != _CONVERSATION or is_list(value)):
                return name
        # Instruction datasets have an `input` too. They name no model, or have Alpaca's column.
        is_responses_body = INPUT in row and "model" in row and _ALPACA_INSTRUCTION not in row
        return INPUT if is_responses_body and not self._column else None

    def _has_only_messages(self, row: Object, source: str) -> bool:
        if self.api or source == self._input_column:
            return False
        return type(row[source]) is list and row.keys() <= {source, "id"}

    def _request(self, row: Object, source: str) -> Any:
        if source != self._input_column:
            return row[source]
        # The row's columns are the fields of a Responses body.
        if self._prefix + _ALPACA_INSTRUCTION in row:
            raise ValueError(
                f"{source} is read as a request, but beside instruction it is Alpaca-style data. "
                "To read it as that, leave --column out"
            )
        given_input = _parsed_input(row[source])
        if isinstance(given_input, dict):  # it is the whole body
            return given_input
        body = {INPUT: given_input} | self._beside_source(row, _BESIDE_INPUT)
        for path, setting in self._beside_source(row, _NESTED_BESIDE_INPUT).items():
            name, _, inner_name = path.partition(".")
            body.setdefault(name, {})[inner_name] = setting
        return body

    def _beside_source(self, row: Object, names: tuple[str, ...]) -> Object:
        return {name: row[self._prefix + name] for name in names if self._prefix + name in row}

    def _read_other_columns(self, call: Call, row: Object) -> None:
        """Fill in what the row says beside the bodies, which comes before what they say."""
        if call.is_conversation and call.body:
            fields = self._beside_source(row, _BESIDE_MESSAGES)
            if fields:
                call.body |= fields | beside.under_usual_names(fields)
        has_bedrock_id = call.model and "/model/" in call.host  # which says more than a name does
        if not has_bedrock_id:
            call.model = row.get("model") or row.get(self._prefix + "model") or call.model
        call.usage = self._usage(call, row)
        call.service = row.get("service_tier") or call.service
        call.time = first_of(row, *TIMES) or call.time
        call.tool_cost = first_of(row, *COSTS)
        call.identity = _text(row.get(ID))

    def _usage(self, call: Call, row: Object) -> Any:
        usage = parsed_cell(row.get(self.usage_column or "usage"), "usage")
        if self.usage_column:
            return usage
        if not usage:
            return parsed_or(call.usage, "usage", None) or _flat_usage(row)
        if call.usage and "response" not in row:
            return call.usage  # the row is itself a response, whose API has read that column
        return usage

    def _check_is_no_call(self, call: Call, row: Object) -> None:
        """Raise ValueError if a row with no call looks as if it was meant to have one."""
        if self._column:
            return
        completions = (name for name in _TOKEN_COUNTS if key_of(name).meaning == "completion")
        if call.model and any(number_in(row.get(name)) for name in completions):
            prompt_tokens = first_of(row, *PROMPT_COUNTS)
            if prompt_tokens is None:
                raise ValueError(
                    "the row has the completion's tokens but no prompt_tokens or input_tokens. "
                    "If another column has those, give --map prompt_tokens=COLUMN"
                )
            raise ValueError(f"the prompt's tokens are {shown(prompt_tokens)}, not a count")
        if isinstance(row.get(_CONVERSATION), str) and " " in row[_CONVERSATION]:
            raise ValueError(
                f"conversation is not a list of messages but {shown(row[_CONVERSATION])}"
            )
        looks_like_usage = any(is_given(row.get(name)) for name in PROMPT_COUNTS)
        if looks_like_usage or "instructions" in row:
            raise ValueError(
                "there is neither a request nor usage. Name the request's column with --column, "
                "as in --column input for a Responses body that names no model"
            )


def _pattern(column: str) -> str:
    """Return a column's path as accounts have it, which is without the numbers of items."""
    return ".".join(key for key in column.split(".") if not key.isdecimal())


def _has_foreign_usage(call: Call) -> bool:
    """Tell whether usage has a key that is not known, and none that gives the prompt's tokens."""
    if not isinstance(call.usage, dict):
        return False
    meanings = {key_of(str(name)).meaning for name in call.usage}
    return None in meanings and meanings.isdisjoint(PROMPT_MEANINGS)


def _is_call_without_request(call: Call, row: Object, response: Object) -> bool:
    """Tell whether a row with no request has usage, a whole response or a failure."""
    if call.usage:
        return True
    is_chunk = str(response.get("object")).endswith(".chunk")
    if call.answered_by and not is_chunk and ("response" in row or "choices" in row):
        return True
    return call.outcome != "ok" and bool(call.model or call.host or response or "custom_id" in row)


def _has_unknown_response(call: Call) -> bool:
    if not call.response:
        return False
    return not (call.api and call.api.recognises_response(call.response))


def _row_as_response(row: Object) -> Object:
    """Return the row's fields as a response, if it is one. A model and its usage are not one."""
    if row.keys().isdisjoint(_RESPONSE_MARKERS):
        return {}
    fields = {name: row[name] for name in (*_RESPONSE_MARKERS, *RESPONSE_FIELDS) if name in row}
    if not is_given(fields.get("usage")) and "model" not in row and "modelVersion" not in row:
        fields.pop("object", None)  # any table may have a column of that name
    if fields.keys() <= {"usage", "id"} or not any(map(fields.get, _RESPONSE_MARKERS)):
        return {}
    return fields | {name: row[name] for name in ("model", "tools") if name in row}


def _read_outcome(call: Call, row: Object) -> None:
    if row.keys().isdisjoint(_OUTCOMES) and call.outcome == "ok":
        return
    if call.outcome == "failed" and call.usage and "status_code" not in object_in(row, "response"):
        # The response had an error and no usage, but the row has usage. So judge it again.
        call.outcome = "ok"
        fail(call)
    read_status(call, first_of(row, "status_code", "status"))
    if str(row.get("error")).strip().lower() not in _WORDS_FOR_NO_ERROR:
        fail(call)
    if is_true(row.get("cache_hit")) and call.outcome == "ok":
        call.reasons += (AtMost("cache hit, which may be a gateway's and free"),)


def _flat_usage(row: Object) -> Object | None:
    """Return the usage in the row's own columns, if one of them gives the prompt's tokens."""
    usage = {
        name: value for name, value in row.items() if _is_count(value) and _is_count_name(name)
    }
    if not any(key_of(name).meaning in PROMPT_MEANINGS for name in usage):
        return None
    # A word in place of a count is a fault. It is kept, so that the reader of usage names it.
    for name in _TOKEN_COUNTS:
        value = row.get(name)
        if isinstance(value, str) and value.strip().lower() not in _WORDS_FOR_NO_COUNT:
            usage[name] = value
    return usage


def _is_count_name(name: str) -> bool:
    return name in COUNTS or bool(_COUNT_NAME.match(name))


def _is_count(value: Any) -> bool:
    """A column that is named like a count may hold something else, such as token ids."""
    if isinstance(value, str):
        return bool(_START_OF_NUMBER.match(value))
    return type(value) in (int, float, Decimal) and is_given(value)


def _text(value: Any) -> str | None:
    return str(value) if is_given(value) else None


def _parsed_input(value: Any) -> Any:
    """Parse an `input` that is the JSON of items or of a whole body. Other text is a prompt."""
    with contextlib.suppress(ValueError):
        content = parsed_cell(value, INPUT)
        if isinstance(content, dict) and content.keys() & {"messages", INPUT}:
            return content
        first_item = content[0] if isinstance(content, list) and content else None
        if isinstance(first_item, dict) and first_item.keys() & {"role", "from", "type"}:
            return content
    return value
