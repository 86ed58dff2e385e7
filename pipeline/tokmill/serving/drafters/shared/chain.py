"""Chains: at each step, the first of several drafters that has a draft gives it."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokmill.jit.arrays import I32, I64, Bundle
from tokmill.jit.kernel import kernel
from tokmill.serving.drafters.shared.drafter import Drafter, Values
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score
from tokmill.serving.drafters.shared.walk import Moves, proposer, walker
from tokmill.serving.engines import LLAMA_CPP, Engine

# llama.cpp tries its types in this order, whatever the order of `--spec-type`.
LLAMA_CPP_ORDER = tuple(
    [f"llamacpp-{kind}" for kind in ("simple", "map-k", "map-k4v", "mod", "cache")]
    + ["draft-model"]
)


class Chain(Drafter):
    """Its one value, `members`, holds the settings in the order in which they are tried."""

    engine = "llama.cpp"

    def __init__(self, settings: Sequence[Values]) -> None:
        super().__init__(settings)
        self._members: list[list[Drafter]] = [
            [drafter([values]) for drafter, values in chain["members"]] for chain in settings
        ]

    @classmethod
    def spec(cls, values: Values) -> str:
        return "+".join(member.spec for member in values["members"])

    @staticmethod
    def remembers(values: Values) -> bool:
        return any(member.remembers for member in values["members"])

    @staticmethod
    def longest_draft(values: Values) -> int:
        return int(max(member.longest_draft for member in values["members"]))

    @classmethod
    def runs_on(cls, engine: Engine, values: Values) -> bool:
        names = [member.name for member in values["members"]]
        is_in_order = names == [name for name in LLAMA_CPP_ORDER if name in names]
        runs_each = all(member.runs_on(engine) for member in values["members"])
        return engine.name == LLAMA_CPP and is_in_order and runs_each

    @classmethod
    def engine_settings(cls, values: Values, engine: str) -> str:
        each = [drafter.engine_settings(own, engine).split() for drafter, own in values["members"]]
        types = ",".join(words[1] for words in each)  # each starts with `--spec-type TYPE`
        return " ".join(["--spec-type", types, *(word for words in each for word in words[2:])])

    def states(self, requests: Requests) -> Iterator[tuple[int, Any]]:
        for setting, members in enumerate(self._members):
            yield setting, _paired(members, [next(one.states(requests))[1] for one in members])

    def grown(self, setting: int, state: Any) -> Any:
        members, states = self._members[setting], []
        for member in members[:-1]:
            states.append(member.grown(0, state.first))
            state = state.rest
        return _paired(members, [*states, members[-1].grown(0, state)])

    def replay(self, requests: Requests, score: Score) -> None:
        for setting, state in self.states(requests):
            self.walk(walker(_moves_of(self._members[setting])), setting, state, score)


def _moves_of(members: Sequence[Drafter]) -> Moves:
    first, *rest = members
    return _chained(first.moves, _moves_of(rest)) if rest else first.moves


def _paired(members: Sequence[Drafter], states: Sequence[Any]) -> Any:
    if len(members) == 1:
        return states[0]
    rest = _paired(members[1:], states[1:])
    return _moves_of(members).state(states[0], rest, np.zeros(1, np.int64))


@functools.cache
def _chained(first: Moves, rest: Moves) -> Moves:
    """Numba drops each branch that tests a move for None, so those tests stand alone."""
    pair: Any = dataclasses.make_dataclass(
        f"{first.state.__name__}_then_{rest.state.__name__}",
        [("first", first.state), ("rest", rest.state), ("is_first_drafting", I64)],
        bases=(Bundle,),
        frozen=True,
        eq=False,
    )
    propose_first, propose_rest = proposer(first), proposer(rest)
    observe_first, settle_first, first_has_room = first.observe, first.settle, first.has_room
    observe_rest, settle_rest, rest_has_room = rest.observe, rest.settle, rest.has_room

    @kernel
    def propose(state: pair, requests: Requests, request: int, at: int) -> I32:
        draft = propose_first(state.first, requests, request, at)
        state.is_first_drafting[0] = len(draft)
        return draft if len(draft) else propose_rest(state.rest, requests, request, at)

    @kernel
    def observe(state: pair, requests: Requests, request: int, at: int) -> None:
        if observe_first is not None:
            observe_first(state.first, requests, request, at)
        if observe_rest is not None:
            observe_rest(state.rest, requests, request, at)

    @kernel
    def settle(state: pair, proposed: int, accepted: int) -> None:
        if state.is_first_drafting[0]:
            if settle_first is not None:
                settle_first(state.first, proposed, accepted)
        elif settle_rest is not None:
            settle_rest(state.rest, proposed, accepted)

    @kernel
    def has_room(state: pair, requests: Requests, request: int, at: int) -> bool:
        fits = True
        if first_has_room is not None:
            fits &= first_has_room(state.first, requests, request, at)
        if rest_has_room is not None:
            fits &= rest_has_room(state.rest, requests, request, at)
        return fits

    return Moves(pair, propose, True, observe, settle, has_room)
