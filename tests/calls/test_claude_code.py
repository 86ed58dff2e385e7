"""These tests bill Claude Code's transcripts and streams.

A million tokens of the model cost $3 fresh, $0.30 from the cache and $15 as output. Writing them
to the cache costs $3.75, or $6 for an hour.
"""

import itertools
import json

import pytest

import tokmill
from tests.calls.logs import WHEN, write
from tokmill.tasks.chat import job

SONNET = "claude-sonnet-4-6"
HAIKU = "claude-haiku-4-5"  # a third of the price
NOT_FINISHED = "response that is not finished"
HUNDRED_TOKENS = " river" * 100
UUIDS = map(str, itertools.count())


def usage(fresh=1000, output=100, read=0, written=0, **more):
    cache = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"input_tokens": fresh, "output_tokens": output, **cache, **more}


def message(name="a", used=None, stop="end_turn", block=None, model=SONNET):
    content = [block or {"type": "text", "text": "Nile"}]
    fields = {"id": name, "type": "message", "role": "assistant", "model": model}
    return fields | {"content": content, "stop_reason": stop, "usage": used or usage()}


def opening(name="a", block=None, **figures):
    return message(name, usage(output=2, **figures), stop=None, block=block)


def line(kind="assistant", session="s", **fields):
    envelope = {"type": kind, "sessionId": session, "uuid": next(UUIDS), "cwd": "/repo"}
    return envelope | {"timestamp": WHEN} | fields


def printed(kind="assistant", session="s", **fields):
    return {"type": kind, "session_id": session, "uuid": next(UUIDS), **fields}


def init(session="s"):
    return printed("system", session, subtype="init", cwd="/repo", model=SONNET, tools=["Bash"])


def sums(fresh=1000, output=100, read=0, written=0, **more):
    cost = (3 * fresh + 15 * output + 0.3 * read + 3.75 * written) / 10**6
    figures = {"inputTokens": fresh, "outputTokens": output, "contextWindow": 200_000}
    figures |= {"cacheReadInputTokens": read, "cacheCreationInputTokens": written}
    return figures | {"costUSD": cost} | more


def result(turn=None, so_far=None, session="s", **more):
    by_model = more.pop("modelUsage", {SONNET: so_far or sums()})
    cost = sum(of_model.get("costUSD", 0) for of_model in by_model.values())
    fields = {"usage": turn or usage(), "modelUsage": by_model, "total_cost_usd": cost}
    return printed("result", session, subtype="success", num_turns=1) | fields | more


def old_result(cost, **more):
    return {key: value for key, value in result(**more).items() if key != "modelUsage"} | {
        "total_cost_usd": cost
    }


def cost_state(so_far, session="s", start=1794312000000):
    fields = {"type": "cost-state", "sessionId": session, "startTime": start}
    return fields | {"totalCostUSD": so_far["costUSD"], "modelUsage": {SONNET: so_far}}


def exact_cost(billed):
    assert (billed.reasons, billed.totals["unpriced_rows"]) == ([], 0)
    return float(billed.cost)


def counting(billed, column):
    statuses = billed.rows["_status"]
    pairs = zip(billed.rows[column], statuses, strict=True)
    return [value for value, status in pairs if status == "ok"]


# Messages.


def test_the_line_with_the_final_usage_counts(bill):
    made_up = line(message=message("b", usage(0, 0), model="<synthetic>"))
    billed = bill(
        [line(message=opening()), line(message=message()), made_up],
        [line(message=opening(block={"type": "text", "text": HUNDRED_TOKENS * 2}))],
        [line(message=message(used=usage(0, 0)))],
        [{"type": "summary", "leafUuid": "u"}],
    )
    assert (exact_cost(billed), billed.totals["calls"], billed.summary["null_rows"]) == (
        0.0045,
        1,
        2,
    )


@pytest.mark.parametrize(
    ("used", "more", "is_final"),
    [
        (usage(output=5, server_tool_use={"web_search_requests": 0}), {}, True),
        (usage(output=130), {}, True),
        (usage(output=25), {}, False),
        (usage(output=50), {}, False),
        (usage(output=130), {"isAbortedMidStream": True}, False),
    ],
)
def test_a_line_with_no_stop_reason_may_have_its_final_usage(bill, used, more, is_final):
    block = {"type": "text", "text": HUNDRED_TOKENS}
    billed = bill([line(message=message(used=used, stop=None, block=block), **more)])
    assert billed.reasons == ([] if is_final else [NOT_FINISHED])


def lines_of_an_unfinished_message():
    blocks = [
        {"type": "thinking", "thinking": HUNDRED_TOKENS, "signature": HUNDRED_TOKENS},
        {"type": "text", "text": HUNDRED_TOKENS},
        {"type": "text", "text": HUNDRED_TOKENS * 2},
    ]
    return [line(message=opening(block=block)) for block in blocks]


def test_an_unfinished_message_costs_at_least_all_its_blocks(bill):
    lines = lines_of_an_unfinished_message()
    wrapped = line("progress", data={"type": "agent_progress", "message": lines[1]})
    billed = bill(lines, [wrapped])
    assert float(billed.cost) == 0.003 + 0.0045
    assert (billed.totals["at_least_rows"], billed.totals["logged_completion_tokens"]) == (1, 2)


def test_a_line_of_an_unknown_kind_is_charged_or_unpriced(bill):
    assert exact_cost(bill([line("side_call", message=message())])) == 0.0045
    for figures in ({"usage": {"total_tokens": 9}}, {"totalTokens": 9}, {"cost_usd": 2}):
        billed = bill([line(message=message()), line("side_call", **figures)])
        assert billed.totals["unpriced_rows"] == 1


def test_a_partial_message_ends_with_its_final_usage(bill):
    def event(kind, agent=None, **fields):
        return printed("stream_event", event={"type": kind, **fields}, parent_tool_use_id=agent)

    stop = {"stop_reason": "end_turn"}
    billed = bill(
        [
            event("message_start", message=opening("a")),
            event("message_start", "tool", message=opening("b", fresh=2000)),
            printed(message=opening("a")),
            event("message_delta", delta=stop, usage={"output_tokens": 100}),
            event("message_delta", "tool", delta=stop, usage={"output_tokens": 200}),
        ]
    )
    assert (exact_cost(billed), billed.totals["calls"]) == (0.0135, 2)


# Results.


def test_a_result_counts_for_what_its_messages_lack(bill):
    long = {"type": "text", "text": HUNDRED_TOKENS * 9}
    billed = bill([init(), printed(message=opening(block=long), timestamp=WHEN), result()])
    assert exact_cost(billed) == 0.0045
    assert counting(billed, "_project") == ["/repo", "/repo"]
    assert None not in counting(billed, "_time")


def test_a_stream_beside_its_transcript_counts_once(bill):
    stream = [init(), printed(message=opening()), result()]
    transcript = [line(message=message())]
    assert exact_cost(bill(stream, transcript)) == exact_cost(bill(transcript, stream)) == 0.0045
    assert exact_cost(bill(stream, [*transcript, cost_state(sums())])) == 0.0045


def test_no_result_holds_the_messages_of_a_run_that_was_killed_or_crashed(bill):
    killed = [init(), printed(message=opening())]
    crashed = result(usage(0, 0), modelUsage={}, is_error=True)
    assert bill([*killed, crashed]).reasons == [NOT_FINISHED]
    assert bill([*killed, init(), printed(message=opening("b")), result()]).reasons == [
        NOT_FINISHED
    ]


def running_results(**more):
    turn = usage(read=10_000)
    return [result(turn, sums(1000 * n, 100 * n, 10_000 * n), **more) for n in (1, 2, 3)]


@pytest.mark.parametrize(
    "files",
    [
        *("012", "210", "001122", "2"),
        *("0 1 2", "2 0 1", "0 12"),
        *("01 012", "01 12", "12 01", "012 0 1 2", "1 2 012", "12 012"),
    ],
)
def test_a_running_total_is_never_added_up(bill, files):
    results = running_results()
    billed = bill(*([results[int(n)] for n in file] for file in files.split()))
    assert (exact_cost(billed), billed.totals["logged_completion_tokens"]) == (0.0225, 300)


def test_runs_that_start_from_zero_are_added_up(bill):
    first = result(usage(read=10_000), sums(read=10_000))
    second = result(usage(read=20_000), sums(read=20_000))
    assert exact_cost(bill([first, second])) == exact_cost(bill([first], [second])) == 0.018


def test_a_run_whose_subagents_explain_its_size_started_from_zero(bill):
    first = [printed(message=opening()), result()]
    subagent = printed(message=opening("c", fresh=5000), parent_tool_use_id="tool")
    second = [printed(message=opening("b")), subagent, result(usage(), sums(6000, 1000))]
    assert exact_cost(bill(first + second)) == 0.0045 + 0.033

    alone = bill([first[-1], second[-1]])
    assert float(alone.cost) == 0.033
    assert alone.reasons == ["result that is taken to include the one before"]


def test_a_run_with_restored_figures_includes_the_earlier_ones(bill):
    first = result(result_index=0)
    with_subagents = result(usage(), sums(5000, 500), result_index=0)
    last = result(usage(), sums(9000, 900), result_index=0)
    billed = bill([first], [last], [with_subagents])
    assert float(billed.cost) == 0.0405
    assert billed.reasons == ["result that may include an earlier run"]


def result_with_growth(turns_so_far, session="s"):
    """Each turn has a subagent, which doubles its usage."""
    so_far = sums(2000 * turns_so_far, 200 * turns_so_far)
    growth = {SONNET: sums(2000, 200)}
    return result(usage(), so_far, session, result_index=0, model_usage_since_last_result=growth)


def test_results_that_state_their_growth_count_once_across_resumes_and_forks(bill):
    first, second, third = map(result_with_growth, (1, 2, 3))
    assert exact_cost(bill([third], [first], [second, second])) == 0.027
    forks = [[result_with_growth(2, name)] for name in ("left", "right")]
    assert exact_cost(bill([first], *forks)) == 0.027

    without_first = bill([second], [third])
    assert (float(without_first.cost), without_first.totals["at_most_rows"]) == (0.027, 1)
    assert without_first.reasons == ["result that may include an earlier run"]


@pytest.mark.parametrize("cost", [0.0225001, 0.5])
def test_a_result_keeps_its_doubt_when_its_own_cost_is_charged(bill, cost):
    billed = bill([result(usage(), sums(5000, 500, costUSD=cost), result_index=0)])
    assert float(billed.cost) == cost
    assert "result that may include an earlier run" in billed.reasons


def test_no_result_holds_a_message_that_was_interrupted(bill):
    first = [printed(message=opening()), result()]
    after_interrupt = result(usage(0, 0))
    assert bill([*first, printed(message=opening("b")), after_interrupt]).reasons == [NOT_FINISHED]
    assert bill([printed(message=opening(), aborted=True), result()]).reasons == [NOT_FINISHED]


def test_a_result_with_no_sums_by_model_has_a_running_cost(bill):
    run = [init(), printed(message=opening()), old_result(0.0045)]
    assert exact_cost(bill(run)) == 0.0045
    assert exact_cost(bill([*run, old_result(0.009)])) == 0.009
    assert exact_cost(bill([*run, old_result(0.0045)])) == 0.009

    oldest = printed("result", subtype="success", cost_usd=0.5)
    billed = bill([printed(message=opening()), oldest])
    assert (float(billed.cost), billed.reasons) == (0.5, ["cost as the log works it out"])


def test_a_whole_cost_above_that_of_the_models_is_charged(bill):
    billed = bill([printed(message=opening()), result(total_cost_usd=0.25)])
    assert (float(billed.cost), billed.reasons) == (0.25, ["cost as the log works it out"])


def test_one_model_may_stand_under_two_names(bill):
    by_model = {SONNET: sums(), f"{SONNET}[1m]": sums(2000), HAIKU: sums(costUSD=0.0015)}
    billed = bill([printed(message=opening()), result(modelUsage=by_model)])
    assert exact_cost(billed) == 0.0135
    assert set(counting(billed, "model")) == {SONNET, HAIKU}


@pytest.mark.parametrize(
    ("of_turn", "of_sums"),
    [
        ({}, {"costUSD": 0.4875}),
        (
            {"ephemeral_5m_input_tokens": 50_000, "ephemeral_1h_input_tokens": 50_000},
            {"costUSD": 0},
        ),
        (
            {},
            {"costUSD": 0}
            | {f"cacheCreationEphemeral{life}InputTokens": 50_000 for life in ("5m", "1h")},
        ),
    ],
)
def test_a_result_shows_how_long_its_cache_writes_last(bill, of_turn, of_sums):
    turn = usage(0, 0, written=100_000, cache_creation=of_turn)
    assert exact_cost(bill([result(turn, sums(0, 0, written=100_000, **of_sums))])) == 0.4875


def test_cache_writes_of_no_known_lifetime_are_marked(bill):
    billed = bill([result(usage(0, 0), sums(0, 0, written=100_000, costUSD=0))])
    assert (float(billed.cost), billed.reasons) == (0.375, ["cache writes of no known lifetime"])


def test_a_cost_that_overlooks_the_lifetime_does_not_lower_the_bill(bill):
    hour = {"written": 100_000, "cache_creation": {"ephemeral_1h_input_tokens": 100_000}}
    stream = [printed(message=opening(**hour)), result(usage(**hour), sums(written=100_000))]
    billed = bill(stream)
    assert (float(billed.cost), billed.reasons) == (0.6045, ["logged cost that is lower"])


# A transcript's own total.


def test_the_last_cost_state_has_the_calls_that_no_line_shows(bill):
    states = [cost_state(sums(2000)), cost_state(sums(5000, 300)), cost_state(sums(5000, 300))]
    subagent = [line(message=message("b"), agentId="x")]
    billed = bill([line(message=message()), *states], subagent)
    assert exact_cost(billed) == 0.0195
    assert counting(billed, "_project") == ["/repo"] * 3


def test_the_history_of_forks_counts_once(bill):
    def transcript(session, names):
        lines = [line(session=session, message=message(name)) for name in names]
        calls = len(names) + 1  # with the subagent's
        return [*lines, cost_state(sums(1000 * calls, 100 * calls), session)]

    subagent = [line(session="s", message=message("z"), agentId="x")]
    first_run = [result(usage(2000, 200), sums(2000, 200))]
    files = [transcript("s", "a"), transcript("fork", "ab"), transcript("fork of fork", "abc")]
    assert exact_cost(bill(*files, subagent)) == 0.018
    assert exact_cost(bill(subagent, *reversed(files), first_run)) == 0.018


# Calls that only a tool's result shows.


def result_of_subagent(**more):
    fields = {"totalTokens": 1100, "totalToolUseCount": 3, "usage": usage()}
    return line("user", toolUseResult=fields | more)


def test_a_subagents_result_counts_only_without_its_lines(bill):
    named = result_of_subagent(agentId="x", resolvedModel=f"{SONNET}[1m]")
    assert exact_cost(bill([named], [line(message=message(), agentId="x")])) == 0.0045
    inline = line(message=message(), isSidechain=True)
    assert exact_cost(bill([inline, result_of_subagent()])) == 0.0045

    billed = bill([named], [named | {"sessionId": "fork"}])
    assert float(billed.cost) == 0.0045
    assert billed.reasons == ["subagent with only its last call in the input"]
    assert bill([result_of_subagent()]).totals["unpriced_rows"] == 1
    after_a_call = bill([line(message=message()), result_of_subagent()])
    assert after_a_call.rows["model"] == [SONNET, SONNET]
    assert "model taken from an earlier call" in after_a_call.reasons


def test_a_workflows_record_is_unknown_spend_without_its_agents(bill):
    agent = {"type": "workflow_agent", "agentId": "x", "model": SONNET, "tokens": 1100}
    record = {"runId": "wf_1", "workflowProgress": [agent], "totalTokens": 1100}
    journal = {"type": "result", "key": "k", "agentId": "x", "result": {"cost": 5}}
    assert exact_cost(bill([record], [journal], [line(message=message(), agentId="x")])) == 0.0045
    assert bill([record]).totals["unpriced_rows"] == 1


def test_a_web_search_is_charged_its_fee_unless_a_total_has_it(bill):
    lines = [line(message=message()), line("user", toolUseResult={"query": "q", "searchCount": 2})]
    billed = bill(lines)
    assert (float(billed.cost), billed.totals["at_least_rows"]) == (0.0245, 1)
    state = cost_state(sums(webSearchRequests=2, costUSD=0.0245))
    assert exact_cost(bill([*lines, state])) == 0.0245


# Where batches are cut.


@pytest.mark.parametrize("is_stream", [False, True])
def test_the_cuts_between_batches_change_nothing(tmp_path, monkeypatch, is_stream):
    if is_stream:
        lines = [init(), printed(message=opening()), *running_results()]
        lines += [printed(message=opening("b"))]
    else:
        lines = [line(message=message("b")), cost_state(sums(2000))]
        lines += lines_of_an_unfinished_message()
    filler = line("user", message={"role": "user", "content": "Go on. " * 20_000})
    path = write(tmp_path / "log.jsonl", [row for kept in lines for row in (kept, filler)])
    whole = tokmill.chat(path, price_date=WHEN[:10]).rows
    monkeypatch.setattr(job, "_BATCH_BYTES", 50_000)
    assert tokmill.chat(path, price_date=WHEN[:10]).rows == whole


@pytest.mark.parametrize("bad", [[], "x", -5, 1e30, {"a": [None]}, json.dumps({"b": 1})])
def test_a_field_of_the_wrong_type_gives_no_traceback(bill, bad):
    rows = [init(), printed(message=opening()), result(), cost_state(sums()), result_of_subagent()]
    changed = [row | {key: bad} for row in rows for key in row]
    changed += [
        result(so_far=sums() | {key: bad}, total_cost_usd=1)
        for key in ("inputTokens", "provider", "contextWindow")
    ]
    changed += [printed(message=opening() | {key: bad}) for key in opening()]
    assert bill(changed, on_bad_row="skip").totals["calls"]
