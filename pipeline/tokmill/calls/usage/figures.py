"""This module gathers every figure of many usage blocks into columns, one for each path."""

import collections
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.json_values import Object, objects_in, parsed_or, shown
from tokmill.calls.usage.keys import key_of

ITERATIONS = "iterations"  # Anthropic's list of the steps of a call; see `billed_iterations`

_MOST_DEPTH = 8
# An item of a list has its name under one of the first keys, and its count under one of the second.
_ITEM_NAMES = ("modality", "ttl")
_ITEM_COUNTS = ("tokenCount", "token_count", "tokens", "inputTokens")
_HUGE = 1e300  # this is over every limit, and stands for a number that a float may not hold


class FigureColumn(NamedTuple):
    path: str
    indices: I64  # of the blocks that have a figure at the path
    numbers: np.ndarray


class Iteration(NamedTuple):
    kind: str
    model: Any
    usage: Object


class Figures:
    """This collects the figures of `size` usage blocks, which go by their indices.

    `add` takes one block, and `put` one column. Most blocks lack most paths, so columns are sparse.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.faults: dict[int, str] = {}
        self._added: dict[str, tuple[list[int], list[Any]]] = {}  # indices and numbers, by path
        self._put: list[FigureColumn] = []
        self._labels: dict[tuple[str, str], list[int]] = {}  # indices, by key and text

    def copy(self) -> "Figures":
        """Return the same figures, to which more can be added without changing these."""
        copied = Figures(self.size)
        copied.faults = dict(self.faults)
        copied._put = list(self._put)
        for path, (indices, numbers) in self._added.items():
            copied._added[path] = (list(indices), list(numbers))
        for label, indices in self._labels.items():
            copied._labels[label] = list(indices)
        return copied

    def add(self, index: int, usage: Any) -> None:
        """Add a block, which is an object, its JSON text, or None. Note any fault in `faults`."""
        try:
            if type(usage) is not dict:
                usage = parsed_or(usage, "usage", None)
                if usage is None:
                    return
                if not isinstance(usage, dict):
                    raise ValueError(f"usage is not an object but {shown(usage)}")
            self._add_fields(index, usage, prefix="", depth=0)
        except ValueError as error:
            self.faults.setdefault(index, str(error))

    def add_all(self, blocks: Mapping[int, Any]) -> None:
        """Do as `add` does for many blocks. Objects with the same keys are read a key at a time."""
        objects = {}
        for index, usage in blocks.items():
            if type(usage) is dict:
                objects[index] = usage
            else:
                self.add(index, usage)
        self._add_objects(objects.items(), prefix="", depth=0)

    def put(self, path: str, indices: I64, numbers: np.ndarray) -> None:
        self._put.append(FigureColumn(path, indices, numbers))

    def put_label(self, path: str, indices: list[int], text: str) -> None:
        self._labels.setdefault((key_of(path).name, text.strip().lower()), []).extend(indices)

    def columns(self) -> Iterator[FigureColumn]:
        """Yield the columns, with their numbers as floats. A path may have more than one."""
        for path, (indices, numbers) in self._added.items():
            yield FigureColumn(path, np.array(indices, np.int64), np.array(numbers, np.float64))
        for column in self._put:
            yield column._replace(numbers=column.numbers.astype(np.float64))

    def labels(self, name: str) -> dict[str, list[int]]:
        """Return the indices of the blocks that have each text under that key."""
        return {text: indices for (key, text), indices in self._labels.items() if key == name}

    def largest_numbers(self) -> dict[str, Any]:
        """Return the largest figure that `add` has found at each path."""
        return {path: max(numbers) for path, (_, numbers) in self._added.items()}

    def label_texts(self) -> Object:
        """Return a text that was found for each key that holds a label."""
        return dict(self._labels.keys())

    def _add_objects(self, objects: Iterable[tuple[int, Object]], prefix: str, depth: int) -> None:
        by_names: dict[tuple[str, ...], dict[int, Object]] = collections.defaultdict(dict)
        for index, fields in objects:
            by_names[tuple(fields)][index] = fields
        for names, alike in by_names.items():
            indices = list(alike)
            for name in names:
                values = list(map(operator.itemgetter(name), alike.values()))
                self._add_values(indices, f"{prefix}{name}", values, depth)

    def _add_values(self, indices: list[int], path: str, values: Sequence[Any], depth: int) -> None:
        """Do as `_add_value` does for each. The usual kinds of column are added whole."""
        kinds = set(map(type, values))
        if kinds == {int} and min(values) >= 0 and max(values) < _HUGE:
            added_indices, numbers = self._added.setdefault(path, ([], []))
            added_indices += indices
            numbers += values
        elif kinds == {dict} and depth <= _MOST_DEPTH and not key_of(path).is_whole:
            self._add_objects(zip(indices, values, strict=True), f"{path}.", depth + 1)
        elif kinds == {str} and key_of(path).is_label:
            indices_by_text = collections.defaultdict(list)
            for index, text in zip(indices, values, strict=True):
                indices_by_text[text].append(index)
            for text in filter(str.strip, indices_by_text):
                self.put_label(path, indices_by_text[text], text)
        else:
            for index, value in zip(indices, values, strict=True):
                try:
                    if value is not None:
                        self._add_value(index, path, value, depth)
                except ValueError as error:
                    self.faults.setdefault(index, str(error))

    def _add_fields(self, index: int, fields: Object, prefix: str, depth: int) -> None:
        for name, value in fields.items():
            if value is not None:
                self._add_value(index, f"{prefix}{name}", value, depth)

    def _add_value(self, index: int, path: str, value: Any, depth: int) -> None:
        kind = type(value)
        if kind is int or kind is float or kind is Decimal:
            if value != value:  # pandas writes NaN for a missing number
                return
            if path not in self._added:
                self._added[path] = ([], [])
            indices, numbers = self._added[path]
            indices.append(index)
            numbers.append(value if -_HUGE < value < _HUGE else _capped(value))
        elif kind is not dict and kind is not list:
            self._add_text(index, path, value)
        elif depth > _MOST_DEPTH:
            raise ValueError(f"usage is nested more than {_MOST_DEPTH} levels deep")
        elif value and key_of(path).is_whole and not _is_split_count(path, value):
            raise ValueError(_not_a_count(path, value))
        elif kind is dict:
            self._add_fields(index, value, f"{path}.", depth + 1)
        elif path != ITERATIONS:
            for item in value:
                self._add_value(index, path, _keyed_by_name(item), depth + 1)

    def _add_text(self, index: int, path: str, value: Any) -> None:
        text = "" if value is None else str(value).strip()
        if not text:
            return
        key = key_of(path)
        if key.is_label:
            self.put_label(path, [index], text)
            return
        try:
            number = float(text)  # protobuf's JSON has its 64-bit numbers as text
        except ValueError:
            if key.meaning:
                raise ValueError(_not_a_count(path, value)) from None
            if text.startswith("{"):  # a table's cell holds an object as JSON
                self._add_value(index, path, parsed_or(text, f"usage's {path}", None), _MOST_DEPTH)
        else:
            self._add_value(index, path, number, depth=0)


def _capped(number: Any) -> float:
    return _HUGE if number > 0 else -_HUGE


def _not_a_count(path: str, value: Any) -> str:
    return f"usage's {path} is {shown(value)}, not a whole number from 0 up"


def _is_split_count(path: str, value: Any) -> bool:
    """Tell whether a count is an object that has its total beside its parts, as in the AI SDK."""
    return type(value) is dict and "total" in value and key_of(f"{path}.total").is_whole


def _keyed_by_name(item: Any) -> Any:
    """Turn `{"modality": "AUDIO", "tokenCount": 5}` into `{"AUDIO": 5}`."""
    if not isinstance(item, dict):
        return item
    name_key = next(filter(item.get, _ITEM_NAMES), None)
    if not name_key:
        return item
    count_key = next((key for key in _ITEM_COUNTS if key in item), None)
    others = {key: value for key, value in item.items() if key not in (name_key, count_key)}
    return others | {str(item[name_key]): item.get(count_key)}


def billed_iterations(usage: Object) -> Iterator[Iteration]:
    """Yield each step of a call that is billed, and that the block's own totals leave out.

    The totals have the `message` steps, unless another model took over. Then they have only that
    model's `fallback_message`, and a declined step is billed if it had begun to write.
    """
    steps = [
        Iteration(str(step.get("type", "message")), step.get("model"), step)
        for step in objects_in(usage, ITERATIONS)
    ]
    fell_back = any(step.kind == "fallback_message" for step in steps)
    for step in steps:
        if step.kind == "message":
            if fell_back and step.usage.get("output_tokens"):
                yield step
        elif step.kind != "fallback_message":
            yield step
