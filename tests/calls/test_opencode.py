"""OpenCode's storage, exports and events. Sonnet costs $3, $0.30 or $3.75 if cached, and $15."""

import json

import pytest

import tokmill
from tests.calls.agents import cost_by_session, without_exact_cost
from tests.calls.logs import Billed, exact

NOW = 1_794_312_000_000  # 2026-11-10
DECEMBER = 1_765_000_000_000  # of 2025
OCTOBER = 1_760_000_000_000
COST = exact("0.015")  # of `tokens()`: 1,000 x $3 + 10,000 x $0.30 + 2,000 x $3.75 + 100 x $15


def tokens(fresh=1000, output=100, reasoning=0, read=10000, write=2000, **more):
    counts = {"input": fresh, "output": output, "reasoning": reasoning}
    return counts | {"cache": {"read": read, "write": write}, **more}


def message(created=NOW, saved=None, session="ses_1", **more):
    return {
        "id": f"msg_{(saved or created) % 2**36:09x}001abcdefghijklmn",
        "sessionID": session,
        "role": "assistant",
        "time": {"created": created, "completed": created + 5000},
        "modelID": "claude-sonnet-4-5",
        "providerID": "anthropic",
        "path": {"cwd": "/srv/app", "root": "/srv"},
        "cost": 0.015,
        "tokens": tokens(),
    } | more


def step(of, name="prt_1", **more):
    part = {"id": name, "sessionID": of["sessionID"], "messageID": of["id"], "type": "step-finish"}
    return part | {"cost": of["cost"], "tokens": of["tokens"]} | more


def export(*messages, session="ses_1", **sums):
    info = {"id": session, "projectID": "p", "directory": "/srv/app", "time": {"created": NOW}}
    with_parts = [{"info": of, "parts": [step(of)]} for of in messages]
    return {"info": info | sums, "messages": with_parts}


def test_a_message_counts_once_in_all_its_forms(tmp_path):
    printed = {
        "type": "step_finish",
        "timestamp": NOW,
        "sessionID": "ses_1",
        "part": step(message()),
    }
    announced = message(tokens=tokens(0, 0, 0, 0, 0), cost=0, time={"created": NOW})
    served = [
        {"type": "message.updated", "properties": {"info": info}}
        for info in (announced, message(time={"created": NOW}), message())
    ]
    exported = export(message(), cost=0.015, tokens=tokens())
    for files in (
        [[message()]],
        [[exported]],
        [served],
        [[message()], [exported], [printed], served],
    ):
        billed = Billed(tmp_path, *files)
        assert (billed.cost, billed.totals["calls"], billed.reasons) == (COST, 1, [])


def test_printed_steps_name_no_model(tmp_path):
    printed = [{"type": "step_finish", "sessionID": "ses_1", "part": step(message())}]
    billed = Billed(tmp_path, printed)
    assert (billed.cost, billed.reasons) == (COST, ["cost as the log works it out"])
    billed = Billed(tmp_path, printed, model="claude-sonnet-4-5")
    assert (billed.cost, billed.reasons) == (COST, [])


def test_the_storage_has_each_step_of_a_message(tmp_path):
    stored = message(cost=0.027)
    files = {
        f"message/ses_1/{stored['id']}": stored,
        f"part/{stored['id']}/prt_1": step(stored, tokens=tokens(fresh=0), cost=0.012),
        f"part/{stored['id']}/prt_2": step(stored, "prt_2", cost=0.015),
        f"part/{stored['id']}/prt_3": step(stored, tokens=None, cost=None, text='{"usd": 9}'),
        "session/p/ses_1": export()["info"],
        "session_diff/ses_1": [
            {"file": "a", "after": '{"usd": 9}', "additions": 1, "deletions": 0}
        ],
        "project/p": {"id": "p", "worktree": "/srv"},
        "todo/ses_1": [],
    }
    for name, content in files.items():
        path = tmp_path / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=2))
    summary = tokmill.chat(tmp_path, where="_project == '/srv/app'").summary
    assert (exact(summary["totals"]["cost_usd"]), summary["estimates"]) == (exact("0.027"), [])
    totals = tokmill.chat(tmp_path).summary["totals"]
    assert (totals["calls"], totals["unpriced_rows"]) == (2, 0)


def test_forks_count_once_and_leave_a_call_with_its_session(tmp_path):
    copies = [message(saved=NOW + n * 60_000, session=f"ses_{n}") for n in (2, 3)]
    forks = [[export(of, session=of["sessionID"], cost=0.015, tokens=tokens())] for of in copies]
    billed = Billed(tmp_path, [export(message())], *forks)
    costs = cost_by_session(billed)
    assert costs["ses_1"] == billed.cost == COST


def test_a_sessions_total_counts_for_what_its_messages_lack(tmp_path):
    sums = tokens(2000, 200, 0, 20000, 4000)
    billed = Billed(tmp_path, [export(message(), cost=0.03, tokens=sums)])
    assert (billed.cost, billed.reasons) == (2 * COST, ["cost as the log works it out"])


@pytest.mark.parametrize(
    ("created", "counts", "own_cost"),
    [
        (NOW, tokens(600, 70, 30, 400, 0, total=1100), 0.0018),
        (NOW, tokens(600, 70, 30, 400, 0), 0.0018),
        (NOW, tokens(600, 100, 30, 400, 0, total=1100), 0.0021),
        (DECEMBER, tokens(600, 100, 30, 400, 0), 0.0021),
        (OCTOBER, tokens(1000, 100, 30, 400, 0), 0.0023),
    ],
)
def test_each_version_has_its_own_counts_of_one_call(tmp_path, created, counts, own_cost):
    of_gpt = message(created, providerID="openai", modelID="gpt-5", tokens=counts, cost=own_cost)
    billed = Billed(tmp_path, [of_gpt])
    # 600 x $1.25 + 400 x $0.125 + 100 x $10
    assert (billed.cost, billed.reasons) == (exact("0.0018"), [])


def test_geminis_thoughts_were_always_beside_its_output(tmp_path):
    of_gemini = message(DECEMBER, providerID="google", modelID="gemini-2.5-flash", cost=0)
    billed = Billed(tmp_path, [of_gemini | {"tokens": tokens(3000, 160, 40, 9000, 0)}])
    assert billed.cost == exact("0.00167")


@pytest.mark.parametrize(
    ("end", "expected"),
    [
        ({"error": {"name": "APIError"}}, {"free_rows": 1}),
        ({"error": {"name": "MessageAbortedError"}}, {"estimated_cost_rows": 1}),
        ({"time": {"created": NOW}}, {"estimated_cost_rows": 1}),
        ({"finish": "stop"}, {"unpriced_rows": 1}),
        ({}, {}),
    ],
)
def test_a_message_without_tokens(tmp_path, end, expected):
    billed = Billed(tmp_path, [message(tokens=tokens(0, 0, 0, 0, 0), cost=0, **end)])
    assert without_exact_cost(billed) == expected
