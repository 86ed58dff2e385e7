"""What a log says beside each request: its usage, the model that answered, and the service."""

from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.calls.json_values import Object, expect, parsed, parsed_or
from tokmill.calls.replies import REPLY_FIELDS
from tokmill.calls.schemas import as_schema
from tokmill.calls.usage import Usage, read_usage, total_of
from tokmill.inputs.batch import Batch

_PROMPT_COLUMNS = ("prompt_tokens", "input_tokens")
_OTHER_AMOUNT_COLUMNS = (
    *("completion_tokens", "output_tokens", "total_tokens"),
    *("cached_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
)
USAGE_COLUMNS = ("usage", "response.usage", "response.body.usage", *_PROMPT_COLUMNS)
COLUMNS = ("usage", "response", "service_tier", *_PROMPT_COLUMNS, *_OTHER_AMOUNT_COLUMNS)

_STANDARD_SERVICES = ("", "auto", "default", "standard", "standard_only", "on_demand")


def service_named(name: Any) -> str:
    """As the price list names it: nothing for the standard one."""
    return "" if (name := str(name or "").strip().lower()) in _STANDARD_SERVICES else name


class Logs:
    def __init__(self, batch: Batch, usage_column: str | None) -> None:
        self.has_envelope = np.zeros(len(batch), bool)  # around its response, as a Batch's has
        responses = {}
        for row, value in batch.by_row("response").items():
            response = _response(value)
            body = as_schema(response.get("body"))
            responses[row], self.has_envelope[row] = body or response, bool(body)
        self.models = {row: got["model"] for row, got in responses.items() if got.get("model")}
        self.services = {row: got.get("service_tier") for row, got in responses.items()}
        self.services |= batch.by_row("service_tier")
        logged = batch.by_row(usage_column or "usage")
        answered = {} if usage_column else {row: got.get("usage") for row, got in responses.items()}
        # Rows where a column that is named like a count holds something else, such as token ids.
        self.has_no_count = np.zeros(len(batch), bool)
        flat = {} if usage_column else self._flat_usage(batch)

        amounts = np.tile(np.array(Usage(), np.int64), (len(batch), 1))
        self.lone_totals = np.full(len(batch), -1)  # of usage that gives nothing but its total
        for row in logged | answered | flat:
            try:
                usage = parsed_or(logged.get(row), "usage", None)
                usage = parsed_or(answered.get(row), "usage", None) if usage is None else usage
                usage = flat.get(row) if usage is None else usage
                if usage is not None:
                    amounts[row] = read = read_usage(expect(usage, dict, "usage"))
                    if read.prompt == read.completion == -1:
                        self.lone_totals[row] = total_of(usage)
                    if service := service_named(usage.get("speed")) or usage.get("service_tier"):
                        self.services[row] = service
            except ValueError as error:
                batch.reject(row, str(error))
        self.amounts = dict(zip(Usage._fields, np.ascontiguousarray(amounts.T), strict=True))
        has_completion = self.amounts["completion"] >= 0
        self.has_usage = (self.amounts["prompt"] >= 0) | has_completion | (self.lone_totals >= 0)
        self.replies = {  # the responses whose length was not logged
            row: got
            for row, got in responses.items()
            if not has_completion[row] and any(map(got.get, REPLY_FIELDS))
        }

    def _flat_usage(self, batch: Batch) -> dict[int, Object]:
        """From columns of the row itself. One of them must give the prompt's tokens."""
        usages: dict[int, Object] = {}
        for name in _PROMPT_COLUMNS:
            counts, is_other = _counts(batch, name)
            self.has_no_count |= is_other
            for row, count in counts.items():
                usages.setdefault(row, {})[name] = count
        for name in _OTHER_AMOUNT_COLUMNS if usages else ():
            for row, count in _counts(batch, name)[0].items():
                if row in usages:
                    is_detail = name == "cached_tokens"
                    amount = {name: count}
                    usages[row] |= {"prompt_tokens_details": amount} if is_detail else amount
        return usages


def _counts(batch: Batch, name: str) -> tuple[dict[int, Any], np.ndarray]:
    """The numbers of a column by row, and which rows hold something else."""
    if (column := batch.declared(name)) is not None and pa.types.is_nested(column.type):
        return {}, batch.present(name)
    counts, is_other = {}, np.zeros(len(batch), bool)
    for row, value in batch.by_row(name).items():
        if value != value or value == "":  # as pandas and CSV files have a missing number
            continue
        is_digits = isinstance(value, str) and value.strip().isdecimal()
        if is_digits or type(value) in (int, float, Decimal):
            counts[row] = value
        else:
            is_other[row] = True
    return counts, is_other


def _response(value: Any) -> Object:
    """A column of this name may just as well hold the reply's text."""
    if not isinstance(value, str | bytes):
        return as_schema(value)
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    try:
        is_json = text.lstrip().startswith("{") or text == "null"
        return as_schema(parsed(value, "response")) if is_json else {"content": text}
    except ValueError:
        return {"content": text}
