"""What a drafter is to the replay, and the keys of its spec."""

import json
import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score

Values: TypeAlias = Mapping[str, Any]  # of one setting, by key

LONGEST_MATCH = 256
LONGEST_DRAFT = 1024


class Number(NamedTuple):
    """A key that takes a number, which is whole unless `least` is a float."""

    default: float | None  # None for a key that may be left out
    least: float
    most: float


class Word(NamedTuple):
    default: str
    choices: tuple[str, ...]


def match_length(default: int) -> Number:
    return Number(default, 1, LONGEST_MATCH)


def draft_length(default: int) -> Number:
    return Number(default, 1, LONGEST_DRAFT)


class Drafter(ABC):
    """Replays all the settings of one name, so that they can share their work."""

    name: ClassVar[str]
    engine: ClassVar[str | None]  # None for a bound, which nothing can serve
    keys: ClassVar[Mapping[str, Number | Word]]
    default_sweep: ClassVar[tuple[str, ...]]  # what follows the colon, in each spec

    def __init__(self, settings: Sequence[Values]) -> None:
        self.settings = settings

    @classmethod
    def completed(cls, given: Values) -> Values:
        """With the defaults filled in. ValueError if the engine would refuse these values."""
        values = {name: given.get(name, key.default) for name, key in cls.keys.items()}
        return {name: value for name, value in values.items() if value is not None}

    @staticmethod
    def remembers(values: Values) -> bool:
        """Whether a request's drafts depend on earlier requests. If so, one instance gets them
        all, in order."""
        return False

    @staticmethod
    def longest_draft(values: Values) -> int:
        return int(values["k"])

    @classmethod
    def engine_settings(cls, values: Values) -> str | None:
        """What to paste into the engine."""
        return None

    @abstractmethod
    def replay(self, requests: Requests, score: Score) -> None:
        """Put every draft of every setting on the score."""


def check_order(values: Values) -> Values:
    if values["min"] > values["max"]:
        raise ValueError(f"min={values['min']} is above max={values['max']}")
    return values


def vllm_flag(method: str, values: Values, **keys: str) -> str:
    """`keys` gives our key for each of vLLM's."""
    config = {"method": method, "num_speculative_tokens": values["k"]}
    config |= {theirs: values[ours] for theirs, ours in keys.items()}
    return f"--speculative-config {shlex.quote(json.dumps(config))}"
