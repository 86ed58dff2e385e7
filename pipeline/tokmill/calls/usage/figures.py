"""Every figure of many usage blocks, by its path."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.json_values import Object, objects_in, parsed_or, shown
from tokmill.calls.usage.keys import key_of

ITERATIONS = "iterations"  # Anthropic's list of the steps of a call; see `billed_iterations`

_MOST_DEPTH = 8
_ITEM_NAMES = ("modality", "ttl")
_ITEM_COUNTS = ("tokenCount", "token_count", "tokens", "inputTokens")
_ENDLESS = 1e300  # more than any limit, where a whole number is more than a float can hold


class Figures:
    """A usage block goes by its index. Most blocks lack most paths, so the columns are sparse."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.faults: dict[int, str] = {}
        self._added: dict[str, tuple[list[int], list[Any]]] = {}
        self._put: list[tuple[str, I64, np.ndarray]] = []
        self._labels: dict[tuple[str, str], list[int]] = {}

    def add(self, index: int, usage: Any) -> None:
        """A block may be an object, its JSON text, or None."""
        try:
            if type(usage) is not dict and (usage := parsed_or(usage, "usage", None)) is None:
                return
            if not isinstance(usage, dict):
                raise ValueError(f"usage is not an object but {shown(usage)}")
            self._add_fields(index, usage, "", 0)
        except ValueError as error:
            self.faults.setdefault(index, str(error))

    def put(self, path: str, indices: I64, numbers: np.ndarray) -> None:
        self._put.append((path, indices, numbers))

    def put_label(self, path: str, indices: list[int], text: str) -> None:
        self._labels.setdefault((key_of(path).name, text.strip().lower()), []).extend(indices)

    def columns(self) -> Iterator[tuple[str, I64, np.ndarray]]:
        """Paths, with the blocks that have them and their numbers as floats."""
        for path, (indices, numbers) in self._added.items():
            yield path, np.array(indices, np.int64), np.array(numbers, np.float64)
        yield from ((path, at, numbers.astype(np.float64)) for path, at, numbers in self._put)

    def labels(self, name: str) -> dict[str, list[int]]:
        """The blocks that have each text under that key."""
        return {text: indices for (key, text), indices in self._labels.items() if key == name}

    def _add_fields(self, index: int, fields: Object, start: str, depth: int) -> None:
        for name, value in fields.items():
            if value is not None:
                self._add_value(index, f"{start}{name}", value, depth)

    def _add_value(self, index: int, path: str, value: Any, depth: int) -> None:
        kind = type(value)
        if kind is int or kind is float or kind is Decimal:
            if value == value:  # pandas writes NaN for a missing number
                if not (column := self._added.get(path)):
                    column = self._added[path] = [], []
                column[0].append(index)
                column[1].append(value if -_ENDLESS < value < _ENDLESS else _ENDLESS)
        elif kind is not dict and kind is not list:
            self._add_text(index, path, value)
        elif depth > _MOST_DEPTH:
            raise ValueError(f"usage is nested more than {_MOST_DEPTH} levels deep")
        elif value and key_of(path).is_whole:
            raise ValueError(f"usage's {path} is {shown(value)}, not a whole number from 0 up")
        elif kind is dict:
            self._add_fields(index, value, f"{path}.", depth + 1)
        elif path != ITERATIONS:
            for item in value:
                self._add_value(index, path, _named(item), depth + 1)

    def _add_text(self, index: int, path: str, value: Any) -> None:
        if value is None or not (text := str(value).strip()):
            return None
        if (key := key_of(path)).is_label:
            return self.put_label(path, [index], text)
        try:  # protobuf's JSON has its 64-bit numbers as text
            number = float(text)
        except ValueError:
            if key.meaning:
                raise ValueError(
                    f"usage's {path} is {shown(value)}, not a whole number from 0 up"
                ) from None
            if text.startswith("{"):  # a table's cell
                self._add_value(index, path, parsed_or(text, f"usage's {path}", None), _MOST_DEPTH)
            return None
        return self._add_value(index, path, number, 0)


def _named(item: Any) -> Any:
    """`{"modality": "AUDIO", "tokenCount": 5}` as `{"AUDIO": 5}`."""
    if not isinstance(item, dict) or not (name := next(filter(item.get, _ITEM_NAMES), None)):
        return item
    count = next((key for key in _ITEM_COUNTS if key in item), None)
    others = {key: value for key, value in item.items() if key not in (name, count)}
    return others | {str(item[name]): item.get(count)}


def billed_iterations(usage: Object) -> Iterator[tuple[str, Any, Object]]:
    """The type, model and usage of each step that the block's own totals leave out.

    They have the `message` steps, unless another model took over. Then they have only its
    `fallback_message`, and a declined step is billed if it had begun to write.
    """
    steps = [(str(step.get("type", "message")), step) for step in objects_in(usage, ITERATIONS)]
    fell_back = any(kind == "fallback_message" for kind, _ in steps)
    for kind, step in steps:
        is_declined = fell_back and kind == "message" and step.get("output_tokens")
        if is_declined or kind not in ("message", "fallback_message"):
            yield kind, step.get("model"), step
