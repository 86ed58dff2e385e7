"""This module reads the JSON values that users wrote, whose types cannot be trusted.

`expect`, `parsed` and `present_fields` raise a ValueError that names the fault; their `what` is
its subject. `value_in`, `object_in` and `objects_in` are for what a log may or may not have, and
never raise.
"""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

from tokmill.inputs.json_text import parse_json
from tokmill.inputs.python_text import parse_python

Object = dict[str, Any]

T = TypeVar("T")

_TEXT = (str, bytes)
_TYPE_NAMES: dict[type, str] = {str: "text", list: "a list", dict: "an object"}
_MOST_CHARACTERS_SHOWN = 60
_OPENING_BRACKETS = ("{", "[", b"{", b"[")
# Text that starts so is Python's, and cannot be JSON.
_PYTHON_START = re.compile(r"\s*[\[{][\s\[{]*+(?:u?'|\(|array\(|list\()")
_COMPACT_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str)
_DOLLAR_SIGN = re.compile(r"^\s*(?:us\$|\$|usd)|(?:\$|usd)\s*$", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,(?!\d{3}$)\d+")  # not 1,250, which may be thousands


def shown(value: object) -> str:
    """Return a value's repr, cut to a length that suits a message."""
    if isinstance(value, str | list):
        value = value[:_MOST_CHARACTERS_SHOWN]
    text = repr(value)
    if len(text) <= _MOST_CHARACTERS_SHOWN:
        return text
    return text[: _MOST_CHARACTERS_SHOWN - len("...")] + "..."


def expect(value: Any, kind: type[T], what: str) -> T:
    """Return the value if it is of that type, and raise ValueError otherwise."""
    if isinstance(value, kind):
        return value
    if value is None:
        raise ValueError(f"{what} is missing")
    raise ValueError(f"{what} is not {_TYPE_NAMES[kind]} but {shown(value)}")


def parsed(value: Any, what: str) -> Any:
    """Parse the value as JSON if it is text. Return any other value as it is."""
    if not isinstance(value, _TEXT):
        return value
    try:
        return parse_json(value)
    except ValueError as error:
        raise ValueError(f"{what} {error}: {shown(value)}") from None


def parsed_or(value: Any, what: str, empty: Any) -> Any:
    """Do as `parsed` does, but return `empty` for None, for empty text and for the text `null`."""
    if value in ("", b""):
        return empty
    value = parsed(value, what)
    return empty if value is None else value


def parsed_cell(value: Any, what: str, empty: Any = None) -> Any:
    """Do as `parsed_or` does, but also parse a list or a dict as pandas writes it in a CSV file."""
    if not isinstance(value, str):
        return parsed_or(value, what, empty)
    is_python = _PYTHON_START.match(value)
    if not is_python:
        try:
            return parsed_or(value, what, empty)
        except ValueError:
            # Python too puts a text in double quotes, if it has an apostrophe.
            if value.lstrip("[ ").startswith('"') and "'" in value:
                with contextlib.suppress(ValueError):
                    return parse_python(value)
            raise
    try:
        return parse_python(value)
    except ValueError as error:
        raise ValueError(f"{what} {error}: {shown(value)}") from None


def parsed_if_cell(value: Any) -> Any:
    """Do as `parsed_if_json` does, but also parse what `parsed_cell` does."""
    if isinstance(value, _TEXT) and value.lstrip()[:1] in _OPENING_BRACKETS:
        with contextlib.suppress(ValueError):
            return parsed_cell(value, "the cell")
    return value


def parsed_if_json(value: Any) -> Any:
    """Parse text that is the JSON of an object or a list, as a table's cell may be.

    Return any other text, or any other value, as it is.
    """
    if isinstance(value, _TEXT) and value.lstrip()[:1] in _OPENING_BRACKETS:
        with contextlib.suppress(ValueError):
            return parse_json(value)
    return value


def value_in(value: Any, *path: str) -> Any:
    """Return the value at that path, or None. An object on the way may be JSON text."""
    for name in path:
        if type(value) is not dict:
            if value is None:
                return None
            value = parsed_if_json(value)
            if not isinstance(value, dict):
                return None
        value = value.get(name)
    return value


def object_in(value: Any, *path: str) -> Object:
    """Return the object at that path, or an empty one."""
    found = value_in(value, *path)
    if type(found) is dict:
        return found
    if found is None:
        return {}
    found = parsed_if_json(found)
    return found if isinstance(found, dict) else {}


def objects_in(value: Any, *path: str) -> list[Object]:
    """Return the objects in the list at that path, if there is one."""
    items = parsed_if_json(value_in(value, *path))
    if not isinstance(items, list):
        return []
    return [item for item in items if isinstance(item, dict)]


def first_of(fields: Object, *names: str) -> Any:
    """Return the first of these fields that is given, or None."""
    for name in names:
        value = fields.get(name)
        if is_given(value):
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
        text = identifier(fields[name]) if name in fields else None
        if text:
            return text
    return None


def is_given(value: Any) -> bool:
    """Tell whether a value is there. For a missing one, pandas has NaN and CSV has empty text."""
    return value is not None and value == value and value != ""


def is_list(value: Any) -> bool:
    """Tell whether a cell has a list, or text that starts as one does."""
    return isinstance(value, list) or (isinstance(value, str) and value.lstrip().startswith("["))


def is_true(value: Any) -> bool:
    """Tell whether a value is true, or is text that says so, as in a CSV file."""
    return str(value).strip().lower() in ("true", "t", "1", "1.0")


def number_in(value: Any) -> float:
    """Return a finite number, or the text of one, as a float. Return 0 for anything else."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0
    return number if math.isfinite(number) else 0


def count_in(fields: Object, name: str) -> float:
    """Return a field as a number, or 0 if it is not given. Raise ValueError if it is no number.

    A shape that does sums with its counts uses this, since the sum would hide a bad one.
    """
    value = fields.get(name)
    number = number_in(value)
    if is_given(value) and not number:
        is_zero = not str(value).strip(" 0.")
        if not is_zero:
            raise ValueError(f"{name} is {shown(value)}, not a number")
    return number


def dollars_in(value: Any) -> float:
    """Return an amount of money: 0 if it is not given, and NaN if it cannot be read.

    It may be written as a spreadsheet would, with a dollar sign or a decimal comma.
    """
    if not is_given(value):
        return 0
    if isinstance(value, str):
        value = _DOLLAR_SIGN.sub("", value).strip()
        if _DECIMAL_COMMA.fullmatch(value):
            value = value.replace(",", ".")
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def present_fields(value: Any, what: str) -> Object:
    """Return a shallow copy of an object, without its null fields."""
    return {key: item for key, item in expect(value, dict, what).items() if item is not None}


@contextlib.contextmanager
def refusing_deep_nesting() -> Iterator[None]:
    """Turn a RecursionError into a ValueError, which makes a bad row."""
    try:
        yield
    except RecursionError:
        raise ValueError("the request is nested too deeply") from None


def compact(value: Any) -> str:
    """Return a value's JSON, with no spaces and with no escapes for what is not ASCII."""
    return _COMPACT_ENCODER.encode(value)
