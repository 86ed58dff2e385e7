"""These tests hold the calls in telemetry to the totals that agents and metrics state."""

from tests.calls.logs import exact
from tests.calls.telemetry import (
    CUMULATIVE,
    event,
    gen_ai,
    logs,
    metric,
    metrics,
    point,
    span,
    traces,
)

SONNET = "claude-sonnet-4-6"
COST = exact("0.00045")  # of 100 tokens in and 10 out


def chat(span_id, parent, **fields):
    return span(gen_ai(SONNET, 100, 10), span_id, parent, **fields)


def agent(span_id, parent, calls, trace="t", **more):
    attributes = gen_ai(SONNET, 100 * calls, 10 * calls, "invoke_agent")
    return span(attributes | more, span_id, parent, trace=trace)


def test_what_an_agents_calls_lack_is_charged_once(bill):
    billed = bill([traces(chat("a", "top"), chat("b", "top"))], [traces(agent("top", None, 3))])
    assert billed.cost == 3 * COST


def test_nested_agents_add_nothing_to_their_calls(bill):
    spans = [agent("top", None, 3), chat("a", "top"), agent("inner", "tool", 2)]
    spans += [chat("b", "inner"), chat("c", "inner")]
    billed = bill(*([traces(one)] for one in spans))
    assert (billed.cost, billed.totals["calls"], billed.reasons) == (3 * COST, 3, [])


def test_nested_agents_without_calls_count_once(bill):
    assert bill([traces(agent("top", None, 3))], [traces(agent("in", "tool", 2))]).cost == 3 * COST
    assert bill([traces(agent("top", "http", 3), agent("in", "top", 2))]).cost == 3 * COST


def test_agents_that_may_be_side_by_side_are_added_and_marked(bill):
    billed = bill([traces(agent("a", "http", 3), agent("b", "http", 2))])
    assert billed.cost == 5 * COST
    assert billed.reasons == ["agent's total that another's may include"]


def test_pydantics_agents_leave_each_other_out(bill):
    def run(span_id, parent):
        usage = {"input_tokens": 100, "output_tokens": 10}
        attributes = {f"gen_ai.aggregated_usage.{name}": count for name, count in usage.items()}
        attributes |= {"gen_ai.operation.name": "invoke_agent", "model_name": SONNET}
        return span(attributes, span_id, parent)

    assert bill([traces(run("top", None), run("inner", "tool"))]).cost == 2 * COST


def test_the_running_total_of_strands_is_not_charged_again(bill):
    strands = {"gen_ai.system": "strands-agents"}
    first = traces(agent("a", None, 1, **strands), chat("b", "a"))
    second = traces(agent("c", None, 2, "u", **strands), chat("d", "c", trace="u"))
    billed = bill([first, second])
    assert (billed.cost, billed.reasons) == (2 * COST, [])


def token_metric(calls, second=60, **options):
    points = []
    for kind, tokens in (("input", 100), ("output", 10)):
        labels = {"gen_ai.request.model": SONNET, "gen_ai.token.type": kind}
        points.append(point(tokens * calls, labels, second, key="sum"))
    return metric("gen_ai.client.token.usage", points, kind="histogram", **options)


def test_the_conventions_metric_counts_for_what_the_spans_lack(bill):
    spans = [traces(chat("a", None))]
    whole = bill(spans, [metrics(token_metric(1))])
    assert (whole.cost, whole.reasons) == (COST, [])
    sampled = bill(spans, [metrics(token_metric(4))])
    assert (sampled.cost, sampled.totals["estimated_cost_rows"]) == (4 * COST, 1)


def test_a_row_may_hold_several_readings(bill):
    assert bill([metrics(token_metric(1), token_metric(2, 120))]).cost == 3 * COST
    readings = [token_metric(n, 60 * n, temporality=CUMULATIVE) for n in (1, 2)]
    assert bill([metrics(*readings)]).cost == 2 * COST


def test_an_unknown_metric_of_tokens_is_unknown_spend_unless_there_are_calls(bill):
    others = [metric(name, [point(5, {})]) for name in ("system.disk.usage", "http.requests")]
    unknown = [metrics(metric("bot.tokens.used", [point(5000, {})]), *others)]
    assert bill(unknown).totals["unpriced_rows"] == 1
    assert bill(unknown, [traces(chat("a", None))]).totals["unpriced_rows"] == 0


def test_the_conventions_event_counts_only_without_its_span(bill):
    name = "gen_ai.client.inference.operation.details"
    events = [logs(*(event(name, gen_ai(SONNET, 100, 10), n, traceId="t") for n in (1, 2)))]
    assert (bill(events, events).cost, bill(events).reasons) == (2 * COST, [])
    assert bill(events, [traces(chat("a", None), chat("b", None))]).cost == 2 * COST


def test_an_unknown_event_with_usage_is_an_estimate(bill):
    billed = bill([logs(event("bot.reply", {"model": SONNET, "input_tokens": 100}))])
    assert billed.reasons == ["event of an unknown kind, which may repeat a call"]


def test_usage_that_is_not_final_gives_way_to_its_runs_total(bill):
    partial = {"gen_ai.usage.partial.input_tokens": 100, "gen_ai.usage.partial.output_tokens": 1}
    step = [traces(span(partial | {"gen_ai.request.model": SONNET}, "a", "top"))]
    billed = bill(step, [traces(agent("top", None, 1))])
    assert (billed.cost, billed.reasons) == (COST, [])
    assert bill(step).reasons == ["usage that is not final"]
