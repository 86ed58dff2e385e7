"""LangSmith's runs. A run's tokens include those of all the runs below it."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import fail, read_exported
from tokmill.calls.json_values import (
    Object,
    first_of,
    held_by,
    identifier_in,
    number_in,
    object_in,
    objects_in,
)
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.tools import langchain

_COUNTS = {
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
        *("inputs", "outputs", "extra", "total_cost", "child_runs", *_COUNTS),
        *("session_name", "session_id"),
    )
    reserved_columns = ("session_id",)  # LangSmith's old word for a project is "session"

    def recognises(self, row: Object) -> bool:
        return not row.keys().isdisjoint(("dotted_order", "trace_id", "inputs", "extra"))

    def calls(self, row: Object) -> Iterator[Call]:
        for child in objects_in(row, "child_runs"):
            yield from self.calls(child)
        own, parent = row.get("id"), first_of(row, "parent_run_id")
        trace = f"langsmith trace {first_of(row, 'trace_id') or own}"
        if row.get("run_type") in ("llm", "embedding"):
            call = _of_model(row)
            call.covers = (f"langsmith {parent}", trace) if call.usage else ()
            call.covered_by = (f"langsmith {own}",) if own else ()
        elif not parent and number_in(row.get("total_tokens")):
            # An export may have only the roots of its traces, and then they are all that is known.
            call = Call(is_exported=True, is_sum=True, covered_by=(trace,))
            call.usage = _usage(call, row)
        else:
            return
        call.time, call.tool_cost = row.get("start_time"), row.get("total_cost")
        call.identity = f"langsmith {own}" if own else None
        metadata = object_in(row, "extra", "metadata")
        call.project = identifier_in(row, "session_name", "session_id")
        thread = identifier_in(metadata, "thread_id", "session_id", "conversation_id")
        call.session = thread or call.session
        call.user = identifier_in(metadata, "user_id") or call.user
        yield call


def _of_model(run: Object) -> Call:
    inputs, outputs = object_in(run, "inputs"), object_in(run, "outputs")
    settings, about = (object_in(run, "extra", name) for name in ("invocation_params", "metadata"))
    messages = langchain.messages_of(held_by(inputs.get("messages")))
    body = {"tools": settings.get("tools")} | inputs | {"messages": messages}
    reply = _generated(outputs)
    call = read_exported(messages and body, langchain.response_of(reply) or outputs)
    call.model = (
        about.get("ls_model_name") or first_of(settings, "model", "model_name") or call.model
    )
    call.host = str(about.get("ls_provider") or "")
    langchain.describe(call, reply or {"usage_metadata": outputs.get("usage_metadata")})
    # The run's own columns lack the details where the tracing client did not send them.
    if not call.usage or not object_in(call.usage, "input_token_details"):
        has_details = bool(object_in(run, "prompt_token_details"))
        call.usage = _usage(call, run) if has_details or not call.usage else call.usage
    if run.get("status") == "error" or first_of(run, "error"):
        fail(call)
    return call


def _generated(outputs: Object) -> Object:
    generations = outputs.get("generations")
    if isinstance(generations, list) and generations and isinstance(generations[0], list):
        generations = generations[0]
    return next(
        (langchain.fields_of(object_in(one, "message")) for one in objects_in(generations)), {}
    )


def _usage(call: Call, run: Object) -> Object | None:
    usage = {name: held_by(run[column]) for column, name in _COUNTS.items() if column in run}
    return langchain.usage_of(call, usage) if any(map(number_in, usage.values())) else None
