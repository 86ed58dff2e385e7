"""This module reads the totals: a printed result, and a transcript's `cost-state` line.

Both are running totals. So the totals of one *series* are copies of each other, of which the
largest counts, and it counts for what the session's messages lack.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tokmill.calls.call import HIGHEST_RANK, Call
from tokmill.calls.json_values import Object, first_of, number_in, object_in
from tokmill.calls.reasons import UNKNOWN_LIFETIME
from tokmill.calls.shapes.tools.claude_code import lines
from tokmill.calls.shapes.tools.claude_code.messages import prompt_figures

COSTS = ("total_cost_usd", "totalCostUSD", "total_cost", "cost_usd")
GROWTH = "model_usage_since_last_result"  # Only recent versions have it.

_WINDOW_SUFFIX = re.compile(r"\[\d+[km]\]$", re.IGNORECASE)  # as in `claude-opus-4-6[1m]`
_NO_USAGE = (
    *("costUSD", "costBasis", "canonicalModel", "provider"),
    *("contextWindow", "maxOutputTokens"),
)
_KEYS_OF_LIFETIMES = {
    "cacheCreationEphemeral5mInputTokens": "ephemeral_5m_input_tokens",
    "cacheCreationEphemeral1hInputTokens": "ephemeral_1h_input_tokens",
}
_NO_MODEL = ""
_LABELS = ("speed", "inference_geo")  # These decide the rates, and only `usage` has them.
_RESELLERS = ("bedrock", "vertex")
_DOLLARS_FOR_ROUNDING = 1e-5
_PLACES_OF_A_COST = 9  # Beyond these, a difference of floats is noise.
_RANKS_FOR_A_DOLLAR = 10**6


class Tokens(NamedTuple):
    fresh: int = 0
    read: int = 0
    written: int = 0
    output: int = 0

    @classmethod
    def of_usage(cls, usage: Object) -> "Tokens":
        return cls(*prompt_figures(usage), int(number_in(usage.get("output_tokens"))))

    @classmethod
    def of_sums(cls, sums: Object) -> "Tokens":
        keys = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")
        return cls(*(int(number_in(sums.get(key))) for key in keys))

    @classmethod
    def sum_of(cls, many: Iterable["Tokens"]) -> "Tokens":
        return functools.reduce(cls.plus, many, cls())

    def plus(self, other: "Tokens") -> "Tokens":
        return Tokens(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def minus(self, other: "Tokens") -> "Tokens":
        return Tokens(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))

    def includes(self, other: "Tokens") -> bool:
        return min(self.minus(other)) >= 0

    def has_cache(self) -> bool:
        return bool(self.read or self.written)

    def fingerprint(self) -> tuple[int, ...]:
        """Return figures that small side calls, such as for a title, leave as they are."""
        return (self.read, self.written) if self.has_cache() else tuple(self)


class Total:
    """A total is a line that states what a session has used so far."""

    def __init__(self, line: Object) -> None:
        self.line = line
        self.session = lines.session_of(line)
        self.cost = number_in(first_of(line, *COSTS))
        by_model = object_in(first_of(line, "modelUsage", "model_usage"))
        self.sums = {model: object_in(sums) for model, sums in by_model.items()}
        self.tokens = {model: Tokens.of_sums(sums) for model, sums in self.sums.items()}
        # This has only the latest turn, and leaves out subagents and side calls.
        self.usage = object_in(line, "usage")
        self.turn = Tokens.of_usage(self.usage)

    def is_empty(self) -> bool:
        """A run that crashed may end with a result that has only zeros."""
        return not (self.cost or self.sums or any(self.turn))

    def split(self) -> "tuple[Total, Total]":
        """Return what a result with the key GROWTH has added, and what it has carried over."""
        growth = object_in(self.line, GROWTH)
        uncosted = {key: value for key, value in self.line.items() if key not in COSTS}
        added = Total(uncosted | {"modelUsage": growth, "usage": self.usage if growth else None})
        earlier_sums = {}
        for model, sums in self.sums.items():
            if earlier := _sums_before(sums, added.sums.get(model, {})):
                earlier_sums[model] = earlier
        earlier_cost = round(self.cost - added.cost_of_models(), _PLACES_OF_A_COST)
        carried_over = {"modelUsage": earlier_sums, COSTS[0]: max(earlier_cost, 0), "usage": None}
        return added, Total(uncosted | carried_over)

    def cost_of_models(self) -> float:
        return sum(number_in(sums.get("costUSD")) for sums in self.sums.values())

    def models_with_turn(self) -> list[str]:
        """Name the models that may have run the latest turn. One that ran nothing else is sure."""
        models = [model for model, tokens in self.tokens.items() if tokens.includes(self.turn)]
        wanted = self.turn.fingerprint()
        return [model for model in models if self.tokens[model].fingerprint() == wanted] or models

    def starts_from_zero(self) -> bool:
        """Tell whether the main model has used nothing but the latest turn."""
        return self.turn.fingerprint() in map(Tokens.fingerprint, self.tokens.values())


def _sums_before(sums: Object, growth: Object) -> Object:
    """Take a model's growth from its sums. Return nothing if no figure is left."""
    left = {}
    for key, figure in sums.items():
        if key == "costUSD" or key not in _NO_USAGE:
            difference = number_in(figure) - number_in(growth.get(key))
            left[key] = max(round(difference, _PLACES_OF_A_COST), 0)
    return sums | left if any(left.values()) else {}


class Series(NamedTuple):
    """A series is the totals that go on from one another. Its name is part of their identity."""

    name: str
    covers: tuple[str, ...] = ()  # These keys name the earlier totals that it includes.
    covered_by: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    smallest_counts: bool = False
    result: str | None = None  # This names the latest result, whatever series a file puts it in.
    # The sum of its turns so far. This is needed only if its results have no sums by model.
    turns: Tokens = Tokens()
    # The cache writes of those turns, by their model and their key in `cache_creation`.
    writes: Mapping[tuple[str, str], int] = {}

    def with_turn_of(self, total: Total) -> "Series":
        writes = Counter(self.writes)
        models = total.models_with_turn() if total.sums else [_NO_MODEL]
        if len(models) == 1:
            by_lifetime = object_in(total.usage, "cache_creation")
            for lifetime in _KEYS_OF_LIFETIMES.values():
                writes[models[0], lifetime] += int(number_in(by_lifetime.get(lifetime)))
        return self._replace(turns=self.turns.plus(total.turn), writes=writes)

    def identify(self, call: Call, subject: str) -> None:
        """Make a call a copy of the others that state this subject, such as one model's usage."""
        call.identity = f"claude-code sum {self.name} {subject}"
        if self.result:
            call.second_identity = f"{self.result} {subject}"

    def lifetimes_of(self, model: str) -> Object:
        """Return what its turns say of a model's cache writes, as a usage's `cache_creation`."""
        return {name: self.writes.get((model, name), 0) for name in _KEYS_OF_LIFETIMES.values()}


def is_total(line: Object) -> bool:
    has_sums = "modelUsage" in line or "model_usage" in line or GROWTH in line
    if has_sums or line.get("type") == "cost-state":
        return True
    is_result = line.get("type") == "result" or "duration_api_ms" in line
    return is_result and ("num_turns" in line or first_of(line, *COSTS) is not None)


def key_of_any_total(session: str | None) -> str:
    """Return a key that every total of the session covers."""
    return f"claude-code total {session}"


def model_named(name: Any) -> Any:
    return _WINDOW_SUFFIX.sub("", name) if isinstance(name, str) else name


def calls_of_total(total: Total, series: Series, main_model: Any) -> list[Call]:
    """`main_model` is that of the session's messages, for a total that names none."""
    if total.is_empty():
        return []
    if total.sums:
        calls = _calls_by_model(total, series)
    else:
        calls = [_call_of_turns(total, series, main_model)]
    for call in calls:
        call.is_sum = True
        call.is_exported = True
        call.covers += (key_of_any_total(total.session), *series.covers)
        call.covered_by = series.covered_by
        call.reasons += series.reasons
        if series.smallest_counts:
            call.rank = -call.rank
    return calls


def _calls_by_model(total: Total, series: Series) -> list[Call]:
    key_of_whole = f"claude-code cost {series.name}"
    calls = []
    for model in total.sums:
        call = _call_of_model(total, series, model)
        series.identify(call, model)
        call.rank = min(max(sum(total.tokens[model]), 0), HIGHEST_RANK)
        call.total_of = lines.session_key(total.session)
        call.covers = (key_of_whole,)
        calls.append(call)

    # The whole cost is a total too, whose parts are the sums by model.
    of_models = total.cost_of_models()
    if total.cost > of_models + _DOLLARS_FOR_ROUNDING:
        if len(calls) == 1 and not of_models:
            calls[0].tool_cost = total.cost
        else:
            whole = Call(tool_cost=total.cost, total_of=key_of_whole)
            series.identify(whole, "cost")
            whole.rank = _rank_of_cost(total.cost)
            calls.append(whole)
    return calls


def _call_of_model(total: Total, series: Series, model: str) -> Call:
    sums = total.sums[model]
    usage = {key: count for key, count in sums.items() if key not in _NO_USAGE}
    lifetimes = {name: usage.pop(key) for key, name in _KEYS_OF_LIFETIMES.items() if key in usage}
    if total.models_with_turn() == [model]:
        usage |= {label: total.usage[label] for label in _LABELS if label in total.usage}
    usage["cache_creation"] = lifetimes or series.lifetimes_of(model)

    call = Call(model=model_named(model), usage=usage)
    call.reasons = _doubts_of_lifetime(usage, total.tokens[model])
    if sums.get("costBasis") != "unknown":  # or else the cost is a guess, at another model's rates
        call.tool_cost = sums.get("costUSD")
    if sums.get("provider") in _RESELLERS:
        call.host = sums["provider"]
    call.longest_prompt = int(min(number_in(sums.get("contextWindow")), HIGHEST_RANK))
    return call


def _call_of_turns(total: Total, series: Series, model: Any) -> Call:
    """Return the call of a result that has only its turn's usage, and the running cost."""
    usage = dict(total.usage)
    if series.turns != total.turn:
        usage["input_tokens"] = series.turns.fresh
        usage["cache_read_input_tokens"] = series.turns.read
        usage["cache_creation_input_tokens"] = series.turns.written
        usage["output_tokens"] = series.turns.output
        usage["cache_creation"] = series.lifetimes_of(_NO_MODEL)
    call = Call(usage=usage or None, tool_cost=first_of(total.line, *COSTS))
    if usage:
        call.model = model_named(model)
    call.reasons = _doubts_of_lifetime(usage, series.turns)
    series.identify(call, _NO_MODEL)
    call.rank = _rank_of_cost(total.cost)
    call.total_of = lines.session_key(total.session)
    return call


def _doubts_of_lifetime(usage: Object, tokens: Tokens) -> tuple[str, ...]:
    known_writes = sum(map(number_in, object_in(usage, "cache_creation").values()))
    return (UNKNOWN_LIFETIME,) if known_writes < tokens.written else ()


def _rank_of_cost(dollars: float) -> int:
    return int(min(max(dollars, 0) * _RANKS_FOR_A_DOLLAR, HIGHEST_RANK))
