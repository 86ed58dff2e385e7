"""This module gives calls the keys by which spans, events and metrics repeat each other.

The keys are text, since the spans of one trace are often in several rows or files.
"""

import re

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, first_of, object_in
from tokmill.calls.reasons import AtMost, Unfinished
from tokmill.calls.shapes.tools.opentelemetry.records import Record

_SHORTEST_UNIQUE_ID = 20
_ID_IN_OUTPUT = re.compile(r'"id": ?"((?:msg_|resp_|chatcmpl-)\w{20,})"')
# Anthropic's API writes a span for a request, and below it these for the steps of that request.
_ANTHROPIC_STEPS = ("anthropic.model_request", "anthropic.compaction")
_SERVER_KINDS = (2, "2", "SPAN_KIND_SERVER", "SpanKind.SERVER", "server")
_RANK_OF_OWN_USAGE = 100  # which is more than a span has figures
_RANK_OF_ANTHROPICS_SPAN = 1000


def service_key(record: Record) -> str:
    """Return the key under which a service's calls are the parts of its metrics."""
    return f"otel {record.project}"


def trace_key(record: Record) -> str:
    return f"trace {record.trace_id()}"


def key_call(call: Call, span: Record, *, has_own_usage: bool) -> None:
    """Key the span of one call. It does not count if its child has usage, which it repeats."""
    if call.usage:
        call.covers = (service_key(span),)
    if not span.span_id():
        return
    call.identity = span_key(span, span.span_id())
    call.covered_by = (call.identity,)

    if span.name in _ANTHROPIC_STEPS and "anthropic.session.id" not in span.attributes:
        # The request's span has their sum, and also the model, the tier and the response's id.
        call.covers = ()
        call.covered_by = (trace_key(span),)
        return
    if "gen_ai.usage.partial.input_tokens" in span.attributes:
        # Logfire has the final usage of Claude's Agent SDK only in the span of the whole run.
        call.covers = ()
        call.covered_by = _keys_of_outer_totals(span)
        call.reasons += (Unfinished("usage that is not final"),)
        return
    if call.usage:
        call.covers += (span_key(span, span.parent_id()), trace_key(span))

    # Where a client library and an instrumentation each write a span, neither may be the child.
    # They share the response's id, and the one that knows more counts.
    call.second_identity = response_key(span.attributes)
    call.rank = len(object_in(call.usage))
    if has_own_usage:
        call.rank += _RANK_OF_OWN_USAGE
    if span.name == "anthropic.messages.create" and span.fields.get("kind") in _SERVER_KINDS:
        call.rank += _RANK_OF_ANTHROPICS_SPAN  # only this one is in the trace of its steps


def key_total(call: Call, span: Record) -> None:
    """Key the span of an agent or a wrapper. It counts for what its trace's calls lack."""
    call.is_sum = True
    if not span.span_id():
        return
    call.identity = span_key(span, span.span_id())
    call.covers = (span_key(span, span.parent_id()),)
    if _is_running_total(span):
        call.covered_by = (trace_key(span),)
        call.reasons += (AtMost("agent's total that may include its earlier runs"),)
        return
    call.total_of = trace_key(span)
    call.may_nest = True
    if not _leaves_out_inner_agents(span.attributes):
        _key_nesting(call, span)


def _key_nesting(call: Call, span: Record) -> None:
    """Keep an inner agent from adding to an outer one, in a trace that has no calls."""
    call.covers += (f"sum {call.identity}",)
    if span.parent_id():
        call.covered_by = _keys_of_outer_totals(span)
        call.reasons += (AtMost("agent's total that another's may include"),)
    else:
        call.covers += (f"root {span.trace_id()}",)


def _keys_of_outer_totals(span: Record) -> tuple[str, str]:
    """A span names only its parent. So it is known to be inside that, and inside the root."""
    return f"sum {span_key(span, span.parent_id())}", f"root {span.trace_id()}"


def _is_running_total(span: Record) -> bool:
    """Strands states all that an agent has used since it was made, which may be many traces ago."""
    writer = first_of(span.attributes, "gen_ai.system", "gen_ai.provider.name")
    return str(writer) == "strands-agents"


def _leaves_out_inner_agents(attributes: Object) -> bool:
    """Tell the totals of the AI SDK and of Pydantic AI, which have only a run's own calls."""
    return "ai.operationId" in attributes or "gen_ai.aggregated_usage.input_tokens" in attributes


def span_key(span: Record, span_id: object) -> str:
    return f"span {span.trace_id()} {span_id}"


def response_key(attributes: Object) -> str | None:
    """Return a key if the response's id is long enough to be unique. Some servers just count."""
    if logged := first_of(attributes, "gen_ai.response.id", "ai.response.id"):
        return f"span of {logged}" if len(str(logged)) >= _SHORTEST_UNIQUE_ID else None
    match = _ID_IN_OUTPUT.search(str(attributes.get("output.value")))
    return f"span of {match[1]}" if match else None
