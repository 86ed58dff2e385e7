"""What a log says beside each request: its usage, the model that answered, and the service."""

from typing import Any

import numpy as np

from tokmill.chat.json_values import expect, parsed, parsed_or
from tokmill.chat.schemas import as_schema
from tokmill.chat.usage import Usage, read_usage
from tokmill.datasets.batch import Batch
from tokmill_jobs.chat import cells

COLUMNS = ("usage", "response", "service_tier")

_STANDARD_SERVICES = ("", "auto", "default", "standard", "standard_only", "on_demand")


def service_named(name: Any) -> str:
    """As the price list names it: nothing for the standard one."""
    return "" if (name := str(name or "").strip().lower()) in _STANDARD_SERVICES else name


class Logs:
    def __init__(self, batch: Batch, usage_column: str | None) -> None:
        responses = {row: _response(v) for row, v in cells.values(batch, "response").items()}
        self.models = {row: got["model"] for row, got in responses.items() if got.get("model")}
        self.services = {row: got.get("service_tier") for row, got in responses.items()}
        self.services |= cells.values(batch, "service_tier")
        logged = cells.values(batch, usage_column or "usage")
        answered = {} if usage_column else {row: got.get("usage") for row, got in responses.items()}

        amounts = np.tile(np.array(Usage(), np.int64), (len(batch), 1))
        for row in logged | answered:
            try:
                usage = parsed_or(logged.get(row), "usage", None)
                usage = parsed_or(answered.get(row), "usage", None) if usage is None else usage
                if usage is not None:
                    amounts[row] = read_usage(expect(usage, dict, "usage"))
                    if service := service_named(usage.get("speed")) or usage.get("service_tier"):
                        self.services[row] = service
            except ValueError as error:
                batch.reject(row, str(error))
        self.amounts = dict(zip(Usage._fields, np.ascontiguousarray(amounts.T), strict=True))


def _response(value: Any) -> dict[str, Any]:
    """The body of a response. A column of this name may just as well hold the reply's text."""
    try:
        is_json = isinstance(value, str | bytes) and value.lstrip()[:1] in ("{", b"{")
        response = as_schema(parsed(value, "response") if is_json else value)
    except ValueError:
        return {}
    return as_schema(response.get("body")) or response
