"""This module reads the CSV files of usage that Cursor's dashboard exports.

A row is an *event*: all the calls that an agent made for one prompt. Its cost is the worth of that
usage, whether a plan included it or it was billed on demand.
"""

import math
import re
from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, dollars_in, first_of, identifier_in, is_given
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.reports import usage_of_charge

# The four kinds of token do not overlap, so they are read as Anthropic's.
_KEYS_OF_COLUMNS = {
    "Input (w/o Cache Write)": "input_tokens",
    "Input (w/ Cache Write)": "cache_creation_input_tokens",
    "Cache Read": "cache_read_input_tokens",
    "Output Tokens": "output_tokens",
    "Output": "output_tokens",
    "Total Tokens": "total_tokens",
    "Tokens": "total_tokens",
}
_COSTS = ("Cost", "Cost ($)", "Cost to you")
_NOT_CHARGED = re.compile(r"\bnot? charge")  # as in "Errored, No Charge" and "Aborted, Not Charged"
_FRACTION_OF_A_SECOND = re.compile(r":\d\d\.\d{3}")
_WINDOW_WITHOUT_MAX_MODE = 200_000


class Cursor(Shape):
    name = "cursor"
    identifying_columns = (
        ("Date", "Model", "Input (w/ Cache Write)"),
        ("Date", "Model", "Input (w/o Cache Write)"),
        ("Date", "Model", "Kind", "Max Mode"),
        ("Date", "Model", "Kind", "Cost ($)"),
    )
    other_columns = ("User", "Cloud Agent ID", "Requests", *_COSTS, *_KEYS_OF_COLUMNS)
    accounts = Accounts(charged=(*_KEYS_OF_COLUMNS, *_COSTS))

    def calls(self, row: Object) -> Iterator[Call]:
        call = Call(model=row["Model"], host="cursor", time=row["Date"], is_exported=True)
        call.user = identifier_in(row, "User")
        call.session = identifier_in(row, "Cloud Agent ID")
        call.service = _service(_words(row, "Model"))
        call.is_sum = True
        if _words(row, "Max Mode") in ("no", "false"):
            call.longest_prompt = _WINDOW_WITHOUT_MAX_MODE

        call.usage = {}
        for column, key in _KEYS_OF_COLUMNS.items():
            if is_given(row.get(column)):
                call.usage[key] = row[column]
        call.identity = _identity(row, call)
        # Of two exports of an event, the one that says more counts.
        call.rank = len(call.usage)
        _read_cost(call, row)
        yield call


def _read_cost(call: Call, row: Object) -> None:
    kind = _words(row, "Kind")
    dollars = _dollars(row)
    says_free = "free" in (kind, *(_words(row, name) for name in (*_COSTS, "Requests")))
    if _NOT_CHARGED.search(kind):
        call.outcome = "failed"
    elif "api key" in kind:  # The model's provider sends the bill.
        call.tool_cost = dollars
    elif dollars is not None:
        call.usage |= usage_of_charge(dollars)
        call.rank += len(_KEYS_OF_COLUMNS)
    elif says_free:
        call.usage |= usage_of_charge(0)
    elif is_given(row.get("Requests")):
        call.reasons += ("price of the tokens, on a plan that counts requests",)


def _dollars(row: Object) -> float | None:
    """Return the higher of the row's costs. In their place there may be a word, as "Included"."""
    costs = [dollars_in(row[name]) for name in _COSTS if is_given(row.get(name))]
    return max((cost for cost in costs if not math.isnan(cost)), default=None)


def _service(model: str) -> str | None:
    """A maker's faster tier is an ending of the name. Cursor's own fast models have own prices."""
    if "fast" not in model.split("-"):
        return None
    if model.startswith("gpt"):
        return "priority"
    return "fast" if model.startswith("claude") else None


def _identity(row: Object, call: Call) -> str | None:
    """Exports overlap, and an event has no id. A time that was rounded could be that of several."""
    if not _FRACTION_OF_A_SECOND.search(str(call.time)):
        return None
    user = "" if call.user in (None, "You") else call.user
    tokens = first_of(row, "Total Tokens", "Tokens", "Output Tokens")
    return f"cursor {call.time} {user} {call.model} {tokens}"


def _words(row: Object, column: str) -> str:
    return str(row.get(column, "")).strip().lower()
