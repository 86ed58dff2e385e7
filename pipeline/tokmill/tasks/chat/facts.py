"""The facts of some calls are all that `chat` knows of them before it works out their costs.

They are read from a log, or from an output folder: see `details.py`. All else follows from them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.calls.usage import UNKNOWN
from tokmill.prices.price_book import PriceBook
from tokmill.prompts.renderer import PROMPT_PARTS
from tokmill.runner.metrics import OWN_TIME
from tokmill.tasks.chat.metrics import TIME
from tokmill.traffic.billing import comparison
from tokmill.traffic.billing.billable import Billable, billable_of
from tokmill.traffic.billing.catalog import CatalogModel
from tokmill.traffic.billing.comparison import OnModel, Recounts
from tokmill.traffic.billing.counted_calls import CountedCalls
from tokmill.traffic.billing.counts import NO_LIMIT
from tokmill.traffic.billing.quotes import Quotes
from tokmill.traffic.billing.tariffs import Tariffs
from tokmill.traffic.common_fields import common_fields
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.texts import route_texts


class Tokens(NamedTuple):
    """These are the counts of a call that `rows/` does not show. Folders store these names."""

    own_logged_prompt: I64  # without its further blocks
    # These were charged beyond the logged tokens, since we counted them.
    unlogged_prompt: I64
    unlogged_completion: I64


class CallFacts(NamedTuple):
    """Everything here goes by output row, which is the index of a call."""

    metrics: Mapping[str, pa.Array]  # those of `rows/` that are known already
    billable: Billable
    quotes: Quotes
    shapes: pa.Array
    tokens: Tokens
    prompt_parts: Mapping[str, I64]  # empty without --breakdown
    compared: Mapping[str, OnModel]  # by model of --compare


class FactReader:
    """A reader gathers the facts of a batch's calls, at the present prices."""

    def __init__(self, counted: CountedCalls, book: PriceBook, *, all_batch: bool) -> None:
        """`all_batch` is --batch."""
        calls = counted.calls
        self._counted = counted
        self._book = book
        self._all_batch = all_batch
        self._billable = billable_of(counted, all_batch=all_batch)  # by call, not by output row
        self._is_in_order = len(calls) == len(calls.batch)  # No row has a second call.
        self.output = OutputRows(calls.batch, calls.rows, sizes=calls.exists.astype(np.int64))

    def facts(self, compared_models: Mapping[str, CatalogModel]) -> CallFacts:
        calls = self._counted.calls
        billable = self._billable
        quotes = self._quotes()
        if not self._is_in_order:
            quotes = quotes.taken(billable.blocks_of(self.output.calls))
            billable = billable.taken(self.output.calls)
        compared = {}
        for name, model in compared_models.items():
            recounts = comparison.recounted(model, self._counted)
            compared[name] = OnModel(
                Recounts(*self._all_in_order(recounts)),
                comparison.quotes_on(model, billable, quotes, self._book),
            )
        return CallFacts(
            metrics=self._metrics(),
            billable=billable,
            quotes=quotes,
            shapes=route_texts(calls, self.output, [route.shape for route in calls.routes]),
            tokens=Tokens(*self._all_in_order(self._hidden_tokens())),
            prompt_parts=self._prompt_parts(),
            compared=compared,
        )

    def _in_order(self, by_call: np.ndarray) -> np.ndarray:
        """Put values that go by call into the order of the output rows."""
        return by_call if self._is_in_order else by_call[self.output.calls]

    def _all_in_order(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [self._in_order(by_call) for by_call in arrays]

    def _column(self, by_call: np.ndarray, is_known: np.ndarray | None = None) -> pa.Array:
        """Return values by call as a column of the output, with null where they are not known."""
        if is_known is None:
            return columns.to_arrow(self._in_order(by_call))
        return columns.to_arrow(self._in_order(by_call), self._in_order(is_known))

    def _quotes(self) -> Quotes:
        counted = self._counted
        billed_models = [model.billed for model in counted.models]
        tariffs = Tariffs(counted.calls, counted.usage, billed_models, all_batch=self._all_batch)
        times = self._billable.times_by_block
        owners = self._billable.blocks.owners
        quotes = Quotes.none(len(owners))
        for tariff, blocks in tariffs.groups(self._billable.is_charged):
            quotes.look_up(tariff, blocks, times, self._book, self._book.midnight())
        return quotes

    def _metrics(self) -> dict[str, pa.Array]:
        counted = self._counted
        calls = counted.calls
        model_names = [model.name or None for model in counted.models]
        return {
            "call": columns.to_arrow(self.output.numbers_in_row()),
            OWN_TIME: self._column(counted.times.values, counted.times.is_known).view(TIME),
            "model": route_texts(calls, self.output, model_names),
            "calls": self._column((~calls.is_free).astype(np.int64)),
            **self._tokens(),
            **self._limits(),
            **common_fields(calls, self.output),
        }

    def _tokens(self) -> dict[str, pa.Array]:
        counts = self._counted.counts
        usage = self._counted.usage
        logged = usage.amounts
        is_counted = self._billable.traits.is_counted
        has_prompt = self._billable.traits.is_logged
        has_reply = self._billable.traits.has_logged_reply
        return {
            "prompt_tokens": self._column(counts.prompt, is_counted),
            "completion_tokens": self._column(counts.completion, is_counted),
            "total_tokens": self._column(counts.prompt + counts.completion, is_counted),
            "logged_prompt_tokens": self._column(usage.added_up(logged.prompt), has_prompt),
            "logged_completion_tokens": self._column(usage.added_up(logged.completion), has_reply),
            "cached_tokens": self._column(usage.added_up(logged.cache_read), has_prompt),
            "cache_write_tokens": self._column(usage.added_up(logged.cache_write), has_prompt),
            "reasoning_tokens": self._column(usage.added_up(logged.reasoning), has_reply),
        }

    def _limits(self) -> dict[str, pa.Array]:
        """Check our count against the model's limits, or else the logged tokens."""
        counted = self._counted
        counts = counted.counts
        usage = counted.usage
        limits = counted.per_call(lambda model: _or_no_limit(model.prompt_limit))
        windows = counted.per_call(lambda model: _or_no_limit(model.window))
        is_counted = counts.is_counted
        prompts = np.where(is_counted, counts.prompt, usage.own(usage.amounts.prompt))

        is_checked = (limits != NO_LIMIT) & (prompts != UNKNOWN) & ~self._billable.traits.is_sum
        # A call that searched has read its prompt many times, and logs the sum.
        has_searched = usage.own(usage.amounts.parts["web_searches"]) != 0
        is_checked &= is_counted | ~has_searched

        remaining = limits - prompts
        drop_turns = np.where(is_checked & (remaining >= 0), 0, counts.drop_turns)
        is_whole_over = counts.prompt + counts.completion > windows
        return {
            "over_context": self._column(remaining < 0, is_checked),
            "whole_over_context": self._column(is_whole_over, is_counted & (windows != NO_LIMIT)),
            "remaining_tokens": self._column(remaining, is_checked),
            "drop_turns": self._column(drop_turns, drop_turns != UNKNOWN),
        }

    def _hidden_tokens(self) -> Tokens:
        usage = self._counted.usage
        logged_prompt = np.maximum(usage.amounts.prompt, 0)
        logged_completion = np.maximum(usage.amounts.completion, 0)
        charged = self._billable.blocks.amounts
        return Tokens(
            own_logged_prompt=usage.own(logged_prompt),
            unlogged_prompt=usage.added_up(charged["prompt"] - logged_prompt),
            unlogged_completion=usage.added_up(charged["completion"] - logged_completion),
        )

    def _prompt_parts(self) -> dict[str, I64]:
        counts = self._counted.counts
        if not counts.by_part:
            return {}
        return dict(zip(PROMPT_PARTS, self._in_order(counts.parts).T, strict=True))


def _or_no_limit(limit: int | None) -> int:
    return NO_LIMIT if limit is None else limit
