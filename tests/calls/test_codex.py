"""These tests bill Codex's sessions."""

import itertools

import pytest

from tests.calls.logs import (
    WHEN,
)
from tests.calls.records import (
    codex,
    token_count,
)


def test_codex_counters_forks_and_models_across_batches(bill, small_shards):
    session = [codex("session_meta", 0, id="a"), codex("turn_context", 0, model="gpt-4o")]
    session += [token_count(n, 1 + n // 2) for n in range(20)]
    session += [
        codex("turn_context", 21, model="gpt-4o-mini"),
        token_count(22, 10),
        token_count(23, 11),
    ]
    assert float(bill(session).cost) == 0.03521
    last_call = bill(session, since="2026-11-10T12:00:23Z", time_column="timestamp")
    assert float(last_call.cost) == 0.00021
    replayed = [line | {"timestamp": "2026-11-11T00:00:00Z"} for line in session]
    fork = [codex("session_meta", 30, id="b", forked_from_id="a"), *replayed, token_count(40, 12)]
    other = [codex("session_meta", 50, id="c"), session[1], token_count(51, 1)]
    billed = bill(session, fork, other)
    assert float(billed.cost) == 0.03892
    assert [day["day"] for day in billed.summary["days"]] == [WHEN[:10]] * 2


def test_codex_has_cache_writes_inside_its_input(bill):
    usage = {"input_tokens": 1000, "cached_input_tokens": 800, "cache_write_input_tokens": 100}
    events = [
        codex("event_msg", 1, type="token_count", info={"last_token_usage": usage}),
        codex("event_msg", 2, type="token_count", **usage),
    ]
    assert bill(events, model="gpt-5").rows["logged_prompt_tokens"] == [1000, 1000]
    unknown = codex("event_msg", 1, type="token_count", info={"asked": 5})
    assert bill([unknown], model="gpt-5").totals["unpriced_rows"] == 1


def test_codex_exec_prints_the_sums_of_its_thread(bill):
    def turn(calls):
        usage = {"input_tokens": 1000 * calls, "cached_input_tokens": 0, "output_tokens": 0}
        return [
            {"type": "thread.started", "thread_id": "s"},
            {"type": "turn.completed", "usage": usage},
        ]

    billed = bill(turn(3), turn(1), model="gpt-5")
    assert (billed.totals["logged_prompt_tokens"], billed.shapes) == (3000, ["codex-exec"])
    session = [codex("session_meta", 0, id="s"), token_count(1, 1)]
    assert bill(turn(1), session, model="gpt-5").shapes == ["codex"]


def usage(tokens):
    return {"input_tokens": tokens, "cached_input_tokens": 0, "output_tokens": 0}


def header(thread, second=0, **more):
    return codex("session_meta", second, id=thread, **more)


def turn(**more):
    return codex("turn_context", 0, model="gpt-5", **more)


def event(total, last, second=30):
    info = {"total_token_usage": usage(total), "last_token_usage": usage(last)}
    return codex("event_msg", second, type="token_count", info=info)


def record(thread, response, tokens, **more):
    ids = {"thread_id": thread, "response_id": response}
    return codex("token_usage_record", 30, **ids, usage=usage(tokens), **more)


def replayed(lines, second):
    return [line | {"timestamp": f"2026-11-10T12:00:{second:02}Z"} for line in lines]


def tokens_of(billed):
    assert billed.totals["unpriced_rows"] == billed.totals["estimated_cost_rows"] == 0
    return billed.totals["logged_prompt_tokens"]


@pytest.mark.parametrize(
    ("lines", "tokens"),
    [
        ([record("a", "1", 100), record("a", "2", 100)], 200),
        ([record("a", "1", 100), event(100, 100), record("a", "2", 100), event(200, 100)], 200),
        ([event(100, 100), record("a", "1", 100), event(300, 200), record("a", "2", 200)], 300),
        ([event(100, 100), turn(), record("a", "1", 100), event(200, 100)], 200),
        ([record("a", "1", 100), record("a", "2", 20), event(120, 20)], 120),
        ([event(100, 100), record("a", "1", 20), event(100, 100), event(120, 20)], 120),
        ([record("a", "1", 100), record("a", "1", 100), event(100, 100)], 100),
    ],
)
def test_a_record_and_its_event_are_one_call(bill, lines, tokens):
    assert tokens_of(bill([header("a"), turn(), *lines])) == tokens


def test_a_compaction_is_charged_once(bill):
    squeeze = record("a", "2", 100)
    compacted = codex(
        "compacted", 31, compaction_response_id="2", latest_token_usage_record=squeeze["payload"]
    )
    before = [header("a"), turn(), record("a", "1", 100), event(100, 100)]
    after = [event(100, 0), record("a", "3", 100), event(200, 100)]
    whole = [*before, squeeze, compacted, *after]
    assert tokens_of(bill(whole)) == 300
    # A migration keeps only what follows the last compaction.
    migrated = [header("a", parent_thread_id="p"), turn(), compacted, *after]
    assert tokens_of(bill(migrated)) == 200
    assert tokens_of(bill(migrated, whole)) == 300


def test_what_the_totals_grew_by_is_charged_once(bill):
    lines = [turn(), event(100, 100), event(1000, 200), event(1000, 200), event(1050, 50)]
    session = [header("a"), *lines]
    fork = [header("b", 40, forked_from_id="a"), *replayed(lines, 40)]
    assert tokens_of(bill(session)) == tokens_of(bill(session, fork)) == 1050
    tail = [header("a"), turn(), event(1050, 50)]
    assert tokens_of(bill(session[:-1], tail)) == 1050
    totals = bill(tail).totals
    assert (totals["logged_prompt_tokens"], totals["at_most_rows"]) == (1050, 1)
    records = [
        record("a", "1", 100, thread_token_usage=usage(100)),
        record("a", "3", 50, thread_token_usage=usage(450)),
    ]
    assert tokens_of(bill([header("a"), turn(), *records])) == 450


def test_totals_that_start_anew_or_take_turns(bill):
    overflowed = [event(100, 100), event(0, 0), event(30, 30)]
    assert tokens_of(bill([header("a"), turn(), *overflowed])) == 130
    taking_turns = [event(900, 900), event(10, 10), event(950, 50), event(30, 20)]
    assert tokens_of(bill([header("a"), turn(), *taking_turns])) == 980


@pytest.mark.parametrize("has_headers", [True, False])
@pytest.mark.parametrize("with_records", [True, False])
def test_replayed_history_counts_once_at_any_depth(bill, has_headers, with_records):
    """Each thread adds one call. The last two are subagents, which copy no records."""
    calls = {"a": 1, "b": 20, "c": 300, "d": 4000, "e": 50_000}
    parents = {"a": None, "b": "a", "c": "b", "d": "c", "e": "b"}
    files = {None: []}
    histories = {None: set()}
    for second, (thread, tokens) in enumerate(calls.items()):
        parent = parents[thread]
        left_out = [] if has_headers else ["session_meta"]
        if thread in "de":
            left_out.append("token_usage_record")
        copied = [line for line in files[parent] if line["type"] not in left_out]
        histories[thread] = histories[parent] | {tokens}
        own = [turn(), record(thread, thread, tokens), event(sum(histories[thread]), tokens, 50)]
        if not with_records:
            del own[1]
        start = header(thread, second, forked_from_id=parent)
        files[thread] = [start, *replayed(copied, second), *own]

    for threads in ("abcde", "edcba", "ad", "de", "cd", "bd", "d"):
        history = set(itertools.chain.from_iterable(histories[thread] for thread in threads))
        billed = bill(*(files[thread] for thread in threads))
        assert (tokens_of(billed), billed.totals["calls"]) == (sum(history), len(history)), threads


def test_a_replayed_call_belongs_to_its_first_session(bill):
    lines = [turn(), event(100, 100)]
    first = [header("b", 1, forked_from_id="a"), *lines]
    second = [header("c", 40, forked_from_id="b"), *replayed(lines, 40)]
    rows = bill(first, second).rows
    counted = zip(rows["_session"], rows["_status"], strict=True)
    assert [session for session, status in counted if status == "ok"] == ["b"]


def test_equal_calls_of_siblings_both_count(bill):
    def uuid(time):
        return f"019c8a4c-000{time}-7000-8000-00000000000{time}"

    history = [turn(turn_id=uuid(2)), event(100, 100)]
    files = [[header(uuid(1)), *history]]
    for time in (3, 5):
        start = header(uuid(time), forked_from_id=uuid(1))
        files.append([start, *history, turn(turn_id=uuid(time + 1)), event(120, 20, 40 + time)])
    assert tokens_of(bill(*files)) == 140


def test_a_subagent_may_or_may_not_have_its_parents_history(bill):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "a"}}}
    parent = [header("a"), turn(), event(100, 100, 5)]
    start = [header("b", 10, source=source), turn()]
    assert tokens_of(bill(parent, [*start, event(100, 100, 10), event(120, 20)])) == 120
    assert tokens_of(bill(parent, [*start, event(100, 100, 20)])) == 200
    assert tokens_of(bill(parent, [*start, record("b", "1", 20), event(120, 20)])) == 120


def test_sessions_that_are_joined_in_one_file(bill):
    first = [header("a"), turn(), event(100, 100, 1)]
    second = [header("b"), turn(), event(100, 100, 2)]
    assert tokens_of(bill(first + second)) == 200


def test_spend_that_a_session_shows_without_usage(bill):
    def search(action):
        return codex("response_item", 1, type="web_search_call", action={"type": action})

    lines = [header("a"), turn(), search("search"), event(1, 1), search("open_page"), event(3, 2)]
    lines += [codex("compacted", 31, message="", replacement_history=[]), event(7, 4)]
    billed = bill(lines)
    assert billed.totals["estimated_cost_rows"] == billed.totals["at_least_rows"] == 2
    assert sorted(billed.reasons) == [
        "compaction whose usage is not logged",
        "fee that the usage does not show: web search",
    ]


@pytest.mark.parametrize("kind", ["side_call", "event_msg", "response_item", "turn_context"])
def test_usage_in_a_line_of_an_unknown_kind_is_unknown_spend(bill, kind):
    line = codex(kind, 40, type="side_call", usage=usage(5000))
    assert bill([header("a"), turn(), event(100, 100), line]).totals["unpriced_rows"] == 1


def printed(*events):
    return [{"type": "thread.started", "thread_id": "a"}, *events]


def test_codex_exec_counts_for_what_its_session_lacks(bill):
    run = printed({"type": "turn.completed", "usage": usage(1000)})
    session = [header("a"), turn(), event(400, 400)]
    assert float(bill(run, session, model="gpt-5").cost) == 0.00125
    assert tokens_of(bill(run, [*session, event(1000, 600)])) == 1000
    fork = [header("a", forked_from_id="p"), turn(), event(1000, 600)]
    assert tokens_of(bill(run, fork)) == 600


def test_codex_exec_marks_what_its_sums_leave_out(bill):
    def item(kind):
        return {"type": "item.completed", "item": {"type": kind}}

    done = {"type": "turn.completed", "usage": usage(1000)}
    billed = bill(printed(item("web_search"), item("collab_tool_call"), done), model="gpt-5")
    assert (len(billed.reasons), billed.totals["at_least_rows"]) == (2, 1)

    failed = {"type": "turn.failed", "error": {"message": "stream disconnected"}}
    half_done = printed(item("agent_message"), failed)
    assert bill(half_done, model="gpt-5").totals["unpriced_rows"] == 1
    assert tokens_of(bill(half_done, [header("a"), turn(), event(400, 400)])) == 400
    assert tokens_of(bill(printed(done, item("error"), failed), model="gpt-5")) == 1000


def test_lines_with_values_of_any_type(bill):
    """A row may be refused, but nothing else may go wrong."""
    start = header("b", forked_from_id="a", source={}, history_base=None)
    lines = [start, turn(turn_id="t"), record("b", "1", 10), event(30, 20)]
    files = []
    for value in (7, "x", [7], {"input_tokens": 1e400}, {"total_token_usage": [1]}):
        for position, line in enumerate(lines):
            changes = [{"payload": line["payload"] | {name: value}} for name in line["payload"]]
            for change in [*changes, *({name: value} for name in line)]:
                files.append([*lines[:position], line | change, *lines[position + 1 :]])
    assert bill(*files, on_bad_row="skip").totals["calls"]


def test_running_totals_in_an_event_of_an_unknown_kind_are_unknown_spend(bill):
    info = {"total_token_usage": {"input_tokens": 1000}}
    billed = bill([codex("event_msg", 1, type="token_count_v2", info=info)])
    assert billed.reasons == ["unread figure: payload.info.total_token_usage.input_tokens"]
    assert billed.totals["unpriced_rows"] == 1
