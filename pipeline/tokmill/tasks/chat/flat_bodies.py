"""A Responses body whose fields are the columns of the row."""

import contextlib
from typing import Any

import numpy as np

from tokmill.calls.json_values import Object, parsed
from tokmill.inputs.batch import Batch

SOURCE = "input"
# Dotted, so that a dataset's own `text`, `reasoning` or `prompt` is neither read nor mistaken.
FIELDS = (
    *("instructions", "tools", "tool_choice", "parallel_tool_calls"),
    *("text.format", "reasoning.effort", "reasoning.mode"),
    *("previous_response_id", "conversation", "prompt.id"),
    "instruction",  # Alpaca's, read only to refuse it
)


def is_source(column: str) -> bool:
    return column.rpartition(".")[2] == SOURCE


def recognised(batch: Batch) -> np.ndarray:
    """Instruction datasets have an `input` too. They name no model, or have Alpaca's column."""
    is_request = batch.present(SOURCE) & batch.present("model")
    return np.asarray(is_request & ~batch.present("instruction"))


def body_of(value: Any, fields: Object) -> Object:
    """From the value of `input`, and those of the `FIELDS` beside it."""
    if "instruction" in fields:
        raise ValueError(
            "instruction and input are Alpaca-style data, not a request. Make messages of them"
        )
    value = _unpacked(value)
    if isinstance(value, dict):
        return value
    body: Object = {SOURCE: value}
    for field, setting in fields.items():
        name, _, inner = field.partition(".")
        body[name] = body.get(name, {}) | {inner: setting} if inner else setting
    return body


def _unpacked(value: Any) -> Any:
    """Text is what the user said, unless it is the JSON of items or of a whole body."""
    with contextlib.suppress(ValueError):
        held = parsed(value, SOURCE)
        if isinstance(held, dict) and held.keys() & {"messages", SOURCE}:
            return held
        first = held[0] if isinstance(held, list) and held else None
        if isinstance(first, dict) and first.keys() & {"role", "from", "type"}:
            return held
    return value
