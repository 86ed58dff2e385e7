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
from tokmill.inputs.files import InputFile
from tokmill.prices.price_book import PriceBook
from tokmill.runner.job import OWN_TIME, Job, Measured, RequiredColumn
from tokmill.tasks import tokenizing
from tokmill.tasks.chat import ChatOptions, comparison, figures
from tokmill.tasks.chat.bill import Bill
from tokmill.tasks.chat.catalog import Catalog
from tokmill.tasks.chat.measures import MONEY, TIME, Measures
from tokmill.tasks.chat.rows import Rows

_RULES_REVISION = 6  # raise it with any correction to a count or a cost
_COUNTED = ("prompt_tokens", "completion_tokens", "total_tokens")
_LOGGED = (
    *("logged_prompt_tokens", "logged_completion_tokens"),
    *("cached_tokens", "cache_write_tokens", "reasoning_tokens"),
)


class Chat(Job):
    options: ChatOptions
    metrics = pa.schema(
        [
            ("call", pa.int64()),
            (OWN_TIME, TIME),
            ("model", pa.string()),
            *((name, pa.int64()) for name in ("calls", *_COUNTED, *_LOGGED)),
            ("cost_usd", MONEY),
            ("logged_cost_usd", MONEY),
            ("cost_basis", pa.string()),
            ("over_context", pa.bool_()),
            ("whole_over_context", pa.bool_()),
            ("remaining_tokens", pa.int64()),
            ("drop_turns", pa.int64()),
            ("estimated", pa.bool_()),
        ]
    )
    summed = (
        *("calls", *_COUNTED, *_LOGGED, "cost_usd", "logged_cost_usd"),
        *("over_context", "whole_over_context", "estimated", "estimated_cost_rows", "free_rows"),
        *("unpriced_rows", "uncounted_rows", "unchecked_rows", "control_token_rows"),
        "prompt_only_rows",
    )
    ranked = _COUNTED
    groupable = ("model", OWN_TIME)
    main_total = "cost_usd"
    makes_claims = True
    batch_bytes = 8 << 20  # each batch costs some milliseconds, however few its rows
    unknown_rows: Mapping[str, str | tuple[str, ...]] = {
        "cost_usd": ("unpriced_rows", "rejected_rows"),
        **dict.fromkeys(_COUNTED, "uncounted_rows"),
        "over_context": "unchecked_rows",
        "whole_over_context": ("unchecked_rows", "uncounted_rows"),
    }

    def __init__(self, options: ChatOptions) -> None:
        super().__init__(options)
        self._catalog = Catalog(options)
        self._book = PriceBook(self._catalog.file, options.price_date, reprice=options.reprice)
        self._reader = CallReader(
            options.column, options.usage_column, options.shape, options.paths()
        )
        self.required_columns = tuple(self._required())
        self.optional_columns = (*self._reader.columns, ANY_COUNT)

    def _required(self) -> Iterator[RequiredColumn]:
        options = self.options
        if options.column:
            yield RequiredColumn((options.column,), _may_be_json, "messages or requests")
        else:
            described, option = "requests or usage", "--column or --map"
            yield RequiredColumn(self._reader.required_for_bills, _is_any, described, option)
        if options.usage_column:
            yield RequiredColumn((options.usage_column,), _may_be_json, "usage", "--usage-column")
        if options.time_column:
            yield RequiredColumn(
                (options.time_column,), timestamps.holds_times, "times", "--time-column"
            )
        for field, path in options.paths().items():
            yield RequiredColumn((path,), _is_any, field, "--map")

    def resolved_options(self) -> dict[str, Any]:
        return self._catalog.resolved_options()

    def notes(self, stored: Any) -> Any:
        # The folder may hold the results of another job, which the runner will refuse or replace.
        is_own = isinstance(stored, dict) and "edition" in stored
        return self._book.open(stored if is_own else None)

    def revision(self, file: InputFile) -> str:
        own = hashlib.sha256(json.dumps(self._catalog.own_contents).encode()).hexdigest()[:16]
        return f"{_RULES_REVISION}-{self._book.edition}-{own}"

    def measure(self, batch: Batch) -> Measured:
        rows = Rows(batch, self._reader, self._catalog, self.options, self.clock)
        if rows.is_null.all() and not batch.rejections:
            self._reader.check_lone_responses(batch)
        bill = Bill(rows, self._book, is_batch=self.options.batch)
        measures = Measures(rows, bill)
        breakdowns = measures.breakdowns(self.summed, self.clock)
        for name in self.options.compare:
            totals = comparison.on_model(self._catalog.other(name), rows, bill, self._book)
            breakdowns[figures.COMPARED + name] = measures.compared(totals)
        sources = measures.sources if len(measures.sources) > len(batch) else None
        return Measured(measures.metrics, rows.is_null, sources, breakdowns, measures.claims())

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


def _is_any(kind: pa.DataType) -> bool:
    return True
