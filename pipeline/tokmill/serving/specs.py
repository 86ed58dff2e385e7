"""This module expands a spec, such as `vllm-ngram:min=1..4,max=4,k=3|5`, into its settings."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from tokmill.base.discovery import classes_in
from tokmill.base.errors import did_you_mean
from tokmill.serving import drafters
from tokmill.serving.drafters.shared.chain import Chain
from tokmill.serving.drafters.shared.drafter import Drafter, Number, Setting, Values, Word
from tokmill.serving.engines import Engine

MOST_SETTINGS = 1000
MOST_REMEMBERING = 64  # Each such setting may keep a large table for as long as the replay lasts.
LONGEST_CHAIN = 6

_LONGEST_SPEC = 4096
_RANGE = re.compile(r"(?P<first>\d+)\s*\.\.\s*(?P<last>\d+)")
_CHAIN_PLUS = re.compile(r"\+(?!\d)")  # The plus in 1e+3 is not one.


@functools.cache
def known_drafters() -> dict[str, type[Drafter]]:
    return {drafter.name: drafter for drafter in classes_in(drafters, Drafter)}


def chain_of(*members: Setting) -> Setting:
    for member in members:
        if member.drafter.hooks.is_tree:
            raise ValueError(f"{member.name} drafts a tree of guesses, so it cannot be in a chain")
    return Setting(Chain, {"members": members})


def parse_specs(specs: Iterable[str], engine: Engine | None = None) -> list[Setting]:
    """Return each distinct setting once, in the order given.

    Where the engine's version has no flag for a key, that key defaults to what the version does.
    A ValueError names the spec and what is wrong with it.
    """
    settings: dict[str, Setting] = {}
    for spec in specs:
        if not isinstance(spec, str):
            raise TypeError(f"a drafter's spec is a string, not {type(spec).__name__}")
        if len(spec) > _LONGEST_SPEC:
            raise ValueError(
                f"a spec may have at most {_LONGEST_SPEC:,} characters, but one has {len(spec):,}"
            )
        try:
            for setting in _expand_spec(spec, engine):
                settings[setting.spec] = setting
            _check_count(len(settings))
        except ValueError as error:
            raise ValueError(f"{spec}: {error}") from None
    if not settings:
        raise ValueError("no drafter was given")
    remembering = [setting for setting in settings.values() if setting.remembers]
    if len(remembering) > MOST_REMEMBERING:
        raise ValueError(
            f"at most {MOST_REMEMBERING} settings may remember earlier requests, since each needs "
            f"its own memory, but {len(remembering):,} of these do. Split them over several runs"
        )
    return list(settings.values())


def _check_count(count: int) -> None:
    if count > MOST_SETTINGS:
        raise ValueError(
            f"a run may replay at most {MOST_SETTINGS:,} settings, but this makes {count:,} or "
            "more. Give the keys fewer values"
        )


def _expand_spec(spec: str, engine: Engine | None) -> list[Setting]:
    """Expand the spec of one drafter, or of a chain of them."""
    member_specs = _CHAIN_PLUS.split(spec)
    if len(member_specs) > LONGEST_CHAIN:
        raise ValueError(
            f"a chain may have at most {LONGEST_CHAIN} drafters, but this has {len(member_specs)}"
        )
    settings_by_member = [_expand_drafter(member, engine) for member in member_specs]
    if len(settings_by_member) == 1:
        return settings_by_member[0]
    _check_count(math.prod(map(len, settings_by_member)))
    return [chain_of(*members) for members in itertools.product(*settings_by_member)]


def _expand_drafter(spec: str, engine: Engine | None) -> list[Setting]:
    """Return a setting for each combination of values, with the last key changing fastest.

    Combinations that the engine would refuse are left out, and are an error only if all are.
    """
    name, _, pairs = spec.lower().partition(":")
    drafter = _drafter_named(name.strip().replace("_", "-"))
    choices = _choices_by_key(drafter, pairs)
    _check_count(math.prod(map(len, choices.values())))

    fixed = _fixed_keys(drafter, engine)
    settings = []
    refusals = []
    for values in itertools.product(*choices.values()):
        given = dict(zip(choices, values, strict=True))
        try:
            settings.append(Setting(drafter, drafter.completed({**fixed, **given})))
        except ValueError as refusal:
            refusals.append(refusal)
    if not settings:
        raise refusals[0]
    return settings


def _drafter_named(name: str) -> type[Drafter]:
    known = known_drafters()
    if name not in known:
        raise ValueError(
            f"there is no drafter named {name!r}.{did_you_mean(name, known)} "
            f"The drafters are {', '.join(sorted(known))}"
        )
    return known[name]


def _fixed_keys(drafter: type[Drafter], engine: Engine | None) -> Values:
    for support in drafter.support:
        if engine and support.covers(engine):
            return support.fixed_keys
    return {}


def _choices_by_key(drafter: type[Drafter], pairs: str) -> dict[str, list[Any]]:
    """Read pairs such as `min=1..4,k=3|5` into the values that each key is to take."""
    choices: dict[str, list[Any]] = {}
    for pair in pairs.split(","):
        if not pair.strip():
            continue
        name, equals_sign, text = (part.strip() for part in pair.partition("="))
        if not equals_sign:
            raise ValueError(
                f"expected key=value, not {name!r}. To give a key several values, write a range "
                "such as k=1..4, or a choice such as k=3|5"
            )
        name = name.replace("-", "_")
        if name not in drafter.keys:
            raise ValueError(f"{drafter.name} has no key {name!r}, only {', '.join(drafter.keys)}")
        if name in choices:
            raise ValueError(f"{name} is given twice")
        choices[name] = []
        for alternative in text.split("|"):
            choices[name].extend(_parse_values(name, drafter.keys[name], alternative.strip()))
    return choices


def _parse_values(name: str, key: Number | Word, text: str) -> Sequence[Any]:
    """Read one word, one number, or one range of whole numbers."""
    if isinstance(key, Word):
        word = text.replace("_", "-")
        if word not in key.choices:
            raise ValueError(f"{name} must be {' or '.join(key.choices)}, not {text!r}")
        return [word]
    match = _RANGE.fullmatch(text)
    if not match:
        return [_parse_number(name, key, text)]
    first = int(_parse_number(name, key, match["first"]))
    last = int(_parse_number(name, key, match["last"]))
    if first > last:
        raise ValueError(f"the range {name}={text} is empty. Put the lower number first")
    _check_count(last - first + 1)
    return range(first, last + 1)


def _parse_number(name: str, key: Number, text: str) -> float:
    """Read a number. A whole one becomes an int, so that each value has one spelling."""
    with contextlib.suppress(ValueError):
        value = float(text)
        if key.least <= value <= key.most:
            if value.is_integer():
                return int(value)
            if key.takes_fractions:
                return value
    kind = "a number" if key.takes_fractions else "a whole number"
    raise ValueError(
        f"{name} must be {kind} from {key.least:,.0f} to {key.most:,.0f}, not {text!r}"
    )
