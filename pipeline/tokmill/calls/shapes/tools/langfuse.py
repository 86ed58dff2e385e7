"""This module reads Langfuse's observations and traces, from its exports or its API."""

from collections.abc import Iterator

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exported
from tokmill.calls.json_values import (
    Object,
    dollars_in,
    first_of,
    identifier_in,
    number_in,
    object_in,
    objects_in,
    parsed_if_json,
)
from tokmill.calls.reasons import AtMost
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.tools import langchain, langfuse_messages, omissions
from tokmill.calls.shapes.tools.langfuse_accounts import ACCOUNTS
from tokmill.calls.shapes.tools.langfuse_usage import usage_of_details
from tokmill.calls.usage.blocks import Block
from tokmill.calls.usage.copies import read_copies

_MAY_REPEAT = AtMost("usage of a span, which may repeat the calls below it")
_NO_CACHE_FIGURE = AtMost("usage with no figure for the cache")

_TYPES_OF_CALLS = ("GENERATION", "EMBEDDING")
_TYPES_OF_SUMS = ("AGENT", "CHAIN")
_VERCEL_WRAPPERS = ("ai.generateText", "ai.streamText", "ai.embedMany")
_SHORTEST_CACHED_PROMPT = 1024
_SHARE_FOR_ROUNDING = 0.01

# Exports have snake case, and the API has camel case.
_USAGE = ("usage_details", "usageDetails")
_SENT_USAGE = ("provided_usage_details", "providedUsageDetails")
_MODEL = ("provided_model_name", "providedModelName", "model")
_TIME = ("start_time", "startTime", "timestamp")
_COST = ("total_cost", "totalCost", "calculatedTotalCost")
_COST_DETAILS = ("cost_details", "costDetails")
_PARENT = ("parent_observation_id", "parentObservationId")
_TRACE = ("trace_id", "traceId")
_PARAMETERS = ("model_parameters", "modelParameters")
_PROJECT = ("project_id", "projectId")
_SESSION = ("session_id", "sessionId")
_USER = ("user_id", "userId")
# These columns have each count with its details, where a record has no details.
_COUNTS = {
    "input": ("inputUsage", "promptTokens", "inputTokens"),
    "output": ("outputUsage", "completionTokens", "outputTokens"),
    "total": ("totalUsage", "totalTokens"),
}
_COUNT_COLUMNS = tuple(name for names in _COUNTS.values() for name in names)
_SENT_INPUTS = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt")


class Langfuse(Shape):
    name = "langfuse"
    identifying_columns = (
        ("usage_details", "type"),
        ("usageDetails", "type"),
        ("calculatedTotalCost", "type"),
        ("data.0.usageDetails",),  # a page of the API
        ("data.0.calculatedTotalCost",),
        ("observations.0.traceId", "observations.0.type"),  # a trace with its observations
        ("observations.0.usageDetails",),
        ("htmlPath", "totalCost"),  # a trace without them
        ("bookmarked", "totalCost"),
        ("bookmarked", "public", "timestamp"),
        ("data.0.htmlPath",),
    )
    other_columns = (
        *("id", "level", "input", "output", "usage", "metadata", "data", "observations", "trace"),
        *(*_MODEL, *_TIME, *_COST, *_COST_DETAILS, *_PARAMETERS, *_PARENT, *_TRACE),
        *(*_PROJECT, *_SESSION, *_USER, *_SENT_USAGE, *_COUNT_COLUMNS),
    )
    accounts = ACCOUNTS

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        """Most observations are steps with no usage and no cost."""
        is_plain = fields.has_all(("type",))
        for name in filter(fields.has, (*_USAGE, *_COST_DETAILS, "usage")):
            is_plain &= ~fields.batch.is_text(name)  # a path does not reach into such a cell
        amounts = [*_COST, *_COUNT_COLUMNS, *(f"{name}.total" for name in _COST_DETAILS)]
        amounts += (f"{name}.{count}" for name in (*_USAGE, "usage") for count in _COUNTS)

        has_no_call = np.zeros(len(fields.batch), bool)
        for labels, rows in fields.by_labels(("type", *amounts), is_plain):
            is_step = str(labels.pop("type")).upper() not in _TYPES_OF_CALLS
            has_no_call[rows] = is_step and not any(map(dollars_in, labels.values()))
        return has_no_call

    def repeats_other_rows(self, row: Object) -> bool:
        """A trace has the attributes of its root, which is an observation of its own."""
        return row.keys().isdisjoint(("type", "observations", "data"))

    def calls(self, row: Object) -> Iterator[Call]:
        for record in objects_in(row, "data") or [row]:
            if "type" in record:
                yield from _calls_of_observation(record, {})
            else:
                yield from _calls_of_trace(record)


def _calls_of_trace(record: Object) -> Iterator[Call]:
    """A trace that was downloaded lists its observations twice, and only once in full."""
    trace = object_in(record, "trace") or record
    observations = objects_in(record, "observations")
    listed_above = objects_in(trace, "observations") if trace is not record else []
    in_full = {str(observation.get("id")): observation for observation in observations}
    for observation in listed_above:
        twin = in_full.get(str(observation.get("id")))
        if not twin or _usage_details(twin) != _usage_details(observation):
            observations.insert(0, observation)
    for observation in observations:
        yield from _calls_of_observation(observation, trace)

    stated = dollars_in(_cost(trace))
    of_observations = sum(dollars_in(_cost(observation)) for observation in observations)
    if observations and stated <= of_observations * (1 + _SHARE_FOR_ROUNDING):
        return
    call = Call(is_exported=True, is_sum=True, tool_cost=_cost(trace))
    if details := _usage_details(trace):
        call.usage = usage_of_details(call, details, None)
    if call.usage or stated:
        call.time = first_of(trace, *_TIME)
        if trace_id := trace.get("id"):
            call.identity = f"langfuse sum {trace_id}"
            call.covers = (call.identity,)
            call.total_of = _trace_key(trace_id)
        _read_caller(call, trace)
        yield call


def _calls_of_observation(observation: Object, trace: Object) -> Iterator[Call]:
    kind = str(observation.get("type")).upper()
    details = _usage_details(observation)
    if not (kind in _TYPES_OF_CALLS or details or dollars_in(_cost(observation))):
        return
    attributes = object_in(observation, "metadata", "attributes")
    call = _read_bodies(observation) if kind in _TYPES_OF_CALLS else Call(is_exported=True)
    call.model = first_of(observation, *_MODEL)
    call.time = first_of(observation, *_TIME)
    call.host = str(object_in(observation, "metadata").get("ls_provider") or call.host)
    call.tool_cost = _cost(observation)
    parameters = object_in(first_of(observation, *_PARAMETERS))
    call.service = call.service or parameters.get("service_tier")
    is_reported = _read_usage(call, observation, details, attributes)

    trace_id = first_of(observation, *_TRACE) or trace.get("id")
    _set_duplicate_keys(call, observation, is_reported=is_reported)
    has_amount = call.usage or call.tool_cost
    if has_amount and (kind in _TYPES_OF_SUMS or _wraps_other_calls(attributes)):
        _make_total_of_trace(call, observation, trace_id)
    elif kind not in _TYPES_OF_CALLS:
        _make_total_of_children(call, observation, kind)
    if trace_id and not call.may_nest:
        call.covers += (_trace_key(trace_id),)

    if observation.get("level") == "ERROR":
        fail(call)
    _read_caller(call, observation)
    _read_caller(call, trace)  # a trace names them for all of its observations
    yield call


def _cost(record: Object) -> object:
    return object_in(first_of(record, *_COST_DETAILS)).get("total") or first_of(record, *_COST)


def _read_caller(call: Call, record: Object) -> None:
    call.project = identifier_in(record, *_PROJECT) or call.project
    call.session = identifier_in(record, *_SESSION) or call.session
    call.user = identifier_in(record, *_USER) or call.user


def _read_bodies(observation: Object) -> Call:
    request = parsed_if_json(observation.get("input"))
    if isinstance(request, list):
        request = langfuse_messages.request_of(request)
    output = parsed_if_json(observation.get("output"))
    response = output if isinstance(output, dict | str) else None
    if isinstance(output, dict) and "role" in output and "usage" not in output:
        response = {"choices": [{"message": output}]}
    return read_exported(request, response)


def _usage_details(record: Object) -> Object:
    """Return the details, or else the counts that older versions have. Return {} if all are 0."""
    details = object_in(first_of(record, *_USAGE))
    legacy = object_in(record, "usage")
    if not details and legacy.get("unit") in (None, "TOKENS"):
        for name, columns in _COUNTS.items():
            count = first_of(legacy, name, *columns) or first_of(record, *columns)
            details = details | {name: count} if count else details
    has_amount = any(number_in(value) or isinstance(value, dict) for value in details.values())
    return details if has_amount else {}


def _read_usage(call: Call, observation: Object, details: Object, attributes: Object) -> bool:
    """Set the call's usage, and tell whether it was reported, and not counted by Langfuse."""
    output = langchain.fields_of(object_in(observation, "output")) if call.response else {}
    if "response_metadata" in output:
        langchain.describe(call, output)
    is_counted = bool(details) and _is_counted_by_langfuse(observation, attributes)
    copy = None
    if details and not (is_counted and call.usage):
        sent_input = first_of(attributes, *_SENT_INPUTS)
        details = langchain.without_cost(call, details)
        copy = usage_of_details(call, details, sent_input and number_in(sent_input))
    is_from_provider = bool(call.usage)
    read_copies(call, call.usage, copy)

    if is_counted and not is_from_provider:
        call.reasons += (omissions.COUNTED_BY_THE_TOOL,)
        return False
    if copy and not is_from_provider and _may_hide_cache(copy, attributes):
        call.reasons += (_NO_CACHE_FIGURE,)
    if "response_metadata" not in output:
        omissions.add_fees_in_reply(call, output)
    omissions.mark_missing_details(call)
    omissions.mark_unknown_seller(call)
    return bool(call.usage)


def read_usage_details(call: Call, details: Object) -> None:
    """Set the call's usage and tier from the details that Langfuse's SDK sends."""
    call.usage = usage_of_details(call, langchain.without_cost(call, details), None) or None


def _is_counted_by_langfuse(observation: Object, attributes: Object) -> bool:
    """Langfuse tokenizes the input and the output of a generation that came with no usage."""
    sent = first_of(observation, *_SENT_USAGE)
    if sent is not None:
        return not object_in(sent)
    scope = object_in(observation, "metadata", "scope").get("name")
    is_foreign_span = bool(attributes) and scope not in (None, "langfuse-sdk", "genkit-tracer")
    return is_foreign_span and not any("usage" in name or "token_c" in name for name in attributes)


def _may_hide_cache(usage: Object, attributes: Object) -> bool:
    """Many instrumentations log no cached tokens, although providers cache long prompts unasked."""
    of_cache = [value for name, value in attributes.items() if "cache" in name]
    if not attributes or (of_cache and not any(map(number_in, of_cache))):
        return False
    block = Block(usage)
    tells_of_cache = any(meaning.startswith("cache_") for meaning in block.by_meaning)
    return block.prompt >= _SHORTEST_CACHED_PROMPT and bool(block.completion) and not tells_of_cache


def _wraps_other_calls(attributes: Object) -> bool:
    return (
        attributes.get("ai.operationId") in _VERCEL_WRAPPERS
        or attributes.get("gen_ai.operation.name") == "invoke_agent"
    )


def _set_duplicate_keys(call: Call, observation: Object, *, is_reported: bool) -> None:
    """A generation only wraps those below it if it has no usage, or the same as one of them."""
    counts = "{}"
    if is_reported:
        usage = Block(call.usage)
        completion = float(usage.completion) if "completion" in usage.by_meaning else None
        counts = str([float(usage.prompt), completion])
    if "id" in observation:
        call.identity = f"langfuse {observation['id']} {call.time}"
        call.covered_by = (f"langfuse {observation['id']} {counts}",)
    if parent := first_of(observation, *_PARENT):
        call.covers = (f"langfuse {parent} {counts}", _children_key(parent))


def _make_total_of_trace(call: Call, observation: Object, trace_id: object) -> None:
    """An agent's calls may lie at any depth below it, so all those of its trace are its parts."""
    call.is_sum = True
    if not trace_id:
        call.total_of = _children_key(observation.get("id"))
        return
    call.total_of = _trace_key(trace_id)
    call.may_nest = True
    call.covers += (f"langfuse sum {observation.get('id')}",)
    call.covered_by += (f"langfuse sum {trace_id}",)
    parent = first_of(observation, *_PARENT)
    if parent and parent != trace_id:
        call.covered_by += (f"langfuse sum {parent}",)


def _make_total_of_children(call: Call, observation: Object, kind: str) -> None:
    """A span or a tool may have made a call itself, so only its own children are its parts."""
    call.is_sum = True
    if "id" in observation:
        call.total_of = _children_key(observation["id"])
    if call.usage and kind == "SPAN":
        call.reasons += (_MAY_REPEAT,)


def _children_key(observation_id: object) -> str:
    return f"langfuse {observation_id} {{}}"


def _trace_key(trace_id: object) -> str:
    return f"langfuse {trace_id}"
