"""From specs such as `vllm-ngram:min=1..4,max=4,k=3|5` to the settings that they stand for."""

import contextlib
import functools
import importlib
import itertools
import math
import pkgutil
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tokmill.serving import drafters
from tokmill.serving.drafters.shared.drafter import Drafter, Number, Values, Word

MOST_SETTINGS = 1000
MOST_REMEMBERING = 64  # each may hold a large table for as long as the replay lasts
_LONGEST_SPEC = 4096
_RANGE = re.compile(r"(\d+)\s*\.\.\s*(\d+)")


class Setting(NamedTuple):
    drafter: type[Drafter]
    values: Values

    @property
    def spec(self) -> str:
        pairs = ",".join(f"{key}={value}" for key, value in self.values.items())
        return f"{self.drafter.name}:{pairs}"

    @property
    def remembers(self) -> bool:
        return self.drafter.remembers(self.values)


@functools.cache
def known_drafters() -> dict[str, type[Drafter]]:
    modules = (
        importlib.import_module(f"{drafters.__name__}.{module.name}")
        for module in pkgutil.iter_modules(drafters.__path__)
    )
    return {
        member.name: member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Drafter) and hasattr(member, "name")
    }


def default_specs() -> list[str]:
    named = sorted(known_drafters().items())
    return [f"{name}:{keys}" for name, drafter in named for keys in drafter.default_sweep]


def parse_specs(specs: Iterable[str]) -> list[Setting]:
    """Each distinct setting once, in the order given. ValueError names the spec and the cause."""
    settings: dict[str, Setting] = {}
    for spec in specs:
        if not isinstance(spec, str):
            raise TypeError(f"a drafter's spec is a string, not {type(spec).__name__}")
        if len(spec) > _LONGEST_SPEC:
            raise ValueError(f"a spec is over the limit of {_LONGEST_SPEC:,} characters")
        try:
            settings |= {setting.spec: setting for setting in _expanded(spec)}
            _check_count(len(settings))
        except ValueError as error:
            raise ValueError(f"{spec}: {error}") from None
    if not settings:
        raise ValueError("no drafter was given")
    if sum(setting.remembers for setting in settings.values()) > MOST_REMEMBERING:
        raise ValueError(f"at most {MOST_REMEMBERING} settings may remember earlier requests")
    return list(settings.values())


def _check_count(count: int) -> None:
    if count > MOST_SETTINGS:
        raise ValueError(f"a sweep may have at most {MOST_SETTINGS:,} settings")


def _expanded(spec: str) -> list[Setting]:
    """The last key changes fastest. Combinations that the engine would refuse are left out."""
    name, _, pairs = spec.lower().partition(":")
    if not (drafter := known_drafters().get(name.strip().replace("_", "-"))):
        raise ValueError(f"the drafters are {', '.join(sorted(known_drafters()))}")
    choices: dict[str, Sequence[Any]] = {}
    for pair in filter(str.strip, pairs.split(",")):
        key, has_value, text = (part.strip() for part in pair.partition("="))
        if not has_value:
            raise ValueError(f"expected key=value, not {key!r}. Several values are a..b or a|b")
        if (key := key.replace("-", "_")) not in drafter.keys:
            raise ValueError(f"{drafter.name} has no key {key!r}, only {', '.join(drafter.keys)}")
        if key in choices:
            raise ValueError(f"{key} is given twice")
        parts = (_values(key, drafter.keys[key], part.strip()) for part in text.split("|"))
        choices[key] = list(itertools.chain.from_iterable(parts))
    _check_count(math.prod(map(len, choices.values())))

    settings, refusals = [], []
    for values in itertools.product(*choices.values()):
        try:
            given = dict(zip(choices, values, strict=True))
            settings.append(Setting(drafter, drafter.completed(given)))
        except ValueError as refusal:
            refusals.append(refusal)
    if not settings:
        raise refusals[0]
    return settings


def _values(name: str, key: Number | Word, text: str) -> Sequence[Any]:
    if isinstance(key, Word):
        if (word := text.replace("_", "-")) not in key.choices:
            raise ValueError(f"{name} must be {' or '.join(key.choices)}, not {text!r}")
        return [word]
    if not (ends := _RANGE.fullmatch(text)):
        return [_number(name, key, text)]
    first, last = (int(_number(name, key, end)) for end in ends.groups())
    if first > last:
        raise ValueError(f"the range {text} is empty")
    _check_count(last - first + 1)
    return range(first, last + 1)


def _number(name: str, key: Number, text: str) -> float:
    """An int if it is whole, so that one value has one spelling."""
    takes_fractions = isinstance(key.least, float)
    with contextlib.suppress(ValueError):
        value = float(text)
        if key.least <= value <= key.most and (takes_fractions or value.is_integer()):
            return int(value) if value.is_integer() else value
    kind = "a number" if takes_fractions else "a whole number"
    raise ValueError(
        f"{name} must be {kind} from {key.least:,.0f} to {key.most:,.0f}, not {text!r}"
    )
