"""This module says what a drafter must give the replay, and what keys its spec can have."""

import json
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from tokmill.serving.drafters.shared.decoding import START, Hooks, Loop, decoding_loop
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score
from tokmill.serving.engines import Engine, Support

Values: TypeAlias = Mapping[str, Any]  # the values of one setting, by key

LONGEST_MATCH = 256
LONGEST_DRAFT = 1024
SEARCHED_MATCH_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32)
SEARCHED_DRAFT_LENGTHS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64)


class Number(NamedTuple):
    """This key takes a number, which must be whole unless `least` is a float."""

    default: float | None  # None for a key that has no value unless it is given one
    least: float
    most: float
    searched_values: tuple[float, ...] = ()  # empty if the search leaves the key alone
    is_hidden_at_default: bool = False  # whether a printed spec omits it when it has its default

    @property
    def takes_fractions(self) -> bool:
        return isinstance(self.least, float)


class Word(NamedTuple):
    """This key takes one of a few words."""

    default: str
    choices: tuple[str, ...]


def match_length(default: int, searched_values: tuple[int, ...] = SEARCHED_MATCH_LENGTHS) -> Number:
    return Number(default, least=1, most=LONGEST_MATCH, searched_values=searched_values)


def draft_length(default: int, searched_values: tuple[int, ...] = SEARCHED_DRAFT_LENGTHS) -> Number:
    return Number(default, least=1, most=LONGEST_DRAFT, searched_values=searched_values)


class Drafter(ABC):
    """A subclass describes one drafter, and an instance replays several of its settings.

    The settings are replayed together so that they can share their work. A parameter that is
    called `setting` is an index into `settings`.
    """

    name: ClassVar[str]
    # What serves it, in words for the reader. It is None for a bound, which nothing can serve.
    engine: ClassVar[str | None]
    support: ClassVar[tuple[Support, ...]] = ()
    keys: ClassVar[Mapping[str, Number | Word]]
    # The search starts from these specs, which are given without the name and the colon.
    default_sweep: ClassVar[tuple[str, ...]]
    hooks: ClassVar[Hooks]
    # Whether its settings share so much work that one more of them costs next to nothing.
    shares_work: ClassVar[bool] = False
    needs_draft_ids: ClassVar[bool] = False
    # How the replay differs from the engine, in a sentence for the reader.
    caveat: ClassVar[str] = ""
    # Whether the engine gains less than the replay says. Such a drafter is advised only if no
    # other can be, and its keys have no searched values.
    replay_is_optimistic: ClassVar[bool] = False

    def __init__(self, settings: Sequence[Values]) -> None:
        self.settings = settings

    @classmethod
    def completed(cls, given: Values) -> Values:
        """Fill in the defaults. Raise ValueError if the engine would refuse the values."""
        values = {name: given.get(name, key.default) for name, key in cls.keys.items()}
        return {name: value for name, value in values.items() if value is not None}

    @classmethod
    def spec(cls, values: Values) -> str:
        """Return the spec that stands for these values alone."""
        pairs = []
        for name, value in values.items():
            key = cls.keys[name]
            if isinstance(key, Number) and key.is_hidden_at_default and value == key.default:
                continue
            pairs.append(f"{name}={value}")
        return f"{cls.name}:{','.join(pairs)}"

    @staticmethod
    def remembers(values: Values) -> bool:
        """Say whether drafts depend on earlier requests.

        If they do, one instance is given all requests, in order.
        """
        return False

    @staticmethod
    def longest_draft(values: Values) -> int:
        return int(values["k"])

    @classmethod
    def runs_on(cls, engine: Engine, values: Values) -> bool:
        """Say whether that version of the engine has the drafter, and can be set to the values."""
        for support in cls.support:
            keeps_fixed_keys = support.fixed_keys.items() <= values.items()
            if support.covers(engine) and keeps_fixed_keys:
                return True
        return False

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        """Return the flags or the code to paste into that engine."""
        raise NotImplementedError

    @abstractmethod
    def states(self, requests: Requests) -> Iterator[tuple[int, Any]]:
        """Yield each setting, in any order, with its state for these requests.

        States may share memory, so each is valid only until the next is asked for.
        """

    def grown(self, setting: int, state: Any) -> Any:
        """Return the same state, with the room that `hooks.has_capacity` found missing."""
        return state

    @classmethod
    def loop(cls, values: Values) -> Loop:
        """Return the kernel that replays a setting with these values."""
        return decoding_loop(cls.hooks)

    def replay(self, requests: Requests, score: Score) -> None:
        """Record every draft of every setting in the score."""
        for setting, state in self.states(requests):
            loop = self.loop(self.settings[setting])
            request, at = loop(state, score, setting, 0, START)
            # The loop stops before the last request's end only if the state needs more room.
            while request < len(score.requests.ends):
                state = self.grown(setting, state)
                request, at = loop(state, score, setting, request, at)


class Setting(NamedTuple):
    """A setting is a drafter, or a chain of them, with a value for each key."""

    drafter: type[Drafter]
    values: Values

    @property
    def spec(self) -> str:
        return self.drafter.spec(self.values)

    @property
    def is_chain(self) -> bool:
        return "members" in self.values

    @property
    def is_bound(self) -> bool:
        """A bound shows what could be gained at best, and no engine runs it."""
        return self.drafter.engine is None

    @property
    def members(self) -> Sequence["Setting"]:
        """These are the settings in a chain. Any other setting is its own only member."""
        members: Sequence[Setting] = self.values.get("members", (self,))
        return members

    @property
    def name(self) -> str:
        return "+".join(member.drafter.name for member in self.members)

    @property
    def loop(self) -> Loop:
        return self.drafter.loop(self.values)

    @property
    def remembers(self) -> bool:
        return self.drafter.remembers(self.values)

    @property
    def longest_draft(self) -> int:
        return self.drafter.longest_draft(self.values)

    @property
    def needs_draft_ids(self) -> bool:
        return any(member.drafter.needs_draft_ids for member in self.members)

    @property
    def replay_is_optimistic(self) -> bool:
        return any(member.drafter.replay_is_optimistic for member in self.members)

    def runs_on(self, engine: Engine) -> bool:
        return self.drafter.runs_on(engine, self.values)

    def changed(self, changes: Values) -> "Setting":
        """Return a copy with these values. Raise ValueError if the engine would refuse it."""
        return Setting(self.drafter, self.drafter.completed({**self.values, **changes}))


def check_order(values: Values, low: str = "min", high: str = "max") -> None:
    """Raise ValueError if the value of the key `low` is above that of `high`."""
    if values[low] > values[high]:
        raise ValueError(
            f"{low}={values[low]} is above {high}={values[high]}, which the engine refuses. "
            f"Give a lower {low} or a higher {high}"
        )


def vllm_flag(method: str, draft_tokens: int, **more_config: Any) -> str:
    """Return vLLM's flag for this method of speculative decoding, quoted for a shell."""
    config = {"method": method, "num_speculative_tokens": draft_tokens, **more_config}
    return f"--speculative-config {shlex.quote(json.dumps(config))}"
