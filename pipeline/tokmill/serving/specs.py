"""From specs such as `vllm-ngram:min=1..4,max=4,k=3|5` to the settings that they stand for."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tokmill.base.discovery import classes_in
from tokmill.serving import drafters
from tokmill.serving.drafters.shared.chain import Chain
from tokmill.serving.drafters.shared.drafter import Drafter, Number, Setting, Word
from tokmill.serving.engines import Engine

MOST_SETTINGS = 1000
MOST_REMEMBERING = 64  # each may hold a large table for as long as the replay lasts
LONGEST_CHAIN = 6
_LONGEST_SPEC = 4096
_RANGE = re.compile(r"(\d+)\s*\.\.\s*(\d+)")
_LINK = re.compile(r"\+(?!\d)")  # not that of 1e+3


@functools.cache
def known_drafters() -> dict[str, type[Drafter]]:
    return {drafter.name: drafter for drafter in classes_in(drafters, Drafter)}


def chain_of(*members: Setting) -> Setting:
    if any(member.drafter.hooks.is_tree for member in members):
        raise ValueError("a drafter of trees cannot be in a chain")
    return Setting(Chain, {"members": members})


def parse_specs(specs: Iterable[str], engine: Engine | None = None) -> list[Setting]:
    """Each distinct setting once, in the order given. ValueError names the spec and the cause.

    Keys that the engine's version gives no flag for default to what it does.
    """
    settings: dict[str, Setting] = {}
    for spec in specs:
        if not isinstance(spec, str):
            raise TypeError(f"a drafter's spec is a string, not {type(spec).__name__}")
        if len(spec) > _LONGEST_SPEC:
            raise ValueError(f"a spec is over the limit of {_LONGEST_SPEC:,} characters")
        try:
            settings |= {setting.spec: setting for setting in _chains(spec, engine)}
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


def _chains(spec: str, engine: Engine | None) -> list[Setting]:
    links = _LINK.split(spec)
    if len(links) > LONGEST_CHAIN:
        raise ValueError(f"a chain may have at most {LONGEST_CHAIN} drafters")
    choices = [_expanded(link, engine) for link in links]
    _check_count(math.prod(map(len, choices)))
    return [chain_of(*c) if len(c) > 1 else c[0] for c in itertools.product(*choices)]


def _expanded(spec: str, engine: Engine | None) -> list[Setting]:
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

    fixed = next((s.fixed_keys for s in drafter.support if engine and s.covers(engine)), {})
    settings, refusals = [], []
    for values in itertools.product(*choices.values()):
        try:
            given = dict(zip(choices, values, strict=True))
            settings.append(Setting(drafter, drafter.completed({**fixed, **given})))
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
