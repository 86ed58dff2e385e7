"""This module reads Langfuse's observations, from its exports or its API.

In Langfuse's usage no figure includes another: `input` leaves out the cached tokens, for one.
"""

import re
from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    count_in,
    first_of,
    identifier_in,
    is_given,
    number_in,
    object_in,
    objects_in,
    parsed_if_json,
)
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.tools.langchain import messages_of, take_service_tier
from tokmill.calls.usage.keys import key_of

_TYPES_OF_CALLS = ("GENERATION", "EMBEDDING")

# Exports have snake case, and the API has camel case.
_USAGE = ("usage_details", "usageDetails")
_MODEL = ("provided_model_name", "providedModelName", "model")
_TIME = ("start_time", "startTime")
_COST = ("total_cost", "totalCost", "calculatedTotalCost")
_COST_DETAILS = ("cost_details", "costDetails")
_PARENT = ("parent_observation_id", "parentObservationId")
_PARAMETERS = ("model_parameters", "modelParameters")
_PROJECT = ("project_id", "projectId")
_SESSION = ("session_id", "sessionId")
_USER = ("user_id", "userId")

_TOTALS = ("input", "output", "total")
_CACHE_WRITES = ("cache_creation_input_tokens", "input_cache_creation")
_OUTPUT_DETAIL = re.compile("output|reasoning|completion")


class Langfuse(Shape):
    name = "langfuse"
    identifying_columns = (
        ("usage_details", "type"),
        ("usageDetails", "type"),
        ("calculatedTotalCost", "type"),
        ("data.0.usageDetails",),  # a page of the API
        ("observations.0.usageDetails",),  # a trace
    )
    other_columns = (
        *("id", "level", "input", "output", "usage", *_COST_DETAILS),
        *("data", "observations", *_MODEL, *_TIME, *_COST, *_PARAMETERS, *_PARENT),
        *(*_PROJECT, *_SESSION, *_USER),
    )
    accounts = Accounts(
        charged=(
            "*{usage_details,usageDetails,usage,cost_details,costDetails}.*",
            "*{total_cost,totalCost}",
        ),
        responses=("output",),
        said=("input",),
    )

    def calls(self, row: Object) -> Iterator[Call]:
        for observation in objects_in(row, "data") or objects_in(row, "observations") or [row]:
            if str(observation.get("type")).upper() in _TYPES_OF_CALLS:
                call = _call(observation)
                _read_caller(call, observation)
                if observation is not row:  # a trace names them for all of its observations
                    _read_caller(call, row)
                yield call


def _read_caller(call: Call, record: Object) -> None:
    call.project = identifier_in(record, *_PROJECT) or call.project
    call.session = identifier_in(record, *_SESSION) or call.session
    call.user = identifier_in(record, *_USER) or call.user


def _call(observation: Object) -> Call:
    call = _read_bodies(observation)
    call.model = first_of(observation, *_MODEL)
    call.time = first_of(observation, *_TIME)
    costs = object_in(first_of(observation, *_COST_DETAILS))
    call.tool_cost = costs.get("total") or first_of(observation, *_COST)
    call.service = object_in(first_of(observation, *_PARAMETERS)).get("service_tier")
    details = _usage_details(observation)
    if any(map(number_in, details.values())):
        details = take_service_tier(call, details, prefixes=("input_", "output_"))
        call.usage = _as_openai_usage(details)
    _set_duplicate_keys(call, observation)
    if observation.get("level") == "ERROR":
        fail(call)
    return call


def _read_bodies(observation: Object) -> Call:
    request = parsed_if_json(observation.get("input"))
    if isinstance(request, list):
        request = messages_of(request)
    response = parsed_if_json(observation.get("output"))
    if not isinstance(response, dict | str):
        response = None
    elif isinstance(response, dict) and "role" in response:
        response = {"choices": [{"message": response}]}
    return read_exported(request, response)


def _usage_details(observation: Object) -> Object:
    if details := object_in(first_of(observation, *_USAGE)):
        return details
    legacy = object_in(observation, "usage")
    if legacy.get("unit") not in (None, "TOKENS"):
        return {}
    return {name: legacy[name] for name in _TOTALS if name in legacy}


def _set_duplicate_keys(call: Call, observation: Object) -> None:
    """A generation only wraps those below it if it has no usage, or the same as one of them."""
    no_counts = "{}"
    counts = no_counts
    if usage := object_in(call.usage):
        counts = str([usage.get("prompt_tokens"), usage.get("completion_tokens")])
    if "id" in observation:
        call.identity = f"langfuse {observation['id']} {call.time}"
        call.covered_by = (f"langfuse {observation['id']} {counts}",)
    if parent := first_of(observation, *_PARENT):
        call.covers = (f"langfuse {parent} {counts}", f"langfuse {parent} {no_counts}")


def _as_openai_usage(details: Object) -> Object:
    """Return the usage with its details inside their totals, as OpenAI has it."""
    if "input" not in details and "output" not in details:
        return details  # a provider's own, which Langfuse took as it came
    usage = {
        _known_key(name): value
        for name, value in details.items()
        if name not in _TOTALS and is_given(value)
    }
    input_tokens = count_in(details, "input")
    output_tokens = count_in(details, "output")
    # An older client left the details inside, and then these two already make the total.
    are_inside = number_in(details.get("total")) == input_tokens + output_tokens
    more_input, more_output = (0, 0) if are_inside else _sums_of_details(details)

    usage["prompt_tokens"] = input_tokens + more_input
    if "output" in details or more_output:  # otherwise the reply is counted
        usage["completion_tokens"] = output_tokens + more_output
        usage["total_tokens"] = details.get("total")
    return usage


def _sums_of_details(details: Object) -> tuple[float, float]:
    """Return how many tokens the details add to the input, and how many to the output."""
    sums = {"input": 0.0, "output": 0.0}
    has_sum_of_writes = any(map(details.get, _CACHE_WRITES))
    for name, value in details.items():
        side = "output" if _OUTPUT_DETAIL.search(name) else "input"
        is_tokens = any(word in name for word in (side, "cache", "token", "_details."))
        is_repeat = "ephemeral" in name and has_sum_of_writes  # the writes of one lifetime
        if is_tokens and not is_repeat and name not in _TOTALS:
            sums[side] += number_in(value)
    return sums["input"], sums["output"]


def _known_key(name: str) -> str:
    """Undo Langfuse's flattening of a path. A name that still means nothing stays as it is."""
    candidates = (
        name,
        name.replace("_details.", "_tokens_details.", 1),
        name.replace("_details.", "_tokens_details.", 1) + "_tokens",
        name.replace("input_", "input_tokens_details.", 1),
        name.replace("output_", "output_tokens_details.", 1),
        name.replace("cache_creation_", "cache_creation.", 1),
    )
    for candidate in candidates:
        key = key_of(candidate)
        if key.meaning or key.is_harmless:
            return candidate
    return name
