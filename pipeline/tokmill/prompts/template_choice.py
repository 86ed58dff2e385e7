"""A user may choose another chat template than the tokenizer's, and give it arguments.

This module is imported for `--help`, so it imports nothing heavy.
"""

import ast
import datetime as dt
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, TypeAlias

from tokmill.base.errors import quoted

GivenArguments: TypeAlias = Mapping[str, Any] | str | Iterable[str]

# Each request decides these for itself.
_RESERVED_NAMES = ("messages", "tools", "add_generation_prompt", "continue_final_message")
# As text, each of these would be true in a template.
_PYTHON_WORDS = {"True": True, "TRUE": True, "False": False, "FALSE": False, "None": None}


class TemplateChoice(NamedTuple):
    """A choice holds the contents of its file, so another process needs no file for it.

    It is false if nothing is chosen.
    """

    path: str | None = None  # only for messages
    sources: tuple[tuple[str, str], ...] = ()  # the name and the Jinja source of each template
    arguments: tuple[str, ...] = ()  # as `read_arguments` gives them

    @classmethod
    def read(
        cls, path: str | os.PathLike[str] | None, arguments: tuple[str, ...]
    ) -> "TemplateChoice":
        """Read the file, if one is given. Raise ValueError if it has no template."""
        if path is None:
            return cls(arguments=arguments)
        from tokmill.prompts.template_files import read_given_templates

        sources = read_given_templates(Path(os.path.expanduser(path)))
        return cls(os.fspath(path), tuple(sources.items()), arguments)

    def __bool__(self) -> bool:
        return bool(self.sources or self.arguments)

    def argument_values(self) -> dict[str, Any]:
        pairs = (argument.split("=", 1) for argument in self.arguments)
        return {name: json.loads(value) for name, value in pairs}


NO_CHOICE = TemplateChoice()


def read_arguments(given: GivenArguments) -> tuple[str, ...]:
    """Return each argument as KEY=JSON, in the order of the keys.

    The values of a mapping are taken as they are. The message of a ValueError reads on from the
    option's name.
    """
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(given, Mapping):
        pairs = given.items()
    elif isinstance(given, str) or not isinstance(given, Iterable):
        pairs = [_typed_pair(given)]
    else:
        pairs = map(_typed_pair, given)

    values: dict[str, str] = {}
    for name, value in pairs:
        _check_name(name)
        as_json = _as_json(name, value)
        if values.setdefault(name, as_json) != as_json:
            raise ValueError(f"gives two values for {name}. Keep one of them")
    return tuple(f"{name}={values[name]}" for name in sorted(values))


def _typed_pair(typed: object) -> tuple[str, Any]:
    if not isinstance(typed, str) or "=" not in typed:
        raise ValueError(f"takes KEY=VALUE, as in enable_thinking=false, not {quoted(typed)}")
    name, _, value = typed.partition("=")
    return name.strip(), _typed_value(value)


def _typed_value(typed: str) -> Any:
    """Return the value of JSON, or of Python's word for a constant. Anything else is text."""
    stripped = typed.strip()
    if stripped in _PYTHON_WORDS:
        return _PYTHON_WORDS[stripped]
    try:
        return json.loads(typed, parse_constant=_refuse_constant)
    except (ValueError, RecursionError):
        if _is_python_collection(stripped):
            raise ValueError(
                f"takes a list or an object as JSON, with double quotes, not {quoted(typed)}"
            ) from None
        return typed


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


def _is_python_collection(typed: str) -> bool:
    if not typed.startswith(("[", "{")):
        return False
    try:
        return isinstance(ast.literal_eval(typed), list | dict)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return False


def _check_name(name: object) -> None:
    if not (isinstance(name, str) and name.replace("-", "_").isidentifier()):
        raise ValueError(f"takes the name of a template's variable for a key, not {quoted(name)}")
    if name in _RESERVED_NAMES:
        raise ValueError(f"cannot set {name}, which each row decides for itself")


def _as_json(name: str, value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False, default=_date_as_text)
    except (ValueError, TypeError, RecursionError):
        raise ValueError(f"takes what JSON can hold, but {name} is {quoted(value)}") from None


def _date_as_text(value: object) -> str:
    """A job file has a date where its writer left the quotes out."""
    if not isinstance(value, dt.date):
        raise TypeError
    return str(value)
