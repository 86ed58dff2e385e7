"""This module reads what OpenRouter says of past calls, which includes what it charged.

A *generation* is one call. If it was made with the user's own key (BYOK), OpenRouter charges only
a fee, and the provider bills the rest. Both are in the cost.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    dollars_in,
    first_of,
    identifier_in,
    is_given,
    is_true,
    number_in,
    object_in,
    objects_in,
    shown,
)
from tokmill.calls.shape import SOURCES, Shape
from tokmill.calls.shapes.reports import summed_call

_CACHED = "prompt_tokens_details.cached_tokens"
_REASONING = "completion_tokens_details.reasoning_tokens"
# Each of these gives the key in a usage for each count of a record.
_COUNTS_IN_THE_CSV = {
    "tokens_prompt": "prompt_tokens",
    "tokens_completion": "completion_tokens",
    "tokens_reasoning": _REASONING,
    "tokens_cached": _CACHED,
}
_COUNTS_OF_A_DAY = {
    "prompt_tokens": "prompt_tokens",
    "completion_tokens": "completion_tokens",
    "reasoning_tokens": _REASONING,
    "cached_tokens": _CACHED,
    "requests": "requests",
}
_COUNTS_OF_A_GENERATION = {
    "native_tokens_prompt": "prompt_tokens",
    "native_tokens_completion": "completion_tokens",
    "native_tokens_reasoning": _REASONING,
    "native_tokens_cached": _CACHED,
    "native_tokens_completion_images": "completion_tokens_details.image_tokens",
}
_BYOK = "byok_usage_inference"
_IN_A_USERS_LOG = (*SOURCES, "response")


def _also_in_data(*names: str) -> tuple[str, ...]:
    """Return the patterns of fields that stand in the row, or in the API's envelope."""
    return tuple(f"{{,data.}}{name}" for name in names)


class OpenRouterActivity(Shape):
    """This reads the CSV file of generations, and the sums by day of the endpoint `activity`."""

    name = "openrouter-activity"
    identifying_columns = (
        ("generation_id", "model_permaslug"),
        ("generation_id", "created_at", "cost_total"),  # A spreadsheet's row of totals has no time.
        ("date", "model_permaslug"),
        ("data.0.date", "data.0.model_permaslug"),
    )
    excluding_columns = _IN_A_USERS_LOG
    other_columns = (
        *("data", "created_at", "variant", "model", "endpoint_id", "provider_name", "usage", _BYOK),
        *("api_key_name", "user", "workspace_id", "session_id"),
        *_COUNTS_IN_THE_CSV,
        *_COUNTS_OF_A_DAY,
    )
    accounts = Accounts(
        charged=(
            *("cost_total", *_COUNTS_IN_THE_CSV),
            *_also_in_data("usage", _BYOK, *_COUNTS_OF_A_DAY),
        ),
        repeats=("cost_{web_search,cache,file_processing}",),  # They are parts of the total.
    )

    def calls(self, row: Object) -> Iterator[Call]:
        if "generation_id" in row:
            yield _call_in_the_csv(row)
        else:
            yield from map(_sum_of_a_day, objects_in(row, "data") or [row])


class OpenRouterGeneration(Shape):
    """This reads the answers of the endpoint `generation`."""

    name = "openrouter-generation"
    identifying_columns = tuple(
        (f"{parent}total_cost", f"{parent}{sign}")
        for parent in ("", "data.", "data.0.")
        for sign in ("native_tokens_prompt", "is_byok")
    )
    excluding_columns = _IN_A_USERS_LOG
    other_columns = (
        *("data", "id", "model", "created_at", "upstream_inference_cost", _BYOK, "service_tier"),
        *("workspace_id", "session_id", "external_user"),
        *_COUNTS_OF_A_GENERATION,
    )
    accounts = Accounts(
        charged=_also_in_data(
            "total_cost", "upstream_inference_cost", _BYOK, *_COUNTS_OF_A_GENERATION
        ),
        repeats=_also_in_data("usage"),
        # These are by a tokenizer of OpenRouter's own, and are not billed.
        harmless=_also_in_data("tokens_prompt", "tokens_completion"),
    )

    def calls(self, row: Object) -> Iterator[Call]:
        for record in objects_in(row, "data") or [object_in(row, "data") or row]:
            call = _generation(record, "id")
            call.service = record.get("service_tier")
            call.usage = _counts(record, _COUNTS_OF_A_GENERATION)
            is_byok = is_true(record.get("is_byok"))
            upstream = first_of(record, "upstream_inference_cost", _BYOK) if is_byok else None
            call.usage |= _charge(record.get("total_cost"), upstream, is_byok=is_byok)
            yield call


def _call_in_the_csv(row: Object) -> Call:
    call = _generation(row, "generation_id")
    if row.get("variant") == "free" and not str(call.model).endswith(":free"):
        call.model = f"{call.model}:free"
    call.usage = _counts(row, _COUNTS_IN_THE_CSV) | _charge(row.get("cost_total"), row.get(_BYOK))
    return call


def _sum_of_a_day(record: Object) -> Call:
    call = summed_call(record, "openrouter", record.get("date"), None)
    call.model = first_of(record, "model", "model_permaslug")
    call.usage = _counts(record, _COUNTS_OF_A_DAY) | _charge(record.get("usage"), record.get(_BYOK))
    return call


def _generation(record: Object, id_field: str) -> Call:
    generation_id = identifier_in(record, id_field)
    return Call(
        model=first_of(record, "model_permaslug", "model"),
        host="openrouter",
        time=record.get("created_at"),
        project=identifier_in(record, "api_key_name", "workspace_id"),
        session=identifier_in(record, "session_id"),
        user=identifier_in(record, "user", "external_user"),
        identity=generation_id and f"or {generation_id}",
        is_exported=True,
    )


def _counts(record: Object, keys: Mapping[str, str]) -> Object:
    counts = {key: record[name] for name, key in keys.items() if is_given(record.get(name))}
    # The reasoning is a part of the completion, but OpenRouter's estimate of it may be larger.
    if number_in(counts.get(_REASONING)) > number_in(counts.get("completion_tokens")) > 0:
        counts[_REASONING] = counts["completion_tokens"]
    return counts


def _charge(cost: Any, upstream: Any, *, is_byok: bool = False) -> Object:
    """Return the part of a usage that states the charge, as OpenRouter's responses have it."""
    of_provider = _dollars(upstream)
    if not (is_given(cost) or of_provider):
        return {}
    return {
        "cost": _dollars(cost),
        "is_byok": is_byok or of_provider > 0,
        "cost_details": {"upstream_inference_cost": of_provider},
    }


def _dollars(value: Any) -> float:
    dollars = dollars_in(value)
    if not dollars >= 0:  # as NaN is not
        raise ValueError(f"a cost is {shown(value)}, not an amount of dollars")
    return dollars
