"""Chains: at each step, the first of several drafters that has a draft gives it."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.kernel import kernel
from tokmill.serving.drafters.shared.decoding import Hooks, Loop, decoding_loop, propose_when_due
from tokmill.serving.drafters.shared.drafter import Drafter, Values
from tokmill.serving.drafters.shared.requests import Requests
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
        if not (engine.name == LLAMA_CPP and is_in_order and runs_each):
            return False
        flags = cls.engine_settings(values, engine).split()[::2]
        return len(set(flags)) == len(flags)  # no flag can have a value for each of two members

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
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

    @classmethod
    def loop(cls, values: Values) -> Loop:
        return decoding_loop(_hooks_of([member.drafter for member in values["members"]]))


def _hooks_of(members: Sequence[Drafter | type[Drafter]]) -> Hooks:
    first, *rest = members
    return _chained(first.hooks, _hooks_of(rest)) if rest else first.hooks


def _paired(members: Sequence[Drafter], states: Sequence[Any]) -> Any:
    if len(members) == 1:
        return states[0]
    rest = _paired(members[1:], states[1:])
    return _hooks_of(members).state(states[0], rest, np.zeros(1, np.int64))


@functools.cache
def _chained(first: Hooks, rest: Hooks) -> Hooks:
    """Numba drops each branch that tests a hook for None, so those tests stand alone."""
    fields = {"first": first.state, "rest": rest.state, "is_first_drafting": I64}
    name = f"{first.state.__name__}_then_{rest.state.__name__}"
    pair: Any = type(name, (Bundle,), {"__annotations__": fields, "__module__": __name__})
    propose_first, propose_rest = propose_when_due(first), propose_when_due(rest)
    observe_first, after_verify_first, first_has_capacity = (
        first.observe,
        first.after_verify,
        first.has_capacity,
    )
    observe_rest, after_verify_rest, rest_has_capacity = (
        rest.observe,
        rest.after_verify,
        rest.has_capacity,
    )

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
    def after_verify(state: pair, proposed: int, accepted: int) -> None:
        if state.is_first_drafting[0]:
            if after_verify_first is not None:
                after_verify_first(state.first, proposed, accepted)
        elif after_verify_rest is not None:
            after_verify_rest(state.rest, proposed, accepted)

    @kernel
    def has_capacity(state: pair, requests: Requests, request: int, at: int) -> bool:
        fits = True
        if first_has_capacity is not None:
            fits &= first_has_capacity(state.first, requests, request, at)
        if rest_has_capacity is not None:
            fits &= rest_has_capacity(state.rest, requests, request, at)
        return fits

    return Hooks(pair, propose, True, observe, after_verify, has_capacity)
