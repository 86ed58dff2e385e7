"""This module reads LangSmith's runs. A run's tokens include those of all the runs below it."""

from collections.abc import Iterator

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
from tokmill.calls.shapes.tools import langchain

# This has LangChain's key for each of a run's columns of usage.
_USAGE_KEYS = {
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "total_tokens": "total_tokens",
    "prompt_token_details": "input_token_details",
    "completion_token_details": "output_token_details",
}


class LangSmith(Shape):
    name = "langsmith"
    identifying_columns = (("run_type",),)
    excluding_columns = ("usage", "messages", "request", "response")
    other_columns = (
        *("id", "trace_id", "parent_run_id", "dotted_order", "start_time", "status", "error"),
        *("inputs", "outputs", "extra", "total_cost", "child_runs", *_USAGE_KEYS),
        *("session_name", "session_id"),
    )
    reserved_columns = ("session_id",)  # LangSmith's old word for a project is "session"
    accounts = Accounts(
        harmless=("*{prompt,completion,total}_{tokens,token_details.*,cost}",),
        charged=("*usage_metadata.*",),
        responses=("outputs",),
        said=("inputs",),
    )

    def recognises(self, row: Object) -> bool:
        return not row.keys().isdisjoint(("dotted_order", "trace_id", "inputs", "extra"))

    def calls(self, row: Object) -> Iterator[Call]:
        for child in objects_in(row, "child_runs"):
            yield from self.calls(child)

        run_id = row.get("id")
        parent_id = first_of(row, "parent_run_id")
        run_key = f"langsmith {run_id}" if run_id else None
        trace_key = f"langsmith trace {first_of(row, 'trace_id') or run_id}"
        if row.get("run_type") in ("llm", "embedding"):
            call = _call_of_model(row)
            call.covers = (f"langsmith {parent_id}", trace_key) if call.usage else ()
            call.covered_by = (run_key,) if run_key else ()
        elif not parent_id and number_in(row.get("total_tokens")):
            # An export may have only the roots of its traces, and then they are all that is known.
            call = Call(is_exported=True, is_sum=True, covered_by=(trace_key,))
            call.usage = _usage_in_columns(call, row)
        else:
            return
        call.identity = run_key
        call.time = row.get("start_time")
        call.tool_cost = row.get("total_cost")
        _read_caller(call, row)
        yield call


def _read_caller(call: Call, run: Object) -> None:
    metadata = object_in(run, "extra", "metadata")
    thread = identifier_in(metadata, "thread_id", "session_id", "conversation_id")
    call.project = identifier_in(run, "session_name", "session_id")
    call.session = thread or call.session
    call.user = identifier_in(metadata, "user_id") or call.user


def _call_of_model(run: Object) -> Call:
    inputs = object_in(run, "inputs")
    outputs = object_in(run, "outputs")
    settings = object_in(run, "extra", "invocation_params")
    metadata = object_in(run, "extra", "metadata")

    body = None
    if messages := langchain.messages_of(parsed_if_json(inputs.get("messages"))):
        body = {"tools": settings.get("tools")} | inputs | {"messages": messages}
    reply = _first_generation(outputs)
    call = read_exported(body, langchain.response_of(reply) or outputs)
    model = metadata.get("ls_model_name") or first_of(settings, "model", "model_name")
    call.model = model or call.model
    call.host = str(metadata.get("ls_provider") or "")
    langchain.describe(call, reply or {"usage_metadata": outputs.get("usage_metadata")})

    # The run's columns lack the details where the tracing client did not send them. So they
    # replace the reply's usage only if they say more.
    reply_has_details = object_in(call.usage, "input_token_details")
    if not call.usage or (not reply_has_details and object_in(run, "prompt_token_details")):
        call.usage = _usage_in_columns(call, run)
    if run.get("status") == "error" or first_of(run, "error"):
        fail(call)
    return call


def _first_generation(outputs: Object) -> Object:
    """Return the fields of the first reply. There may be a list of replies for each prompt."""
    generations = outputs.get("generations")
    if isinstance(generations, list) and generations and isinstance(generations[0], list):
        generations = generations[0]
    replies = objects_in(generations)
    return langchain.fields_of(object_in(replies[0], "message")) if replies else {}


def _usage_in_columns(call: Call, run: Object) -> Object | None:
    usage = {
        key: parsed_if_json(run[column]) for column, key in _USAGE_KEYS.items() if column in run
    }
    if not any(map(number_in, usage.values())):
        return None
    return langchain.read_usage(call, usage)
