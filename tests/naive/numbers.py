"""This is the naive twin of the search for numbers. It walks values that Python has parsed."""

import json
import re

_NUMBER_IN_TEXT = re.compile(r"\s*\$?(\d[\d,]*(\.\d*)?([eE][-+]?\d+)?)\s*")


def numbers_in(value, path=""):
    """Yield the path and the value of each number above zero, also where it is text."""
    if isinstance(value, dict):
        label = None
        for key, item in value.items():
            is_labelled = label is not None and key in ("value", "sum")
            yield from numbers_in(item, f"{path}.{label if is_labelled else key}")
            if key in ("key", "name") and isinstance(item, str):
                label = item
    elif isinstance(value, list):
        for item in value:
            yield from numbers_in(item, f"{path}[]")
    elif isinstance(value, str):
        if number := number_in_text(value):
            yield path, number
        elif value.startswith("{"):
            yield from numbers_in(json.loads(value), path)
    elif type(value) in (int, float) and value > 0:
        yield path, value


def number_in_text(text):
    match = _NUMBER_IN_TEXT.fullmatch(text)
    return float(match[1].replace(",", "")) if match else 0
