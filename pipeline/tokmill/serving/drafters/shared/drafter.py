"""What a drafter is to the replay, and the keys of its spec."""

import json
import shlex
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from tokmill.serving.drafters.shared.decoding import START, Hooks, Loop, decoding_loop
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score
from tokmill.serving.engines import Engine, Support

Values: TypeAlias = Mapping[str, Any]  # of one setting, by key

LONGEST_MATCH = 256
LONGEST_DRAFT = 1024
SEARCHED_MATCH_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32)
SEARCHED_DRAFT_LENGTHS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64)


class Number(NamedTuple):
    """A key that takes a number, which is whole unless `least` is a float."""

    default: float | None  # None for a key that may be left out
    least: float
    most: float
    searched_values: tuple[float, ...] = ()  # empty if the search leaves it alone
    is_hidden_at_default: bool = False  # in a spec


class Word(NamedTuple):
    default: str
    choices: tuple[str, ...]


def match_length(default: int, searched_values: tuple[int, ...] = SEARCHED_MATCH_LENGTHS) -> Number:
    return Number(default, 1, LONGEST_MATCH, searched_values)


def draft_length(default: int, searched_values: tuple[int, ...] = SEARCHED_DRAFT_LENGTHS) -> Number:
    return Number(default, 1, LONGEST_DRAFT, searched_values)


class Drafter(ABC):
    """Replays all the settings of one name, so that they can share their work."""

    name: ClassVar[str]
    engine: ClassVar[str | None]  # in words; None for a bound, which nothing can serve
    support: ClassVar[tuple[Support, ...]] = ()
    keys: ClassVar[Mapping[str, Number | Word]]
    default_sweep: ClassVar[tuple[str, ...]]  # where the search starts: what follows the colons
    hooks: ClassVar[Hooks]
    shares_work: ClassVar[bool] = False  # so much that one more setting costs next to nothing
    needs_draft_ids: ClassVar[bool] = False
    caveat: ClassVar[str] = ""  # how the replay differs from the engine
    # Then the search leaves it at its defaults, and it is advised only if nothing else can be.
    replay_is_optimistic: ClassVar[bool] = False

    def __init__(self, settings: Sequence[Values]) -> None:
        self.settings = settings

    @classmethod
    def completed(cls, given: Values) -> Values:
        """With the defaults filled in. ValueError if the engine would refuse these values."""
        values = {name: given.get(name, key.default) for name, key in cls.keys.items()}
        return {name: value for name, value in values.items() if value is not None}

    @classmethod
    def spec(cls, values: Values) -> str:
        quiet = {
            n: k.default
            for n, k in cls.keys.items()
            if isinstance(k, Number) and k.is_hidden_at_default
        }
        pairs = (f"{name}={value}" for name, value in values.items() if quiet.get(name) != value)
        return f"{cls.name}:{','.join(pairs)}"

    @staticmethod
    def remembers(values: Values) -> bool:
        """Whether a request's drafts depend on earlier requests. If so, one instance gets them
        all, in order."""
        return False

    @staticmethod
    def longest_draft(values: Values) -> int:
        return int(values["k"])

    @classmethod
    def runs_on(cls, engine: Engine, values: Values) -> bool:
        return any(s.covers(engine) and s.fixed_keys.items() <= values.items() for s in cls.support)

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        """What to paste into that engine."""
        raise NotImplementedError

    @abstractmethod
    def states(self, requests: Requests) -> Iterator[tuple[int, Any]]:
        """The number of each setting, and its state for these requests, good until the next."""

    def grown(self, setting: int, state: Any) -> Any:
        """The same state, with the room that `hooks.has_capacity` missed."""
        return state

    @classmethod
    def loop(cls, values: Values) -> Loop:
        """The kernel that replays the state of a setting."""
        return decoding_loop(cls.hooks)

    def replay(self, requests: Requests, score: Score) -> None:
        """Put every draft of every setting on the score."""
        for setting, state in self.states(requests):
            loop = self.loop(self.settings[setting])
            request, at = loop(state, score, setting, 0, START)
            while request < len(score.requests.ends):
                state = self.grown(setting, state)
                request, at = loop(state, score, setting, request, at)


class Setting(NamedTuple):
    drafter: type[Drafter]
    values: Values

    @property
    def spec(self) -> str:
        return self.drafter.spec(self.values)

    @property
    def members(self) -> Sequence["Setting"]:
        """Those of a chain, or itself."""
        return self.values.get("members") or (self,)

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


def check_order(values: Values, low: str = "min", high: str = "max") -> Values:
    if values[low] > values[high]:
        raise ValueError(f"{low}={values[low]} is above {high}={values[high]}")
    return values


def vllm_flag(method: str, values: Values, **keys: str) -> str:
    """`keys` gives our key for each of vLLM's."""
    config = {"method": method, "num_speculative_tokens": values["k"]}
    config |= {theirs: values[ours] for theirs, ours in keys.items()}
    return f"--speculative-config {shlex.quote(json.dumps(config))}"
