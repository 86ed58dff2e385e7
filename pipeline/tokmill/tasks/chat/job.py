"""This job counts and prices the calls of each batch. `traffic/billing/` does the arithmetic."""

import hashlib
import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.reader import CallReader
from tokmill.calls.reasons import AtMost
from tokmill.inputs import timestamps
from tokmill.inputs.batch import Batch
from tokmill.inputs.format import EVERY_COLUMN
from tokmill.prices.price_book import PriceBook
from tokmill.runner.job import HeldTotals, Measured, Remainders, TotallingJob
from tokmill.runner.required_columns import RequiredColumn
from tokmill.runner.selection import conditions_of
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.tasks.call_reading import columns_of_calls, mapped_columns, required_calls
from tokmill.tasks.chat import ChatOptions, breakdowns, remainders, summarising
from tokmill.tasks.chat.measures import Measures
from tokmill.tasks.chat.metrics import METRICS
from tokmill.tasks.chat.other_files import has_figures
from tokmill.tasks.chat.summary import ChatSummary
from tokmill.traffic.billing import comparison
from tokmill.traffic.billing.bill import Bill
from tokmill.traffic.billing.catalog import Catalog, ModelOptions
from tokmill.traffic.billing.counted_calls import CountedCalls, Needs
from tokmill.traffic.duplicates import batch_keys, duplicate_keys

_RULES_REVISION = 8  # raise it with any correction to a count or a cost
_BATCH_BYTES = 8 << 20  # each batch costs some milliseconds, however few its rows
_TOTAL_OF_SKIPPED_ROWS = AtMost("total that may include calls which were filtered out")


class Chat(TotallingJob):
    options: ChatOptions

    def __init__(self, options: ChatOptions) -> None:
        super().__init__(options)
        self._catalog = Catalog(
            ModelOptions(
                model=options.model,
                tokenizer=options.tokenizer,
                models=options.models,
                fallback_model=options.fallback_model,
                rules=options.rules,
                context_window=options.context_window,
                reserve=options.reserve,
            )
        )
        for name in options.compare:
            self._catalog.compared_model(name)  # This refuses one that is not known.
        self._needs = Needs(
            time_column=options.time_column,
            times=options.uses_own_times(),
            prompt_parts=options.breakdown,
            records=bool(options.compare),
            harmless=tuple(options.harmless),
        )
        self._book = PriceBook(self._catalog.file, options.price_date, reprice=options.reprice)
        self._pairs_batches = True
        # A row that fails a condition on a column of the input is never measured.
        conditions = conditions_of(options, METRICS)
        self._skips_rows = any(given.column not in METRICS.groupable for _, given in conditions)
        self._reader = CallReader(
            options.column, options.usage_column, options.shape, options.paths()
        )

    def preflight(self) -> Preflight:
        return Preflight(metrics=METRICS, is_data=has_figures)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        # Rows with keys cannot be sampled, and a lone file of requests or of results needs none.
        self._pairs_batches = not (self.options.sample and len(inputs.files) == 1)
        # The folder may hold the results of another job, which the runner will refuse or replace.
        has_price_book = isinstance(earlier.saved_state, dict) and "edition" in earlier.saved_state
        saved_state = self._book.open(earlier.saved_state if has_price_book else None)
        return Spec(
            metrics=METRICS,
            required_columns=tuple(self._required_columns()),
            # Any column may have a figure. The known names help to find a CSV file's header.
            optional_columns=(*columns_of_calls(self._reader), EVERY_COLUMN),
            has_duplicate_keys=True,
            batch_bytes=_BATCH_BYTES,
            resolved_options=self._catalog.resolved_options(),
            revision=self._revision(),
            saved_state=saved_state,
        )

    def _required_columns(self) -> Iterator[RequiredColumn]:
        options = self.options
        if options.column:
            yield required_calls((options.column,), "messages or requests", accepts=_may_be_json)
        else:
            names = self._reader.required_for_bills
            calls = required_calls(names, "requests or usage", "--column or --map")
            # Every row is searched for figures, so nothing is lost in a file that has no calls.
            yield calls._replace(is_in_every_file=False)
        if options.usage_column:
            yield RequiredColumn((options.usage_column,), _may_be_json, "usage", "--usage-column")
        if options.time_column:
            yield RequiredColumn(
                (options.time_column,), timestamps.holds_times, "times", "--time-column"
            )
        yield from mapped_columns(options.paths())

    def _revision(self) -> str:
        """Stored rows are computed again when our rules, the prices or these settings change."""
        settings = json.dumps([self._catalog.counting_settings, sorted(self.options.harmless)])
        settings_hash = hashlib.sha256(settings.encode()).hexdigest()[:16]
        return f"{_RULES_REVISION}-{self._book.edition}-{settings_hash}"

    def measure(self, batch: Batch) -> Measured:
        counted = CountedCalls(batch, self._reader, self._catalog, self.clock, self._needs)
        calls = counted.calls
        self._reader.check_lone_responses(batch, calls.exists)
        bill = Bill(counted, self._book, all_batch=self.options.batch)
        if self._skips_rows:
            bill.reasons.add(_TOTAL_OF_SKIPPED_ROWS, np.flatnonzero(counted.usage.is_total))
        measures = Measures(counted, bill)

        entries = breakdowns.of_batch(measures, self.clock)
        for name in self.options.compare:
            model = self._catalog.compared_model(name)
            on_model = comparison.on_model(model, counted, bill, self._book)
            entries[breakdowns.COMPARED + name] = breakdowns.compared(measures, on_model)

        keys = duplicate_keys(calls, measures.output, holds_totals=True)
        if self._pairs_batches:
            keys += batch_keys(calls, measures.output)
        return Measured(
            metrics=measures.metrics,
            is_null=measures.output.is_empty,
            sources=measures.output.sources,
            breakdowns=entries,
            duplicate_keys=keys,
        )

    def remainders(self, held: HeldTotals) -> Remainders:
        return remainders.of_totals(held)

    def summarise(self, totals: RunTotals) -> ChatSummary:
        summary = summarising.summary_of(totals, self.options, self._book, self._catalog.encoding)
        summarising.warn(summary)
        return summary


def _may_be_json(column_type: pa.DataType) -> bool:
    if isinstance(column_type, pa.BaseExtensionType):
        column_type = column_type.storage_type
    return columns.is_text(column_type) or bool(pa.types.is_nested(column_type))
