"""A chain asks several drafters in turn at each step, and takes the first draft that it gets.

To the decoding loop it is one drafter. Its state is a pair of the first member's state and that of
the rest, which is again such a pair if several members remain.
"""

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
LLAMA_CPP_ORDER = (
    "llamacpp-simple",
    "llamacpp-map-k",
    "llamacpp-map-k4v",
    "llamacpp-mod",
    "llamacpp-cache",
    "draft-model",
)


class Chain(Drafter):
    """A chain has one key, `members`, which lists settings in the order in which they are asked."""

    engine = "llama.cpp"

    def __init__(self, settings: Sequence[Values]) -> None:
        super().__init__(settings)
        # Each member of each chain has an instance to itself, in which it is setting 0.
        self._members: list[list[Drafter]] = []
        for chain in settings:
            self._members.append([member.drafter([member.values]) for member in chain["members"]])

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
        if engine.name != LLAMA_CPP:
            return False
        names = [member.name for member in values["members"]]
        if names != [name for name in LLAMA_CPP_ORDER if name in names]:
            return False
        if not all(member.runs_on(engine) for member in values["members"]):
            return False
        # One flag cannot have a value for each of two members. Flags and values alternate.
        flags = cls.engine_settings(values, engine).split()[::2]
        return len(set(flags)) == len(flags)

    @classmethod
    def engine_settings(cls, values: Values, engine: Engine) -> str:
        types = []
        other_words = []
        for member in values["members"]:
            flags = member.drafter.engine_settings(member.values, engine)
            spec_type, *words = flags.removeprefix("--spec-type ").split()
            types.append(spec_type)
            other_words += words
        return " ".join(["--spec-type", ",".join(types), *other_words])

    def states(self, requests: Requests) -> Iterator[tuple[int, Any]]:
        for setting, members in enumerate(self._members):
            member_states = []
            for member in members:
                _, state = next(member.states(requests))
                member_states.append(state)
            yield setting, _paired(members, member_states)

    def grown(self, setting: int, state: Any) -> Any:
        members = self._members[setting]
        member_states = []
        for member in members[:-1]:
            member_states.append(member.grown(0, state.first))
            state = state.rest
        member_states.append(members[-1].grown(0, state))
        return _paired(members, member_states)

    @classmethod
    def loop(cls, values: Values) -> Loop:
        return decoding_loop(_hooks_of([member.drafter for member in values["members"]]))


def _hooks_of(members: Sequence[Drafter | type[Drafter]]) -> Hooks:
    first, *rest = members
    if not rest:
        return first.hooks
    return _chained(first.hooks, _hooks_of(rest))


def _paired(members: Sequence[Drafter], states: Sequence[Any]) -> Any:
    """Nest the states of these members into the state of their chain."""
    if len(members) == 1:
        return states[0]
    pair = _hooks_of(members).state
    rest = _paired(members[1:], states[1:])
    return pair(first=states[0], rest=rest, is_first_drafting=np.zeros(1, np.int64))


def _pair_class(first: type[Bundle], rest: type[Bundle]) -> Any:
    """Make the bundle that holds two such states. Kernels need the exact type of each field."""
    name = f"{first.__name__}_then_{rest.__name__}"
    fields = {"first": first, "rest": rest, "is_first_drafting": I64}
    return type(name, (Bundle,), {"__annotations__": fields, "__module__": __name__})


@functools.cache
def _chained(first: Hooks, rest: Hooks) -> Hooks:
    """Return hooks that draft as `first` does, or as `rest` does where `first` has no draft.

    Numba drops the call of a hook that is None only if the test for that is an `if` of its own.
    """
    pair: Any = _pair_class(first.state, rest.state)
    propose_first = propose_when_due(first)
    propose_rest = propose_when_due(rest)
    observe_first = first.observe
    observe_rest = rest.observe
    after_verify_first = first.after_verify
    after_verify_rest = rest.after_verify
    first_has_capacity = first.has_capacity
    rest_has_capacity = rest.has_capacity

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

    return Hooks(
        pair,
        propose,
        drafts_first_token=True,  # Each member decides that for itself.
        observe=observe,
        after_verify=after_verify,
        has_capacity=has_capacity,
    )
