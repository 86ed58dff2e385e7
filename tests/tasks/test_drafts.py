import collections
import json
import pickle
import random
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from demo import drafts_data
from tests.naive import drafters as naive
from tokmill.serving.replay import METRICS, replay_drafts
from tokmill.tasks.drafts import DraftsOptions

PAIRS = ("--prompt-column", "prompt", "--reply-column", "reply")
SPECS = ("suffix:history=3", "vllm-ngram:min=1..2,max=3", "llamacpp-mod:n=2,min=1,max=4", "ceiling")
SWEEP = tuple(f"--drafter={spec}" for spec in SPECS)


def write(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def id_rows(count, seed=0):
    rng = random.Random(seed)
    return [
        {name: rng.choices(range(4), k=rng.randrange(30)) for name in ("prompt", "reply")}
        | {"task": rng.choice(["a", "b", None])}
        for _ in range(count)
    ]


def by_library(rows):
    return replay_drafts(
        *(pa.array([r[name] for r in rows]) for name in ("prompt", "reply")), SPECS
    )


def sums(entries):
    return [[entry[metric] for metric in METRICS] for entry in entries]


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_each_file_is_one_servers_traffic(tokmill_cli, tmp_path, suffix):
    files = {f"{n}.{suffix}": id_rows(100, n) for n in range(2)}
    paths = [write(tmp_path / name, rows) for name, rows in files.items()]
    options = (*PAIRS, *SWEEP, "--json", "--workers=3", "--keep=task", "-o", tmp_path / "out")
    summary = tokmill_cli("drafts", *paths, *options).summary
    stored = pq.read_table(tmp_path / "out/rows").to_pylist()
    for name, rows in files.items():
        expected = by_library(rows).to_pylist()
        for row in expected:
            place = row.pop("request")
            row |= {"_file": name, "_row": place, "_status": "ok", "turn": 0}
            row["task"] = rows[place]["task"]
        assert [row for row in stored if row["_file"] == name] == expected
    assert "totals" not in summary
    assert [entry["drafter"] for entry in summary["drafters"]] == [r["drafter"] for r in stored[:5]]
    assert sums(summary["drafters"]) == [
        [sum(row[metric] for row in stored[number::5]) for metric in METRICS] for number in range(5)
    ]
    assert (summary["rows"], summary["requests"], summary["shards"]["computed"]) == (200, 200, 2)
    assert "(suffix, llamacpp-mod) took each input file as one server" in summary["notes"][0]


def test_groups_have_the_figures_of_their_rows_alone(tokmill_cli, tmp_path):
    rows, options = id_rows(60), (*PAIRS, "--drafter=hf-lookup:k=2|4", "--json")
    path = write(tmp_path / "all.parquet", [*rows, {"task": "empty"}])
    groups = tokmill_cli("drafts", path, *options, "--group-by=task").summary["groups"]
    assert [group["key"]["task"] for group in groups] == ["a", "b", "empty", None]
    empty = groups.pop(2)
    assert (empty["pays"], empty["best"], sums(empty["drafters"])) == (None, [], [[0] * 5] * 2)
    for group in groups:
        own = [row for row in rows if row["task"] == group["key"]["task"]]
        alone = tokmill_cli("drafts", write(tmp_path / "own.jsonl", own), *options).summary
        assert all(alone[name] == value for name, value in group.items() if name != "key")
        twin = naive.HfLookup(max=2, k=2)
        steps = [step for row in own for step in naive.steps_of(twin, row["prompt"], row["reply"])]
        lengths = collections.Counter(accepted for drafted, accepted in steps if drafted)
        assert group["drafters"][0]["accepted_lengths"] == [lengths[n] for n in range(3)]


def test_text_gives_what_its_ids_give_and_a_line_may_have_either(tokmill_cli, tmp_path):
    encode = tokmill.get_encoding("cl100k_base").encode_ordinary
    texts = [
        {"prompt": "say <|endoftext|> é twice", "reply": "<|endoftext|> é <|endoftext|> é"}
    ] * 2
    as_ids = [{name: encode(text) for name, text in row.items()} for row in texts]
    files = {
        "t.parquet": texts,
        "t.jsonl": texts,
        "i.parquet": as_ids,
        "m.jsonl": [texts[0], as_ids[1]],
    }
    got = [
        tokmill_cli("drafts", write(tmp_path / name, rows), *PAIRS, *SWEEP, "--json", "-t", "gpt-4")
        for name, rows in files.items()
    ]
    assert got[0].summary["drafters"][0]["accepted"] > 0
    assert all(ran.summary["drafters"] == got[0].summary["drafters"] for ran in got)


@pytest.mark.parametrize(
    ("suffix", "bad"),
    [("parquet", [1, -100]), ("parquet", [None]), ("parquet", [2**31])]
    + [("jsonl", bad) for bad in ([-1], [1.5], [True], [[1]], ["1"], [2**64], 0, {"a": 1})],
    ids=str,
)
def test_bad_and_null_rows_are_counted_and_not_remembered(tokmill_cli, tmp_path, suffix, bad):
    good = id_rows(6)
    odd = [{"prompt": bad, "reply": good[3]["reply"]}, {"prompt": None, "reply": good[3]["reply"]}]
    path = write(tmp_path / f"log.{suffix}", [*good[:3], *odd, *good[3:]])
    tokmill_cli("drafts", path, *PAIRS, *SWEEP).refused(1, path, "row 3", "prompt", "token id")
    options = (*PAIRS, *SWEEP, "--json", "--on-bad-row=skip", "-o", tmp_path / "out")
    summary = tokmill_cli("drafts", path, *options).summary
    assert [summary[name] for name in ("rows", "null_rows", "rejected_rows")] == [8, 1, 1]
    stored = pq.read_table(tmp_path / "out/rows").to_pylist()
    left_out = [(row["_status"], row["drafter"], row["steps"]) for row in stored[15:17]]
    assert left_out == [("rejected", None, None), ("null", None, None)]
    assert sums(stored[:15] + stored[17:]) == sums(by_library(good).to_pylist())


def test_another_price_ranks_again_without_a_new_replay(tokmill_cli, tmp_path):
    path = write(tmp_path / "log.parquet", id_rows(50))
    options = (*PAIRS, "--drafter=vllm-ngram:min=1,max=2,k=1|9", "--drafter=ceiling", "--json")

    def ranked(price):
        out = ("-o", tmp_path / "out")
        return tokmill_cli("drafts", path, *options, *out, "--verify-cost", price).summary

    free, dear = ranked(0), ranked(1)
    assert dear["shards"] == {"computed": 0, "reused": 1}
    assert [[e["rank"] for e in s["drafters"]] for s in (free, dear)] == [
        [2, 1, None],
        [1, 2, None],
    ]
    assert (free["pays"], dear["pays"], free["notes"]) == (True, False, [])
    flag, config = shlex.split(free["best"][0]["settings"])
    assert (flag, json.loads(config)) == (
        "--speculative-config",
        {
            "method": "ngram",
            "num_speculative_tokens": 9,
            "prompt_lookup_min": 1,
            "prompt_lookup_max": 2,
        },
    )
    tokmill_cli("drafts", path, *PAIRS, "-o", tmp_path / "out").refused(2, "drafters")


def test_the_default_sweep_on_the_demo_data(tokmill_cli, tmp_path):
    drafts_data.write(tmp_path)
    arguments = ("drafts", tmp_path / "replies.parquet", *PAIRS, "--group-by=task")
    summary, shown = tokmill_cli(*arguments, "--json").summary, tokmill_cli(*arguments).stdout
    edit, explain, written = (group["best"][0]["estimated_speedup"] for group in summary["groups"])
    assert edit > written > explain
    assert len(summary["best"]) == 7
    assert all(best["settings"] in shown for best in summary["best"])
    assert all(words in shown for words in ("an estimate", "As vLLM reports", "one server", "edit"))


def test_it_says_when_speculation_would_not_pay(tokmill_cli, tmp_path):
    rows = [
        {"prompt": [n], "reply": list(range(9 * n, 9 * n + 9)), "g": f"[red]\x1b{n}"}
        for n in range(50)
    ]
    shown = tokmill_cli("drafts", write(tmp_path / "a.jsonl", rows), *PAIRS, "--group-by=g").stdout
    assert "Speculation would not pay" in shown
    assert "--spec" not in shown
    assert "40 largest of 50 groups" in shown
    assert r"[red]\x1b1" in shown


@pytest.mark.parametrize(
    "rows", [[], [{"prompt": None, "reply": None}], [{"prompt": [], "reply": []}]]
)
@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_no_reply_at_all(tokmill_cli, tmp_path, rows, suffix):
    path = tmp_path / f"log.{suffix}"
    if rows or suffix == "jsonl":
        write(path, rows)
    else:
        pq.write_table(pa.table({"prompt": pa.array([], "str"), "reply": pa.nulls(0)}), path)
    ran = tokmill_cli("drafts", path, *PAIRS, *SWEEP, "-o", tmp_path / "out")
    assert (ran.status, "no reply to replay" in ran.stdout) == (0, True)


def test_a_bound_alone_and_a_budget(tokmill_cli, tmp_path):
    path = write(tmp_path / "log.jsonl", [{"prompt": [1, 2], "reply": [1, 2, 3]}])
    arguments = ("drafts", path, *PAIRS, "--drafter=ceiling:k=1..3")
    assert tokmill_cli(*arguments, "--budget=reply_tokens=3").status == 0
    assert tokmill_cli(*arguments, "--budget=reply_tokens=2").status == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ((), ("no column messages", "--prompt-column")),
        (PAIRS[:2], ("go together",)),
        ((*PAIRS[:3], "answer"), ("no column answer", "--reply-column")),
        ((*PAIRS[:3], "score"), ("double", "token ids")),
        (("-c", "prompt"), ("not conversations",)),
        ((*PAIRS, "-c", "prompt"), ("--column is for conversations",)),
        ((*PAIRS, "--turns=all"), ("--turns all is for conversations",)),
        ((*PAIRS, "--drafter=input-lookup:scope=last-user"), ("last-user is for conversations",)),
        ((*PAIRS, "--drafter=ngram"), ("--drafter", "vllm-ngram")),
        ((*PAIRS, "--verify-cost=nan"), ("--verify-cost",)),
        ((*PAIRS, "--verify-cost=-1"), ("--verify-cost",)),
    ],
)
def test_bad_usage(tokmill_cli, tmp_path, options, words):
    path = write(tmp_path / "log.parquet", [{"prompt": [1], "reply": [1], "score": 0.5}])
    tokmill_cli("drafts", path, *options).refused(2, *words)


def test_the_job_travels_to_a_cluster():
    job = DraftsOptions(inputs="a.jsonl", drafter=SPECS).job()
    assert pickle.loads(pickle.dumps(job)).resolved_options() == job.resolved_options()
