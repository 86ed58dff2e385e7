"""Gemini CLI's recordings and printed sums. Flash costs $0.30, $0.03 if cached, and $2.50."""

import json

import tokmill
from tests.calls.agents import cost_by_session
from tests.calls.logs import WHEN, Billed, exact, write

FLASH = "gemini-2.5-flash"
LITE = "gemini-2.5-flash-lite"  # $0.10 and $0.40
COST = exact("0.00167")  # of `reply()`: 3,000 x $0.30 + 9,000 x $0.03 + 200 x $2.50


def header(session="s1", **more):
    return {"sessionId": session, "projectHash": "ab12", "startTime": WHEN, **more}


def reply(number=1, **more):
    tokens = {"input": 12000, "output": 40, "cached": 9000, "thoughts": 160, "total": 12200}
    message = {"id": f"{number:036}", "timestamp": WHEN, "type": "gemini", "content": "Nile."}
    return message | {"model": FLASH, "tokens": tokens} | more


def metrics(prompt, cached, candidates, thoughts):
    tokens = {"input": prompt - cached, "prompt": prompt, "candidates": candidates}
    tokens |= {"total": prompt + candidates + thoughts, "cached": cached, "thoughts": thoughts}
    return {"api": {"totalRequests": 1}, "tokens": tokens, "roles": {"main": {"tokens": tokens}}}


def test_the_cache_is_inside_the_input_and_the_thoughts_are_beside_the_output(tmp_path):
    billed = Billed(tmp_path, [header(messages=[reply()])])
    assert (billed.cost, billed.reasons, billed.shapes) == (COST, [], ["gemini-cli"])


def test_a_message_counts_once_however_often_it_is_written_and_though_it_is_rewound(tmp_path):
    lines = [
        header(),
        reply(tokens=None),
        reply(),
        reply(toolCalls=[{"id": "t", "args": {"input_tokens": 5}}]),
        reply(2),
        {"$rewindTo": reply(2)["id"]},
        {"$set": {"messages": [reply(), reply(3, model=None, tokens=None)]}},
    ]
    billed = Billed(tmp_path, lines, [header(messages=[reply()])])
    assert (billed.cost, billed.totals["calls"], billed.totals["unpriced_rows"]) == (2 * COST, 2, 0)


def test_an_imported_message_stays_with_its_first_session(tmp_path):
    imported = [header("s2", startTime="2026-11-11T00:00:00Z"), reply()]
    billed = Billed(tmp_path, [header(), reply()], imported)
    costs = cost_by_session(billed)
    assert costs["s1"] == billed.cost == COST


def test_short_ids_of_two_sessions_are_two_messages(tmp_path):
    billed = Billed(tmp_path, [header(), reply(id="1")], [header("s2"), reply(id="1")])
    assert billed.cost == 2 * COST


def test_a_reply_without_tokens_is_unpriced_but_a_continuation_is_no_call(tmp_path):
    continuation = reply(2, content="", tokens=None, toolCalls=[{"id": "t"}])
    billed = Billed(tmp_path, [header(), reply(tokens=None), continuation])
    assert (billed.totals["calls"], billed.totals["unpriced_rows"]) == (1, 1)


def test_an_empty_reply_gets_the_latest_model(tmp_path):
    billed = Billed(tmp_path, [header(), reply(), reply(2, model=None, content=[])])
    assert (billed.cost, billed.reasons) == (2 * COST, ["model taken from an earlier call"])


def test_a_message_that_holds_the_tools_of_a_later_reply_is_marked(tmp_path):
    first = {"id": "ls_1794312000000_0", "timestamp": "2026-11-10T12:00:01.000Z"}
    beside = Billed(tmp_path, [reply(toolCalls=[first, {"id": "ls_1794312000001_1"}])])
    later = Billed(tmp_path, [reply(toolCalls=[first, {"id": "ls_1794312005000_0"}])])
    assert beside.reasons == []
    assert later.reasons == ["message of several calls, with the usage of one"]


def test_the_whole_folder_is_read_with_each_working_folder(tmp_path):
    chats = tmp_path / "app" / "chats"
    (chats / "s1").mkdir(parents=True)
    (chats.parent / ".project_root").write_text("/srv/app")
    write(chats / "session-1.jsonl", [header(), reply()])
    write(chats / "s1" / "helper.jsonl", [header("helper"), reply(2)])
    (chats.parent / "logs.json").write_text(json.dumps([{"sessionId": "s1", "type": "user"}]))
    (chats.parent / "shell_history").write_text("ls\n")
    shown = [{"type": "compression", "compression": {"originalTokenCount": 9000}}]
    checkpoint = {"history": shown, "clientHistory": [], "toolCall": {"name": "write_file"}}
    (chats.parent / "checkpoint.json").write_text(json.dumps(checkpoint))
    old_chats = tmp_path / "ab12" / "chats"
    old_chats.mkdir(parents=True)
    (old_chats / "session-0.json").write_text(json.dumps(header(messages=[reply(3)]), indent=2))

    rows = tokmill.chat(tmp_path).rows.to_pylist()
    charged = sorted((row["_project"], row["cost_usd"]) for row in rows if row["calls"])
    assert charged == [("/srv/app", COST), ("/srv/app", COST), ("ab12", COST)]


def test_printed_sums_count_for_what_the_recording_lacks(tmp_path):
    models = {FLASH: metrics(12000, 9000, 40, 160), LITE: metrics(1000, 0, 50, 0)}
    models["gemini-2.5-pro"] = metrics(0, 0, 0, 0)
    printed = [{"session_id": "s1", "response": '{"cost": 5}', "stats": {"models": models}}]
    for files in ([printed], [printed, printed], [printed, [header(), reply()]]):
        billed = Billed(tmp_path, *files)
        assert (billed.cost, billed.reasons) == (COST + exact("0.00012"), [])


def stream(stats):
    return [
        {"type": "init", "timestamp": WHEN, "session_id": "s1", "model": FLASH},
        {"type": "message", "timestamp": WHEN, "role": "assistant", "content": "Nile."},
        {"type": "tool_result", "timestamp": WHEN, "tool_id": "t", "output": '{"tokens": 9}'},
        {"type": "result", "timestamp": WHEN, "status": "success", "stats": stats},
    ]


def test_a_stream_has_its_thoughts_only_in_its_total(tmp_path):
    counts = {"total_tokens": 12200, "input_tokens": 12000, "output_tokens": 40}
    counts |= {"cached": 9000, "input": 3000}
    billed = Billed(tmp_path, stream(counts | {"tool_calls": 1, "models": {FLASH: counts}}))
    assert (billed.cost, billed.reasons, billed.shapes) == (COST, [], ["gemini-cli-run"])

    billed = Billed(tmp_path, stream(counts | {"duration_ms": 5, "tool_calls": 1}))
    assert (billed.cost, billed.reasons) == (COST, ["sum that may be of several models"])
