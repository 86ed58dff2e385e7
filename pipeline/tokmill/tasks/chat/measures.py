"""From the calls of a batch and their bill to output rows, and to the summary's sums."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.duplicate_keys import DuplicateKeys, Role
from tokmill.calls.claims import claims_of, encodable
from tokmill.calls.usage import UNKNOWN
from tokmill.inputs.timestamps import Clock, Times
from tokmill.prices.listings import seller_at
from tokmill.prices.price_list import SCALE
from tokmill.prices.pricing import KINDS
from tokmill.prompts.renderer import PROMPT_PARTS
from tokmill.runner.job import Breakdown
from tokmill.runner.metrics import OWN_TIME
from tokmill.tasks.chat import figures
from tokmill.tasks.chat.bill import BASES, Bill
from tokmill.tasks.chat.counts import NO_LIMIT
from tokmill.tasks.chat.routes import Route
from tokmill.tasks.chat.rows import Rows

MONEY = pa.decimal128(38, SCALE)
TIME = pa.timestamp("us", "UTC")

_DIFFERS_FROM = 0.01  # a logged cost that is nearer than this to the table's has only been rounded


class Measures:
    """Takes arrays by place, and gives them by output row."""

    def __init__(self, rows: Rows, bill: Bill) -> None:
        self._rows, self._bill = rows, bill
        self._order = order = rows.order()
        self._is_in_order = len(rows.is_null) == rows.size
        self.sources = rows.sources[order]
        self._outputs = np.full(rows.size, -1)  # of each place
        self._outputs[order] = np.arange(len(order))
        self.metrics = self._tokens() | self._costs() | self._limits()
        self.metrics |= {
            "call": columns.to_arrow(
                np.arange(len(order)) - np.searchsorted(self.sources, self.sources)
            ),
            OWN_TIME: self._array(*rows.times).view(TIME),
            "model": self._of_routes(lambda route: route.model.name or None),
        }

    def duplicate_keys(self) -> list[DuplicateKeys]:
        outputs = self._outputs[self._rows.places].tolist()
        calls = [call for call, at in zip(self._rows.calls, outputs, strict=True) if at >= 0]
        made = claims_of(calls, [at for at in outputs if at >= 0], len(self._order))
        return [DuplicateKeys(Role[role], keys, ranks) for role, keys, ranks in made]

    def breakdowns(self, summed: tuple[str, ...], clock: Clock) -> dict[str, Breakdown]:
        rows, bill, metrics = self._rows, self._bill, self.metrics
        every, model = np.arange(len(self._order)), {"#model": metrics["model"]}
        one_each = {"rows": columns.to_arrow(np.ones(len(every), bool))}
        sellers = self._of_routes(lambda route: seller_at(route.host.lower()) if route.host else "")
        shapes = {"#shape": self._of_routes(lambda route: route.shape), "#seller": sellers}
        sums = {name: metrics[name] for name in summed} | one_each | self._agreement()
        by_kind = {
            kind: self._money(costs) for kind, costs in zip(KINDS, bill.by_kind, strict=True)
        }
        times = Times(rows.times.values[self._order], rows.times.is_known[self._order])
        spent = {name: sums[name] for name in ("rows", "cost_usd", "unpriced_rows")}
        parts = dict(zip(PROMPT_PARTS, map(self._array, rows.counts.parts.T), strict=False))
        found = {
            figures.MODELS: (every, model, sums),
            figures.SHAPES: (every, model | shapes, one_each | {"calls": metrics["calls"]}),
            figures.KINDS: (every, {}, by_kind | parts),
            figures.DAYS: (every, {"#day": clock.periods(times, "day")} | model, spent),
            figures.REASONS: self._by_reason(),
            figures.DIFFERENCES: self._differences(),
        }
        return {name: Breakdown(*one, by_output_row=True) for name, one in found.items()}

    def compared(self, totals: Mapping[str, np.ndarray]) -> Breakdown:
        sums = {n: self._money(v) if n == "cost_usd" else self._array(v) for n, v in totals.items()}
        return Breakdown(np.arange(len(self._order)), {}, sums, by_output_row=True)

    def _tokens(self) -> dict[str, pa.Array]:
        rows, usages, counts = self._rows, self._rows.usages, self._rows.counts
        is_logged, has_reply = self._bill.is_logged, usages.completion[: rows.size] != UNKNOWN
        is_counted = counts.prompt != UNKNOWN
        return {
            "prompt_tokens": self._array(counts.prompt, is_counted),
            "completion_tokens": self._array(counts.completion, is_counted),
            "total_tokens": self._array(counts.prompt + counts.completion, is_counted),
            "logged_prompt_tokens": self._array(rows.added_up(usages.prompt), is_logged),
            "logged_completion_tokens": self._array(rows.added_up(usages.completion), has_reply),
            "cached_tokens": self._array(rows.added_up(usages.cache_read), is_logged),
            "cache_write_tokens": self._array(rows.added_up(usages.cache_write), is_logged),
            "reasoning_tokens": self._array(rows.added_up(usages.reasoning), has_reply),
            "uncounted_rows": self._array(~is_counted & ~rows.is_free),
            "control_token_rows": self._array(counts.has_control_token),
        }

    def _costs(self) -> dict[str, pa.Array]:
        rows, bill = self._rows, self._bill
        is_priced = bill.bases != BASES.index("unpriced")
        has_rough_count, has_rough_cost = (of.reasons.mask(rows.size) for of in (rows.counts, bill))
        rests_on_count = has_rough_count & (bill.bases == BASES.index("counted"))
        return {
            "calls": self._array(1 - rows.is_free),
            "cost_usd": self._money(bill.costs, is_priced),
            "logged_cost_usd": self._money(bill.logged_costs, bill.has_logged_cost),
            "cost_basis": columns.to_arrow_strings(list(BASES)).take(self._array(bill.bases)),
            "estimated": self._array(has_rough_count | has_rough_cost),
            "estimated_cost_rows": self._array((has_rough_cost | rests_on_count) & is_priced),
            "unpriced_rows": self._array(~is_priced),
            "prompt_only_rows": self._array(
                (bill.bases == BASES.index("counted"))
                & (bill.usage.amounts["completion"][: rows.size] == 0)
            ),
            "free_rows": self._array(rows.is_free),
        }

    def _limits(self) -> dict[str, pa.Array]:
        """Where there is no count, the logged tokens are checked."""
        rows, counts, size = self._rows, self._rows.counts, self._rows.size
        limits, windows = rows.routes.column(
            rows.codes[:size],
            lambda r: [
                NO_LIMIT if n is None else n for n in (r.model.prompt_limit, r.model.window)
            ],
        ).T
        is_counted = counts.prompt != UNKNOWN
        prompts = np.where(is_counted, counts.prompt, rows.usages.prompt[:size])
        is_checked = (limits != NO_LIMIT) & (prompts != UNKNOWN) & ~self._bill.is_sum
        # A call that searched has read its prompt many times, and logs the sum.
        is_checked &= is_counted | (rows.usages.parts["web_searches"][:size] == 0)
        remaining = limits - prompts
        drop_turns = np.where(is_checked & (remaining >= 0), 0, counts.drop_turns)
        is_whole_over = counts.prompt + counts.completion > windows
        return {
            "over_context": self._array(remaining < 0, is_checked),
            "whole_over_context": self._array(is_whole_over, is_counted & (windows != NO_LIMIT)),
            "remaining_tokens": self._array(remaining, is_checked),
            "drop_turns": self._array(drop_turns, drop_turns != UNKNOWN),
            "unchecked_rows": self._array(~is_checked & ~rows.is_free),
        }

    def _agreement(self) -> dict[str, pa.Array]:
        """Sums that tell how far our counts are from the logged ones."""
        counted, logged = self._rows.counts.prompt, self._rows.usages.prompt[: self._rows.size]
        has_both = (counted != UNKNOWN) & (logged != UNKNOWN)
        difference = (counted - logged) * has_both
        sums = {
            "rows": has_both,
            "exact_rows": has_both & (difference == 0),
            "logged_tokens": logged * has_both,
            "difference": difference,
            "absolute_difference": np.abs(difference),
        }
        return {figures.AGAINST_LOGGED + name: self._array(values) for name, values in sums.items()}

    def _by_reason(self) -> tuple[I64, dict[str, pa.Array], dict[str, pa.Array]]:
        """A reason of the count bears on the cost only where that is from counted tokens."""
        of_counts, bases = list(self._rows.counts.reasons), self._bill.bases
        listed = [*of_counts, *self._bill.reasons]
        places = np.concatenate([np.zeros(0, np.int64), *(at for _, at in listed)])
        codes = np.repeat(np.arange(len(listed)), [len(at) for _, at in listed])
        places, codes = (one[self._outputs[places] >= 0] for one in (places, codes))
        is_of_cost = (codes >= len(of_counts)) & (bases[places] == BASES.index("logged"))
        is_of_cost |= bases[places] == BASES.index("counted")
        names = columns.to_arrow_strings([encodable(reason) for reason, _ in listed])
        sums = {"rows": np.ones(len(codes), bool), "cost_rows": is_of_cost}
        return (
            self._outputs[places],
            {"#reason": names.take(columns.to_arrow(codes))},
            {name: columns.to_arrow(values) for name, values in sums.items()},
        )

    def _differences(self) -> tuple[I64, dict[str, pa.Array], dict[str, pa.Array]]:
        bill = self._bill
        differs = np.abs(bill.logged_costs - bill.table_costs) > _DIFFERS_FROM * bill.table_costs
        outputs = np.flatnonzero(
            (bill.has_logged_cost & bill.has_table_cost & differs)[self._order]
        )
        places = self._order[outputs]
        sums = {
            "rows": columns.to_arrow(np.ones(len(places), bool)),
            "logged_cost_usd": _decimals(bill.logged_costs[places]),
            "table_cost_usd": _decimals(bill.table_costs[places]),
        }
        return outputs, {"#model": self.metrics["model"].take(columns.to_arrow(outputs))}, sums

    def _ordered(self, values: np.ndarray) -> np.ndarray:
        return values if self._is_in_order else values[self._order]

    def _array(self, values: np.ndarray, is_known: np.ndarray | None = None) -> pa.Array:
        is_known = None if is_known is None else self._ordered(is_known)
        return columns.to_arrow(self._ordered(values), is_known)

    def _money(self, amounts: I64, is_known: np.ndarray | None = None) -> pa.Array:
        array = _decimals(self._ordered(amounts))
        return array if is_known is None else columns.null_unless(array, self._ordered(is_known))

    def _of_routes(self, text_of: Callable[[Route], str | None]) -> pa.Array:
        texts = list(map(text_of, self._rows.routes.listed))
        names = columns.to_arrow_strings([encodable(text or "") for text in texts])
        names = columns.null_unless(names, np.array([text is not None for text in texts]))
        return names.take(self._array(self._rows.codes[: self._rows.size]))


def _decimals(amounts: I64) -> pa.Array:
    """A decimal128 is its unscaled integer in two 64-bit halves, the low one first."""
    halves = np.stack([amounts, amounts >> 63], axis=1)
    return pa.Array.from_buffers(MONEY, len(amounts), [None, pa.py_buffer(halves.ravel())])
