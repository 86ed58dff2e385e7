"""Typed options. One declaration serves the flag, the key of a job file and the Python keyword.

This is imported for `--help`, so it imports nothing heavy.
"""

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
    """A field of `Options`: it takes a `Given`, or its spelling as text, and holds a `Value`."""

    help: str
    parse: Callable[[Any], Any]  # of one value; its ValueError completes "--flag ..."
    default: Any = None
    metavar: str = ""  # empty for a switch
    short: str | None = None
    choices: tuple[str, ...] = ()
    values: int = 1  # that follow the flag
    repeats: bool = False
    decides_results: bool = True  # if so, a rerun into the same folder must have the same value
    # Whether this text is a path, which a job file in this folder gives relative to itself.
    is_path: Callable[[str, Path], bool] | None = None

    def __set_name__(self, owner: type["Options"], name: str) -> None:
        self.owner, self.name, self.flag = owner, name, "--" + name.replace("_", "-")

    @overload
    def __get__(self, options: None, owner: type) -> Self: ...
    @overload
    def __get__(self, options: "Options", owner: type) -> Value: ...
    def __get__(self, options: "Options | None", owner: type) -> Any:
        return self if options is None else vars(options).get(self.name, self.default)

    def __set__(self, options: "Options", given: Given) -> None:
        raise AttributeError(f"{self.name} cannot be changed: options are frozen")

    def read(self, given: Any) -> Any:
        # An unset variable in a script gives empty text. As a path, that would do harm.
        if given is None or (isinstance(given, str) and not (given or self.is_path)):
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
        if isinstance(given, Mapping) and "=" in self.metavar:
            given = [f"{name}={value}" for name, value in given.items()]
        is_one = isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable)
        return tuple(dict.fromkeys(map(self.parse, [given] if is_one else given)))


@dataclass_transform(kw_only_default=True)
class Options:
    """A frozen value that has checked itself. Subclasses declare their fields as `Option`s."""

    heading: ClassVar[str] = ""  # under which `--help` lists the fields that this class declares

    def __init__(self, **given: Any) -> None:
        declared = self.declared()
        for name, value in given.items():
            if name not in declared:
                raise UsageError(f"there is no option {name}.{did_you_mean(name, declared)}")
            vars(self)[name] = declared[name].read(value)
        self.check()

    def check(self) -> None:
        """Refuse values that are each fine, but not together."""

    @classmethod
    def declared(cls) -> dict[str, Option[Any, Any]]:
        """By name; a class's own come before those that it inherits."""
        names = (name for owner in cls.__mro__ for name in vars(owner))
        found = {name: getattr(cls, name, None) for name in names}
        return {name: option for name, option in found.items() if isinstance(option, Option)}

    def is_default(self, name: str) -> bool:
        option = self.declared().get(name)
        return option is not None and getattr(self, name) == option.default

    def deciding_results(self) -> dict[str, Any]:
        deciding = (name for name, option in self.declared().items() if option.decides_results)
        return {name: getattr(self, name) for name in deciding}

    def __repr__(self) -> str:
        given = (name for name in self.declared() if not self.is_default(name))
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in given)})"


Spelt = str | os.PathLike[str] | dt.date
Switch = Option[bool, bool]
Text = Option[Spelt, str]
OptionalText = Option[Spelt | None, str | None]
Integer = Option[int, int]
OptionalInteger = Option[int | None, int | None]
Number = Option[float, float]
OptionalNumber = Option[float | None, float | None]
Several = Option[Spelt | int | Iterable[Spelt | int], tuple[Item, ...]]


def as_text(given: Any) -> str:
    if isinstance(given, bool) or not isinstance(
        given, str | os.PathLike | dt.date | numbers.Number
    ):
        raise ValueError(f"cannot be {quoted(given)}")
    spelt = os.fsdecode(given) if isinstance(given, os.PathLike) else str(given)
    if not spelt or "\0" in spelt:
        raise ValueError("is empty, or has a NUL character")
    return spelt


def switch(help: str, **more: Any) -> Switch:
    def parse(given: Any) -> bool:
        if not isinstance(given, bool):
            raise ValueError(f"must be true or false, not {quoted(given)}")
        return given

    return Option(help, parse, False, **more)


def text(
    metavar: str, help: str, *, parse: Callable[[str], Any] = str, **more: Any
) -> Option[Any, Any]:
    return Option(help, lambda given: parse(as_text(given)), metavar=metavar, **more)


def path(metavar: str, help: str, **more: Any) -> Option[Any, Any]:
    return text(metavar, help, is_path=lambda text, folder: True, **more)


def choice(choices: Iterable[str], help: str, **more: Any) -> Option[Any, Any]:
    """In any letter case."""
    listed = tuple(choices)

    def parse(spelt: str) -> str:
        if (value := spelt.strip().lower()) not in listed:
            raise ValueError(f"must be one of {', '.join(listed)}, not {quoted(spelt)}")
        return value

    return text("|".join(listed), help, parse=parse, choices=listed, **more)


def integer(
    metavar: str, help: str, *, least: float = -math.inf, most: float = math.inf, **more: Any
) -> Option[Any, Any]:
    return text(metavar, help, parse=_bounded(int, "a whole number", least, most), **more)


def number(
    metavar: str, help: str, *, least: float = -math.inf, most: float = math.inf, **more: Any
) -> Option[Any, Any]:
    return text(metavar, help, parse=_bounded(float, "a finite number", least, most), **more)


def _bounded(
    kind: Callable[[str], float], noun: str, least: float, most: float
) -> Callable[[str], float]:
    if most < math.inf:
        noun += f" from {least:,} to {most:,}"
    elif least > -math.inf:
        noun += f" of {least:,} or more"

    def parse(spelt: str) -> float:
        try:
            if least <= (value := kind(spelt)) <= most and abs(value) != math.inf:
                return value
        except ValueError:
            pass
        raise ValueError(f"must be {noun}, not {quoted(spelt)}")

    return parse


def repeatable(option: Option[Any, Any]) -> Option[Any, Any]:
    """It takes one value or several, and holds a tuple of the distinct ones, in their order."""
    default = () if option.default is None else (option.default,)
    return dataclasses.replace(option, repeats=True, default=default)
