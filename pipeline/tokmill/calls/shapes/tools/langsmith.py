"""This module reads LangSmith's runs. A run's tokens include those of all the runs below it."""

from collections.abc import Iterator

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    first_of,
    identifier_in,
    number_in,
    object_in,
    objects_in,
    parsed_if_json,
)
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.tools import langchain, omissions
from tokmill.calls.usage.copies import COPIES_DIFFER, read_copies

# This has LangChain's key for each of a run's columns of usage.
_USAGE_KEYS = {
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "total_tokens": "total_tokens",
    "prompt_token_details": "input_token_details",
    "completion_token_details": "output_token_details",
}
_TYPES_OF_CALLS = ("llm", "embedding")
_AMOUNTS = ("prompt_tokens", "completion_tokens", "total_tokens", "total_cost")
_SETTINGS_OF_RATES = ("speed", "inference_geo")

_RUN = "{,runs.,*child_runs.}"
_KINDS_OF_COST = (
    "{,priority_,flex_}{audio,image,text,reasoning,cache_read,cache_creation,priority,flex,"
    "ephemeral_5m_input_tokens,ephemeral_1h_input_tokens}"
)


class LangSmith(Shape):
    name = "langsmith"
    identifying_columns = (
        ("run_type",),
        ("runs.0.run_type",),  # a page of the API
    )
    excluding_columns = ("usage", "messages", "request", "response")
    other_columns = (
        *("id", "trace_id", "parent_run_id", "dotted_order", "start_time", "status", "error"),
        *("inputs", "outputs", "extra", "total_cost", "child_runs", "runs", *_USAGE_KEYS),
        *("session_name", "session_id"),
    )
    reserved_columns = ("session_id",)  # LangSmith's old word for a project is "session"
    accounts = Accounts(
        charged=(
            f"{_RUN}{{prompt_tokens,completion_tokens,total_tokens,total_cost}}",
            f"{_RUN}{{prompt,completion}}_token_details.*",
            f"{_RUN}extra.metadata.usage_metadata.*",
            *langchain.figures_of_result(f"{_RUN}outputs."),
        ),
        repeats=(
            f"{_RUN}{{prompt,completion}}_cost",
            f"{_RUN}{{prompt,completion}}_cost_details.{_KINDS_OF_COST}",
        ),
        responses=(f"{_RUN}outputs",),
        said=(
            f"{_RUN}{{inputs,inputs_preview,outputs_preview,serialized,events,feedback_stats}}",
            f"{_RUN}extra.{{invocation_params,options}}",
            # A chain passes on its models' replies, and a tool or a retriever what it has found.
            f"{_RUN}outputs.{{output,raw,parsed,documents,*messages,*message_log}}",
        ),
    )

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        """Most runs are steps with no model below them."""
        has_no_call = np.zeros(len(fields.batch), bool)
        is_plain = fields.has_all(("run_type", "dotted_order"))
        is_plain &= ~fields.has_any(
            ("child_runs.0", "outputs.usage_metadata", "extra.metadata.usage_metadata")
        )
        for labels, rows in fields.by_labels(("run_type", *_AMOUNTS), is_plain):
            has_no_call[rows] = labels["run_type"] not in _TYPES_OF_CALLS and not _has_amounts(
                labels
            )
        return has_no_call

    def recognises(self, row: Object) -> bool:
        return not row.keys().isdisjoint(("dotted_order", "trace_id", "inputs", "extra", "runs"))

    def calls(self, row: Object) -> Iterator[Call]:
        for run in objects_in(row, "runs") or [row]:
            yield from _calls_of_run(run, run.get("parent_run_id"), None)


def _has_amounts(run: Object) -> bool:
    return any(number_in(run.get(name)) for name in _AMOUNTS)


def _calls_of_run(run: Object, parent_id: object, trace_id: object) -> Iterator[Call]:
    """Yield the calls of the runs that are nested in this one, and then its own."""
    run_id = run.get("id")
    trace_id = first_of(run, "trace_id") or trace_id or run_id
    for child in objects_in(run, "child_runs"):
        yield from _calls_of_run(child, child.get("parent_run_id") or run_id, trace_id)

    if run.get("run_type") in _TYPES_OF_CALLS:
        call = _call_of_model(run)
        _link_call(call, run_id, parent_id, trace_id)
    elif _has_amounts(run) or any(_reported_usages(run)):
        call = _call_of_step(run)
        link = _link_fee if parent_id and not call.usage else _link_total
        link(call, run_id, parent_id, trace_id)
    else:
        return
    call.identity = f"langsmith {run_id}" if run_id else None
    call.time = run.get("start_time")
    call.tool_cost = first_of(run, "total_cost") or call.tool_cost
    _read_caller(call, run)
    yield call


def _link_call(call: Call, run_id: object, parent_id: object, trace_id: object) -> None:
    """A model's run only wraps the one below it, if it has one."""
    if run_id:
        call.covered_by = (f"langsmith {run_id}",)
    if call.usage:
        call.covers = (f"langsmith {parent_id}", _trace_key(trace_id))
    # LangSmith's sums have the replies from a cache, and have a wrapped call twice. They would show
    # a lack where there is none, so they do not count then.
    if call.outcome == "cached" or COPIES_DIFFER in call.reasons:
        call.covers += (_no_sums_key(trace_id),)


def _link_total(call: Call, run_id: object, parent_id: object, trace_id: object) -> None:
    """The topmost runs of a trace that are in the input state its total."""
    if not trace_id:
        return
    call.total_of = _trace_key(trace_id)
    call.covers = (_sum_key(run_id),)
    call.covered_by = (_no_sums_key(trace_id),)
    if parent_id:
        call.covered_by += (_sum_key(parent_id), _sum_key(trace_id))


def _link_fee(call: Call, run_id: object, parent_id: object, trace_id: object) -> None:
    """Of the runs that have a cost and no tokens, the lowest is the tool that charged it."""
    call.covers = (_trace_key(trace_id), f"langsmith fee {parent_id}")
    call.covered_by = (f"langsmith fee {run_id}",)


def _trace_key(trace_id: object) -> str:
    return f"langsmith trace {trace_id}"


def _no_sums_key(trace_id: object) -> str:
    return f"langsmith no sums {trace_id}"


def _sum_key(run_id: object) -> str:
    return f"langsmith sum {run_id}"


def _read_caller(call: Call, run: Object) -> None:
    metadata = object_in(run, "extra", "metadata")
    thread = identifier_in(metadata, "thread_id", "session_id", "conversation_id")
    call.project = identifier_in(run, "session_name", "session_id")
    call.session = thread or call.session
    call.user = identifier_in(metadata, "user_id") or call.user


def _call_of_step(run: Object) -> Call:
    call = Call(is_exported=True, is_sum=True)
    usages = (_usage_in_columns(run), *_reported_usages(run))
    read_copies(call, *(langchain.read_usage(call, usage) for usage in usages))
    return call


def _call_of_model(run: Object) -> Call:
    inputs = object_in(run, "inputs")
    outputs = object_in(run, "outputs")
    settings = object_in(run, "extra", "invocation_params")
    metadata = object_in(run, "extra", "metadata")

    body = None
    if messages := langchain.messages_of(parsed_if_json(inputs.get("messages"))):
        body = {"tools": settings.get("tools")} | inputs | {"messages": messages}
    replies = langchain.replies_of(outputs)
    reply = replies[0] if replies else {}
    call = read_exported(body, langchain.response_of(reply) or _providers_response(outputs))
    model = metadata.get("ls_model_name") or first_of(settings, "model", "model_name")
    call.model = model or call.model
    call.host = str(metadata.get("ls_provider") or call.host)

    columns = _usage_in_columns(run)
    langchain.describe(call, reply, langchain.usages_of_result(outputs), _reported_usages(run))
    if columns and "response_metadata" in reply and not call.usage:
        call.reasons += (omissions.COUNTED_BY_THE_TOOL,)
    if columns != reply.get("usage_metadata"):
        read_copies(call, call.usage, langchain.read_usage(call, columns))
    if isinstance(call.usage, dict):  # the request's settings stand in for what a copy lacks
        asked = {name: first_of(settings | inputs, name) for name in _SETTINGS_OF_RATES}
        call.usage = {name: text for name, text in asked.items() if type(text) is str} | call.usage
    omissions.mark_missing_details(call)
    if run.get("status") == "error" or first_of(run, "error"):
        fail(call)
    return call


def _providers_response(outputs: Object) -> Object:
    """Return what the traced function returned, without the usage that was added for LangSmith."""
    if outputs.keys() == {"output"}:
        return object_in(outputs, "output") or outputs
    if "input_tokens" in object_in(outputs, "usage_metadata"):
        return {name: value for name, value in outputs.items() if name != "usage_metadata"}
    return outputs


def _reported_usages(run: Object) -> list[Object]:
    """Return the usage that the traced code gave LangSmith, in either of its two places."""
    return [
        object_in(run, "outputs", "usage_metadata"),
        object_in(run, "extra", "metadata", "usage_metadata"),
    ]


def _usage_in_columns(run: Object) -> Object:
    usage = {
        key: parsed_if_json(run[column]) for column, key in _USAGE_KEYS.items() if column in run
    }
    return usage if any(map(number_in, usage.values())) else {}
