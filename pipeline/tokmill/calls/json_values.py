"""Checked access to JSON values that users wrote. Every fault is a ValueError that names it."""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

from tokmill.inputs.json_text import parse_json

Object = dict[str, Any]

T = TypeVar("T")

_KIND_NAMES: dict[type, str] = {str: "text", list: "a list", dict: "an object"}
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(?!\d{3}$)\d+")  # 1,250 may be thousands


def shown(value: object) -> str:
    text = repr(value[:60] if isinstance(value, str | list) else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def expect(value: Any, kind: type[T], what: str) -> T:
    if isinstance(value, kind):
        return value
    if value is None:
        raise ValueError(f"{what} is missing")
    raise ValueError(f"{what} is not {_KIND_NAMES[kind]} but {shown(value)}")


def parsed(value: Any, what: str) -> Any:
    """What JSON text holds. Any other value is given back."""
    if not isinstance(value, str | bytes):
        return value
    try:
        return parse_json(value)
    except ValueError as error:
        raise ValueError(f"{what} {error}: {shown(value)}") from None


def parsed_or(value: Any, what: str, empty: Any) -> Any:
    """A column of JSON text spells a missing value as `null`, or as no text."""
    value = None if value in ("", b"") else parsed(value, what)
    return empty if value is None else value


def held_by(value: Any) -> Any:
    """What text holds, if it is the JSON of an object or a list, as a table's cell may be."""
    if isinstance(value, str | bytes) and value.lstrip()[:1] in ("{", "[", b"{", b"["):
        with contextlib.suppress(ValueError):
            return parsed(value, "a cell")
    return value


def object_in(value: Any, *path: str) -> Object:
    """The object at that path, or an empty one. For what a log may or may not have."""
    found = value_in(value, *path)
    return found if type(found) is dict or isinstance(found := held_by(found), dict) else {}


def objects_in(value: Any, *path: str) -> list[Object]:
    items = held_by(value_in(value, *path))
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def value_in(value: Any, *path: str) -> Any:
    for name in path:
        if type(value) is not dict and not isinstance(value := held_by(value), dict):
            return None
        value = value.get(name)
    return value


def first_of(fields: Object, *names: str) -> Any:
    """The first of these fields that is given."""
    for name in names:
        if is_given(value := fields.get(name)):
            return value
    return None


def identifier(value: Any) -> str | None:
    """Return a name or an id as text, or None if the value is empty or of another type."""
    if isinstance(value, str):
        return value or None
    if type(value) in (int, UUID):
        return str(value)
    if type(value) in (float, Decimal) and math.isfinite(value):
        # pandas turns a column of whole numbers into floats as soon as one is missing.
        return str(int(value)) if value == int(value) else str(value)
    return None


def identifier_in(fields: Object, *names: str) -> str | None:
    """Return the first of these fields that is a name or an id, as text."""
    for name in names:
        if name in fields and (text := identifier(fields[name])):
            return text
    return None


def is_given(value: Any) -> bool:
    """pandas has NaN for a missing number, and a CSV file has no text."""
    return value is not None and value == value and value != ""


def is_true(value: Any) -> bool:
    """A CSV file spells it as text."""
    return str(value).strip().lower() in ("true", "t", "1", "1.0")


def number_in(value: Any) -> float:
    """0 for whatever is not a finite number, or its text."""
    try:
        return number if math.isfinite(number := float(value)) else 0
    except (TypeError, ValueError, OverflowError):
        return 0


def count_in(fields: Object, name: str) -> float:
    """0 if it is not given. For a shape that must do sums with its counts."""
    value = fields.get(name)
    if is_given(value) and not number_in(value) and str(value).strip(" 0."):
        raise ValueError(f"{name} is {shown(value)}, not a number")
    return number_in(value)


def dollars_in(value: Any) -> float:
    """0 if it is not given, and NaN if it is no amount. A spreadsheet may have spelt it."""
    if not is_given(value):
        return 0
    if isinstance(value, str):
        value = re.sub(r"(?i)^\s*(?:us\$|\$|usd)|(?:\$|usd)\s*$", "", value).strip()
        if _DECIMAL_COMMA.fullmatch(value):
            value = value.replace(",", ".")
    try:
        return number if math.isfinite(number := float(value)) else math.nan
    except (TypeError, ValueError, OverflowError):
        return math.nan


def present_fields(value: Any, what: str) -> Object:
    """A copy of an object, without its own null fields."""
    return {key: item for key, item in expect(value, dict, what).items() if item is not None}


def without_nulls(value: Any) -> Any:
    """Without null fields at any depth: Parquet gives each struct the fields of all the others."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


@contextlib.contextmanager
def refusing_deep_nesting() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ValueError("the request is nested too deeply") from None


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
