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
from tokmill.runner.job import (
    HeldTotals,
    Measured,
    Remainders,
    Remeasured,
    RestatingJob,
    StoredRows,
    TotallingJob,
)
from tokmill.runner.required_columns import RequiredColumn
from tokmill.runner.selection import conditions_of
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.tasks.call_reading import columns_of_calls, mapped_columns, required_calls
from tokmill.tasks.chat import ChatOptions, bare_rows, breakdowns, details, remainders, summarising
from tokmill.tasks.chat.facts import CallFacts, FactReader
from tokmill.tasks.chat.measures import Measures
from tokmill.tasks.chat.metrics import METRICS
from tokmill.tasks.chat.other_files import has_figures
from tokmill.tasks.chat.run_prices import RunPrices
from tokmill.tasks.chat.summary import ChatSummary
from tokmill.traffic.billing import comparison
from tokmill.traffic.billing.catalog import Catalog, CatalogModel, ModelOptions
from tokmill.traffic.billing.comparison import OnModel, Recounts
from tokmill.traffic.billing.counted_calls import CountedCalls, Needs
from tokmill.traffic.duplicates import batch_keys, duplicate_keys

_RULES_REVISION = 9  # raise it with any correction to a count or a cost
_BATCH_BYTES = 8 << 20  # each batch costs some milliseconds, however few its rows
_PERIOD_COLUMN = "period_column"  # a key of the saved state
_TOTAL_OF_SKIPPED_ROWS = AtMost("total that may include calls which were filtered out")


class Chat(TotallingJob, RestatingJob):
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
                template=options.template_choice(),
            )
        )
        self._compared_models()  # This refuses one that is not known.
        self._needs = Needs(
            time_column=options.time_column,
            times=options.uses_own_times(),
            prompt_parts=options.breakdown,
            records=bool(options.compare),
            harmless=tuple(options.harmless),
        )
        self._book = PriceBook(self._catalog.file, options.price_date)
        self._prices = RunPrices(self._book, options, saved_state={})
        self.carries_over = not options.reprice
        self._pairs_batches = True
        # A row that fails a condition on a column of the input is never measured.
        conditions = conditions_of(options, METRICS)
        self._skips_rows = any(given.column not in METRICS.groupable for _, given in conditions)
        self._reader = CallReader(
            options.column, options.usage_column, options.shape, options.paths()
        )

    def _compared_models(self) -> dict[str, CatalogModel]:
        return {name: self._catalog.compared_model(name) for name in self.options.compare}

    def preflight(self) -> Preflight:
        return Preflight(metrics=METRICS, is_data=has_figures, options_of_stored_rows=("compare",))

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        # Rows with keys cannot be sampled, and a lone file of requests or of results needs none.
        self._pairs_batches = not (self.options.sample and len(inputs.files) == 1)
        # The folder may hold the results of another job, which the runner will refuse or replace.
        is_of_chat = isinstance(earlier.saved_state, dict) and "edition" in earlier.saved_state
        saved_state = earlier.saved_state if is_of_chat else {}
        self._prices = RunPrices(self._book, self.options, saved_state)
        # A ledger goes on reading the times that it was once grouped by.
        earlier_column = saved_state.get(_PERIOD_COLUMN) if earlier.options else None
        period_column = self._period_column() or earlier_column
        self._needs = self._needs._replace(other_time_column=period_column)
        return Spec(
            metrics=METRICS,
            required_columns=tuple(self._required_columns()),
            # Any column may have a figure. The known names help to find a CSV file's header.
            optional_columns=(*columns_of_calls(self._reader), EVERY_COLUMN),
            has_duplicate_keys=True,
            batch_bytes=_BATCH_BYTES,
            resolved_options=self._catalog.resolved_options(),
            revision=self._revision(),
            saved_state=self._prices.saved_state() | {_PERIOD_COLUMN: period_column},
            terms=self._prices.terms,
        )

    def _period_column(self) -> str | None:
        """Return the input column that --group-by cuts into periods, if there is just one."""
        names = {group.column for group in self.options.group_by if group.period}
        names -= set(METRICS.groupable)
        return names.pop() if len(names) == 1 else None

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
        """Stored rows are computed again when our rules or these settings change."""
        settings = json.dumps([self._catalog.counting_settings, sorted(self.options.harmless)])
        settings_hash = hashlib.sha256(settings.encode()).hexdigest()[:16]
        return f"{_RULES_REVISION}-{settings_hash}"

    def measure(self, batch: Batch) -> Measured:
        counted = CountedCalls(batch, self._reader, self._catalog, self.clock, self._needs)
        calls = counted.calls
        self._reader.check_lone_responses(batch, calls.exists)
        reader = FactReader(counted, self._book, all_batch=self.options.batch)
        facts = reader.facts(self._compared_models())
        output = reader.output
        if self._skips_rows:
            totals = np.flatnonzero(facts.billable.traits.is_total)
            facts.billable.doubts.of_any_cost.add(_TOTAL_OF_SKIPPED_ROWS, totals)
        self._prices.kept.restore(facts, batch, output.sources)
        measured = self._measured(facts)

        keys = duplicate_keys(calls, output, holds_totals=True)
        if self._pairs_batches:
            keys += batch_keys(calls, output)
        return Measured(
            metrics=measured.metrics,
            is_null=output.is_empty,
            sources=output.sources,
            breakdowns=measured.breakdowns,
            duplicate_keys=keys,
            details=measured.details,
        )

    def _measured(self, facts: CallFacts) -> Remeasured:
        measures = Measures(facts)
        entries = breakdowns.of_calls(measures, self.clock, self._compared_models())
        stored = details.details_of(facts) if self.options.out else None
        return Remeasured(measures.metrics, entries, stored)

    def remeasure(self, stored: StoredRows) -> Remeasured:
        options = self.options
        if stored.details is None:
            return bare_rows.remeasured(stored.metrics, self.clock, options.compare)
        facts = details.facts_of(
            stored.metrics, stored.details, options.compare, by_part=options.breakdown
        )
        facts = self._prices.of_stored_calls(facts)
        compared = dict(facts.compared)
        for name, model in self._compared_models().items():
            if name not in compared:  # Its requests are gone, so each call keeps its tokens.
                quotes = comparison.quotes_on(model, facts.billable, facts.quotes, self._book)
                compared[name] = OnModel(Recounts.none(facts.billable.size), quotes)
        return self._measured(facts._replace(compared=compared))

    def carry_over(self, file_name: str, stored: StoredRows) -> None:
        self._prices.kept.add(file_name, stored)

    def remainders(self, held: HeldTotals) -> Remainders:
        return remainders.of_totals(held)

    def summarise(self, totals: RunTotals) -> ChatSummary:
        prices = self._prices.described(totals.breakdowns)
        summary = summarising.summary_of(totals, self.options, prices, self._catalog.encoding)
        summarising.warn(summary)
        return summary


def _may_be_json(column_type: pa.DataType) -> bool:
    if isinstance(column_type, pa.BaseExtensionType):
        column_type = column_type.storage_type
    return columns.is_text(column_type) or bool(pa.types.is_nested(column_type))
