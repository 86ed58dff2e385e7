"""The rows that no tool wrote: a conversation, or a request, a response and usage in columns."""

import contextlib
from decimal import Decimal
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exchange, response_body
from tokmill.calls.json_values import Object, expect, parsed, parsed_or
from tokmill.calls.requests import SETTINGS
from tokmill.calls.schemas import as_schema

SOURCES = ("request", "messages", "conversations", "body")
INPUT = "input"  # the source of a Responses body whose fields are the columns of the row
PROMPT_COUNTS = ("prompt_tokens", "input_tokens")
_OTHER_COUNTS = (
    *("completion_tokens", "output_tokens", "total_tokens"),
    *("cached_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
)
_BESIDE_MESSAGES = (*SETTINGS, "system")
_BESIDE_INPUT = (
    *("instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("previous_response_id", "conversation"),
)
# Read only as objects, so that a dataset's own `text`, `reasoning` or `prompt` is not mistaken.
_OBJECTS_BESIDE_INPUT = ("text.format", "reasoning.effort", "reasoning.mode", "prompt.id")
_ALPACA = "instruction"


class OwnLog:
    """`column` names the request's or the conversation's, and `usage_column` the usage's."""

    def __init__(self, column: str | None, usage_column: str | None) -> None:
        self._column, self._usage_column = column, usage_column
        self.sources = (column,) if column else SOURCES
        parent, dot, last = (column or "").rpartition(".")
        self._beside = parent + dot  # what starts the names of the columns beside the source
        self._input = column if last == INPUT else None if column else INPUT
        beside: tuple[str, ...] = ("model", *_BESIDE_MESSAGES)
        if self._input:
            beside += (INPUT, _ALPACA, *_BESIDE_INPUT, *_OBJECTS_BESIDE_INPUT)
        usages = (usage_column,) if usage_column else ("usage", *PROMPT_COUNTS, *_OTHER_COUNTS)
        self.columns = (
            *(*self.sources, *usages, "model", "custom_id", "response", "service_tier"),
            *(self._beside + name for name in beside),
        )

    def calls(self, row: Object) -> list[Call]:
        source = next((name for name in self.sources if row.get(name) is not None), None)
        # Instruction datasets have an `input` too. They name no model, or have Alpaca's column.
        if not (source or self._column) and {INPUT, "model"} <= row.keys() and _ALPACA not in row:
            source = INPUT
        request = source and (self._flat_body(row) if source == self._input else row[source])
        response = response_body(row.get("response"))
        inner = as_schema(response.get("body"))  # as a Batch's output has it
        call = read_exchange(request, inner or response)
        if call.is_conversation and call.body:
            call.body |= self._fields(row, _BESIDE_MESSAGES)
        call.model = row.get("model") or row.get(self._beside + "model") or call.model
        call.usage = self._usage(row, call)
        call.service = row.get("service_tier") or call.service
        if "custom_id" in row and (inner or not source or source.rpartition(".")[2] == "body"):
            call.service = "batch"
        if source or call.usage:
            return [call]
        looks_like_usage = any(_is_given(row.get(name)) for name in PROMPT_COUNTS)
        if not self._column and (looks_like_usage or "instructions" in row):
            raise ValueError(
                "there is neither a request nor usage. Name the request's column with --column, "
                "as in --column input for a Responses body that names no model"
            )
        return []

    def _fields(self, row: Object, names: tuple[str, ...]) -> Object:
        return {name: row[self._beside + name] for name in names if self._beside + name in row}

    def _flat_body(self, row: Object) -> Object:
        if self._beside + _ALPACA in row:
            raise ValueError(
                "instruction and input are Alpaca-style data, not a request. Make messages of them"
            )
        if isinstance(value := _unpacked(row[self._beside + INPUT]), dict):
            return value
        body = {INPUT: value} | self._fields(row, _BESIDE_INPUT)
        for path, setting in self._fields(row, _OBJECTS_BESIDE_INPUT).items():
            name, _, inner = path.partition(".")
            body.setdefault(name, {})[inner] = setting
        return body

    def _usage(self, row: Object, call: Call) -> Object | None:
        usage = parsed_or(row.get(self._usage_column or "usage"), "usage", None)
        if usage is None and not self._usage_column:
            usage = parsed_or(call.usage, "usage", None)
            usage = _flat_usage(row) if usage is None else usage
        return None if usage is None else expect(usage, dict, "usage")


def _flat_usage(row: Object) -> Object | None:
    """From columns of the row itself. One of them must give the prompt's tokens."""
    usage = {
        name: row[name] for name in (*PROMPT_COUNTS, *_OTHER_COUNTS) if _is_count(row.get(name))
    }
    if "cached_tokens" in usage:
        usage["prompt_tokens_details"] = {"cached_tokens": usage.pop("cached_tokens")}
    return usage if usage.keys() & PROMPT_COUNTS else None


def _is_given(value: Any) -> bool:
    """pandas has NaN for a missing number, and a CSV file has no text."""
    return value is not None and value == value and value != ""


def _is_count(value: Any) -> bool:
    """A column that is named like a count may hold something else, such as token ids."""
    if isinstance(value, str):
        return value.strip().isdecimal()
    return type(value) in (int, float, Decimal) and _is_given(value)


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
