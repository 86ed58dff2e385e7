"""This module works out what the calls in a log lack of a total that the log states."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import Role
from tokmill.prices import pricing
from tokmill.prices.listings import published_key
from tokmill.prices.price_list import SCALE
from tokmill.runner.job import HeldTotals, Remainders
from tokmill.runner.totals import tally
from tokmill.tasks.chat import breakdowns
from tokmill.traffic.billing.bill import are_near
from tokmill.traffic.billing.money import amounts_in, money_column

_PROMPT = "logged_prompt_tokens"
_COMPLETION = "logged_completion_tokens"
_ROUNDING = 10**SCALE // 10**6  # of a cost that a tool added up in floats

_Sums = dict[str, I64]  # by name, for each total


class _Subtraction:
    """This takes the parts of each key from its totals, in the order of the input.

    A part is taken from the totals of its own model. If its key has none, any total will do, since
    a total may name no model, or spell it in another way.
    """

    def __init__(self, held: HeldTotals) -> None:
        self._tallies = held.tallies
        self._is_total = held.roles != Role.COVERS
        self._keys = held.keys
        models = self._model_numbers()
        self.names_model = models[self._is_total] > 0
        self._keys_by_model = np.unique_inverse(held.keys * len(models) + models).inverse_indices

        self.is_outranked = self._is_outranked(held.roles)  # by total
        counting_totals = self._keys_by_model[self._is_total][~self.is_outranked]
        self._has_own_total = np.isin(self._keys_by_model, counting_totals)

    def _model_numbers(self) -> I64:
        """Number the models by their prices. A row that names none has 0."""
        encoded = tally.key_of(self._tallies[breakdowns.MODELS], "#model").cast(pa.string())
        encoded = encoded.dictionary_encode(null_encoding="encode")
        numbers: dict[str | None, int] = {None: 0}
        by_code = [
            numbers.setdefault(name and (published_key(name) or name), len(numbers))
            for name in encoded.dictionary.to_pylist()
        ]
        return np.asarray(np.array(by_code)[columns.to_numpy(encoded.indices)])

    def _is_outranked(self, roles: np.ndarray) -> np.ndarray:
        """Say for each total whether a larger one may include it."""
        keys = self._keys[self._is_total]
        sizes = self.totals(tally.GROUPS, _PROMPT) + self.totals(tally.GROUPS, _COMPLETION)
        nested = np.flatnonzero(roles[self._is_total] == Role.NESTED_TOTAL)
        largest_first = nested[np.argsort(-sizes[nested], kind="stable")]
        _, first_of_each_key = np.unique(keys[largest_first], return_index=True)
        is_outranked = np.zeros(len(keys), bool)
        is_outranked[nested] = True
        is_outranked[largest_first[first_of_each_key]] = False
        return is_outranked

    def _amounts(self, tally_name: str, sum_name: str) -> I64:
        table = self._tallies[tally_name]
        if sum_name not in table.column_names:  # all these rows were stored before it existed
            return np.zeros(len(table), np.int64)
        if pa.types.is_decimal(table[sum_name].type):
            return amounts_in(table[sum_name].combine_chunks())
        return tally.numbers_of(table, sum_name).astype(np.int64)

    def totals(self, tally_name: str, sum_name: str) -> I64:
        return np.asarray(self._amounts(tally_name, sum_name)[self._is_total])

    def lacking(self, tally_name: str, sum_name: str) -> I64:
        """Return what is left of this sum in each total, once the parts are taken from it."""
        amounts = self._amounts(tally_name, sum_name)
        left = np.where(self.is_outranked, 0, amounts[self._is_total])
        is_part = ~self._is_total
        left = self._less(left, amounts, is_part & self._has_own_total, self._keys_by_model)
        return self._less(left, amounts, is_part & ~self._has_own_total, self._keys)

    def _less(self, left: I64, amounts: I64, is_part: np.ndarray, keys: I64) -> I64:
        """Take the sum of each key's parts from its first total, the rest from the next, and on."""
        of_parts = np.zeros(len(keys), np.int64)
        np.add.at(of_parts, keys[is_part], amounts[is_part])

        order = np.argsort(keys[self._is_total], kind="stable")
        keys = keys[self._is_total][order]
        running = columns.running_totals(left[order])
        running_in_key = running[1:] - running[np.searchsorted(keys, keys)]
        remaining = np.empty_like(left)
        remaining[order] = np.clip(running_in_key - of_parts[keys], 0, left[order])
        return remaining


def of_totals(held: HeldTotals) -> Remainders:
    subtraction = _Subtraction(held)
    tokens = _lacking_tokens(subtraction)
    by_kind = _costs_of_tokens(subtraction, tokens)

    # Where the log's own cost bears a total out, the cost itself is what the parts must add up to.
    is_confirmed = _is_confirmed_by_the_log(subtraction)
    cost_of_tokens = np.sum(list(by_kind.values()), axis=0)
    cost = np.where(is_confirmed, subtraction.lacking(tally.GROUPS, "cost_usd"), cost_of_tokens)
    by_kind = _scaled_to(cost, by_kind)
    cost = np.where(is_confirmed, cost, cost + _unsplit_cost(subtraction, tokens))

    sums = {name: columns.to_arrow(amounts) for name, amounts in tokens.items()}
    sums["cost_usd"] = money_column(cost)
    sums["logged_cost_usd"] = money_column(subtraction.lacking(tally.GROUPS, "logged_cost_usd"))
    for name in ("cost_usd", "logged_cost_usd"):  # one that is not known stays so
        is_known = columns.present(held.tallies[tally.GROUPS][name].combine_chunks())
        sums[name] = columns.null_unless(sums[name], is_known[held.roles != Role.COVERS])

    by_tally = dict.fromkeys([tally.GROUPS, breakdowns.MODELS], sums)
    by_tally[breakdowns.DAYS] = {"cost_usd": sums["cost_usd"]}
    by_tally[breakdowns.KINDS] = {kind: money_column(costs) for kind, costs in by_kind.items()}
    for name in held.tallies:
        if name.startswith(breakdowns.COMPARED):
            by_tally[name] = _on_another_model(subtraction, name)
    is_duplicate = (tokens[_PROMPT] + tokens[_COMPLETION] == 0) & (cost <= _ROUNDING)
    return Remainders(is_duplicate, by_tally)


def _lacking_tokens(subtraction: _Subtraction) -> _Sums:
    """A total may not tell of its cache or its reasoning, so those are cut to fit their wholes."""

    def lacking(name: str) -> I64:
        return subtraction.lacking(tally.GROUPS, name)

    prompt = lacking(_PROMPT)
    completion = lacking(_COMPLETION)
    cached = np.minimum(lacking("cached_tokens"), prompt)
    return {
        _PROMPT: prompt,
        _COMPLETION: completion,
        "cached_tokens": cached,
        "cache_write_tokens": np.minimum(lacking("cache_write_tokens"), prompt - cached),
        "reasoning_tokens": np.minimum(lacking("reasoning_tokens"), completion),
    }


def _tokens_by_kind(tokens: _Sums) -> _Sums:
    return {
        "input": tokens[_PROMPT] - tokens["cached_tokens"] - tokens["cache_write_tokens"],
        "cache_reads": tokens["cached_tokens"],
        "cache_writes": tokens["cache_write_tokens"],
        "output": tokens[_COMPLETION] - tokens["reasoning_tokens"],
        "reasoning": tokens["reasoning_tokens"],
    }


def _costs_of_tokens(subtraction: _Subtraction, tokens: _Sums) -> _Sums:
    """Price what is lacking at the total's own rates, by kind."""
    wholes = _tokens_by_kind({name: subtraction.totals(tally.GROUPS, name) for name in tokens})
    costs = {"fees": subtraction.lacking(breakdowns.KINDS, "fees")}
    for kind, lacking in _tokens_by_kind(tokens).items():
        costs[kind] = _share(subtraction.totals(breakdowns.KINDS, kind), lacking, wholes[kind])
    return costs


def _unsplit_cost(subtraction: _Subtraction, tokens: _Sums) -> I64:
    """Return the lacking tokens' share of a cost that only the log gives, and that has no kinds."""
    unsplit = subtraction.totals(tally.GROUPS, "cost_usd")
    for kind in pricing.KINDS:
        unsplit = unsplit - subtraction.totals(breakdowns.KINDS, kind)
    return _share(unsplit, tokens[_PROMPT] + tokens[_COMPLETION], _all_tokens(subtraction))


def _is_confirmed_by_the_log(subtraction: _Subtraction) -> np.ndarray:
    """A total of several models is left out, since its parts have been held to their own costs."""
    logged = subtraction.totals(tally.GROUPS, "logged_cost_usd")
    agrees = (logged > 0) & are_near(logged, subtraction.totals(tally.GROUPS, "cost_usd"))
    return np.asarray(agrees & (subtraction.names_model | (_all_tokens(subtraction) == 0)))


def _all_tokens(subtraction: _Subtraction) -> I64:
    return subtraction.totals(tally.GROUPS, _PROMPT) + subtraction.totals(tally.GROUPS, _COMPLETION)


def _scaled_to(cost: I64, by_kind: _Sums) -> _Sums:
    """Make the kinds add up to the cost. Where they are all 0, the cost is left unsplit."""
    costs = np.array(list(by_kind.values()))
    whole = costs.sum(axis=0)
    scaled = _share(cost, costs, whole)
    rounding_errors = np.where(whole > 0, cost - scaled.sum(axis=0), 0)
    scaled[costs.argmax(axis=0), np.arange(len(cost))] += rounding_errors
    return dict(zip(by_kind, scaled, strict=True))


def _on_another_model(subtraction: _Subtraction, tally_name: str) -> dict[str, pa.Array]:
    """With --compare, all calls are priced as one model's, so the sums are simply subtracted."""
    counts = ("prompt_tokens", "completion_tokens")
    sums = {name: columns.to_arrow(subtraction.lacking(tally_name, name)) for name in counts}
    return sums | {"cost_usd": money_column(subtraction.lacking(tally_name, "cost_usd"))}


def _share(amount: I64, part: I64, whole: I64) -> I64:
    return np.asarray(np.rint(amount * (part / np.maximum(whole, 1))).astype(np.int64))
