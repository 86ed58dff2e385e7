import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.own_logs import ANY_COUNT
from tokmill.calls.reader import CallReader
from tokmill.inputs import timestamps
from tokmill.inputs.batch import Batch
from tokmill.prices.price_book import PriceBook
from tokmill.runner.job import Job, Measured
from tokmill.runner.metrics import OWN_TIME, Metric, Metrics
from tokmill.runner.required_columns import RequiredColumn
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.tasks import tokenizing
from tokmill.tasks.call_reading import COMMON_METRICS, columns_of_calls, is_any_type, mapped_columns
from tokmill.tasks.chat import ChatOptions, breakdowns, figures
from tokmill.tasks.chat.measures import TIME, Measures
from tokmill.traffic.billing import comparison
from tokmill.traffic.billing.bill import Bill
from tokmill.traffic.billing.catalog import Catalog, ModelOptions
from tokmill.traffic.billing.counted_calls import CountedCalls, Needs
from tokmill.traffic.billing.money import MONEY
from tokmill.traffic.duplicates import duplicate_keys

_RULES_REVISION = 7  # raise it with any correction to a count or a cost
_BATCH_BYTES = 8 << 20  # each batch costs some milliseconds, however few its rows
_METRICS = Metrics(
    [
        Metric("call", pa.int64()),
        Metric(OWN_TIME, TIME, groupable=True),
        Metric("model", pa.string(), groupable=True),
        Metric("calls", pa.int64(), summed=True),
        *(
            Metric(name, pa.int64(), summed=True, ranked=True, unknown_if=("uncounted_rows",))
            for name in ("prompt_tokens", "completion_tokens", "total_tokens")
        ),
        Metric("logged_prompt_tokens", pa.int64(), summed=True),
        Metric("logged_completion_tokens", pa.int64(), summed=True),
        Metric("cached_tokens", pa.int64(), summed=True),
        Metric("cache_write_tokens", pa.int64(), summed=True),
        Metric("reasoning_tokens", pa.int64(), summed=True),
        Metric(
            "cost_usd",
            MONEY,
            summed=True,
            is_main=True,
            unknown_if=("unpriced_rows", "rejected_rows"),
        ),
        Metric("logged_cost_usd", MONEY, summed=True),
        Metric("cost_basis", pa.string()),
        Metric("over_context", pa.bool_(), summed=True, unknown_if=("unchecked_rows",)),
        Metric(
            "whole_over_context",
            pa.bool_(),
            summed=True,
            unknown_if=("unchecked_rows", "uncounted_rows"),
        ),
        Metric("remaining_tokens", pa.int64()),
        Metric("drop_turns", pa.int64()),
        Metric("estimated", pa.bool_(), summed=True),
        Metric.total("estimated_cost_rows"),
        Metric.total("free_rows"),
        Metric.total("unpriced_rows"),
        Metric.total("uncounted_rows"),
        Metric.total("unchecked_rows"),
        Metric.total("control_token_rows"),
        Metric.total("prompt_only_rows"),
        *COMMON_METRICS,
    ]
)


class Chat(Job):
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
        )
        self._book = PriceBook(self._catalog.file, options.price_date, reprice=options.reprice)
        self._reader = CallReader(
            options.column, options.usage_column, options.shape, options.paths()
        )

    def preflight(self) -> Preflight:
        return Preflight(metrics=_METRICS)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        # The folder may hold the results of another job, which the runner will refuse or replace.
        is_own = isinstance(earlier.saved_state, dict) and "edition" in earlier.saved_state
        saved_state = self._book.open(earlier.saved_state if is_own else None)
        return Spec(
            metrics=_METRICS,
            required_columns=tuple(self._required()),
            optional_columns=(*columns_of_calls(self._reader), ANY_COUNT),
            has_duplicate_keys=True,
            batch_bytes=_BATCH_BYTES,
            resolved_options=self._catalog.resolved_options(),
            revision=self._revision(),
            saved_state=saved_state,
        )

    def _required(self) -> Iterator[RequiredColumn]:
        options = self.options
        if options.column:
            yield RequiredColumn((options.column,), _may_be_json, "messages or requests")
        else:
            described, option = "requests or usage", "--column or --map"
            yield RequiredColumn(self._reader.required_for_bills, is_any_type, described, option)
        if options.usage_column:
            yield RequiredColumn((options.usage_column,), _may_be_json, "usage", "--usage-column")
        if options.time_column:
            yield RequiredColumn(
                (options.time_column,), timestamps.holds_times, "times", "--time-column"
            )
        yield from mapped_columns(options.paths())

    def _revision(self) -> str:
        own = hashlib.sha256(json.dumps(self._catalog.counting_settings).encode()).hexdigest()[:16]
        return f"{_RULES_REVISION}-{self._book.edition}-{own}"

    def measure(self, batch: Batch) -> Measured:
        counted = CountedCalls(batch, self._reader, self._catalog, self.clock, self._needs)
        calls = counted.calls
        if not (calls.exists.any() or batch.rejections):
            self._reader.check_lone_responses(batch)
        bill = Bill(counted, self._book, all_batch=self.options.batch)
        measures = Measures(counted, bill)
        entries = breakdowns.breakdowns(measures, _METRICS.summed, self.clock)
        for name in self.options.compare:
            model = self._catalog.compared_model(name)
            on_model = comparison.on_model(model, counted, bill, self._book)
            entries[figures.COMPARED + name] = breakdowns.compared(measures, on_model)
        output = measures.output
        keys = duplicate_keys(calls, output)
        return Measured(measures.metrics, output.is_empty, output.sources, entries, keys)

    def summarise(
        self, summary: dict[str, Any], breakdowns: Mapping[str, pa.Table], groups: Sequence[str]
    ) -> None:
        figures.add_to(summary, breakdowns, self._book, self.options)
        if self._catalog.encoding:
            summary["tokenizer"] = tokenizing.describe(self._catalog.encoding)

    def main_table(self, summary: Mapping[str, Any]) -> Iterable[Mapping[str, Any]] | None:
        if self.options.group_by:
            return None
        return ({"model": m["model"], "rows": m["rows"], **m["totals"]} for m in summary["models"])


def _may_be_json(kind: pa.DataType) -> bool:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return columns.is_text(kind) or bool(pa.types.is_nested(kind))
