"""Langfuse's observations, from its exports or its API. No figure of usage includes another."""

import re
from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exported
from tokmill.calls.json_values import (
    Object,
    count_in,
    first_of,
    held_by,
    identifier_in,
    is_given,
    number_in,
    object_in,
    objects_in,
)
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.tools.langchain import messages_of, with_service
from tokmill.calls.usage.keys import key_of

_CALLS = ("GENERATION", "EMBEDDING")
_USAGE = ("usage_details", "usageDetails")
_MODEL = ("provided_model_name", "providedModelName", "model")
_TIME = ("start_time", "startTime")
_COST = ("total_cost", "totalCost", "calculatedTotalCost")
_PARENT = ("parent_observation_id", "parentObservationId")
_WRITES = ("cache_creation_input_tokens", "input_cache_creation")
_PARAMETERS = ("model_parameters", "modelParameters")
_PROJECT = ("project_id", "projectId")
_SESSION = ("session_id", "sessionId")
_USER = ("user_id", "userId")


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
        *("id", "level", "input", "output", "usage", "cost_details", "costDetails"),
        *("data", "observations", *_MODEL, *_TIME, *_COST, *_PARAMETERS, *_PARENT),
        *(*_PROJECT, *_SESSION, *_USER),
    )

    def calls(self, row: Object) -> Iterator[Call]:
        listed = objects_in(row, "data") or objects_in(row, "observations") or [row]
        for observation in listed:
            if str(observation.get("type")).upper() in _CALLS:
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
    sent, written = held_by(observation.get("input")), held_by(observation.get("output"))
    if isinstance(written, dict) and "role" in written:
        written = {"choices": [{"message": written}]}
    request = messages_of(sent) if isinstance(sent, list) else sent
    call = read_exported(request, written if isinstance(written, dict | str) else None)
    call.model, call.time = first_of(observation, *_MODEL), first_of(observation, *_TIME)
    costs = object_in(first_of(observation, "cost_details", "costDetails"))
    call.tool_cost = costs.get("total") or first_of(observation, *_COST)
    call.service = object_in(first_of(observation, *_PARAMETERS)).get("service_tier")
    call.identity = f"langfuse {observation['id']} {call.time}" if "id" in observation else None
    old = object_in(observation, "usage")
    details = object_in(first_of(observation, *_USAGE))
    if not details and old.get("unit") in (None, "TOKENS"):
        details = {name: old[name] for name in ("input", "output", "total") if name in old}
    if any(map(number_in, details.values())):
        call.usage = _usage(with_service(call, details, ("input_", "output_")))
    _claim_parent(call, observation)
    if observation.get("level") == "ERROR":
        fail(call)
    return call


def _claim_parent(call: Call, observation: Object) -> None:
    """A generation is a mere wrapper of those below it if it has no usage, or the same as one."""
    usage = object_in(call.usage)
    counts = usage and [usage.get("prompt_tokens"), usage.get("completion_tokens")]
    if "id" in observation:
        call.covered_by = (f"langfuse {observation['id']} {counts}",)
    if parent := first_of(observation, *_PARENT):
        call.covers = (f"langfuse {parent} {counts}", f"langfuse {parent} {{}}")


def _usage(details: Object) -> Object:
    """As OpenAI has it, where the details are inside their totals."""
    if "input" not in details and "output" not in details:
        return details  # a provider's own, which Langfuse took as it came
    usage: Object = {}
    sums = {"input": 0.0, "output": 0.0}
    for name, value in details.items():
        if name not in ("total", *sums) and is_given(value):
            key = _key(name)
            usage[key] = value
            side = "output" if re.search("output|reasoning|completion", name) else "input"
            is_tokens = any(word in name for word in (side, "cache", "token", "_details."))
            is_repeat = "ephemeral" in name and any(map(details.get, _WRITES))
            sums[side] += number_in(value) if is_tokens and not is_repeat else 0
    sent, written = (count_in(details, side) for side in sums)
    if number_in(details.get("total")) == sent + written:  # an older client left them inside
        sums = dict.fromkeys(sums, 0)
    totals = {"prompt_tokens": sent + sums["input"], "completion_tokens": written + sums["output"]}
    if "output" not in details and not sums["output"]:  # then the reply is counted
        del totals["completion_tokens"]
        return usage | totals
    return usage | totals | {"total_tokens": details.get("total")}


def _key(name: str) -> str:
    """Langfuse joins a path with underscores. One that means nothing keeps its own spelling."""
    spellings = (
        name.replace("_details.", "_tokens_details.", 1),
        name.replace("_details.", "_tokens_details.", 1) + "_tokens",
        name.replace("input_", "input_tokens_details.", 1),
        name.replace("output_", "output_tokens_details.", 1),
        name.replace("cache_creation_", "cache_creation.", 1),
    )
    known = (one for one in (name, *spellings) if key_of(one).meaning or key_of(one).is_harmless)
    return next(known, name)
