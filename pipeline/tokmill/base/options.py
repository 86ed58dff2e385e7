"""One declaration of a typed option serves the flag, the key of a job file and the Python keyword.

    class SampleOptions(Options):
        head: OptionalInteger = integer("N", "Read only the first N rows.", least=0)

    SampleOptions(head="10").head == 10

This module is imported for `--help`, so it imports nothing heavy.
"""

import copy
import dataclasses
import datetime as dt
import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, dataclass_transform, overload

from tokmill.base.errors import UsageError, did_you_mean, quoted

Given = TypeVar("Given")
Value = TypeVar("Value")
Item = TypeVar("Item")


@dataclasses.dataclass(eq=False)
class Option(Generic[Given, Value]):
    """An option is a field of `Options`. It takes a `Given`, or that as text, and holds a `Value`.

    It is a descriptor: on the class it reads as the `Option`, and on an instance as the value.
    """

    help: str
    # This converts one given value. The message of its ValueError is put after the flag, so it
    # reads like "must be a number".
    parse: Callable[[Any], Any]
    default: Any = None
    metavar: str = ""  # empty for a switch
    short: str | None = None  # a flag of one letter
    choices: tuple[str, ...] = ()
    values: int = 1  # how many arguments follow the flag
    repeats: bool = False  # whether the flag may be given many times
    decides_results: bool = True  # if so, a rerun into the same folder must have the same value
    # This takes a value from a job file and the file's folder, and tells whether the value is a
    # path. If so, it is taken as relative to that folder.
    is_path: Callable[[str, Path], bool] | None = None

    def __set_name__(self, owner: type["Options"], name: str) -> None:
        self.owner = owner
        self.name = name
        self.flag = "--" + name.replace("_", "-")

    @overload
    def __get__(self, options: None, owner: type) -> Self: ...
    @overload
    def __get__(self, options: "Options", owner: type) -> Value: ...
    def __get__(self, options: "Options | None", owner: type) -> Any:
        if options is None:
            return self
        return vars(options).get(self.name, self.default)

    def __set__(self, options: "Options", given: Given) -> None:
        raise AttributeError(f"{self.name} cannot be changed: options are frozen")

    def read(self, given: Any) -> Any:
        """Convert what was given to the value, or raise a UsageError that names the flag."""
        if given is None:
            return self.default
        # An unset variable in a script gives empty text, which counts as not given. But a path
        # that went missing in that way would do harm, so `parse` gets to refuse it.
        if isinstance(given, str) and not given and self.is_path is None:
            return self.default
        try:
            if self.repeats:
                return self._read_several(given) or self.default
            if isinstance(given, list | tuple):
                raise ValueError("takes one value, not a list")
            return self.parse(given)
        except ValueError as error:
            raise UsageError(f"{self.flag} {error}.") from None

    def _read_several(self, given: Any) -> tuple[Any, ...]:
        """Return the distinct values, in their order."""
        items: list[Any]
        takes_pairs = "=" in self.metavar  # as in NAME=VALUE
        if isinstance(given, Mapping) and takes_pairs:
            items = [f"{name}={value}" for name, value in given.items()]
        elif isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
            items = [given]
        else:
            items = list(given)
        values = [self.parse(item) for item in items]
        return tuple(dict.fromkeys(values))


@dataclass_transform(kw_only_default=True)
class Options:
    """An instance is frozen, and has checked itself. Subclasses declare each field as an Option."""

    heading: ClassVar[str] = ""  # `--help` lists the fields that this class declares under it

    def __init__(self, **given: Any) -> None:
        declared = self.declared()
        for name, value in given.items():
            if name not in declared:
                raise UsageError(f"there is no option {name}.{did_you_mean(name, declared)}")
            vars(self)[name] = declared[name].read(value)
        self._given_names = {name for name, value in given.items() if value is not None}
        self.check()

    def check(self) -> None:
        """Refuse values that are each fine, but not together."""

    @classmethod
    def declared(cls) -> dict[str, Option[Any, Any]]:
        """Return the options by name. Those of a class come before those that it inherits."""
        options = {}
        for owner in cls.__mro__:
            for name in vars(owner):
                attribute = getattr(cls, name, None)  # a subclass may have overridden it
                if isinstance(attribute, Option):
                    options[name] = attribute
        return options

    def replaced(self, **given: Any) -> Self:
        """Return these options with some others' values, which are given as to the constructor."""
        changed = copy.copy(self)
        for name, value in given.items():
            vars(changed)[name] = self.declared()[name].read(value)
        changed.check()
        return changed

    def was_given(self, name: str) -> bool:
        """Tell whether an option of one value was given any, even if that is its default."""
        return name in self._given_names

    def is_default(self, name: str) -> bool:
        """Tell whether there is an option of this name, and it has its default value."""
        option = self.declared().get(name)
        return option is not None and getattr(self, name) == option.default

    def deciding_results(self) -> dict[str, Any]:
        """Return the values that a rerun into the same folder must repeat, by name."""
        return {
            name: getattr(self, name)
            for name, option in self.declared().items()
            if option.decides_results
        }

    def __repr__(self) -> str:
        changed = [name for name in self.declared() if not self.is_default(name)]
        arguments = ", ".join(f"{name}={getattr(self, name)!r}" for name in changed)
        return f"{type(self).__name__}({arguments})"


# Fields are annotated with these.
TextLike = str | os.PathLike[str] | dt.date  # what Python may give in place of text
Switch = Option[bool, bool]
Text = Option[TextLike, str]
OptionalText = Option[TextLike | None, str | None]
Integer = Option[int, int]
OptionalInteger = Option[int | None, int | None]
Number = Option[float, float]
OptionalNumber = Option[float | None, float | None]
Several = Option[TextLike | int | Iterable[TextLike | int], tuple[Item, ...]]


def as_text(given: Any) -> str:
    """Return a value from Python or from a job file as it would be typed on the command line."""
    has_text_form = isinstance(given, str | os.PathLike | dt.date | numbers.Number)
    if isinstance(given, bool) or not has_text_form:
        raise ValueError(f"cannot be {quoted(given)}. Give its value as text or as a number")
    typed = os.fsdecode(given) if isinstance(given, os.PathLike) else str(given)
    if not typed:
        raise ValueError("is empty. If you used a shell variable, check that it is set")
    if "\0" in typed:
        raise ValueError(f"must not have a NUL character, as {quoted(typed)} does")
    return typed


# The functions below declare options. Each passes `fields` on to `Option`.


def switch(help: str, **fields: Any) -> Switch:
    """Declare a flag that takes no value, and is off by default."""

    def parse(given: Any) -> bool:
        if not isinstance(given, bool):
            raise ValueError(f"must be true or false, not {quoted(given)}")
        return given

    return Option(help, parse, default=False, **fields)


def text(
    metavar: str, help: str, *, parse: Callable[[str], Any] = str, **fields: Any
) -> Option[Any, Any]:
    """Declare an option whose value `parse` makes from text."""
    return Option(help, lambda given: parse(as_text(given)), metavar=metavar, **fields)


def path(metavar: str, help: str, **fields: Any) -> Option[Any, Any]:
    """Declare an option whose value is always a path."""
    return text(metavar, help, is_path=lambda value, folder: True, **fields)


def choice(choices: Iterable[str], help: str, **fields: Any) -> Option[Any, Any]:
    """Declare an option that takes one of these words, in any letter case."""
    allowed = tuple(choices)

    def parse(typed: str) -> str:
        value = typed.strip().lower()
        if value not in allowed:
            raise ValueError(f"must be one of {', '.join(allowed)}, not {quoted(typed)}")
        return value

    return text("|".join(allowed), help, parse=parse, choices=allowed, **fields)


def integer(
    metavar: str, help: str, *, least: float = -math.inf, most: float = math.inf, **fields: Any
) -> Option[Any, Any]:
    """Declare an option that takes a whole number, from `least` to `most` inclusive."""
    parse = _number_parser(int, "a whole number", least, most)
    return text(metavar, help, parse=parse, **fields)


def number(
    metavar: str, help: str, *, least: float = -math.inf, most: float = math.inf, **fields: Any
) -> Option[Any, Any]:
    """Declare an option that takes a finite number, from `least` to `most` inclusive."""
    parse = _number_parser(float, "a finite number", least, most)
    return text(metavar, help, parse=parse, **fields)


def repeatable(option: Option[Any, Any]) -> Option[Any, Any]:
    """Let an option take one value or several. It holds a tuple of the distinct ones, in order."""
    default = () if option.default is None else (option.default,)
    return dataclasses.replace(option, repeats=True, default=default)


def _number_parser(
    convert: Callable[[str], float], noun: str, least: float, most: float
) -> Callable[[str], float]:
    if most < math.inf:
        expected = f"{noun} from {least:,} to {most:,}"
    elif least > -math.inf:
        expected = f"{noun} of {least:,} or more"
    else:
        expected = noun

    def parse(typed: str) -> float:
        try:
            value = convert(typed)
        except ValueError:
            value = math.nan  # which lies in no range
        if not least <= value <= most or abs(value) == math.inf:
            raise ValueError(f"must be {expected}, not {quoted(typed)}")
        return value

    return parse
