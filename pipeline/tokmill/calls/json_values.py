"""Checked access to JSON values that users wrote. Every fault is a ValueError that names it."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any, TypeVar

Object = dict[str, Any]

T = TypeVar("T")

_KIND_NAMES: dict[type, str] = {str: "text", list: "a list", dict: "an object"}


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
        return json.loads(value)
    except UnicodeDecodeError:
        raise ValueError(f"{what} is not valid UTF-8") from None
    except ValueError as error:
        raise ValueError(f"{what} is not valid JSON ({error}): {shown(value)}") from None
    except RecursionError:
        raise ValueError(f"{what} is nested too deeply") from None


def parsed_or(value: Any, what: str, empty: Any) -> Any:
    """A column of JSON text spells a missing value as `null`, or as no text."""
    value = None if value in ("", b"") else parsed(value, what)
    return empty if value is None else value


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
