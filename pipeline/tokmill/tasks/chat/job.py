import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.columns import I64
from tokmill.calls.own_logs import PROMPT_COUNTS, SOURCES
from tokmill.calls.reader import CallReader
from tokmill.inputs import timestamps
from tokmill.inputs.batch import Batch
from tokmill.inputs.files import InputFile
from tokmill.prices import pricing
from tokmill.prices.price_book import PriceBook
from tokmill.prices.price_list import SCALE
from tokmill.runner.grouping import group_keys
from tokmill.runner.job import Breakdown, Job, Measured, RequiredColumn
from tokmill.runner.option_values import GroupBy
from tokmill.tasks import tokenizing
from tokmill.tasks.chat import ChatOptions, figures
from tokmill.tasks.chat.catalog import Catalog
from tokmill.tasks.chat.rows import NO_LIMIT, UNKNOWN, Rows

_RULES_REVISION = 4  # raise it with any correction to a count
_MONEY = pa.decimal128(38, SCALE)
_USAGE_COLUMNS = ("usage", "response.usage", "response.body.usage", *PROMPT_COUNTS)
_TOKENS = (
    "prompt_tokens",
    "completion_tokens",
    "logged_prompt_tokens",
    "logged_completion_tokens",
    "cached_tokens",
)


class Chat(Job):
    options: ChatOptions
    metrics = pa.schema(
        [
            ("model", pa.string()),
            *((name, pa.int64()) for name in _TOKENS),
            ("cost_usd", _MONEY),
            ("cost_basis", pa.string()),
            ("over_context", pa.bool_()),
            ("remaining_tokens", pa.int64()),
            ("drop_turns", pa.int64()),
            ("estimated", pa.bool_()),
        ]
    )
    summed = (
        *_TOKENS,
        *("cost_usd", "over_context", "estimated"),
        *("unpriced_rows", "uncounted_rows", "unchecked_rows", "control_token_rows"),
    )
    ranked = ("prompt_tokens", "completion_tokens")
    groupable = ("model",)
    unknown_rows: Mapping[str, str] = {
        "cost_usd": "unpriced_rows",
        "prompt_tokens": "uncounted_rows",
        "completion_tokens": "uncounted_rows",
        "over_context": "unchecked_rows",
    }

    def __init__(self, options: ChatOptions) -> None:
        super().__init__(options)
        column, usage_column, time_column = (
            options.column,
            options.usage_column,
            options.time_column,
        )
        self._catalog = Catalog(options)
        self._book = PriceBook(self._catalog.own, options.price_date, reprice=options.reprice)
        self._reader = CallReader(column, usage_column)
        if column:
            self.required_columns = (
                RequiredColumn((column,), _may_be_json, "messages or requests"),
            )
        else:  # `input` alone does not make a file one of requests
            usages = (usage_column,) if usage_column else _USAGE_COLUMNS
            names = (*SOURCES, "instructions", *usages)
            self.required_columns = (
                RequiredColumn(names, _may_be_json_or_count, "messages, requests or usage"),
            )
        if usage_column:
            self.required_columns += (
                RequiredColumn((usage_column,), _may_be_json, "usage", "--usage-column"),
            )
        if time_column:
            self.required_columns += (
                RequiredColumn((time_column,), timestamps.holds_times, "times", "--time-column"),
            )
        self.optional_columns = self._reader.columns

    def resolved_options(self) -> dict[str, Any]:
        return self._catalog.resolved_options()

    def notes(self, stored: Any) -> Any:
        # The folder may hold the results of another job, which the runner will refuse or replace.
        is_own = isinstance(stored, dict) and "edition" in stored
        return self._book.open(stored if is_own else None)

    def revision(self, file: InputFile) -> str:
        own = hashlib.sha256(json.dumps(self._catalog.own_contents).encode()).hexdigest()[:16]
        return f"{_RULES_REVISION}-{self._book.edition}-{own}"

    def warm_up(self) -> None:
        model = self._catalog.model(None)
        if renderer := (self._catalog.model("gpt-4o") if model.fault else model).renderer:
            renderer.encoding.count_arrow(columns.to_arrow_strings([""]))

    def measure(self, batch: Batch) -> Measured:
        rows = Rows(batch, self._reader, self._catalog)
        logged_prompts, logged_replies = rows.amounts["prompt"], rows.amounts["completion"]
        is_logged, is_counted = logged_prompts != UNKNOWN, rows.prompt_tokens != UNKNOWN
        costs = self._costs(batch, rows)
        is_priced = costs != pricing.UNPRICED
        bases = columns.to_arrow_strings(["unpriced", "counted", "logged"])

        prompt_limits = rows.prompt_limits()
        remaining = prompt_limits - np.where(is_counted, rows.prompt_tokens, logged_prompts)
        is_checked = (prompt_limits != NO_LIMIT) & (is_counted | is_logged)
        drop_turns = np.where(is_checked & (remaining >= 0), 0, rows.drop_turns)
        is_estimate = np.any([np.zeros(len(batch), bool), *rows.reasons.values()], axis=0)
        names = columns.to_arrow_strings([_encodable(model.name) for model in rows.models])
        metrics = {
            "model": names.take(columns.to_arrow(rows.model_codes)),
            "prompt_tokens": _known(rows.prompt_tokens),
            "completion_tokens": _known(rows.completion_tokens),
            "logged_prompt_tokens": _known(logged_prompts),
            "logged_completion_tokens": _known(logged_replies),
            "cached_tokens": columns.to_arrow(rows.amounts["cache_read"], is_logged),
            "cost_usd": _money(costs, is_priced),
            "cost_basis": bases.take(columns.to_arrow(is_priced * (1 + is_logged))),
            "over_context": columns.to_arrow(remaining < 0, is_checked),
            "remaining_tokens": columns.to_arrow(remaining, is_checked),
            "drop_turns": _known(drop_turns),
            "estimated": columns.to_arrow(is_estimate),
            "unpriced_rows": columns.to_arrow(~is_priced),
            "uncounted_rows": columns.to_arrow(~is_counted),
            "unchecked_rows": columns.to_arrow(~is_checked),
            "control_token_rows": columns.to_arrow(rows.has_control_token),
        }
        sums = {name: metrics[name] for name in self.summed}
        sums |= figures.agreement(rows.prompt_tokens, logged_prompts, is_counted & is_logged)
        breakdowns = {
            figures.MODELS: Breakdown(np.arange(len(batch)), {"#model": metrics["model"]}, sums),
            figures.REASONS: figures.by_reason(rows.reasons),
        }
        if self.options.time_column:
            days = group_keys(GroupBy("", self.options.time_column, "day"), batch, self.clock)
            keys = {"#day": days, "#model": metrics["model"]}
            spent = {name: sums[name] for name in ("rows", "cost_usd", "unpriced_rows")}
            breakdowns[figures.DAYS] = Breakdown(np.arange(len(batch)), keys, spent)
        return Measured(metrics, rows.is_null, breakdowns=breakdowns)

    def _costs(self, batch: Batch, rows: Rows) -> I64:
        times = np.full(len(batch), self._book.midnight())
        if self.options.time_column:
            known, has_time = self.clock.times(batch, self.options.time_column)
            times = np.where(has_time, known // timestamps.SECOND, times)
        amounts = dict(rows.amounts)
        counted = {"prompt": rows.prompt_tokens, "completion": rows.completion_tokens}
        for name, tokens in counted.items():
            amounts[name] = np.where(amounts[name] == UNKNOWN, tokens, amounts[name])
        is_known = (amounts["prompt"] != UNKNOWN) & (rows.model_codes > 0)
        rest = rows.lone_totals - amounts["prompt"]
        amounts["completion"] = np.where(rows.lone_totals == UNKNOWN, amounts["completion"], rest)
        amounts["completion"] = np.maximum(amounts["completion"], 0)

        services, service_codes = {"": 0, "batch": 1}, np.zeros(len(batch), np.int64)
        for row, name in rows.services.items():
            service_codes[row] = services.setdefault(name, len(services))
        service_codes[:] = services["batch"] if self.options.batch else service_codes

        costs, names = np.full(len(batch), pricing.UNPRICED), list(services)
        pairs = rows.model_codes * len(services) + service_codes
        for pair in np.unique(pairs[is_known]).tolist():
            model, service = divmod(pair, len(services))
            if price := self._book.periods(rows.models[model].name):
                chosen = np.flatnonzero(is_known & (pairs == pair))
                own = {name: amount[chosen] for name, amount in amounts.items()}
                costs[chosen] = pricing.costs(*price, names[service], times[chosen], own)
        return costs

    def summarise(
        self, summary: dict[str, Any], breakdowns: Mapping[str, pa.Table], groups: Sequence[str]
    ) -> None:
        figures.add_to(summary, breakdowns, self._book)
        if self._catalog.encoding:
            summary["tokenizer"] = tokenizing.describe(self._catalog.encoding)


def _may_be_json(kind: pa.DataType) -> bool:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return columns.is_text(kind) or bool(pa.types.is_nested(kind))


def _may_be_json_or_count(kind: pa.DataType) -> bool:
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return is_number or _may_be_json(kind)


def _encodable(name: str) -> str:
    """JSON text can spell half a surrogate pair."""
    return name.encode(errors="replace").decode()


def _known(values: I64) -> pa.Array:
    return columns.to_arrow(values, values != UNKNOWN)


def _money(amounts: I64, is_present: np.ndarray) -> pa.Array:
    """A decimal128 is its unscaled integer in two 64-bit halves, the low one first."""
    halves = np.zeros((len(amounts), 2), np.int64)
    halves[is_present, 0] = amounts[is_present]
    array = pa.Array.from_buffers(_MONEY, len(amounts), [None, pa.py_buffer(halves.ravel())])
    return columns.null_unless(array, is_present)
