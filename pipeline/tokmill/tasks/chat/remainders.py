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

# A prompt's tokens are of these kinds, and a completion's of those. A total may not tell of its
# cache or its reasoning, so what its parts have too much of one kind is taken from the others, in
# this order.
_SIDES = (("input", "cache_writes", "cache_reads"), ("output", "reasoning"))

_Sums = dict[str, I64]  # by name


class _Round:
    """A round takes some parts from the totals that have the same keys."""

    def __init__(self, keys: I64, is_total: np.ndarray, is_taken: np.ndarray) -> None:
        self._keys = keys
        self._is_taken = is_taken
        self._order = np.argsort(keys[is_total], kind="stable")
        self._ordered_keys = keys[is_total][self._order]
        self._first_of_key = np.searchsorted(self._ordered_keys, self._ordered_keys)

    def sums_of_parts(self, amounts: I64) -> I64:
        sums = np.zeros(self._keys.max() + 1, np.int64)
        np.add.at(sums, self._keys[self._is_taken], amounts[self._is_taken])
        return sums

    def take(self, owed: I64, left: I64) -> tuple[I64, I64]:
        """Take what each key owes from its first total, the rest from the next, and so on.

        Return what is still owed by key, and what is still left by total.
        """
        running = columns.running_totals(left[self._order])
        running_in_key = running[1:] - running[self._first_of_key]
        remaining = np.empty_like(left)
        remaining[self._order] = running_in_key - owed[self._ordered_keys]
        remaining = np.clip(remaining, 0, left)
        still_owed = owed.copy()
        np.subtract.at(still_owed, self._ordered_keys, (left - remaining)[self._order])
        return still_owed, remaining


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
        keys_by_model = np.unique_inverse(held.keys * (len(models) + 1) + models).inverse_indices

        self.is_outranked = self._is_outranked(held.roles)  # by total
        counting_totals = keys_by_model[self._is_total][~self.is_outranked]
        has_own_total = np.isin(keys_by_model, counting_totals)
        self._rounds = (
            _Round(keys_by_model, self._is_total, ~self._is_total & has_own_total),
            _Round(held.keys, self._is_total, ~self._is_total & ~has_own_total),
        )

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

    def amounts(self, tally_name: str, sum_name: str) -> I64:
        """Return this sum of each total and part."""
        table = self._tallies[tally_name]
        if sum_name not in table.column_names:  # all these rows were stored before it existed
            return np.zeros(len(table), np.int64)
        if pa.types.is_decimal(table[sum_name].type):
            return amounts_in(table[sum_name].combine_chunks())
        return tally.numbers_of(table, sum_name).astype(np.int64)

    def of_totals(self, amounts: I64) -> I64:
        return np.asarray(amounts[self._is_total])

    def totals(self, tally_name: str, sum_name: str) -> I64:
        return self.of_totals(self.amounts(tally_name, sum_name))

    def lacking(self, tally_name: str, sum_name: str) -> I64:
        """Return what is left of this sum in each total, once the parts are taken from it."""
        return self.lacking_of_kinds({sum_name: self.amounts(tally_name, sum_name)})[sum_name]

    def lacking_of_kinds(self, amounts: _Sums) -> _Sums:
        """Do so for amounts that make up one whole. A surplus of one is taken from the others."""
        left = {
            kind: np.where(self.is_outranked, 0, self.of_totals(amounts[kind])) for kind in amounts
        }
        for taking in self._rounds:
            surpluses = []
            for kind in amounts:
                surplus, left[kind] = taking.take(taking.sums_of_parts(amounts[kind]), left[kind])
                surpluses.append(surplus)
            surplus = np.sum(surpluses, axis=0)
            for kind in amounts:
                surplus, left[kind] = taking.take(surplus, left[kind])
        return left


def of_totals(held: HeldTotals) -> Remainders:
    subtraction = _Subtraction(held)
    logged = _logged_tokens(subtraction)
    charged = _charged_tokens(subtraction, logged)
    uncharged = _lacking_tokens(subtraction, charged)
    by_kind = _costs_of_tokens(subtraction, uncharged, charged)

    # Where the log's own cost bears a total out, the cost itself is what the parts must add up to.
    is_confirmed = _is_confirmed_by_the_log(subtraction)
    cost_of_tokens = _added(by_kind)
    cost = np.where(is_confirmed, subtraction.lacking(tally.GROUPS, "cost_usd"), cost_of_tokens)
    by_kind = _scaled_to(cost, by_kind)
    cost = np.where(is_confirmed, cost, cost + _unsplit_cost(subtraction, uncharged, charged))

    tokens = _lacking_tokens(subtraction, logged)
    sums = {name: columns.to_arrow(amounts) for name, amounts in _as_metrics(tokens).items()}
    sums["cost_usd"] = money_column(cost)
    sums["logged_cost_usd"] = money_column(subtraction.lacking(tally.GROUPS, "logged_cost_usd"))
    for name in sums:  # one that is not known stays so
        is_known = columns.present(tally.one_array(held.tallies[tally.GROUPS][name]))
        sums[name] = columns.null_unless(sums[name], is_known[held.roles != Role.COVERS])

    by_tally = dict.fromkeys([tally.GROUPS, breakdowns.MODELS], sums)
    kinds = {kind: money_column(costs) for kind, costs in by_kind.items()}
    by_tally[breakdowns.KINDS] = kinds
    by_tally[breakdowns.DAYS] = _of_days(sums["cost_usd"], kinds, uncharged)
    for name in held.tallies:
        if name.startswith(breakdowns.COMPARED):
            by_tally[name] = _on_another_model(subtraction, name)
    is_duplicate = (_added(tokens) == 0) & (cost <= _ROUNDING) & ~_must_show_its_mark(subtraction)
    return Remainders(is_duplicate, by_tally)


def _logged_tokens(subtraction: _Subtraction) -> _Sums:
    """Return the tokens of each total and part, by kind."""

    def logged(name: str) -> I64:
        return subtraction.amounts(tally.GROUPS, name)

    reads = np.minimum(logged("cached_tokens"), logged(_PROMPT))
    writes = np.minimum(logged("cache_write_tokens"), logged(_PROMPT) - reads)
    reasoning = np.minimum(logged("reasoning_tokens"), logged(_COMPLETION))
    return {
        "input": logged(_PROMPT) - reads - writes,
        "cache_writes": writes,
        "cache_reads": reads,
        "output": logged(_COMPLETION) - reasoning,
        "reasoning": reasoning,
    }


def _charged_tokens(subtraction: _Subtraction, logged: _Sums) -> _Sums:
    """A call whose usage is missing or not final is also charged for tokens that we counted."""
    prompt = subtraction.amounts(breakdowns.KINDS, breakdowns.UNLOGGED_PROMPT)
    completion = subtraction.amounts(breakdowns.KINDS, breakdowns.UNLOGGED_COMPLETION)
    return logged | {
        "input": np.maximum(logged["input"] + prompt, 0),
        "output": np.maximum(logged["output"] + completion, 0),
    }


def _lacking_tokens(subtraction: _Subtraction, tokens: _Sums) -> _Sums:
    lacking: _Sums = {}
    for kinds in _SIDES:
        lacking |= subtraction.lacking_of_kinds({kind: tokens[kind] for kind in kinds})
    return lacking


def _as_metrics(tokens: _Sums) -> _Sums:
    return {
        _PROMPT: tokens["input"] + tokens["cache_writes"] + tokens["cache_reads"],
        _COMPLETION: tokens["output"] + tokens["reasoning"],
        "cached_tokens": tokens["cache_reads"],
        "cache_write_tokens": tokens["cache_writes"],
        "reasoning_tokens": tokens["reasoning"],
    }


def _of_days(costs: pa.Array, kinds: dict[str, pa.Array], tokens: _Sums) -> dict[str, pa.Array]:
    """Return what the totals add to their days. One that has no price has no paid tokens."""
    metrics = _as_metrics(tokens)
    paid = {
        breakdowns.PAID_PROMPT: metrics[_PROMPT],
        breakdowns.PAID_COMPLETION: metrics[_COMPLETION],
        breakdowns.PAID_READS: tokens["cache_reads"],
        breakdowns.PAID_WRITES: tokens["cache_writes"],
    }
    sums = {kind: kinds[kind] for kind in breakdowns.KINDS_BY_DAY}
    for name, amounts in paid.items():
        sums[name] = columns.to_arrow(np.where(columns.present(costs), amounts, 0))
    return sums | {"cost_usd": costs}


def _costs_of_tokens(subtraction: _Subtraction, lacking: _Sums, charged: _Sums) -> _Sums:
    """Price what is lacking at the total's own rates, by kind."""
    costs = {"fees": subtraction.lacking(breakdowns.KINDS, "fees")}
    for kind, tokens in lacking.items():
        whole_cost = subtraction.totals(breakdowns.KINDS, kind)
        costs[kind] = _share(whole_cost, tokens, subtraction.of_totals(charged[kind]))
    return costs


def _unsplit_cost(subtraction: _Subtraction, lacking: _Sums, charged: _Sums) -> I64:
    """Return the lacking tokens' share of a cost that only the log gives, and that has no kinds."""
    unsplit = subtraction.totals(tally.GROUPS, "cost_usd")
    for kind in pricing.KINDS:
        unsplit = unsplit - subtraction.totals(breakdowns.KINDS, kind)
    return _share(unsplit, _added(lacking), subtraction.of_totals(_added(charged)))


def _is_confirmed_by_the_log(subtraction: _Subtraction) -> np.ndarray:
    """A total of several models is left out, since its parts have been held to their own costs."""
    logged = subtraction.totals(tally.GROUPS, "logged_cost_usd")
    agrees = (logged > 0) & are_near(logged, subtraction.totals(tally.GROUPS, "cost_usd"))
    return np.asarray(agrees & (subtraction.names_model | (_all_tokens(subtraction) == 0)))


def _must_show_its_mark(subtraction: _Subtraction) -> np.ndarray:
    """A total that the log finds cheaper than we do keeps its row, which alone has that doubt."""
    logged = subtraction.totals(tally.GROUPS, "logged_cost_usd")
    ours = subtraction.totals(tally.GROUPS, "cost_usd")
    is_cheaper = (logged > 0) & (logged < ours) & ~are_near(logged, ours)
    is_marked = subtraction.totals(tally.GROUPS, "estimated_cost_rows") > 0
    return np.asarray(is_cheaper & is_marked & ~subtraction.is_outranked)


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


def _added(by_kind: _Sums) -> I64:
    return np.asarray(np.sum(list(by_kind.values()), axis=0))


def _share(amount: I64, part: I64, whole: I64) -> I64:
    return np.asarray(np.rint(amount * (part / np.maximum(whole, 1))).astype(np.int64))
