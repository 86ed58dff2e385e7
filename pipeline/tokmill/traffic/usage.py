"""This module reads what the calls of a batch used, as their providers logged it."""

from typing import Any

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls import own_logs
from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, dollars_in, first_of
from tokmill.calls.reasons import Unfinished
from tokmill.calls.usage import EXCESS_CACHE, Usages
from tokmill.calls.usage.figures import ITERATIONS, billed_iterations
from tokmill.calls.usage.keys import key_of
from tokmill.traffic.calls import Calls
from tokmill.traffic.reasons import Reasons

_BILLED_ITERATIONS = ("compaction", "advisor_message", "message")
_LONGEST_ITERATION_TYPE = 60
_LONGEST_OTHER_MODEL = 2000


class CallUsage:
    """This is the usage of a batch's calls. It comes in *blocks*, such as a response's `usage`.

    A call's own block has the call's index. A call may have further blocks, for what is billed
    beside it, such as a compaction. Those come after all the calls. `amounts` and `owners` go by
    block, and the other arrays go by call.
    """

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._figures = calls.by_column.figures.copy()
        self._figures.size = len(calls)
        self._further_owners: list[int] = []

        self.reasons = Reasons(calls.by_column.reasons)  # why costs are estimates
        self.unread = Reasons()  # These name unread figures, which no source of a cost makes good.
        self.other_models: dict[int, str] = {}  # by block, where it is not the call's model
        self.unfinished: list[int] = []  # the calls whose usage is not final
        self.is_sum = np.zeros(len(calls), bool)  # The log says that it is a sum of calls.
        self.is_total = np.zeros(len(calls), bool)  # It counts for what its parts lack.
        self.is_long_context = np.zeros(len(calls), bool)  # That sum says that it had such rates.
        self.tool_costs = np.zeros(len(calls))  # in dollars, as a logging tool worked them out

        self._read_costs_by_column()
        self._figures.add_all({index: call.usage for index, call in calls.answered()})
        for index, call in calls.answered():
            try:
                self._read(index, call)
            except ValueError as error:
                calls.reject(index, str(error))

        further_owners = np.array(self._further_owners, np.int64)
        self.owners = np.concatenate([np.arange(len(calls)), further_owners])  # each block's call
        self.amounts = Usages(self._figures)
        for block, fault in self.amounts.faults.items():
            calls.reject(int(self.owners[block]), fault)
        for reason, blocks in self.amounts.doubts:
            self.reasons.add(reason, self.owners[blocks])
        self._judge_excess_cache()

    def own(self, by_block: np.ndarray) -> np.ndarray:
        """Return the values of the calls' own blocks."""
        return by_block[: len(self._calls)]

    def added_up(self, by_block: I64) -> I64:
        """Return each call's sum over its blocks. An UNKNOWN in a further block counts as 0."""
        call_count = len(self._calls)
        sums = by_block[:call_count].copy()
        np.add.at(sums, self.owners[call_count:], np.maximum(by_block[call_count:], 0))
        return sums

    def reports_cache(self) -> np.ndarray:
        """Say for each call whether its usage has a figure for the cache, even if that is zero."""
        has_figure = np.zeros(len(self.owners), bool)
        for path, blocks, _ in self._figures.columns():
            meaning = key_of(path).meaning
            if meaning and meaning.startswith("cache_"):
                has_figure[blocks] = True
        return self.own(has_figure)

    def _read_costs_by_column(self) -> None:
        calls = self._calls
        fields = calls.reader.fields(calls.batch)
        # A free call costs nothing, whatever its row says.
        is_charged = calls.is_by_column & ~calls.is_free[: len(calls.batch)]
        for row, cells in fields.rows(own_logs.COSTS, is_charged).items():
            self.tool_costs[row] = dollars_in(first_of(cells, *own_logs.COSTS))

    def _read(self, index: int, call: Call) -> None:
        if call.is_sum:
            self.is_sum[index] = True
            self.is_total[index] = bool(call.total_of)
            self.is_long_context[index] = call.long_context
        if call.tool_cost is not None:
            self.tool_costs[index] = dollars_in(call.tool_cost)
        if call.reasons:
            self.reasons.add_to_one(index, call.reasons)
            if any(isinstance(reason, Unfinished) for reason in call.reasons):
                self.unfinished.append(index)
        for model, usage in call.more_usage:
            self._add_further_block(index, model, usage)
        if type(call.usage) is dict and ITERATIONS in call.usage:
            for model, usage in self._iterations(index, call.usage):
                self._add_further_block(index, model, usage)

    def _add_further_block(self, index: int, model: Any, usage: Object) -> None:
        block = self._figures.size
        self._figures.size += 1
        self._figures.add(block, usage)
        self._further_owners.append(index)
        if model:
            self.other_models[block] = str(model)[:_LONGEST_OTHER_MODEL]

    def _iterations(self, index: int, usage: Object) -> list[tuple[Any, Object]]:
        """Return the model and usage of each step that Anthropic bills beside the call's totals."""
        billed = []
        for kind, model, step in billed_iterations(usage):
            if kind in _BILLED_ITERATIONS:
                billed.append((model, step))
            else:
                reason = f"iteration of type {kind[:_LONGEST_ITERATION_TYPE]}"
                self.reasons.add_to_one(index, [reason])
        return billed

    def _judge_excess_cache(self) -> None:
        """Reject the calls that have more cached tokens than prompt tokens, or mark them.

        If a call names its host, the usage is the provider's own, and has to be taken as it comes.
        """
        calls = self._calls
        for index in self.owners[self.amounts.has_excess_cache].tolist():
            if calls.routes[calls.route_codes[index]].host:
                self.reasons.add_to_one(index, ["more cached tokens than prompt"])
            else:
                calls.reject(index, EXCESS_CACHE)
