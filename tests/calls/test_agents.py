"""These tests hold for the shapes of all coding agents."""

import copy
import random

import pytest

import tokmill
from tests.calls.logs import ASKED, WHEN, Billed, exact, openai_usage, write
from tests.calls.mutations import value_at
from tests.calls.test_mutations import FOLDER, SAMPLES, name_of, rows_of

AGENTS = ("gemini-cli", "qwen-code", "opencode", "pi", "copilot-cli")
OF_AGENTS = [sample for sample in SAMPLES if sample.parent.name.removesuffix("-run") in AGENTS]
ODD_VALUES = [None, True, -1, 0.5, 1e100, 10**30, "", "many", [], [1], {}, {"a": []}]


@pytest.mark.parametrize(
    "columns",
    [
        {"id": "1", "type": "user", "content": "Hi", "timestamp": WHEN},
        {"sessionID": "s", "role": "admin"},
        {"projectID": "p", "directory": "/srv", "id": "1"},
        {"type": "user.asked", "data": {"page": 1}},
        {"type": "response", "command": "ask"},
        {"sessionId": "s", "systemPayload": "none"},
    ],
)
def test_a_users_own_log_stays_theirs(tmp_path, columns):
    asked = columns | {"model": "gpt-4o", "messages": ASKED}
    used = columns | {"model": "gpt-4o", "usage": openai_usage()}
    billed = Billed(tmp_path, [asked], [used])
    assert [cost > 0 for cost in billed.costs] == [True, True]
    assert billed.rows["cost_usd"][1] == exact("0.0035")


def test_the_agents_name_one_working_folder_alike():
    names = ("qwen-code/chat.jsonl", "opencode/export.json", "pi/session.jsonl")
    samples = [FOLDER / name for name in (*names, "copilot-cli/resumed.jsonl")]
    rows = tokmill.chat(samples).rows.to_pylist()
    assert {row["_project"] for row in rows if row["calls"]} == {"/srv/app"}


def places_in(value, place=()):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (*place, step)
            yield from places_in(value[step], (*place, step))


@pytest.mark.parametrize("sample", OF_AGENTS, ids=name_of)
def test_an_odd_value_makes_at_worst_a_bad_row(tmp_path, sample):
    rng = random.Random(name_of(sample))
    rows = rows_of(sample)
    log = []
    for place in places_in(rows):
        for odd in rng.sample(ODD_VALUES, 3) if len(place) > 1 else ():
            changed = copy.deepcopy(rows)
            value_at(changed, place[:-1])[place[-1]] = odd
            log += changed
    summary = tokmill.chat(write(tmp_path / "odd.jsonl", log), on_bad_row="skip").summary
    assert summary["totals"]["cost_usd"] > 0
