"""This module has what the agents' shapes share: choosing rows, and reading counts and repeats."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import HIGHEST_RANK, Call
from tokmill.calls.json_values import Object, compact, identifier, number_in
from tokmill.calls.reasons import Unfinished
from tokmill.calls.shapes.apis.openai_chat import OpenAiChat

SEVERAL_MODELS = "sum that may be of several models"

# A row with one of these belongs to a user's own log, whatever else it has.
OWN_LOG_COLUMNS = (
    *("request", "response", "body", "conversations", "input", "instruction", "completion"),
    *("prompt_tokens", "input_tokens"),
)

_SHORTEST_UNIQUE_ID = 20
_LARGEST_SUM = HIGHEST_RANK // 8  # which leaves room to break ties between ranks


def rows_where(
    fields: Fields, column: str, is_wanted: Callable[[str], object], only: np.ndarray
) -> np.ndarray:
    """Say for each row whether `only` marks it, and it has a wanted text in the column."""
    is_found = np.zeros(len(only), bool)
    for labels, rows in fields.by_labels([column], only & fields.has_any([column])):
        is_found[rows] = bool(is_wanted(str(labels[column])))
    return is_found


def rows_of_types(fields: Fields, *types: str, only: np.ndarray | None = None) -> np.ndarray:
    """Say for each row whether its `type` is one of these."""
    if only is None:
        only = np.ones(len(fields.batch), bool)
    return rows_where(fields, "type", types.__contains__, only)


def renamed(counts: Object, names: Mapping[str, str | None]) -> Object:
    """Return a block of usage under keys whose meaning is beyond doubt.

    A key whose new name is None is left out. One that `names` lacks is passed on as it is.
    """
    usage = {}
    for key, count in counts.items():
        if name := names.get(key, key):
            usage[name] = count
    return usage


def sum_of(counts: Object, *names: str) -> int:
    """Add up some counts for a key or a rank. What is no count is left to the usage reader."""
    total = sum(max(number_in(counts.get(name)), 0) for name in names)
    return int(min(total, _LARGEST_SUM))


def mark_unfinished(call: Call, written: Iterable[Any]) -> None:
    """Mark a call that was cut short. Its output is no less than what it had written."""
    texts = [piece if isinstance(piece, str) else compact(piece) for piece in written if piece]
    call.reasons += (Unfinished("response that is not finished"),)
    call.api = OpenAiChat()
    call.response = {"choices": [{"message": {"role": "assistant", "content": "".join(texts)}}]}


def unique_id(record_id: Any, session: str | None) -> str | None:
    """Return an id that no other record has. A short one is unique only within its session."""
    text = identifier(record_id)
    if text and len(text) < _SHORTEST_UNIQUE_ID:
        return f"{session} {text}"
    return text
